"""Each of LiteRT's operators as our layers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.model import recipes
from graph_validate.model.recipes import binary, converted, reduced, unary
from graph_validate.model.steps import Call, Like, Lowering
from graph_validate.model.tensors import Tensor, is_float, known
from graph_validate.model.tflite import exact, moves, recurrent, shapes, weighted
from graph_validate.model.tflite.options import UNKNOWN
from graph_validate.targets.base import refuse_if

L2_FLOOR = 1e-6  # the smallest norm that LiteRT's kernels divide by


def _unary(layer: str, **keys: float) -> Lowering:
    return lambda call: unary(call, layer, call[0], keys, call.like)


def _binary(layer: str) -> Lowering:
    return lambda call: binary(call, layer, call[0], call[1], call.like)


def _convert(call: Call) -> Tensor:
    refuse_if(
        call.node.kind == "CAST" and not (is_float(call[0].dtype) and is_float(call.outputs[0].dtype or call[0].dtype)),
        "Our convert casts only floats.",
    )
    return converted(call, call[0], call.like)


def _dequantise(call: Call) -> Tensor:
    if call.live:
        return _convert(call)
    return recipes.dequantised_constant(call[0], np.dtype(np.float32))


def _pool(layer: str, call: Call, x: Tensor | None = None) -> Tensor:
    window = {"pool-height": call.attr("filterHeight"), "pool-width": call.attr("filterWidth")}
    return call.step(layer, x or call[0], window | weighted.padding_and_strides(call), call.like)


def _resize(layer: str, call: Call) -> Tensor:
    corners, half = call.attr("alignCorners"), call.attr("halfPixelCenters")
    refuse_if(corners and half, "It has both align_corners and half_pixel_centers.")
    height, width = call[1].numbers
    rule = "align-corners" if corners else "half-pixel" if half else "asymmetric"
    return call.step(layer, call[0], {"output-height": height, "output-width": width, "coordinates": rule}, call.like)


def _reduce(layer: str, call: Call) -> Tensor:
    return reduced(call, layer, call[0], call[1].numbers, call.attr("keepDims"), call.like)


def _reduce_min(call: Call) -> Tensor:
    refuse_if(not is_float(call[0].dtype), "No layer of ours stands for REDUCE_MIN of integers.")
    return unary(
        call, "neg", reduced(call, "reduce-max", unary(call, "neg", call[0]), call[1].numbers, call.attr("keepDims"))
    )


def _l2_normalization(call: Call) -> Tensor:
    """Normalise real values. The quantised kernel uses the codes less their offset, which gives the same quotient."""
    x = call[0] if is_float(call[0].dtype) else converted(call, call[0], Like(np.dtype(np.float32)))
    norm = unary(call, "sqrt", reduced(call, "sum", binary(call, "mul", x, x), [-1], True))
    quotient = binary(call, "div", x, binary(call, "maximum", norm, L2_FLOOR))
    return quotient if x is call[0] else converted(call, quotient, call.like)


def _running_sum(call: Call) -> Tensor:
    refuse_if(not is_float(call[0].dtype), "No layer of ours stands for CUMSUM.")
    return recipes.summed(lambda x: exact.running_sum(call, x, call[1].value), call[0])


def _local_response(call: Call) -> Tensor:
    factors = (call.attr(name, 0) for name in ("bias", "alpha", "beta"))
    return recipes.local_response(call, call[0], 3, (call.attr("radius", 0),) * 2, *factors)


def _smooth(function: Callable[..., object]) -> Lowering:
    def lowering(call: Call) -> Tensor:
        shapes.check_growth(call)
        return recipes.approximate(function, *call.operands.values())

    return lowering


def _reshape(call: Call) -> Tensor:
    given = call.operands.get(1)
    if given and given.rank == 1:
        return call[0].reshaped(*given.numbers)
    shape = call.attr("newShape")
    return call[0].reshaped(*(call.outputs[0].fixed_shape or () if shape is None or list(shape) == [0] else shape))


def _squeeze(call: Call) -> Tensor:
    axes = call.attr("squeezeDims")
    return call[0].reshaped(
        *np.broadcast_to(0, call[0].shape).squeeze(None if axes is None or not len(axes) else tuple(axes)).shape
    )


_SAME_NAME = "relu relu6 hard-swish tanh exp log sqrt rsqrt abs neg"
_BINARY = "add sub mul div pow minimum maximum squared-difference prelu"
LOWERINGS: dict[str, Lowering] = {
    **weighted.LOWERINGS,
    **moves.LOWERINGS,
    **recurrent.LOWERINGS,
    **{name.upper().replace("-", "_"): _unary(name) for name in _SAME_NAME.split()},
    **{name.upper().replace("-", "_"): _binary(name) for name in _BINARY.split()},
    "LOGISTIC": _unary("sigmoid"),
    "RELU_N1_TO_1": _unary("clip", min=-1, max=1),
    "RELU_0_TO_1": _unary("clip", min=0, max=1),
    "LEAKY_RELU": lambda call: unary(call, "leaky-relu", call[0], {"alpha": call.attr("alpha", 0)}, call.like),
    "GELU": lambda call: unary(call, "gelu-tanh" if call.attr("approximate") else "gelu", call[0], None, call.like),
    "SQUARE": lambda call: binary(call, "mul", call[0], call[0], call.like),
    "ADD_N": lambda call: recipes.chained(call, "add", list(call.operands.values())),
    "SOFTMAX": lambda call: call.step("softmax", call[0], {"beta": call.attr("beta", 0)}, call.like),
    "LOG_SOFTMAX": lambda call: call.step("log-softmax", call[0], None, call.like),
    "QUANTIZE": _convert,
    "CAST": _convert,
    "DEQUANTIZE": _dequantise,
    "DENSIFY": lambda call: call[0],  # the reader has done it
    "MAX_POOL_2D": partial(_pool, "max-pool"),
    "AVERAGE_POOL_2D": partial(_pool, "average-pool"),
    "RESIZE_BILINEAR": partial(_resize, "resize-bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "resize-nearest"),
    "MEAN": partial(_reduce, "mean"),
    "SUM": partial(_reduce, "sum"),
    "REDUCE_MAX": partial(_reduce, "reduce-max"),
    "REDUCE_MIN": _reduce_min,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "L2_POOL_2D": lambda call: unary(call, "sqrt", _pool("average-pool", call, binary(call, "mul", call[0], call[0]))),
    "CUMSUM": _running_sum,
    "SIN": _smooth(np.sin),
    "COS": _smooth(np.cos),
    "ATAN2": _smooth(np.arctan2),
    "ELU": _smooth(lambda x: np.where(x < 0, np.expm1(x), x)),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda call: call[0].reshaped(
        *np.expand_dims(np.broadcast_to(0, call[0].shape), call[1].numbers).shape
    ),
    "SHAPE": lambda call: known(call[0].shape, call.outputs[0].dtype),
    "RANK": lambda call: known(call[0].rank, call.outputs[0].dtype),
}


def lower(call: Call) -> Sequence[Tensor]:
    kind = call.node.kind
    refuse_if(call.attr(UNKNOWN), f"It has {call.attr(UNKNOWN)}, which we do not know.")
    try:
        refuse_if(kind not in LOWERINGS, f"No layer of ours stands for {kind}.")
        result = LOWERINGS[kind](call)
    except UnsupportedError as error:
        call.refusal = str(error)
        if (exactly := exact.result(call)) is None:
            raise
        result = exactly
    return [result] if isinstance(result, Tensor) else result


def unchecked(call: Call) -> list[Tensor]:
    """Return no substitutes for the outputs of an operator that cannot be judged, so that they get seeded data."""
    return []
