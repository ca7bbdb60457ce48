"""Conv, depthwise and fully connected layers. src/weighted.c is compiled once for each arithmetic."""

from functools import cache
from typing import NamedTuple

from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.devices.launch import Call, Launch, Sources, Unit
from graph_validate.devices.machines import Machine
from graph_validate.devices.runner import runner_for
from graph_validate.targets.layer_struct import ARGUMENTS, layer_buffers
from graph_validate.targets.methods import choose_method, fits_32_bits
from graph_validate.targets.neon.programs import our_sources


class Arithmetic(NamedTuple):
    suffix: str = ""  # of its kernels' names in the report
    extension: str | None = None  # the extension of Armv8.2 that it needs
    only_on: str | None = None  # the only architecture that has it


ARITHMETICS = {
    "f32": Arithmetic(),
    "i16": Arithmetic(),
    "i32": Arithmetic("_wide"),
    "i8_pairs": Arithmetic(),
    "i8_dot": Arithmetic("_dot", "dotprod"),
    "i8_mm": Arithmetic("_mm", "i8mm", "aarch64"),
    "f16": Arithmetic("_acc16", "fp16", "aarch64"),
}
MATRIX_DEPTH = 8  # the inputs that SMMLA takes at a time. With fewer in a group, most of its work would be padding


def _unit(name: str, arithmetic: Arithmetic, architecture: str) -> Unit:
    options = [f'-DARITHMETIC="arithmetic_{name}.h"', f"-DPREPARE=prepare_{name}", f"-DRUN=run_{name}"]
    if arithmetic.extension and architecture == "aarch64":
        options.append(f"-march=armv8.2-a+{arithmetic.extension}")
    return Unit("weighted.c", tuple(options), (f"prepare_{name}", f"run_{name}"))


@cache
def _sources(build_options: str | None, architecture: str) -> Sources:
    there = {name: each for name, each in ARITHMETICS.items() if each.only_on in (None, architecture)}
    return our_sources([_unit(name, each, architecture) for name, each in there.items()], build_options)


def _arithmetic(params: ExampleParams, method: str, operands: Tensors, machine: Machine) -> str:
    def has(feature: str) -> bool:
        return feature in runner_for(machine, _sources(params.run.compiler_options, machine.architecture)).features

    if params.limits.accumulator == "f16":
        if not has("f16"):
            raise UnsupportedError(
                f"{machine.description} has no half-precision arithmetic, which accumulator f16 needs. "
                "Try --device qemu."
            )
        return "f16"
    if not params.layer.quantised:
        return "f32"
    if not fits_32_bits(params.layer, operands):
        return "i32"
    if method != "gemm":
        return "i16"
    if has("i8mm") and params.layer.inputs["weights"].length("i") >= MATRIX_DEPTH:
        return "i8_mm"
    return "i8_dot" if has("dot") else "i8_pairs"


def lower(params: ExampleParams, operands: Tensors, machine: Machine) -> Launch:
    method, sizes = choose_method(params)
    arithmetic = _arithmetic(params, method, operands, machine)
    suffix = "" if params.layer.type == "qsymm16" else ARITHMETICS[arithmetic].suffix
    return Launch(
        f"{method}_{params.layer.type}{suffix}",
        _sources(params.run.compiler_options, machine.architecture),
        layer_buffers(params.layer, sizes, operands),
        prepare=(Call(f"prepare_{arithmetic}", ARGUMENTS),),
        run=(Call(f"run_{arithmetic}", ARGUMENTS),),
        any_operands=not params.layer.quantised,
    )
