"""The data for a function of one value. It stays in the function's domain."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.layers.fitting import codes_near_zero, fitted
from graph_validate.layers.unary.formulas import REFERENCES
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import EDGE_OFFSETS, EDGE_PLACES, Place, with_edge_offsets
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import offset_must_be_zero, with_offsets, with_scale


class Domain(NamedTuple):
    reach: float = 7.9  # the size of ordinary inputs, which passes every bend of the function
    lowest: int | None = None  # the lowest code, as steps above real zero, for a function that takes no negative value
    follows_input: bool = True  # larger inputs give larger results, so a fixed output scale can be met by the input's


SATURATING = Domain(follows_input=False)
DOMAINS = {
    **dict.fromkeys(("relu6", "clip", "hard-sigmoid", "sigmoid", "sin", "cos"), SATURATING),
    **dict.fromkeys(("tanh", "erf", "exp"), Domain(3.9, follows_input=False)),
    **dict.fromkeys(("log", "rsqrt"), Domain(lowest=1, follows_input=False)),
    "sqrt": Domain(lowest=0),
}
MOST_EVERY_RUNS = 128  # where the shape is tiny, the 16-bit values are sampled
F32_SAMPLE = 2**13
PROBE_CODES = 512  # enough to know the range of the results
WHERE_EXP_ENDS = 110  # past where float32's exp overflows, and where it vanishes
EVERY_SIZE = "values of every size that the type has"
EDGE_FLOATS = (
    "zeros, subnormals and whole numbers",
    EVERY_SIZE,
    "inf and the largest values",
)
# For each run of the quantised range pass: the input's span, as a multiple of the usual, and the results that fit.
RANGE_CODES = (12, 0.9), (1 / 8, 0.97), (1, 0.5)


def _domain(layer: Layer) -> Domain:
    usual = DOMAINS.get(layer.operator, Domain())
    limits = [abs(layer.attrs[name]) for name in ("min", "max") if abs(layer.attrs.get(name, math.inf)) < 2**10]
    return usual._replace(reach=1.5 * max(limits)) if any(limits) else usual


def _as_input(draw: Draw, values: Array) -> Drawn:
    spec = draw.layer.input
    values = values if _domain(draw.layer).lowest is None else np.abs(values)
    with np.errstate(invalid="ignore"):
        return draw.layer, {"input": values.astype(spec.dtype).reshape(spec.shape)}


def _random_floats(draw: Draw) -> Drawn:
    x = draw.floats("input", _domain(draw.layer).reach)
    return (draw.layer, {"input": x}) if draw.given("input") else _as_input(draw, x)


def _range_floats(draw: Draw) -> Drawn:
    """Draw sizes from 2^-8 to 2^8; then sizes up to past where exp overflows."""
    sizes = (
        draw.floats("input", WHERE_EXP_ENDS) if draw.repeat % 2 else draw.full_mantissas(draw.layer.input.shape, -8, 4)
    )
    return _as_input(draw, sizes)


def all_sizes(draw: Draw) -> Array:
    """Draw values that are spread evenly over the exponents of the type."""
    form, shape = FLOATS[draw.layer.type], draw.layer.input.shape
    exponents = draw.rng.integers(int(math.log2(form.tiny)), math.ceil(math.log2(form.max)), shape, np.int16)
    with np.errstate(over="ignore"):  # a mantissa of 1 under the top exponent; the clip brings it back
        sizes: Array = np.ldexp(draw.full_mantissas(shape, -1, 0).astype(np.float32), exponents + 1)
    return sizes.clip(-form.max, form.max)


def _edge_floats(draw: Draw) -> Drawn:
    """Draw special values. Zeros and inf are mixed with ordinary values, since lanes may spoil each other."""
    form, x, turn = FLOATS[draw.layer.type], _random_floats(draw)[1]["input"], draw.repeat % len(EDGE_FLOATS)
    if turn == 1:
        return _as_input(draw, all_sizes(draw))
    sizes = np.array([0, 0, 1, 3, 6, form.tiny, form.tiny / 4] if turn == 0 else [np.inf, form.max])
    special = np.array([*sizes, *-sizes]).astype(x.dtype)
    picked = special[draw.rng.integers(len(special), size=x.shape, dtype=np.uint8)]
    return _as_input(draw, np.where(draw.coin(x.shape), picked, x))


def _count(layer: Layer) -> int:
    return F32_SAMPLE if layer.type == "f32" else 2 ** (8 * layer.input.dtype.itemsize)


def every_runs(layer: Layer) -> int:
    runs = math.ceil(_count(layer) / layer.input.size)
    return runs if _count(layer) == 2**8 else min(runs, MOST_EVERY_RUNS)


@lru_cache(maxsize=1)
def _shuffled(seed: int, count: int, room: int) -> Array:
    rng = np.random.default_rng(seed)
    return rng.permutation(((np.arange(room) + rng.random(room)) * (count / room)).astype(np.int32))


def every_index(draw: Draw, count: int) -> Array:
    """Return this run's part of the numbers below `count`. If the runs lack room for all, they get an even sample."""
    size = draw.layer.input.size
    chosen = _shuffled(draw.case.params.run.seed, count, min(count, size * every_runs(draw.layer)))
    return np.resize(np.roll(chosen, -draw.repeat * size), size)


def every_float(draw: Draw) -> Drawn:
    spec = draw.layer.input
    if spec.type == "f32":
        steps = every_index(draw, F32_SAMPLE) + draw.rng.random(spec.size, np.float32)
        return _as_input(draw, (steps / np.float32(F32_SAMPLE / 2) - 1) * np.float32(1.3 * _domain(draw.layer).reach))
    finite = int(np.array(np.inf, spec.dtype).view(np.uint16))  # the patterns below that of inf
    index = every_index(draw, 2 * finite)
    return _as_input(draw, (index // 2 | index % 2 << 15).astype(np.uint16).view(spec.dtype))


def _with_input_scale(draw: Draw, span: float) -> Draw:
    domain, (low, high) = _domain(draw.layer), draw.code_range("input")
    if domain.lowest is not None and draw.layer.input.offset is None and not draw.real_range("input"):
        above = int(draw.rng.integers(3, 12)) * (high - low + 1) // 256  # so that an ignored offset shows
        draw = draw.with_quant("input", offset=0 if offset_must_be_zero(draw, "input") else low + above)
    span *= domain.reach * draw.rng.uniform(1.5, 2.2)
    return with_scale(with_offsets(draw, draw.layer.specs), "input", span)


def _codes(draw: Draw, reach: float) -> Tensors:
    return {"input": codes_near_zero(draw, "input", reach, _domain(draw.layer).lowest)}


def _fitting_codes(draw: Draw, span: float = 1, share: float = 0.97) -> Drawn:
    free = ["input"] if _domain(draw.layer).follows_input and span == 1 else []
    return fitted(_with_input_scale(draw, span), REFERENCES[draw.layer.operator], _codes, free, share)


def _every_code(draw: Draw) -> Drawn:
    """Draw every input code, under the same scales in all runs, since a lookup table is made for one set of scales."""
    probe = draw.layer.with_spec("input", shape=(1, PROBE_CODES)).with_spec("output", shape=(1, PROBE_CODES))
    probe = probe.with_spec("input", axes="ij").with_spec("output", axes="ij")
    steady = draw.steady()._replace(layer=probe)
    scaled = (
        _fitting_codes(steady, share=1)[0]
        if probe.output.scale is None or _domain(probe).follows_input
        else _with_input_scale(steady, 1).layer
    )
    layer = draw.layer.with_spec("input", quant=scaled.input.quant).with_spec("output", quant=scaled.output.quant)
    (low, high), lowest = draw.code_range("input"), _domain(layer).lowest
    low = low if lowest is None else min(max(layer.input.zero + lowest, low), high)
    return layer, {
        "input": (every_index(draw, high - low + 1) + low).astype(layer.input.dtype).reshape(layer.input.shape)
    }


def _edge_codes(draw: Draw) -> Drawn:
    place = EDGE_PLACES[draw.repeat % len(EDGE_PLACES)]
    positive = _domain(draw.layer).lowest is not None and place == "highest"
    places: dict[str, Place] = {
        "input": "lowest" if positive else place,
        "output": "middle" if place == "highest" else place,
    }
    layer, tensors = _fitting_codes(draw if draw.refusals else with_edge_offsets(draw, places))
    zero = np.clip(layer.input.zero + (_domain(layer).lowest or 0), *draw.code_range("input")).astype(layer.input.dtype)
    return layer, {
        "input": np.where(draw.coin(layer.input.shape) & draw.coin(layer.input.shape), zero, tensors["input"])
    }


PASSES = (
    Pass("random", _random_floats, FLOAT_TYPES, proves=True),
    Pass("range", _range_floats, FLOAT_TYPES, least_runs=lambda layer: 2),
    Pass("every", every_float, FLOAT_TYPES, proves=True, least_runs=every_runs),
    Pass("edges", _edge_floats, FLOAT_TYPES, special=EDGE_FLOATS),
    Pass("random", _fitting_codes, CODE_TYPES, proves=True),
    Pass("every", _every_code, CODE_TYPES, proves=True, least_runs=every_runs),
    Pass(
        "range",
        lambda draw: _fitting_codes(draw, *RANGE_CODES[draw.repeat % len(RANGE_CODES)]),
        CODE_TYPES,
        special=("a coarse input scale", "a fine input scale", "many outputs that saturate"),
    ),
    Pass("edges", _edge_codes, CODE_TYPES, special=("exact zeros",) * len(EDGE_PLACES), fallbacks=(EDGE_OFFSETS,)),
)
