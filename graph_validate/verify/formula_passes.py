"""The data for any formula. A run gives a kind of values to all operands at once, or to one at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.core.tensors import Layer
from graph_validate.formulas.graph import Node
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.passes import Pass
from graph_validate.verify.special_values import SPOILT_SHARE
from graph_validate.verify.uses import MOST_COMBS, Use, uses_in

FEW_TERMS = 3  # the non-zero ("live") terms of a sum, besides its ends
# The lines take turns: which ends are live, since that is where a loop loses a term, and whether others are too.
LIVE_ENDS = ((-1,), False), ((0,), False), ((0, -1), True), ((-1,), True)
TURN_SPREAD = 0.125  # of the terms whose turn it is, so that each has a good share of the sum
MOST_GAIN = 32  # of the live terms of a product, which make up for the others
DEAD_LOGIT = -20  # and below: a million such powers of e together are next to nothing
NEAR_SHIFT, FAR_SHIFT = 3, 200  # exp overflows f32 at the second, and vanishes at its negative
# As powers of two. Each line of a tensor gets one from the range. In f16, products of two must stay in range.
SIZES = {"tiny": (-12.0, -8), "tiniest": (-22, -18), "large": (3, 7.5), "all large": (3, 7.5)}
F16_SIZES = {"tiny": (-5.0, -4), "tiniest": (-6, -5), "large": (3, 7), "all large": (2, 4)}
OPPOSED_SHIFT = 8  # of two factors: with 16 terms or more, exp vanishes for every score of an attention
RUN_PATTERNS = 8  # of a mask: four places for its one change, and either value first
# With more values than this, the lines of each tensor take turns with the kinds, in place of the runs.
SHARED_FROM = 2**17
Graphs = Callable[[Layer], Mapping[str, Node]]
Kinds = Mapping[str, tuple[str, int]]  # by role: a kind of values and its turn. Other operands get the usual ones


def _live(draw: Draw, use: Use, kind: str, lines: Array) -> Array:
    """Return which terms of these lines are live. The numbers in `lines` go on counting from one turn to the next."""
    length = use.matrix_shape[1]
    if kind == "turn":
        return use.stretches(draw.layer).live(lines)
    if kind == "comb":
        return np.asarray(np.arange(length) % use.combs == lines[:, None] % use.combs)
    live = np.zeros((len(lines), length), bool)
    np.put_along_axis(live, draw.rng.integers(length, size=(len(lines), FEW_TERMS)), True, axis=1)
    for turn, (ends, with_others) in enumerate(LIVE_ENDS):
        own = np.flatnonzero(lines % len(LIVE_ENDS) == turn)
        live[own] &= with_others
        live[own[:, None], ends] = True
    return live


def _of_kind(draw: Draw, use: Use, kind: str, turn: int, x: Array) -> Array:
    """Turn `x`, the usual values of some lines, into values of this kind."""
    sizes, lines = dict(F16_SIZES if draw.layer.type == "f16" else SIZES), np.arange(len(x)) + turn * len(x)
    if kind == "guard":  # a norm of many values is larger than each
        sizes[kind] = use.guards[turn] - 1 - math.log2(x.shape[1]) / 2, use.guards[turn] + 1
    if kind == "zeros":
        return np.where(lines[:, None] % 3 == 2, x, 0)
    if kind == "alike":  # every operand gets the same values
        return np.asarray(np.random.default_rng(draw.case.params.run.seed).standard_normal(x.shape) * use.size)
    if kind == "steps":  # multiples of powers of two, where roundings and comparisons have ties
        steps = np.exp2(draw.rng.integers(9, size=x.shape), dtype=np.float32)
        return np.asarray(np.rint(x / np.float32(use.size) * steps) / steps)
    if kind in ("above", "below"):
        return np.asarray(x + np.float32(OPPOSED_SHIFT if kind == "above" else -OPPOSED_SHIFT))
    if kind in sizes:
        return np.asarray(x * np.exp2(draw.rng.uniform(sizes[kind][0], sizes[kind][1], (len(x), 1)), dtype=np.float32))
    if kind in ("near", "far above", "far below"):
        shift = {"near": NEAR_SHIFT, "far above": FAR_SHIFT, "far below": -FAR_SHIFT}[kind]
        return np.asarray(x + np.float32(shift * use.size))
    if kind == "padding":
        hidden = _in_runs(draw, x.shape, turn)
        return np.where(hidden & ~hidden.all(axis=1, keepdims=True), -np.inf, x)
    if kind.removeprefix("dead ") in ("few", "comb", "turn"):
        live = _live(draw, use, kind.removeprefix("dead "), lines)
        gain = min(math.sqrt(live.size / max(live.sum(), 1)), MOST_GAIN) if use.multiplied else 1
        if "turn" in kind:
            x = x.clip(-use.size, use.size) * np.float32(TURN_SPREAD)
        if "dead" in kind:
            return np.where(live, x, DEAD_LOGIT - np.abs(x))
        # A live term near zero could be lost unseen.
        return np.where(live, (x + np.copysign(np.float32(use.size), x)) * np.float32(gain / 2), 0)
    return np.asarray(np.copysign(1, x) if kind == "signs" else x / np.float32(use.size) if kind == "normal" else x)


def _within(values: Array, low: float, high: float, dtype: "np.dtype[np.generic]") -> Array:
    """Reflect the values into the domain. Any that would still be outside it, once rounded, are put on its end."""
    if low > -np.inf or high < np.inf:
        values = np.where(values < low, 2 * low - values, np.where(values > high, 2 * high - values, values))
        ends = np.array([low, high]).astype(dtype)
        outside = np.array([ends[0] < np.float64(low), ends[1] > np.float64(high)])
        values = values.clip(*np.where(outside, np.nextafter(ends, ends[::-1]), ends).astype(np.float32))
    return values.astype(dtype)


def _floats(draw: Draw, role: str, use: Use, domain: tuple[float | None, float | None], runs: Sequence[Kinds]) -> Array:
    (low, high), shape = domain, use.matrix_shape
    if low is None or high is None:
        x = draw.rng.standard_normal(shape, np.float32) * np.float32(use.size)
    else:
        x = draw.rng.uniform(low, high, shape).astype(np.float32)
    for at, kinds in enumerate(runs):
        if role in kinds and at < len(x):
            x[at :: len(runs)] = _of_kind(draw, use, *kinds[role], x[at :: len(runs)])
    ends = -np.inf if low is None else low, np.inf if high is None else high
    return _within(use.from_matrix(x), *ends, draw.layer.inputs[role].dtype)


def _in_runs(draw: Draw, shape: tuple[int, int], turn: int) -> Array:
    """Return lines that are true up to some place and then false, or the other way round, as padding masks are."""
    (count, length), lines = shape, np.arange(shape[0]) + turn * shape[0]
    changes = np.choose(lines // 2 % 4, [length - 1, draw.rng.integers(length, size=count), length, 1])
    return np.asarray((np.arange(length) < changes[:, None]) ^ (lines[:, None] % 2 == 1))


def _whole_numbers(
    draw: Draw, role: str, use: Use, domain: tuple[float | None, float | None], runs: Sequence[Kinds]
) -> Array:
    """Draw an integer or boolean operand. It meets each end of the domain, since that is where an index goes wrong."""
    spec = draw.layer.inputs[role]
    ends = (0, 1) if spec.type == "bool" else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    low, high = (
        int(np.clip(usual if end is None else rule(end), *ends))
        for end, usual, rule in zip(domain, ends, (np.ceil, np.floor), strict=True)
    )
    values = draw.rng.integers(low, high, use.matrix_shape, endpoint=True)
    if draw.repeat % 2:
        values.flat[draw.rng.integers(spec.size, size=2)] = draw.rng.permutation([low, high])
    for at, kinds in enumerate(runs):
        if role in kinds:
            lines = values[at :: len(runs)]
            lines[:] = np.where(_in_runs(draw, lines.shape, kinds[role][1]), low, high)
    return use.from_matrix(values).astype(spec.dtype)


def _uses(graphs: Graphs, layer: Layer) -> dict[str, Use]:
    """Return how each operand is used. An operand that no output depends on gets a default, so that it is drawn too."""
    used = uses_in(tuple(graphs(layer).values()))
    return {role: used.get(role) or Use(spec.shape, (), 1, False, (None, None)) for role, spec in layer.inputs.items()}


def _of_floats(graphs: Graphs, layer: Layer) -> dict[str, Use]:
    return {role: use for role, use in _uses(graphs, layer).items() if layer.inputs[role].type in FLOATS}


def _padded(uses: Mapping[str, Use]) -> Iterator[Kinds]:
    """Return the kinds that give masks and other integer operands the patterns of padding."""
    turns = max((math.ceil(RUN_PATTERNS / use.matrix_shape[0]) for use in uses.values()), default=0)
    return (dict.fromkeys(uses, ("runs", turn)) for turn in range(turns))


def _random(uses: Mapping[str, Use]) -> Iterator[Kinds]:
    yield {}
    if any(use.size != 1 for use in uses.values()):
        yield dict.fromkeys(uses, ("normal", 0))


def _sparse(uses: Mapping[str, Use]) -> Iterator[Kinds]:
    summed = {role: use for role, use in uses.items() if use.summed}
    for group in dict.fromkeys([tuple(summed), *((role,) for role in summed)]) if summed else ():
        turns = max(math.ceil(summed[role].combs / summed[role].matrix_shape[0]) for role in group)
        few = math.ceil(len(LIVE_ENDS) / min(summed[role].matrix_shape[0] for role in group))
        for dead in ("", "dead ") if len(group) == 1 else ("",):
            yield from (dict.fromkeys(group, (f"{dead}few", turn)) for turn in range(few))
            yield from (dict.fromkeys(group, (f"{dead}comb", turn)) for turn in range(turns))


def _turns(layer: Layer, uses: Mapping[str, Use]) -> Iterator[Kinds]:
    """Yield the kinds for long sums, where the combs leave too many terms live, or share lines with other kinds."""
    own = {role: use.stretches(layer) for role, use in uses.items() if use.summed}
    if any(each.number > (1 if _is_large(layer) else uses[role].combs) for role, each in own.items()):
        yield from (dict.fromkeys(own, ("turn", turn)) for turn in range(max(each.runs for each in own.values())))
        for role in (role for role in own if uses[role].is_logit):
            yield from ({role: ("dead turn", turn)} for turn in range(own[role].runs))


def _range(uses: Mapping[str, Use]) -> Iterator[Kinds]:
    yield from (dict.fromkeys(uses, (kind, 0)) for kind in ("tiny", "tiniest", "all large"))
    yield from ({role: (kind, 0)} for role in uses for kind in ("large", "tiny", "near", "far above", "far below"))
    factors = [role for role, use in uses.items() if use.multiplied]
    yield from (dict.fromkeys(factors, ("above", 0)) | {role: ("below", 0)} for role in factors[1:])


def _edges(uses: Mapping[str, Use]) -> Iterator[Kinds]:
    guards = max((len(use.guards) for use in uses.values()), default=0)
    used = [role for role, use in uses.items() if use.guards]
    yield from (dict.fromkeys(used, ("guard", turn)) for turn in range(guards))
    yield from (dict.fromkeys(uses, (kind, 0)) for kind in ("steps", "zeros"))
    if len(uses) > 1:
        yield dict.fromkeys(uses, ("alike", 0))
        yield from ({role: ("zeros", 0)} for role in uses)
    for role, use in uses.items():
        turns = math.ceil(RUN_PATTERNS / use.matrix_shape[0]) if use.is_logit and use.domain[0] is None else 0
        yield from ({role: ("padding", turn)} for turn in range(turns))


def _is_large(layer: Layer) -> bool:
    return max(spec.size for spec in layer.specs.values()) > SHARED_FROM


def _runs(graphs: Graphs, listing: Callable[[Mapping[str, Use]], Iterator[Kinds]], layer: Layer) -> list[list[Kinds]]:
    """Return, for each run, the kinds that the lines take turns with."""
    uses, is_large = _uses(graphs, layer), _is_large(layer)
    every = list(listing(_of_floats(graphs, layer)))
    if listing is _edges:
        every += _padded({role: use for role, use in uses.items() if layer.inputs[role].type not in FLOATS})
    lines = min((uses[role].matrix_shape[0] for kinds in every for role in kinds), default=1)
    step = max(lines // MOST_COMBS, 1) if is_large and listing is not _random else 1
    return [every[start : start + step] for start in range(0, len(every), step)]


def _draw(graphs: Graphs, keys: Mapping[str, str], runs: Callable[[Layer], list[list[Kinds]]], draw: Draw) -> Drawn:
    layer, tensors, turns = draw.layer, dict(draw.case.files), runs(draw.layer)
    for role, use in _uses(graphs, layer).items():
        if role not in tensors:
            spec, domain = layer.inputs[role], draw.real_range(keys[role]) or use.domain
            drawn = _floats if spec.type in FLOATS else _whole_numbers
            values = drawn(draw, role, use, domain, turns[draw.repeat % len(turns)])
            tensors[role] = np.ascontiguousarray(values).reshape(spec.shape)
    return layer, tensors


def with_nan_lines(graphs: Graphs, draw: Draw, role: str, x: Array) -> Array:
    """Put NaN into whole lines, since a scan or a window written as a product with a mask spreads it along them."""
    use = _uses(graphs, draw.layer)[role]
    lines = [1 if axis in use.mixed else size for axis, size in enumerate(use.shape)]
    count = math.prod(lines)
    spoilt = draw.rng.permutation(count).reshape(lines) < max(SPOILT_SHARE * count, 1)
    return np.where(spoilt, x.dtype.type(np.nan), x.reshape(use.shape)).reshape(x.shape)


def formula_passes(graphs: Graphs, keys: Mapping[str, str], types: tuple[str, ...]) -> tuple[Pass, ...]:
    """`keys` maps each operand's role to the key that names its file."""

    def of_runs(name: str, runs: Callable[[Layer], list[list[Kinds]]]) -> Pass:
        usual = Pass(name, partial(_draw, graphs, keys, runs), types, proves=True)
        return usual._replace(least_runs=lambda layer: len(runs(layer)), applies=lambda layer: bool(runs(layer)))

    def made(name: str, listing: Callable[[Mapping[str, Use]], Iterator[Kinds]]) -> Pass:
        return of_runs(name, partial(_runs, graphs, listing))

    turns = of_runs("turns", lambda layer: [[kinds] for kinds in _turns(layer, _of_floats(graphs, layer))])
    signs = made("signs", lambda uses: iter([dict.fromkeys(uses, ("signs", 0))]))
    ranges = made("range", _range)._replace(proves=False, special=("large, tiny or shifted values",))
    edges = made("edges", _edges)._replace(
        proves=False, special=("zeros, ties, equal or tiny values, runs in a mask, or -inf",)
    )
    return (
        made("random", _random),
        signs._replace(proves=False),
        made("sparse", _sparse),
        turns._replace(fills=False),
        ranges,
        edges,
    )
