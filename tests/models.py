"""Build small models, run them in their own libraries, and check them in this process."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
from support import need_modules

from graph_validate.model.flags import Request
from graph_validate.model.plan import plan
from graph_validate.suite.executors import result_of


def results(file, *dumps, inputs=(), shapes=(), whole=False, **keys):
    """Of `model`, by the name of each case."""
    entries = plan(Request(str(file), inputs, shapes, list(map(str, dumps)), whole, keys)).entries
    return {entry.name: result_of(entry) for entry in entries}


def checked(*words, **keys):
    return {name: result.verdict for name, result in results(*words, **keys).items()}


def not_passed(*words, **keys):
    """The operators that have a case that did not pass, with its verdict."""
    return {int(name.partition(":")[0]): each for name, each in checked(*words, **keys).items() if each != "pass"}


def save(tensors, path="dump.npz"):
    np.savez(path, **tensors)
    return path


def spoiled(values):
    """With its largest value a little wrong."""
    values = np.array(values)
    flat = values.reshape(-1)
    at = np.abs(flat.astype(float)).argmax()
    if values.dtype.kind == "f":
        flat[at] *= 1.1
    else:
        flat[at] = not flat[at] if values.dtype == bool else int(flat[at]) + (-7 if flat[at] > 7 else 7)
    return values


def floats(*shape, seed=0, low=-1):
    return np.random.default_rng([seed, *shape]).uniform(low, 1, shape).astype(np.float32)


def codes(*shape, dtype=np.int8, top=127, seed=0):
    low = 0 if np.dtype(dtype).kind == "u" else -top
    return np.random.default_rng([seed, *shape]).integers(low, top + 1, shape).astype(dtype)


class Lite:
    """A .tflite model. Tensors are known by their index, and named t0, t1 and so on."""

    def __init__(self):
        need_modules("ai_edge_litert")
        from ai_edge_litert import schema_py_generated

        self.schema, self.feeds = schema_py_generated, {}
        self.graph = self.schema.SubGraphT(tensors=[], operators=[], inputs=[], outputs=[])
        self.model = self.schema.ModelT(version=3, subgraphs=[self.graph], operatorCodes=[])
        self.model.buffers = [self.schema.BufferT()]

    def tensor(self, shape, dtype=np.float32, scale=None, offset=0, axis=0):
        kind = getattr(self.schema.TensorType, np.dtype(dtype).name.upper())
        tensor = self.schema.TensorT(shape=list(shape), type=kind, name=f"t{len(self.graph.tensors)}")
        if scale is not None:
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = self.schema.QuantizationParametersT(
                scale=scales, zeroPoint=[offset] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, values, *quant):
        self.graph.inputs.append(index := self.tensor(values.shape, values.dtype, *quant))
        self.feeds[index] = values
        return index

    def constant(self, values, *quant):
        values = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        index = self.tensor(values.shape, values.dtype, *quant)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(self.schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def op(self, kind, inputs, outputs, options=None, **attrs):
        number, schema = getattr(self.schema.BuiltinOperator, kind), self.schema
        outputs = outputs if isinstance(outputs, list) else [outputs]
        operator = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**attrs)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        )
        self.model.operatorCodes[-1].version = 1 + (kind == "BROADCAST_TO")
        self.graph.operators.append(operator)
        self.graph.outputs = outputs
        return outputs[0] if outputs else None

    @contextmanager
    def subgraph(self):
        """What is added meanwhile goes into a new one, whose number it gives."""
        main, self.feeds = (self.graph, self.feeds), {}
        self.graph = self.schema.SubGraphT(tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)
        yield len(self.model.subgraphs) - 1
        self.graph, self.feeds = main

    def conv(self, x, channels, activation=0, seed=0):
        """A float 3x3 one that keeps the image's size."""
        *image, depth = self.graph.tensors[x].shape
        inputs = [x, self.constant(floats(channels, 3, 3, depth, seed=seed) / 3), self.constant(floats(channels))]
        window = {"strideH": 1, "strideW": 1, "fusedActivationFunction": activation}
        return self.op("CONV_2D", inputs, self.tensor([*image, channels]), "Conv2D", **window)

    def save(self, path="net.tflite"):
        import flatbuffers

        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        Path(path).write_bytes(builder.Output())
        return path

    def run(self):
        """Its inputs and every operator's outputs, by name, from LiteRT's plain kernels."""
        from ai_edge_litert import interpreter

        runtime = interpreter.Interpreter(
            self.save(),
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        runtime.allocate_tensors()
        for index, values in self.feeds.items():
            runtime.set_tensor(index, values)
        runtime.invoke()
        wanted = [*self.feeds, *(index for operator in self.graph.operators for index in operator.outputs)]
        return {f"t{index}": runtime.get_tensor(index) for index in wanted}


def node(kind, inputs, outputs, **attrs):
    """A dash stands for an input that is left out."""
    need_modules("onnx", "onnxruntime")
    import onnx

    return onnx.helper.make_node(kind, [name.strip("-") for name in inputs.split()], outputs.split(), **attrs)


def onnx_model(nodes, feeds, constants=None, opset=17, shapes=None, path="net.onnx"):
    """`shapes` declares inputs that have other sizes than those of their feeds."""
    import onnx
    from onnx import helper

    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), (shapes or {}).get(name, x.shape))
        for name, x in feeds.items()
    ]
    weights = [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in (constants or {}).items()]
    graph = helper.make_graph(nodes, "net", inputs, [onnx.ValueInfoProto(name=nodes[-1].output[0])], weights)
    opsets = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(name, 1) for name in {n.domain for n in nodes} - {""}),
    ]
    onnx.save(onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=10)), path)
    return path


def onnx_run(path, feeds):
    """Its inputs and every operator's outputs, by name, from ONNX Runtime with no fusion."""
    import onnx
    import onnxruntime

    model, options = onnx.load(path), onnxruntime.SessionOptions()
    names = [name for each in model.graph.node for name in each.output if name]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    values = onnxruntime.InferenceSession(model.SerializeToString(), options).run(names, feeds)
    return feeds | dict(zip(names, values, strict=True))


def small_onnx(path="net.onnx", **more):
    """Its feeds. Of its nine operators, all compute but number 6."""
    nodes = [
        node("Conv", "x w0 b0", "conv/0", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "conv/0 gain shift mean variance", "norm:0"),
        node("Relu", "norm:0", "relu"),
        node("Conv", "relu w1", "conv/1", pads=[1, 1, 1, 1]),
        node("Add", "conv/1 relu", "sum"),
        node("MaxPool", "sum", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", "pool", "flat"),
        node("Gemm", "flat w2 b2", "logits", transB=1),
        node("Softmax", "logits", "y"),
    ]
    constants = {"w0": floats(6, 3, 3, 3), "w1": floats(6, 6, 3, 3) / 4, "w2": floats(5, 120) / 20, "b2": floats(5)}
    constants |= {name: floats(6, seed=seed) for seed, name in enumerate(("b0", "gain", "shift", "mean"))}
    feeds = {"x": floats(1, 3, 8, 10)}
    onnx_model(nodes, feeds, constants | {"variance": floats(6, low=0.2)}, path=path, **more)
    return feeds
