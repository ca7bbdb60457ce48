"""The part of a stand-alone script that runs a graph with nothing but ctypes and libggml."""

SCRIPT = """
import ctypes
import runpy

LIBRARY, DEVICE, THREADS = {path!r}, {device!r}, {threads}
library = ctypes.CDLL(LIBRARY)


class Settings(ctypes.Structure):
    _fields_ = ("mem_size", ctypes.c_size_t), ("mem_buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool)


def ggml(name, *arguments):
    function = getattr(library, "ggml_" + name)
    function.restype = ctypes.c_void_p
    types = {{float: ctypes.c_float, int: ctypes.c_int64, bool: ctypes.c_int64}}
    return ctypes.c_void_p(function(*(types[type(each)](each) if type(each) in types else each for each in arguments)))


def run(path, feeds):
    if not ggml("backend_dev_count"):
        ggml("backend_load_all_from_path", os.fsencode(os.path.dirname(LIBRARY)) or None)
    if not (device := ggml("backend_dev_by_name", DEVICE.encode())):
        sys.exit(f"{{LIBRARY}} has no device {{DEVICE}}")
    backend, context = ggml("backend_dev_init", device, None), ggml("init", Settings({size}, None, True))
    registry = ggml("backend_dev_backend_reg", device)
    if setter := ggml("backend_reg_get_proc_address", registry, b"ggml_backend_set_n_threads").value:
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int)(setter)(backend, THREADS)
    made = runpy.run_path(path, {{"ggml": ggml, "context": context, "inf": np.inf}})
    ggml("backend_alloc_ctx_tensors", context, backend)
    for name, tensor in made["inputs"].items():
        ggml("backend_tensor_set", tensor, feeds[name].ctypes, 0, feeds[name].nbytes)
    ggml("backend_graph_compute", backend, made["graph"])
    outputs = []
    for tensor, kind, size in made["outputs"]:
        values = np.empty(size, "uint16" if kind == "bfloat16" else kind)
        ggml("backend_tensor_get", tensor, values.ctypes, 0, values.nbytes)
        outputs.append((values.astype("uint32") << 16).view("float32") if kind == "bfloat16" else values)
    return outputs
"""
