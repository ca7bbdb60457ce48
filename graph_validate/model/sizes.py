"""Check the size limits for tensors that no layer computes, before they are allocated. A layer has its own checks."""

import math
from collections.abc import Sequence

from graph_validate.core import limits
from graph_validate.core.errors import InputError, TooLargeError, UnsupportedError
from graph_validate.model.steps import Call
from graph_validate.targets.base import refuse_if

WIDEST_BYTES = 8  # values are compared in float64


def check_output(call: Call, shape: Sequence[int]) -> None:
    """Refuse the model if an output is past the limit on elements, or only this operator if memory is short."""
    try:
        limits.check_elements("output", shape)
    except TooLargeError as error:
        raise ValueError(str(error).removesuffix(".")) from None
    check_scratch(call, "output", shape)


def check_scratch(call: Call, role: str, shape: Sequence[int]) -> None:
    """Refuse the operator if an intermediate tensor of ours, which a runtime need not make, is too large."""
    operands = sum(each.size * each.dtype.itemsize for each in call.operands.values())
    try:
        limits.check_elements(role, shape)
        limits.check_memory(operands + WIDEST_BYTES * math.prod(shape))
    except InputError as error:
        raise UnsupportedError(str(error)) from None


def check_work(multiply_adds: int) -> None:
    most = limits.MAX_MULTIPLY_ADDS
    refuse_if(multiply_adds > most, f"It needs {multiply_adds:,} multiply-adds; the limit is {most:,}.")
