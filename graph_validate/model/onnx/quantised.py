"""ONNX's operators on codes. Their scales and offsets are inputs, and not traits of a tensor."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.model import recipes
from graph_validate.model.onnx import windows
from graph_validate.model.onnx.reader import dtype_of
from graph_validate.model.onnx.schemas import refuse_coarser
from graph_validate.model.recipes import binary, converted, unary
from graph_validate.model.steps import Call, Like, Lowering
from graph_validate.model.tensors import CODE_NAMES, UNSCALED, DType, Scales, Tensor, computed, is_float, known
from graph_validate.targets.base import refuse_if

F32, SUMS = np.dtype(np.float32), Like(np.dtype(np.int32))
INT8_INPUT = 4  # a value of accuracy_level
TOP_CODE = 255
SCALE_ROUNDINGS = 4  # a difference, a reciprocal and a product, with one to spare
NEAR_TIE = 1e-3  # in quantisation steps
ONE_STEP = 1.9  # a limit on a code that admits its neighbours and no others


def _spread(values: Array, shape: tuple[int, ...], axis: int, block: int = 0) -> Array:
    """Return the scales or offsets in a form that broadcasts to a tensor of this shape."""
    if values.size == 1 or not np.ptp(values):
        return np.asarray(values.flat[0])
    if block:
        return values.take(np.arange(shape[axis]) // block, axis)
    return values.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))) if values.ndim == 1 else values


def _scales(
    scale: Tensor | None, offset: Tensor | None, shape: tuple[int, ...], axis: int = 0, block: int = 0
) -> Scales:
    refuse_if(offset and is_float(offset.dtype), "Its codes are small floats.")
    parts = (
        scale.value.astype(F32) if scale else UNSCALED.scale,
        offset.value.astype(np.int64) if offset else UNSCALED.offset,
    )
    return Scales(_spread(parts[0], shape, axis, block), _spread(parts[1], shape, axis, block))


def _coded(call: Call, place: int, axis: int = 0, block: int = 0) -> Tensor:
    """Return the input at `place` as codes, with the scale and the offset from the next two inputs."""
    x = call[place]
    refuse_if(is_float(x.dtype), "Its codes are small floats.")
    quant = _scales(call[place + 1], call.operands.get(place + 2), x.shape, axis, block)
    if x.dtype.name in ("int4", "uint4"):
        return x.cast(np.int8 if x.dtype.name == "int4" else np.uint8).coded(quant._replace(four_bit=True))
    return x.coded(quant)


def _like(call: Call, place: int, usual: Tensor) -> Like:
    offset = call.operands.get(place + 1)
    return Like((offset or usual).dtype, _scales(call[place], offset, ()))


def _is_per_tensor(quant: Scales) -> bool:
    return quant.scale.size == quant.offset.size == 1 and bool(FLOATS["f32"].tiny < quant.scale)


def _from_small_floats(call: Call) -> Tensor:
    codes, dtype = call[0], dtype_of(call.attr("output_dtype", 0)) or call[1].dtype
    refuse_if(2 in call.operands and call[2].value.any(), "Its codes are small floats, and have an offset.")
    scale = _scales(call[1], None, codes.shape, call.attr("axis", 1), call.attr("block_size", 0)).scale
    refuse_if((scale.astype(dtype) != scale).any(), "Its scale does not fit the type of its output.")
    return binary(call, "mul", codes.cast(dtype), known(scale, dtype))


def _dequantise(call: Call) -> Tensor:
    if is_float(call[0].dtype):
        return _from_small_floats(call)
    codes = _coded(call, 0, call.attr("axis", 1), call.attr("block_size", 0))
    dtype, quant = dtype_of(call.attr("output_dtype", 0)) or call[1].dtype, codes.quant
    assert quant is not None
    if call.live and _is_per_tensor(quant) and codes.dtype.name in CODE_NAMES:
        real = converted(call, codes, Like(dtype))
        real.codes = codes
        return real
    real = recipes.dequantised_constant(codes, dtype)
    if not call.live:
        return real
    steps = Tensor(codes.shape, dtype, lambda values: values.astype(np.int64) - quant.offset, (codes,))
    return binary(call, "mul", steps, known(quant.scale, dtype))


def _quantise(call: Call) -> Tensor:
    x, offset = call[0], call.operands.get(2)
    if is_float(x.dtype):
        refuse_coarser(call, "precision", call[1].dtype)
    dtype = offset.dtype if offset else dtype_of(call.attr("output_dtype", 0)) or np.dtype(np.uint8)
    quant = _scales(call[1], offset, x.shape, call.attr("axis", 1), call.attr("block_size", 0))
    if dtype == np.uint16:  # as int16 codes, with an offset that is lower by half the range
        signed = _as_codes(call, x, np.dtype(np.int16), quant._replace(offset=quant.offset - 2**15))
        return Tensor(x.shape, dtype, lambda codes: codes.astype(np.int32) + 2**15, (signed,), UNSCALED)
    return _as_codes(call, x, dtype, quant)


def _as_codes(call: Call, x: Tensor, dtype: DType, quant: Scales) -> Tensor:
    refuse_if(
        dtype.name not in CODE_NAMES or not is_float(x.dtype), f"Our convert makes no {dtype.name} of {x.dtype.name}."
    )
    if _is_per_tensor(quant):
        return recipes.quantised(call, x, Like(dtype, quant))
    steps = binary(call, "div", x, known(quant.scale, x.dtype))
    return converted(call, binary(call, "add", steps, known(quant.offset, x.dtype)), Like(dtype, UNSCALED))


def _dynamic_scale(x: Array) -> float:
    return (max(float(x.max()), 0) - min(float(x.min()), 0)) / TOP_CODE or 1


def _dynamic_offset(x: Array) -> float:
    return -min(float(x.min()), 0) / _dynamic_scale(x)


def _dynamic_quantise(call: Call) -> list[Tensor]:
    """Judge the codes by the scale and the offset that the runtime chose, and those two by the input's range."""
    x = call[0]
    refuse_if(not np.isfinite(x.value).all(), "Its input holds inf or NaN.")
    tie = abs(_dynamic_offset(x.value) % 1 - 0.5) < NEAR_TIE
    extra_slack = 0 if x.value.any() else 1  # for an input of zeros, any scale will do

    def scale_slack(unit: float, scale: Array, *_: Array) -> Array:
        return np.asarray(scale * (SCALE_ROUNDINGS * unit + extra_slack))

    scale = computed(lambda x: np.float32(_dynamic_scale(x)), x, slack=scale_slack, jumps=True)
    offset = computed(
        lambda x: np.uint8(round(_dynamic_offset(x))), x, slack=(lambda *_: np.asarray(ONE_STEP)) if tie else None
    )
    theirs = call.dumped(1, scale), call.dumped(2, offset)
    chosen = _scales(*theirs, ())
    usable = _is_per_tensor(chosen) and np.isfinite(
        chosen.scale
    )  # any other scale fails, but the codes are still judged
    codes = converted(call, x, Like(np.dtype(np.uint8), chosen if usable else _scales(scale, offset, ())))
    # A hidden scale or offset stays fixed while the input is disturbed. It must suit the codes, whose noise stands for
    # its own.
    steady = partial(np.asarray, scale.value)
    return [
        codes,
        computed(steady, slack=scale_slack) if theirs[0] is scale else scale,
        known(offset.value) if theirs[1] is offset else offset,
    ]


def _unscaled_codes(call: Call, place: int, axis: int) -> Tensor:
    return call[place].coded(_scales(None, call.operands.get(place + 2), call[place].shape, axis))


def _gemm(call: Call) -> Tensor:
    refuse_if(7 not in call.operands or call.attr("alpha") != 1, "It has a float output, or an alpha.")
    flipped = call.attr("transB")
    x, weights = _coded(call, 0), _coded(call, 3, 0 if flipped else 1)
    x, weights = x.transposed(1, 0) if call.attr("transA") else x, weights if flipped else weights.transposed(1, 0)
    return recipes.fully_connected(call, x, weights, call.operands.get(6), _like(call, 7, x))


def _matmul(call: Call) -> Tensor:
    a, b, like = _coded(call, 0, -2), _coded(call, 3, -1), _like(call, 6, call[0])
    if b.rank == 2 and b.quant and not _is_per_tensor(b.quant):
        return recipes.fully_connected(call, a, b.transposed(1, 0), None, like).reshaped(*a.shape[:-1], -1)
    return recipes.matmul(call, a, b, like=like)


def _unpacked(packed: Array, rows: int, count: int, bits: int) -> Array:
    """Unpack `count` codes from each row of bytes. The first of a byte's codes is in its low bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return (packed.reshape(rows, -1, 1) >> shifts & np.uint8(2**bits - 1)).reshape(rows, -1)[:, :count]


def _n_bits(call: Call) -> Tensor:
    x, (depth, outputs, block), bits = call[0], map(call.attr, ("K", "N", "block_size")), call.attr("bits")
    offsets, blocks = call.operands.get(3), -(-depth // block)
    refuse_if(bits not in (2, 4, 8) or 4 in call.operands, "Its weights are reordered, or do not have 2, 4 or 8 bits.")
    codes = Tensor(
        (outputs, depth), np.dtype(np.uint8), partial(_unpacked, rows=outputs, count=depth, bits=bits), (call[1],)
    )
    scale = call[2].value.astype(F32).reshape(outputs, blocks)
    keys = {"dynamic": True} if call.attr("accuracy_level") == INT8_INPUT else {}
    if offsets and is_float(offsets.dtype):  # no codes, so the weights are taken as floats
        refuse_if(keys, "It quantises its input, and has offsets that are no codes.")
        quant = Scales(scale, offsets.value.astype(F32).reshape(outputs, blocks), block=block)
        weights = recipes.dequantised_constant(codes.coded(quant), x.dtype)
    else:
        offset = _unpacked(offsets.value, outputs, blocks, bits) if offsets else np.full((1, 1), 2 ** (bits - 1))
        weights = codes.coded(Scales(scale, offset, bits < 8, block))
    return recipes.fully_connected(call, x, weights, call.operands.get(5), None, keys).reshaped(*x.shape[:-1], outputs)


def _gather_blocks(call: Call) -> Tensor:
    """Gather and dequantise. Bytes pack several codes along the last axis, and an index outside the table gives 0."""
    data, bits, block, scales = call[0], call.attr("bits"), call.attr("block_size"), call[2]
    refuse_if(data.dtype.name not in ("int4", "uint4", "uint8"), f"Its codes are {data.dtype.name}.")
    refuse_if(not block, "Its block_size is 0.")
    axis, along = (call.attr(name) % data.rank for name in ("gather_axis", "quantize_axis"))
    is_packed = data.dtype == np.uint8
    length = data.shape[along] * (8 // bits if is_packed else 1)
    refuse_if(is_packed and along != data.rank - 1, "Its bytes are not quantised along their last axis.")

    def taken(by_block: bool, packed: bool, table: Array, indices: Array) -> Array:
        """Gather from the table. Only the rows that are asked for are unpacked, since it holds a whole vocabulary."""
        is_early, places = axis != along, indices.reshape(-1).clip(-data.shape[axis], data.shape[axis] - 1)
        table = table.take(places, axis) if is_early else table
        if packed:
            rows = table.size // table.shape[-1]
            table = _unpacked(table, rows, table.shape[-1] * 8 // bits, bits).reshape(*table.shape[:-1], -1)
        table = table.take(np.arange(length) // block, along) if by_block else table
        table = table if is_early else table.take(places, axis)
        return table.reshape(*table.shape[:axis], *indices.shape, *table.shape[axis + 1 :])

    def steps(codes: Array, indices: Array, *offsets: Array) -> Array:
        usual_zero = 2 ** (bits - 1) if is_packed else 0
        zero = taken(True, is_packed, offsets[0], indices).astype(np.int16) if offsets else usual_zero
        is_inside = (indices >= -data.shape[axis]) & (indices < data.shape[axis])
        is_inside = is_inside.reshape(*indices.shape, *[1] * (data.rank - 1 - axis))
        return np.where(is_inside, taken(False, is_packed, codes, indices).astype(np.int16) - zero, 0).astype(
            scales.dtype
        )

    whole = computed(steps, data, call[1], *[call[3]] if 3 in call.operands else [])
    return binary(call, "mul", whole, computed(partial(taken, True, False), scales, call[1]))


def _unary_on_codes(lower: Callable[[Call, Tensor, Like], Tensor]) -> Lowering:
    return lambda call: lower(call, _coded(call, 0), _like(call, 3, call[0]))


def _binary_on_codes(layer: str) -> Lowering:
    return lambda call: binary(call, layer, _coded(call, 0), _coded(call, 3), _like(call, 6, call[0]))


def softmax(layer: str, call: Call, x: Tensor, like: Like | None, opset: int) -> Tensor:
    """Apply the layer along `axis`. Before opset 13, the operator sums over all later axes too."""
    axis = call.attr("axis") % max(x.rank, 1)
    if opset < 13 and np.prod(x.shape[axis + 1 :]) > 1:
        return call.step(layer, x.reshaped(*x.shape[:axis], -1), None, like).reshaped(*x.shape)
    return call.step(layer, x, {"axis": axis}, like).reshaped(*x.shape)


def _concat(call: Call) -> Tensor:
    parts = [_coded(call, place) for place in range(2, max(call.operands), 3)]
    return recipes.concat(call, parts, call.attr("axis"), _like(call, 0, parts[0]))


def _conv(call: Call) -> Tensor:
    refuse_if(call.attr("channels_last"), "It has its channels last.")
    return windows.conv(call, _coded(call, 0), _coded(call, 3), call.operands.get(8), _like(call, 6, call[0]))


def _dynamic_matmul(call: Call) -> Tensor:
    x, weights = call[0], _coded(call, 1, -1)
    refuse_if(weights.rank != 2, "Its weights are no matrix.")
    rows = recipes.fully_connected(call, x, weights.transposed(1, 0), call.operands.get(4), None, {"dynamic": True})
    return rows.reshaped(*x.shape[:-1], -1)


def _matmul_to_float(call: Call) -> Tensor:
    a, b = (call[at].coded(_scales(None, call.operands.get(at + 4), call[at].shape, at - 2)) for at in (0, 1))
    sums = recipes.matmul(call, a, b, like=SUMS).cast(call[2].dtype)
    real = binary(call, "mul", sums, binary(call, "mul", call[2], call[3]))
    return binary(call, "add", real, call[6]) if 6 in call.operands else real


LOWERINGS: dict[str, Lowering] = {
    "DequantizeLinear": _dequantise,
    "QuantizeLinear": _quantise,
    "DynamicQuantizeLinear": _dynamic_quantise,
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "MatMulInteger": lambda call: recipes.matmul(
        call, _unscaled_codes(call, 0, -2), _unscaled_codes(call, 1, -1), like=SUMS
    ),
    "ConvInteger": lambda call: windows.conv_by_patches(
        call, _unscaled_codes(call, 0, 0), _unscaled_codes(call, 1, 0), SUMS
    ),
}
MICROSOFT: dict[str, Lowering] = {
    **{name: LOWERINGS[name] for name in ("DequantizeLinear", "QuantizeLinear", "QLinearConv")},
    "QGemm": _gemm,
    "MatMulNBits": _n_bits,
    "GatherBlockQuantized": _gather_blocks,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _matmul_to_float,
    "QLinearAdd": _binary_on_codes("add"),
    "QLinearMul": _binary_on_codes("mul"),
    "QLinearConcat": _concat,
    "QLinearSigmoid": _unary_on_codes(lambda call, x, like: unary(call, "sigmoid", x, None, like)),
    "QLinearLeakyRelu": _unary_on_codes(
        lambda call, x, like: unary(call, "leaky-relu", x, {"alpha": call.attr("alpha")}, like)
    ),
    "QLinearSoftmax": _unary_on_codes(lambda call, x, like: softmax("softmax", call, x, like, call.attr("opset"))),
    "QLinearAveragePool": _unary_on_codes(partial(windows.pool, "average-pool")),
    "QLinearGlobalAveragePool": _unary_on_codes(partial(windows.global_pool, "average-pool")),
}
