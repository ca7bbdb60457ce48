"""The passes of weights in a block format. Their scales are chosen, and all their other bits are random."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS, Field
from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, Array, Shape
from graph_validate.core.tensors import Layer
from graph_validate.layers.weighted import hybrid_inputs as inputs
from graph_validate.layers.weighted.block_scales import put_scales, scale_count, scale_range
from graph_validate.layers.weighted.draws import in_rows
from graph_validate.layers.weighted.float_passes import LIKELY_SIGMAS, SUM_SIGMA, common_range
from graph_validate.layers.weighted.hybrid_inputs import MOST_SPARSE_RUNS, SCALE_SPREAD, narrowest_type
from graph_validate.reference.weighted.blocks import block_values
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import after_relu, dead
from graph_validate.verify.passes import Pass
from graph_validate.verify.turns import turns_for

PROBE_BLOCKS = 256  # enough to know the size of a format's weights
# With so few inputs in a block, the lowest bit of one code shows. Under `dynamic`, sums of inputs are kept in f16.
LIVE_CODES = {"f32": 32, "f16": 8, "bf16": 2}
MOST_CODE_RUNS, MOST_CODE_WEIGHTS = 256, 2**29  # these keep the codes pass to some seconds
LARGEST_WEIGHT, LARGEST_SCALE = 2.0**14, 2.0**5  # the weight fits f16; the scale sets the top exponent bit
END_BYTES = 0x00, 0xFF, 0x80, 0x7F, 0x88, 0x77  # the ends of signed and unsigned codes, of 4 and of 8 bits
SPECIAL_DATA = (
    "exact zeros, scales of zero, and pruned rows",
    "rows and blocks of the input of very unlike sizes",
    "tiny scales, also subnormal ones",
    "large scales",
    "codes at their ends, under a constant input",
    "an input that is all zero",
)
Sizes: TypeAlias = Callable[[Field, slice, Shape], Array]  # draws a field's scales for some rows: [row, block, scale]


class Unit(NamedTuple):
    """The size of the weights when one field of scales is 1 and any other is 0."""

    rms: float
    largest: float


@cache
def _unit(name: str, field: Field) -> Unit:
    form = BLOCK_FORMATS[name]
    blocks = np.random.default_rng(0).integers(256, size=(PROBE_BLOCKS, form.size), dtype=np.uint8)
    for each in form.scales:
        put_scales(blocks, each, np.full((PROBE_BLOCKS, scale_count(each)), float(each == field)))
    values = block_values(name, blocks).astype(np.float64)
    return Unit(math.sqrt(np.square(values).mean()), float(np.abs(values).max()))


def _drawn(
    draw: Draw, x: Array, sizes: Sizes, bias: float, change: Callable[[slice, Array], None] | None = None
) -> Drawn:
    """Draw random blocks with scales of the given `sizes`, and a bias. A size of 0 empties a block.

    `change` gets some rows as [row, block, byte], before their scales are set.
    """
    spec = draw.layer.inputs["weights"]
    form = BLOCK_FORMATS[spec.type]

    def make(rows: slice, shape: Shape) -> Array:
        blocks = draw.rng.integers(256, size=(shape[0], spec.blocks, form.size), dtype=np.uint8)
        if change:
            change(rows, blocks)
        for field in form.scales:
            own = sizes(field, rows, table := (*blocks.shape[:2], scale_count(field)))
            put_scales(blocks, field, np.where(draw.coin(table), own, -own))
        return blocks.reshape(shape)

    weights = draw.case.files["weights"] if "weights" in draw.case.files else in_rows(spec.shape, np.uint8, make)
    return draw.layer, {"input": x, "weights": weights, "bias": inputs.bias_for(draw, bias)}


def _usual(draw: Draw, size: float) -> Sizes:
    """Choose scales for weights of about this size. In f16 none is subnormal, since a kernel may round it further."""
    name, in_f16 = draw.layer.inputs["weights"].type, draw.layer.type == "f16"

    def sizes(field: Field, rows: slice, shape: Shape) -> Array:
        (least, most), unit = scale_range(field, normal=in_f16), _unit(name, field)
        usual = min(
            max(size / unit.rms, least * (2 if in_f16 else 2**4)),
            min(most, common_range(draw.layer).max / unit.largest) / 4,
        )
        return usual * draw.rng.uniform(*SCALE_SPREAD, shape)

    return sizes


def _weights_for(draw: Draw, x: Array, live: float) -> Drawn:
    """Draw weights that give sums of the usual size when `live` inputs of each sum are not zero."""
    return _drawn(draw, x, _usual(draw, SUM_SIGMA / inputs.growth(x, live)), SUM_SIGMA)


def _depth(layer: Layer) -> int:
    return layer.input.shape[1]


def _random(draw: Draw) -> Drawn:
    return _weights_for(draw, draw.floats("input"), _depth(draw.layer))


def _sparse_runs(layer: Layer) -> int:
    return min(inputs.sparse_turns(layer), MOST_SPARSE_RUNS)


def _sparse(draw: Draw) -> Drawn:
    """Let each weight meet a non-zero input once, among so few that a wrong block or sub-block shows."""
    turns = _sparse_runs(draw.layer)
    return _weights_for(draw, inputs.few_inputs(draw, turns), _depth(draw.layer) / turns)


def _code_turns(layer: Layer) -> tuple[int, int]:
    """Return how many turns the codes of a block take, and how many runs the input's rows need to cover them."""
    turns = turns_for(BLOCK_FORMATS[layer.inputs["weights"].type].values, LIVE_CODES[narrowest_type(layer)])
    return turns, math.ceil(turns / layer.input.shape[0])


def _code_runs(layer: Layer) -> int:
    outputs, blocks = layer.output.shape[1], layer.inputs["weights"].blocks
    most = min(MOST_CODE_RUNS, MOST_CODE_WEIGHTS // (outputs * _depth(layer)))
    return max(min(_code_turns(layer)[1] * math.ceil(blocks / outputs), most), 1)


def _codes(draw: Draw) -> Drawn:
    """Give each row one non-zero block, which few inputs meet. The rows take turns with the blocks."""
    layer, spec = draw.layer, draw.layer.inputs["weights"]
    (turns, runs), (batch, depth) = _code_turns(layer), layer.input.shape
    sweep, run = divmod(draw.repeat, runs)
    live = np.arange(depth) % turns == (np.arange(batch)[:, None] + run * batch) % turns
    x, live_codes = inputs.two_valued(draw, live), BLOCK_FORMATS[spec.type].values / turns
    _, tensors = _weights_for(draw, x, live_codes)
    # Count down from the last block, since that is where a loop goes wrong.
    own = (-1 - np.arange(len(tensors["weights"])) - sweep * len(tensors["weights"])) % spec.blocks
    tensors["weights"].reshape(len(own), spec.blocks, -1)[np.arange(spec.blocks) != own[:, None]] = 0
    return layer, {**tensors, "bias": np.zeros_like(tensors["bias"])}


def _precision(draw: Draw) -> Drawn:
    """Make each output one product, so that a lost bit of an input or of a scale shows."""
    return _drawn(draw, inputs.lone_inputs(draw), _usual(draw, 1), 0)


def _far_scales(draw: Draw, large: bool) -> Drawn:
    """Spread the rows' scales over the exponents, from the usual one to an end of the scales' range."""
    layer, name, depth = draw.layer, draw.layer.inputs["weights"].type, _depth(draw.layer)
    form, shares = common_range(layer), draw.rng.permutation(np.linspace(0, 1, layer.output.shape[1] + 1)[1:])

    def end(field: Field) -> float:
        (least, most), unit = scale_range(field), _unit(name, field)
        is_wide = form.max > FLOATS["f16"].max
        if not large:
            return 2 * least if is_wide else max(2 * least, form.tiny / 8 / unit.rms)
        if is_wide:
            return most if field.name == "e" else min(most / 2, LARGEST_SCALE * 2)
        return min(most / 2, LARGEST_SCALE, LARGEST_WEIGHT / 2 / unit.largest)

    def sizes(field: Field, rows: slice, shape: Shape) -> Array:
        usual = 1 / _unit(name, field).rms
        return np.asarray(
            usual * (end(field) / usual) ** shares[rows, None, None] * draw.rng.uniform(*SCALE_SPREAD, shape)
        )

    largest = sum(end(field) * _unit(name, field).rms for field in BLOCK_FORMATS[name].scales) if large else 1
    size = min(form.max / (4 * LIKELY_SIGMAS * math.sqrt(depth) * largest), 1)
    return _drawn(draw, draw.uniform(-size, size, layer.input.shape), sizes, 0)


def _extreme_codes(draw: Draw) -> Drawn:
    """Draw extreme codes under a constant input. Sums of such products overflow an accumulator that is too narrow."""
    layer, name = draw.layer, draw.layer.inputs["weights"].type
    signs = 1 - 2 * ((np.arange(layer.input.shape[0])[:, None] + draw.repeat // len(SPECIAL_DATA)) % 2)
    x = np.broadcast_to(signs * inputs.LIVE_VALUES[0] / 2, layer.input.shape).astype(layer.input.dtype)

    def change(rows: slice, blocks: Array) -> None:
        turns = np.arange(rows.start, rows.stop) + draw.repeat // len(SPECIAL_DATA) * layer.output.shape[1]
        blocks[:] = np.take(END_BYTES, turns, mode="wrap")[:, None, None]
        for field in BLOCK_FORMATS[name].fields:  # a sub-block's scale of zero would hide its codes
            if field.name.startswith("scales"):
                blocks[..., field.place] |= 0x1F

    return _drawn(draw, x, _usual(draw, SUM_SIGMA / _depth(layer)), SUM_SIGMA, change)


def _with_zeros(draw: Draw) -> Drawn:
    layer, x = draw.layer, after_relu(draw, draw.layer.input, draw.floats("input"))
    usual = _usual(draw, SUM_SIGMA / inputs.growth(x, _depth(layer) / 4))
    _, tensors = _drawn(
        draw,
        x,
        lambda field, rows, shape: usual(field, rows, shape) * (draw.coin(shape) | (field.name == "e")),
        SUM_SIGMA,
    )
    tensors["weights"][dead(draw, layer.output.shape[1])] = 0
    return layer, tensors


def _range(draw: Draw) -> Drawn:
    layer, turn = draw.layer, draw.repeat % len(SPECIAL_DATA)
    if turn in (1, 5):
        x = inputs.unlike_inputs(draw) if turn == 1 else np.zeros(layer.input.shape, layer.input.dtype)
        return _weights_for(draw, x, _depth(layer))
    if turn in (2, 3):
        return _far_scales(draw, large=turn == 3)
    return _with_zeros(draw) if turn == 0 else _extreme_codes(draw)


def has_blocks(layer: Layer) -> bool:
    return layer.inputs["weights"].type in BLOCK_FORMATS


_pass = partial(Pass, types=FLOAT_TYPES, applies=has_blocks)
PASSES = (
    _pass("random", _random, proves=True),
    _pass("sparse", _sparse, proves=True, least_runs=_sparse_runs),
    _pass("codes", _codes, least_runs=_code_runs),
    _pass("precision", _precision),
    _pass("range", _range, special=SPECIAL_DATA),
)
