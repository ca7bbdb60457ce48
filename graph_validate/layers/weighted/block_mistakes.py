"""Mistakes in reading a block format. Each names the field that is misread."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS, SCALE_NAMES, Field
from graph_validate.core.dtypes import FLOATS, Array, numpy_dtype
from graph_validate.layers.weighted.block_passes import has_blocks
from graph_validate.layers.weighted.block_scales import F16, put_scales, scales_in
from graph_validate.reference.weighted.blocks import block_offsets, block_values
from graph_validate.verify.mistakes import keep_bits
from graph_validate.verify.trial import Mistake, Trial, Variants

SUB_BLOCKS = 16, 32, 64, 128
SHORT_FIELD = 16  # in bytes. Every bit of such a field is tried; of a longer one, only those of its end bytes
# Each is a wording, and a function that changes a field's bytes or scales, which are [row, block, byte or scale].
Changes: TypeAlias = Iterator[tuple[str, Callable[[Array], Array]]]


def _zero_in(blocks: int | slice, values: Array) -> Array:
    values[:, blocks] = 0
    return values


def _of_any_field(count: int) -> Changes:
    yield "is taken for zero", partial(_zero_in, slice(None))
    blocks = np.arange(count)
    if count > 1:
        yield "is taken for zero in the last block of a row", partial(_zero_in, -1)
        yield "is taken for zero in the first block of a row", partial(_zero_in, 0)
        for wording, taken in (
            ("is always that of a row's first block", 0 * blocks),
            ("is, in the last block, that of the one before", np.minimum(blocks, count - 2)),
            ("is that of the block before", np.maximum(blocks - 1, 0)),
            ("is that of the next block", np.minimum(blocks + 1, count - 1)),
            ("changes places within each pair of blocks", np.minimum(blocks ^ 1, count - 1)),
            ("is that of the first in each pair of blocks", blocks // 2 * 2),
        ):
            yield wording, partial(np.take, indices=taken, axis=1)
    yield "is always that of the first row", lambda values: np.broadcast_to(values[:1], values.shape)


def _of_scales(field: Field) -> Changes:
    yield "loses its sign", np.abs
    yield "has the wrong sign", np.negative
    yield "is twice as large", lambda scales: 2 * scales
    yield "is half as large", lambda scales: scales / 2
    yield "is taken to be 1", np.ones_like
    tiny = FLOATS["f16" if field.size != 4 else "f8e4m3"].tiny
    yield "is flushed to zero where it is subnormal", lambda scales: np.where(np.abs(scales) < tiny, 0, scales)
    yield "is read as a normal number where it is subnormal", partial(_as_if_normal, tiny)
    for verb, rule in (("rounded", np.rint), ("truncated", np.trunc)):
        yield f"is {verb} to bf16", partial(keep_bits, precision=FLOATS["bf16"].precision, rule=rule)
    if field.size == F16:
        yield "is read as bf16", lambda scales: scales.astype(np.float16).view(numpy_dtype("bf16")).astype(np.float64)


def _as_if_normal(tiny: float, scales: Array) -> Array:
    return np.where((np.abs(scales) < tiny) & (scales != 0), (scales + np.copysign(tiny, scales)) / 2, scales)


def _masked(place: slice, mask: int, stored: Array) -> Array:
    stored[..., place] &= mask
    return stored


def _swapped(unit: int, stored: Array) -> Array:
    return stored.reshape(*stored.shape[:2], -1, 2, unit)[..., ::-1, :].reshape(stored.shape)


def _of_bytes(field: Field) -> Changes:
    yield "has the two halves of each byte swapped", lambda stored: stored << 4 | stored >> 4
    yield "has the top bit of each byte inverted, as between signed and unsigned", lambda stored: stored ^ 0x80
    yield "has the top bit of each half byte inverted, as between signed and unsigned", lambda stored: stored ^ 0x88
    yield "has all its bits inverted", np.invert
    yield "has the low half of each byte in place of the high one", lambda stored: (stored & 15) * 17
    if field.size % 2 == 0:
        yield "has its two halves swapped", partial(_swapped, field.size // 2)
        yield "has the bytes of each pair swapped", partial(_swapped, 1)
    words = (slice(start, start + 4) for start in range(0, field.size, 4) if 4 < field.size <= SHORT_FIELD)
    for place in (slice(None), *words):
        where = "each byte" if place.start is None else f"its bytes {place.start} to {place.stop - 1}"
        for bits, mask in (("the top two bits", 0x3F), ("the high half", 0x0F), ("the low half", 0xF0)):
            yield f"loses {bits} of {where}", partial(_masked, place, mask)
    yield from ((f"loses bit {bit} of each byte", partial(_masked, slice(None), 255 - 2**bit)) for bit in range(8))


def _of_single_bytes(field: Field) -> Changes:
    places = range(field.size) if field.size <= SHORT_FIELD else (field.size - 1, 0)
    for at in sorted(places, reverse=True):
        yield from (
            (f"loses bit {bit} of its byte {at}", partial(_masked, slice(at, at + 1), 255 - 2**bit)) for bit in range(8)
        )
    for at in reversed(range(field.size)):
        for part, mask in (("its", 0), ("the high half of its", 0x0F), ("the low half of its", 0xF0)):
            yield f"loses {part} byte {at}", partial(_masked, slice(at, at + 1), mask)


def _changed(trial: Trial, field: Field, change: Callable[[Array], Array], as_scales: bool) -> Trial:
    spec = trial.layer.inputs["weights"]
    blocks = trial.tensors["weights"].astype(np.uint8).reshape(spec.shape[0], spec.blocks, -1)
    if as_scales:
        put_scales(blocks, field, change(scales_in(blocks, field)))
    else:
        blocks[..., field.place] = change(blocks[..., field.place].copy())
    return trial.with_tensors(weights=blocks.reshape(spec.shape))


def _fields_wrong(single_bytes: bool, trial: Trial) -> Variants:
    spec = trial.layer.inputs["weights"]
    for field in BLOCK_FORMATS[spec.type].fields:
        is_scale = field.name in SCALE_NAMES
        usual = *_of_any_field(spec.blocks), *(_of_scales(field) if is_scale else _of_bytes(field))
        for wording, change in _of_single_bytes(field) if single_bytes else usual:
            changed = _changed(trial, field, change, is_scale and not single_bytes)
            yield f"the field {field.name} of {spec.type} {wording}", changed


def _values_wrong(trial: Trial) -> Variants:
    spec, stored = trial.layer.inputs["weights"], trial.tensors["weights"].astype(np.uint8)
    form, values, offsets = BLOCK_FORMATS[spec.type], block_values(spec.type, stored), block_offsets(spec.type, stored)
    codes = " and ".join(field.name for field in form.fields if field.name in ("qs", "ql", "qh"))
    if offsets is not None:
        yield f"the offset of the codes in {codes} is left out", trial.with_tensors(weights=values - offsets)
    for size in (size for size in SUB_BLOCKS if size <= form.values):
        for wording, shape in (("as neighbours", (-1, 2, size // 2)), (f"{size // 2} apart", (-1, size // 2, 2))):
            moved = values.reshape(shape).swapaxes(1, 2).reshape(values.shape)
            yield (
                f"the two codes in a byte of {codes} are taken {wording}, in runs of {size}",
                trial.with_tensors(weights=moved),
            )


def _sub_blocks_lost(trial: Trial) -> Variants:
    spec, x = trial.layer.inputs["weights"], trial.tensors["input"]
    values = BLOCK_FORMATS[spec.type].values
    for size in (size for size in SUB_BLOCKS if size < values):
        for start in reversed(range(0, values, size)):
            lost = np.arange(x.shape[1]) % values // size == start // size
            wording = f"the weights {start} to {start + size - 1} of each block are left out"
            yield wording, trial.with_tensors(input=np.where(lost, x.dtype.type(0), x))


def _dequantised_to_16_bits(trial: Trial) -> Variants:
    """A GPU's matrix product often keeps its tiles of both operands in 16 bits."""
    values = block_values(trial.layer.inputs["weights"].type, trial.tensors["weights"].astype(np.uint8))
    for name in ("f16", "bf16") if trial.layer.type == "f32" else ():
        x, weights = (each.astype(numpy_dtype(name)).astype(np.float32) for each in (trial.tensors["input"], values))
        wording = f"it has reduced precision, with the dequantised weights held in {name}"
        yield f"{wording}, and the input too", trial.with_tensors(input=x, weights=weights)
        yield wording, trial.with_tensors(weights=weights)


BLOCK_MISTAKES = (
    Mistake("reduced-precision", has_blocks, _dequantised_to_16_bits),
    Mistake("block-wrong", has_blocks, partial(_fields_wrong, False)),
    Mistake("block-wrong", has_blocks, _values_wrong),
    Mistake("block-wrong", has_blocks, _sub_blocks_lost),
    Mistake("block-wrong", has_blocks, partial(_fields_wrong, True), is_unlikely=True),
)
