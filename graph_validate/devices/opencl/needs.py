"""What a program may need of a device that OpenCL does not promise. A lack makes the case unsupported."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import UnsupportedError
from graph_validate.devices.opencl.driver import (
    HAS_INF_AND_NAN,
    LARGEST_ITEMS,
    ROUNDS_TO_NEAREST,
    Driver,
    Handle,
    Local,
    Traits,
)

_INTEL_ADVICE = " Intel's CPU runtime (conda-forge's intel-opencl-rt) has that, and docs/targets.md says how to use it."
_AS_IEEE = ROUNDS_TO_NEAREST | HAS_INF_AND_NAN


class Need(NamedTuple):
    is_met: Callable[[Traits], object]
    lack: str
    in_a_log: str = "(?!)"  # a pattern for a compiler's error when the device lacks it
    advice: str = ""


NEEDS = {
    "floats": Need(
        lambda traits: traits.single & _AS_IEEE == _AS_IEEE,
        "floats that round to nearest, with inf and NaN, which the limits assume",
    ),
    "fp16": Need(
        lambda traits: traits.half,
        "half-precision arithmetic (cl_khr_fp16)",
        r"cl_khr_fp16|\bhalf\d*\b|_imageh\b|_half\d*\b",
        _INTEL_ADVICE,
    ),
    "subgroups": Need(
        lambda traits: re.search(r"cl_(khr|intel)_subgroups", str(traits.extensions)),
        "subgroups (cl_khr_subgroups)",
        r"sub_?group",
        _INTEL_ADVICE,
    ),
    "halves": Need(
        lambda traits: traits.half & ROUNDS_TO_NEAREST, "halves that round to nearest, which the limits assume"
    ),
    "fp64": Need(
        lambda traits: "cl_khr_fp64" in traits.extensions, "doubles (cl_khr_fp64)", r"cl_khr_fp64|\bdouble\d*\b"
    ),
    "int64": Need(
        lambda traits: traits.profile == "FULL_PROFILE" or "cles_khr_int64" in traits.extensions,
        "64-bit integers",
        r"\bu?long\d*\b",
    ),
    "images": Need(lambda traits: traits.has_images, "images", r"\bimage\dd_|(read|write)_image|sampler_t"),
}


def require(driver: Driver, names: Iterable[str], more: str = "") -> None:
    for need in (NEEDS[name] for name in names):
        if not need.is_met(driver.traits):
            raise UnsupportedError(f"{driver.description} has no {need.lack}.{need.advice}{more}")


def explain_build(driver: Driver, log: str) -> str:
    """Raise UnsupportedError if the first error in a compiler's log is due to a feature that the device lacks.

    Otherwise the build failed in its own right: return a note on the missing features that the later errors are due to.
    """
    first, *later = [
        re.sub(r"\S+:\d+:\d+:", "", line).strip() for line in re.findall(r"(?im)^.*\berror\b[^:\n]*:.*$", log) or [""]
    ]
    require(
        driver,
        (name for name, need in NEEDS.items() if re.search(need.in_a_log, first)),
        f" Its compiler said: {first}",
    )
    return "".join(
        f" It also has no {need.lack}.{need.advice}"
        for need in NEEDS.values()
        if re.search(need.in_a_log, "\n".join(later)) and not need.is_met(driver.traits)
    )


def check_launch(driver: Driver, kernel: Handle, local: Shape | None, arguments: Sequence[object]) -> None:
    wanted, there = sum(each.size for each in arguments if isinstance(each, Local)), driver.traits.local_memory
    if wanted > there:
        raise UnsupportedError(f"The kernel gets {wanted:,} bytes of local memory; {driver.description} has {there:,}.")
    if local:
        most, sides = driver.largest_group(kernel), tuple(driver.ask(driver.device, LARGEST_ITEMS, "3N"))[:3]
        if math.prod(local) > most or any(size > side for size, side in zip(local, sides, strict=False)):
            raise UnsupportedError(
                f"The local size is {local}. For this kernel, {driver.description} takes {most} work-items in a "
                f"group, and along each axis at most {sides}."
            )
