"""The `neon` target: our C kernels in NEON intrinsics, or a user's, inside a small runner."""

import os
import shlex

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.targets.kernel_table import choose_method, fits_32_bits
from graph_validate.targets.layer_struct import LAYER_HEADER, element_types
from graph_validate.targets.neon.build import SOURCES, Program, Toolchain, Unit, runner_units
from graph_validate.targets.neon.devices import find_device
from graph_validate.targets.neon.runner import Choice, RunnerBackend

# In the order of builtin.c, each with the processor feature that it needs, and the suffix of its kernels' names.
ARITHMETICS = {
    "f32": (None, ""),
    "i16": (None, ""),
    "i32": (None, "_wide"),
    "i8_pairs": (None, ""),
    "i8_dot": ("dotprod", "_dot"),
    "f16": ("fp16", "_acc16"),
}
_C_TYPES = {
    "f32": "float",
    "f16": "_Float16",
    "bf16": "uint16_t",
    "qasymm8": "uint8_t",
    "qasymm8_signed": "int8_t",
    "qsymm16": "int16_t",
    "int32": "int32_t",
    "int64": "int64_t",
}


def builtin_program(toolchain: Toolchain, options: list[str]) -> Program:
    units = [
        Unit(
            SOURCES / "weighted.c",
            (f'-DARITHMETIC="arithmetic_{name}.h"', f"-DKERNELS=kernels_{name}", *options)
            + ((f"-march=armv8.2-a+{feature}",) if feature else ()),
        )
        for name, (feature, _) in ARITHMETICS.items()
        if feature is None or toolchain.architecture == "aarch64"
    ]
    units += [Unit(SOURCES / name, tuple(options)) for name in ("move.c", "builtin.c", "pool.c")]
    return Program(toolchain, [*units, *runner_units(options)], link_options=options)


def _user_program(toolchain: Toolchain, params: ExampleParams, path: str, options: list[str]) -> Program:
    preamble = ("-include", "stdint.h", "-include", str(LAYER_HEADER), *element_types(params, _C_TYPES))
    glue = Unit(SOURCES / "user.c", (f"-DGV_KERNEL={params.kernel_name or 'layer'}",))
    units = [Unit(path, (*preamble, *options), ours=False), glue, *runner_units()]
    return Program(toolchain, units, link_options=options)


class _BuiltinBackend(RunnerBackend):
    def _arithmetic(self, params: ExampleParams, method: str, bias: "Array | None") -> str:
        if not params.weighted:
            return "f32"
        if params.accumulator == "f16":
            if "f16" not in self.features:
                raise UnsupportedError(
                    f"{self.device.description} has no half-precision arithmetic, which accumulator f16 needs. "
                    "Try --device qemu."
                )
            return "f16"
        if not params.quantised:
            return "f32"
        if not fits_32_bits(params, bias):
            return "i32"
        return "i16" if method != "gemm" else "i8_dot" if "dot" in self.features else "i8_pairs"

    def choose(self, params: ExampleParams, bias: "Array | None") -> Choice:
        method = choose_method(params)
        arithmetic = self._arithmetic(params, method, bias)
        suffix = "" if params.type == "qsymm16" else ARITHMETICS[arithmetic][1]
        return Choice(f"{method}_{params.type}{suffix}", method, list(ARITHMETICS).index(arithmetic))


class _UserBackend(RunnerBackend):
    def choose(self, params: ExampleParams, bias: "Array | None") -> Choice:
        return Choice(f"{os.path.basename(params.kernel or '')}:{params.kernel_name or 'layer'}", params.method)


def open_backend(params: ExampleParams) -> RunnerBackend:
    device, options = find_device(params.device), shlex.split(params.build_options or "")
    if params.kernel is None:
        return _BuiltinBackend(device, builtin_program(device.toolchain("c"), options))
    return _UserBackend(device, _user_program(device.toolchain("c"), params, params.kernel, options))
