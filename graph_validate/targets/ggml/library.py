"""Find libggml, call its functions, and choose one of its back ends."""

import ctypes
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from graph_validate.core.errors import TargetError, excerpt
from graph_validate.targets.table import GGML_FOLDER, GGML_VULKAN

FILE = "libggml.dylib" if sys.platform == "darwin" else "libggml.so"
Handle = ctypes.c_void_p


def _places() -> list[Path]:
    if folder := os.environ.get(GGML_FOLDER):
        return [Path(folder, FILE), Path(folder, "lib", FILE)]
    program = Path(shutil.which("llama-cli") or sys.executable).resolve().parent
    prefixes = os.environ.get("CONDA_PREFIX", sys.prefix), program.parent
    return [program / FILE, *(Path(prefix, "lib", FILE) for prefix in prefixes)]


class Library:
    def __init__(self) -> None:
        found = [str(path.absolute()) for path in _places() if path.is_file()]
        self.path = (found or [str(_places()[0]) if os.environ.get(GGML_FOLDER) else FILE])[0]
        try:
            self._library = ctypes.CDLL(self.path)
        except OSError as error:
            raise TargetError(
                f"libggml was not found ({error}). Install conda-forge's llama.cpp, as with `micromamba create -p DIR "
                f"-c conda-forge llama.cpp`, or build ggml. Then set {GGML_FOLDER} to DIR, or to the folder of {FILE}."
            ) from None
        if not self.call("backend_dev_count", returns=ctypes.c_size_t):  # its back ends are libraries of their own
            self.call("backend_load_all_from_path", os.fsencode(os.path.dirname(self.path)) or None)

    def call(self, name: str, *arguments: Any, returns: Any = Handle) -> Any:
        """Call ggml_NAME. An integer is passed as 64 bits, which also serves for a C int or a bool."""
        if not (function := getattr(self._library, f"ggml_{name}", None)):
            raise TargetError(f"This libggml has no ggml_{name}. Install a later one.")
        function.restype = returns
        typed = {float: ctypes.c_float, int: ctypes.c_int64, bool: ctypes.c_int64}
        result = function(*(typed[type(each)](each) if type(each) in typed else each for each in arguments))
        return Handle(result) if returns is Handle else result

    def text(self, name: str, *arguments: Any) -> str:
        return str(self.call(name, *arguments, returns=ctypes.c_char_p).decode(errors="replace"))

    def devices(self) -> dict[str, Handle]:
        """Return the devices by name, in ggml's order."""
        handles = (
            self.call("backend_dev_get", at) for at in range(self.call("backend_dev_count", returns=ctypes.c_size_t))
        )
        return {self.text("backend_dev_name", handle): handle for handle in handles}

    def device_name(self, wanted: str | None) -> str:
        """Return the full name of the device. `wanted` is an index, or the start of a name."""
        names, start = list(self.devices()), (wanted or "cpu").lower()
        for at, name in enumerate(names):
            if start == str(at) or name.lower().startswith(start):
                return name
        advice = ""
        if start.startswith("vulkan"):
            advice = f" It takes a Vulkan driver for the processor only with {GGML_VULKAN}=0."
        raise TargetError(
            f"libggml has the devices {', '.join(names) or 'none'}, and no {excerpt(wanted or 'CPU')}.{advice}"
        )
