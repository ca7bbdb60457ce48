"""The mistakes that any formula can be computed with. Each is its graph, changed in one way."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain, combinations, product, zip_longest
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array, numpy_dtype
from graph_validate.formulas.graph import ELEMENTWISE, MOVES, Node, ordered, rebuilt
from graph_validate.formulas.stand_in import StandIn
from graph_validate.formulas.steps import applied, constant, converted, selected
from graph_validate.reference.expected import Expected
from graph_validate.reference.formulas.opaque import Opaque, Outcome
from graph_validate.reference.formulas.reference import FormulaReference
from graph_validate.verify.lost_terms import Loss, Losses, at_an_end, other_losses, usual_losses
from graph_validate.verify.trial import Mistake, Trial, Variants

CLAMPS = 5, 6, 8, 10, 15, 20, 30, 50
NEAREST = 16  # so many of a step's earlier tensors are tried in its place
# Near the ends of a type a kernel may or may not overflow. But of so many values past them, it must lose this share.
LEAST_OVERFLOWS, OVERFLOWED_SHARE = 8, 0.25
_NOUNS = {"add": "addition", "sub": "subtraction", "mul": "multiplication", "div": "division", "pow": "power"}
_NOUNS |= {"reduce-max": "maximum", "matmul": "product", "neg": "negation", "sqrt": "square root", "convert": "cast"}
_CONFUSED = [("add", "sub"), ("mul", "div"), ("minimum", "maximum"), ("sum", "mean"), ("sin", "cos"), ("floor", "rint")]
_CONFUSED += ("sigmoid", "tanh"), ("tanh", "erf"), ("sqrt", "rsqrt"), ("less", "less-equal")
_QUOTIENTS: dict[str, tuple[str, Callable[[Any], tuple[Any, Any]]]] = {
    "exp(x) / (1 + exp(x))": ("sigmoid", lambda x: (np.exp(x), 1 + np.exp(x))),
    "exp(-x) over a sum with it": ("sigmoid", lambda x: (1 + 0 * np.exp(-x), 1 + np.exp(-x))),
    "a quotient with exp(2x)": ("tanh", lambda x: (np.exp(2 * x) - 1, np.exp(2 * x) + 1)),
    "a quotient with exp(-2x)": ("tanh", lambda x: (1 - np.exp(-2 * x), 1 + np.exp(-2 * x))),
    "sinh over cosh": ("tanh", lambda x: (np.exp(x) - np.exp(-x), np.exp(x) + np.exp(-x))),
}
Changes = Mapping[Node, Callable[[Node], Node]]


class Mutant(NamedTuple):
    wording: str
    changes: Changes
    at: Node | None = None  # the step whose line is quoted


def _kind(node: Node) -> str:
    return _NOUNS.get(node.primitive, node.attrs.get("name", node.primitive))


def _noun(node: Node) -> str:
    source = node.before_moves
    if source.primitive == "operand":
        return (
            str(source.attrs["name"])
            if source is node or source.size == node.size
            else f"a part of {source.attrs['name']}"
        )
    if source.primitive == "constant":
        return f"the constant {source.attrs['value'].item():g}" if source.size == 1 else "a constant"
    if node.line and node.line.expression:
        return f"`{node.line.expression}`"
    return f"the {_kind(source)}"


def _by(other: Node) -> Callable[[Node], Node]:
    return lambda node: converted(other, node.type)


def _reading(old: Node, new: Callable[[Node], Node], original: Node, node: Node) -> Node:
    """`node` is the copy of `original`, which has `old` among its inputs."""
    pairs = zip(original.inputs, node.inputs, strict=True)
    return replace(node, inputs=tuple(new(copy) if each is old else copy for each, copy in pairs))


def _binary_steps(steps: Sequence[Node]) -> Iterator[tuple[Node, Node, Node]]:
    """Yield each step of two inputs, with an input that could stand for its result, and then the other input."""
    for node in steps:
        if node.primitive in ("add", "sub", "mul", "div", "minimum", "maximum"):
            yield from ((node, a, b) for a, b in (node.inputs, node.inputs[::-1]) if a.shape == node.shape)


def _wrong_maximum(wording: str, change: Callable[[Node], Node], steps: Sequence[Node]) -> Iterator[Mutant]:
    for node, _, top in _binary_steps(steps):
        if node.primitive == "sub" and top.is_a_maximum:
            yield Mutant(wording, {top.before_moves: change}, node)


_no_maximum = partial(
    _wrong_maximum, "the maximum is not subtracted", lambda top: constant(np.zeros(top.shape), top.type)
)
_maximum_from_zero = partial(_wrong_maximum, "the maximum starts at zero", lambda top: applied("maximum", top, 0))


def _bias_left_out(steps: Sequence[Node]) -> Iterator[Mutant]:
    for node, kept, lost in _binary_steps(steps):
        source = lost.before_moves
        if (
            node.primitive == "add"
            and source.primitive == "operand"
            and (lost.size < node.size or "bias" in source.attrs["name"])
        ):
            yield Mutant(f"{_noun(lost)} is not added", {node: _by(kept)}, node)


def _earlier(node: Node) -> list[Node]:
    """Return the node's ancestors that have its shape, the nearest first."""
    found = [
        each for each in reversed(ordered([node])[:-1]) if each.shape == node.shape and each.primitive != "constant"
    ]
    return [*found[:NEAREST], *(each for each in found[NEAREST:] if each.primitive == "operand")]


def _left_out(steps: Sequence[Node]) -> Iterator[Mutant]:
    for node, kept, lost in _binary_steps(steps):
        yield Mutant(f"the {_kind(node)} with {_noun(lost)} is left out", {node: _by(kept)}, node)
    for node in (node for node in steps if node.primitive not in ("reshape", "convert")):
        for source in _earlier(node):
            taken = f"{_noun(source)} is taken in place of {_noun(node)}"
            wording = f"the {_kind(node)} is left out" if source in node.inputs else taken
            yield Mutant(wording, {node: _by(source)}, node)


def _other_operand(steps: Sequence[Node]) -> Iterator[Mutant]:
    readers = Counter(each for node in steps for each in set(node.inputs))
    for node in steps:
        for old in (each for each in dict.fromkeys(node.inputs) if readers[each] > 1):
            for source in _earlier(old):
                change = partial(_reading, old, _by(source), node)
                yield Mutant(f"{_noun(node)} takes {_noun(source)} in place of {_noun(old)}", {node: change}, node)


def _by_turns(node: Node) -> Node:
    x, indices = node.inputs
    places = np.arange(indices.size).reshape(indices.shape) % x.shape[node.attrs["axis"]]
    return replace(node, inputs=(x, constant(places, indices.type)))


def _swapped_operands(steps: Sequence[Node]) -> Iterator[Mutant]:
    alike: dict[object, list[Node]] = defaultdict(list)
    for node in steps:
        if node.primitive in ("operand", "slice"):
            alike[node.inputs, node.shape, node.type].append(node)
        if node.primitive in ("sub", "div", "pow", "less", "less-equal", "where", "concat"):
            inputs = (*node.inputs[:-2], *node.inputs[:-3:-1])
            yield Mutant(
                f"the last two operands of the {_kind(node)} change places",
                {node: partial(replace, inputs=inputs)},
                node,
            )
    repeats = [node for node in steps if node.primitive == "gather" and node.inputs[1].primitive == "constant"]
    if repeats:
        yield Mutant("values are repeated by turns, as by np.tile", dict.fromkeys(repeats, _by_turns), repeats[0])
    for one, other in (pair for group in alike.values() for pair in combinations(group[:NEAREST], 2)):
        starts = [each.attrs.get("start") for each in (one, other)]
        parts = (
            "the parts that start at {} and at {}".format(*starts) if one.inputs else f"{_noun(one)} and {_noun(other)}"
        )
        yield Mutant(f"{parts} change places", {one: _by(other), other: _by(one)}, one)


def _swapped_steps(steps: Sequence[Node]) -> Iterator[Mutant]:
    for node, kept, late in _binary_steps(steps):
        readers = [each for each in steps if node in each.inputs]
        for after in dict.fromkeys([*readers, steps[-1]] if len(readers) == 1 else [steps[-1]]):
            if (
                after is not node
                and after.shape == node.shape
                and late.before_moves.primitive in ("operand", "constant")
            ):
                wording = f"the {_kind(node)} with {_noun(late)} comes after {_noun(after)}"
                yield Mutant(wording, {node: _by(kept), after: partial(_with_operand, node.primitive, late)}, node)


def _with_operand(primitive: str, other: object, node: Node) -> Node:
    return converted(applied(primitive, node, other), node.type)


def _wrong_constants(steps: Sequence[Node]) -> Iterator[Mutant]:
    for node in steps:
        if node.primitive == "mean" and (count := node.inputs[0].size // node.size) > 1:
            yield Mutant("the mean divides by n - 1", {node: partial(_with_operand, "mul", count / (count - 1))}, node)
        if node.primitive == "constant" and node.size == 1 and (c := node.attrs["value"].item()):
            far = (
                (-20, -100, -1e4, -1e9)
                if np.isinf(c)
                else (-c, 2 * c, c / 2, 1 / c, c * c, abs(c) ** 0.5, c + 1, c - 1)
            )
            small = (10.0**-digits for digits in range(2, 13) if 0 < c < 1e-2)
            for other in dict.fromkeys((*far, *small, *(float(f"{c:.{digits}g}") for digits in range(1, 6)))):
                if other != c:
                    yield Mutant(
                        f"{other:.6g} is taken for {c:.6g}",
                        {node: _by(constant(np.full(node.shape, other), node.type))},
                        node,
                    )


def _wrong_functions(steps: Sequence[Node], comparisons: bool) -> Iterator[Mutant]:
    for node in steps:
        for one, other in (way for pair in _CONFUSED for way in (pair, pair[::-1])):
            if node.primitive == one and one.startswith("less") == comparisons:
                wording = f"it computes the {_NOUNS.get(other, other)} in place of {_noun(node)}"
                wording = "a comparison goes the other way for equal values" if comparisons else wording
                yield Mutant(wording, {node: partial(replace, primitive=other)}, node)


def _clamped(limit: float, node: Node) -> Node:
    return applied("minimum", applied("maximum", node, -limit), limit)


def _clamps(steps: Sequence[Node]) -> Iterator[Mutant]:
    """Kernels clamp what goes into a function, to keep an exp in range."""
    sources = (node.inputs[0] for node in steps if node.primitive in ("exp", "sigmoid", "tanh"))
    for node, limit in product(dict.fromkeys(sources), CLAMPS):
        yield Mutant(f"{_noun(node)} is clamped to ±{limit}", {node: partial(_clamped, limit)}, node)


def _quotient(form: Callable[[Any], tuple[Any, Any]], node: Node) -> Node:
    """Write the function as a quotient. The node is built by hand, since the tracer would make it a sigmoid again."""
    return Node("div", tuple(each.node for each in form(StandIn(node.inputs[0]))), node.shape, node.type)


def _overflowing(steps: Sequence[Node]) -> Iterator[Mutant]:
    for wording, (primitive, form) in _QUOTIENTS.items():
        if own := [node for node in steps if node.primitive == primitive]:
            yield Mutant(f"it computes {wording}", dict.fromkeys(own, partial(_quotient, form)), own[0])


def _summed_shape(node: Node) -> tuple[int, ...]:
    return tuple(size if axis in node.summed_axes else 1 for axis, size in enumerate(node.inputs[0].shape))


def _weighted(loss: Loss, weight: int, node: Node) -> Node:
    x, shape = node.inputs[0], _summed_shape(node)
    weights = np.where(loss(np.arange(math.prod(shape)), math.prod(shape)), weight, 1).reshape(shape)
    changed = applied("mul", x, weights.astype(np.int8)) if weight else selected(weights, x, 0)
    return replace(node, inputs=(changed, *node.inputs[1:]))


def _wrong_terms(
    losses: Callable[[str, Collection[int]], Losses], weight: int, steps: Sequence[Node]
) -> Iterator[Mutant]:
    sums = {node: math.prod(_summed_shape(node)) for node in steps if node.primitive in ("sum", "mean", "matmul")}
    alike = [tuple(node for node in sums if sums[node] == length) for length in sums.values()]
    verb = "counted twice in" if weight else "left out of"

    def of(group: tuple[Node, ...]) -> Iterator[Mutant]:
        counts = {sums[node] for node in group}
        noun = "sums" if len(group) > 1 else "sum"
        which = "each sum" if len(group) == len(sums) else f"the {noun} of {min(counts)} terms"
        for wording, loss in losses("term", counts):
            yield Mutant(f"{wording} {verb} {which}", dict.fromkeys(group, partial(_weighted, loss, weight)), group[0])

    # The groups take turns, so that the budget is not spent on one.
    groups = alike + [(node,) for node in sums]
    if sums and losses is not other_losses:
        groups.insert(0, tuple(sums))
    return (each for turn in zip_longest(*map(of, dict.fromkeys(groups))) for each in turn if each)


def _rounded(data_type: str, node: Node) -> Node:
    """Round the step's values to the type. A wider bound alone would fit any small fault."""
    count = node.terms if node.primitive == "mean" else 1  # a kernel has the sum, and then divides

    def outcome(x: Array) -> Outcome:
        return Outcome((x * count).astype(numpy_dtype(data_type)).astype(np.float64) / count, np.zeros(()))

    own = Opaque(outcome, exact=True, monotonic=True)
    return Node("opaque", (node,), node.shape, node.type, {"own": own})


def _narrower_steps(steps: Sequence[Node]) -> Iterator[Mutant]:
    computing = [node for node in steps if node.type == "f32" and node.inputs and node.primitive not in MOVES]
    sums = tuple(node for node in computing if node.primitive not in ELEMENTWISE)
    groups = [sums] if sums else []
    groups += [(node,) for node in computing]
    for name in ("f16", "bf16"):
        for group in dict.fromkeys(groups):
            what = _noun(group[0]) if len(group) == 1 else "each sum"
            change = partial(_rounded, name)
            yield Mutant(
                f"it has reduced precision, with {what} rounded to {name}", dict.fromkeys(group, change), group[0]
            )


Kind = Callable[[Sequence[Node]], Iterator[Mutant]]
_KINDS: dict[str, Kind] = {
    "bias-missing": _bias_left_out,
    "terms-dropped": partial(_wrong_terms, usual_losses, 0),
    "terms-repeated": partial(_wrong_terms, lambda noun, counts: at_an_end(noun), 2),
    "maximum-starts-at-zero": _maximum_from_zero,
    "maximum-not-subtracted": _no_maximum,
    "exp-overflows": _overflowing,
    "step-left-out": _left_out,
    "operands-swapped": _swapped_operands,
    "operand-wrong": _other_operand,
    "steps-swapped": _swapped_steps,
    "comparison-wrong": partial(_wrong_functions, comparisons=True),
    "function-wrong": lambda steps: chain(_wrong_functions(steps, comparisons=False), _clamps(steps)),
    "constant-wrong": _wrong_constants,
    "reduced-precision": _narrower_steps,
}


def _overflowed(usual: Callable[[], Sequence[Array]], tile: Expected, actual: Array) -> Expected:
    """Fit the tile to a mutant that overflows. It shows only where its limits are lost, as inf or NaN in the output."""
    if tile.undefined is None:
        return tile
    shown = tile.undefined & ~np.isfinite(actual)
    foretold = np.count_nonzero(tile.undefined & ~np.isnan(usual()[0][tile.rows, tile.columns]))
    if foretold >= LEAST_OVERFLOWS and shown.sum() < OVERFLOWED_SHARE * foretold:
        return tile._replace(bound=np.full(actual.shape, -1.0), undefined=None)
    return tile._replace(value=np.where(shown, actual, tile.value), undefined=tile.undefined & ~shown)


def _of_mutant(reference: FormulaReference, mutant: Callable[[], Node], *given: Any) -> Iterator[Expected]:
    """Return the mutant's tiles. Its graph is built only now, since most mutants are tried in the first run alone."""
    layer, tensors, standard, sample = given
    return reference(layer, tensors, standard, sample, mutant())


def _variants(reference: FormulaReference, kind: Kind, trial: Trial) -> Variants:
    output, seen = reference.graph(trial.layer, trial.tensors, trial.standard), Counter[str]()
    overflows = kind in (_no_maximum, _maximum_from_zero, _overflowing)
    ranges = dict.fromkeys(("f32", trial.standard.arithmetic.replace("bf16", "f32"))) if overflows else [""]
    for name, (wording, changes, at) in ((name, mutant) for name in ranges for mutant in kind(ordered([output]))):
        if overflows:
            wording += f", so that exp overflows or vanishes in {name}"
        if at and at.line:
            wording += f" ({at.line})"
        seen[wording] += 1
        changed = trial._replace(
            reference=partial(_of_mutant, reference, cache(partial(rebuilt, output, changes))),
            standard=trial.standard._replace(f32_range=name == "f32" if overflows else None),
            finish=partial(_overflowed, trial.usual) if overflows else None,
        )
        # Runs are matched by the wording, so two alike on one line must differ, if only in what is not shown.
        yield wording + "\0" * (seen[wording] - 1), changed


SUM_CODES = "terms-dropped", "terms-repeated"
SOFTMAX_CODES = "maximum-starts-at-zero", "maximum-not-subtracted", *SUM_CODES


def as_mistake(reference: FormulaReference, code: str, kind: Kind) -> Mistake:
    return Mistake(code, lambda layer: True, partial(_variants, reference, kind))


def mutants(reference: FormulaReference, *codes: str) -> tuple[Mistake, ...]:
    """Return the formula's mistakes that have these codes, or else all of them."""
    own = [as_mistake(reference, code, _KINDS[code]) for code in codes or _KINDS]
    any_loss = as_mistake(reference, "terms-dropped", partial(_wrong_terms, other_losses, 0))._replace(is_unlikely=True)
    return (*own, any_loss) if any(each.code == any_loss.code for each in own) else tuple(own)
