"""See which OpenCL kernels OpenCV launches. Where it has none for a layer, it silently computes on the processor."""

import ctypes
import os
from pathlib import Path

from graph_validate.core.errors import TargetError
from graph_validate.devices.scratch import lack_of_room, scratch_folder
from graph_validate.devices.toolchain import host_compiler, run_tool

LOG_BYTES = 4096


class Launches:
    def __init__(self) -> None:
        """Build and load the library that logs launches. This must happen before OpenCV first uses OpenCL."""
        path, compiler = os.path.join(scratch_folder(), "launches.so"), host_compiler()
        source = str(Path(__file__).with_suffix(".c"))
        done = run_tool([*compiler, "-shared", "-fPIC", source, "-l:libOpenCL.so.1", "-ldl", "-o", path])
        if done.returncode:
            cause = lack_of_room(done.stderr) or " It needs the system's OpenCL loader (Debian: ocl-icd-libopencl1)."
            raise TargetError(f"The build for OpenCV's OpenCL failed.{cause} {done.stderr[:1000]}")
        os.environ["OPENCV_OPENCL_RUNTIME"] = path
        self._log = (ctypes.c_char * LOG_BYTES).in_dll(ctypes.CDLL(path), "gv_launched")

    def taken(self) -> list[str]:
        """Return the names of the kernels that were launched since the last call."""
        names, self._log.value = self._log.value.decode(errors="replace").split(), b""
        return list(dict.fromkeys(names))
