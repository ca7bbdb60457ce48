"""Bring a model's quantised weights into a form that our layers take, without changing what they compute."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.tensors import Table
from graph_validate.model.tensors import CODE_NAMES, Tensor, is_float
from graph_validate.targets.base import refuse_if

SIGNED_SHIFT = 128


def _by_output(values: Array, weights: Tensor, axis: int) -> Array:
    """Return the scales or offsets as [output, 1]. They must be the same within each output channel."""
    rows = np.moveaxis(np.broadcast_to(values, weights.shape), axis, 0)
    first = rows[(slice(None), *(slice(1),) * (weights.rank - 1))]
    refuse_if(values.size > 1 and (rows != first).any(), "The scales of its weights do not run along the outputs.")
    return first.reshape(-1, 1)


def _recoded(weights: Tensor, axis: int, block: int | None, sign: Array, shift: Array) -> Tensor:
    """Return the weights with each code multiplied by `sign`, plus `shift`. Both are [output, block]."""

    def recode(codes: Array) -> Array:
        rows = np.moveaxis(codes, axis, 0)
        flat = rows.reshape(len(rows), -1).astype(np.int16)
        blocks = np.arange(flat.shape[1]) // block if block else slice(None)
        factor, term = (part.astype(np.int16)[:, blocks] for part in (sign, shift))
        return np.moveaxis((flat * factor + term).reshape(rows.shape), 0, axis)

    return Tensor(weights.shape, weights.dtype, recode, (weights,))


def _listed(values: Array, blocks: bool) -> Any:
    return values.flat[0].item() if not blocks and not np.ptp(values) else Table(values)


def weights_keys(layer: str, operands: dict[str, Tensor]) -> dict[str, Any]:
    """Return the keys of quantised weights. The weights and the bias in `operands` are replaced where necessary."""
    x, weights, bias = operands["input"], operands["weights"], operands.get("bias")
    quant, hybrid = weights.quant, is_float(x.dtype)
    if quant is None or weights.dtype.name not in CODE_NAMES:
        raise UnsupportedError(f"Its weights are {weights.dtype.name}, or have no scales.")
    axis = 3 if layer == "depthwise" and weights.shape[0] == 1 else 0
    scale, offset = (part if quant.block else _by_output(part, weights, axis) for part in quant[:2])
    scale, offset = np.broadcast_arrays(scale, offset.astype(np.int64))
    refuse_if(not np.isfinite(scale).all() or (scale.min() < 0 and not hybrid), "A weights scale is negative or NaN.")

    # A scale of 0 stands for weights that are all zero. A negative one is the same as mirrored codes.
    dead, mirrored = np.abs(scale) <= FLOATS["f32"].tiny * 2, scale < 0
    if dead.any() or mirrored.any():
        ends = -1 if weights.dtype.kind == "i" else 15 if quant.four_bit else 255  # the lowest plus the highest code
        offset = np.where(mirrored, ends - offset, offset)
        sign = np.where(dead, 0, np.where(mirrored, -1, 1))
        shift = np.where(dead, offset, np.where(mirrored, ends, 0))
        weights = _recoded(weights, axis, quant.block, sign, shift)
        scale = np.where(dead, np.abs(scale).max() if not dead.all() else 1, np.abs(scale))
    if x.dtype == np.int8 and weights.dtype == np.uint8:
        weights = Tensor(weights.shape, x.dtype, lambda codes: codes.astype(np.int16) - SIGNED_SHIFT, (weights,))
        offset = offset - SIGNED_SHIFT
    operands["weights"] = weights
    if bias and not hybrid:
        refuse_if(is_float(bias.dtype), "It has a float bias under codes.")
        if dead.any():
            bias = Tensor(bias.shape, bias.dtype, lambda values: np.where(dead.reshape(-1), 0, values), (bias,))
        operands["bias"] = bias.cast(np.int64 if x.dtype == np.int16 else np.int32)

    name = ("int4" if weights.dtype.kind == "i" else "uint4") if quant.four_bit else CODE_NAMES[weights.dtype.name]
    keys = {
        "weights-scale": _listed(scale.astype(np.float64), bool(quant.block)),
        "weights-offset": _listed(offset, False),
        "weights-type": name,
    }
    if quant.block:
        keys["weights-block"] = quant.block
    return keys
