"""One of our layers as a step of a graph: by its own formula if it is in floats, and else by its own reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOATS, Array, Rounding
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.formulas.graph import Applied, Node, ordered
from graph_validate.formulas.steps import converted, reshaped
from graph_validate.layers.formulas.built_in import inlined
from graph_validate.layers.table import find_operator
from graph_validate.reference.bounds import clamp_limits
from graph_validate.reference.expected import Reference, Standard
from graph_validate.reference.formulas.needs import Box
from graph_validate.reference.formulas.opaque import Band, Opaque, Outcome
from graph_validate.reference.formulas.reference import FormulaReference
from graph_validate.reference.formulas.tiles import UNSHARED_ELEMENTS
from graph_validate.reference.window import Window
from graph_validate.verify.mutants import Mutant, as_mistake
from graph_validate.verify.trial import Mistake, Trial

CODE_JITTER = 0.8  # a code's deviation before rounding, as a share of what its limit allows beyond half a step
SPARSE_ALLOWANCE = 1.5  # n errors add up to sqrt(n) of them, and after a relu, n is well below the count of terms


def as_operands(layer: Layer, arrays: Sequence[Array]) -> dict[str, Array]:
    specs = zip(layer.inputs.items(), arrays, strict=True)
    return {role: _stored(array, spec.type, spec.dtype).reshape(spec.shape) for (role, spec), array in specs}


def _stored(array: Array, data_type: str, dtype: "np.dtype[np.generic]") -> Array:
    if data_type in CODE_RANGES and array.dtype.kind == "f":  # the edge of a bound may lie past the codes
        array = np.nan_to_num(array).clip(*CODE_RANGES[data_type])
    return np.ascontiguousarray(array, dtype)


def _standard(params: ExampleParams) -> Standard:
    """Return the standard for a step. Its 16-bit operands are rounded, and a kernel may have kept more digits."""
    rounding = {
        role: Rounding(FLOATS[spec.type].unit_roundoff)
        for role, spec in params.layer.inputs.items()
        if spec.type in ("f16", "bf16")
    }
    return Standard(params.arithmetic(ours=False), params.accumulator(ours=False), rounding=rounding)


def _outcome(reference: Reference, layer: Layer, tensors: Tensors, standard: Standard) -> Outcome:
    value, bound, terms = (np.empty(layer.output.matrix_shape) for _ in range(3))
    usual = find_operator(layer.operator).terms(layer)
    for tile in reference(layer, tensors, standard, None):
        value[tile.rows, tile.columns] = tile.value
        terms[tile.rows, tile.columns] = usual if tile.terms is None else tile.terms
        unknown = [mask for mask in (tile.undefined, tile.may_overflow) if mask is not None]
        bound[tile.rows, tile.columns] = (
            np.where(np.any(unknown, axis=0), np.nan, tile.bound) if unknown else tile.bound
        )
    if layer.output.type in FLOATS:  # flushing cannot move a zero, and a mask's may go on to be multiplied by 1e38
        bound[(value == 0) & (bound <= 2 * FLOATS[layer.output.type].tiny)] = 0
        # A runtime that never stores this tensor may hold it in a wider type, where it does not overflow.
        bound[np.isfinite(value) & (np.abs(value) > FLOATS[layer.output.type].max)] = np.nan
    return Outcome(*map(layer.output.from_matrix, (value, bound, terms)))


def layer_outcome(params: ExampleParams, *arrays: Array) -> Outcome:
    """Return the exact values and their limits in float64. A limit is NaN where the value is left to the kernel."""
    layer = params.layer
    return _outcome(find_operator(layer.operator).expected, layer, as_operands(layer, arrays), _standard(params))


def _outcomes(params: ExampleParams, stack: Array, *others: Array) -> list[Outcome]:
    """Compute the outcomes for a stack of inputs as one larger batch, so that the weights are dequantised once."""
    layer = params.layer
    for role in ("input", "output"):
        rows, *rest = layer.spec(role).shape
        layer = layer.with_spec(role, shape=(len(stack) * rows, *rest))
    parts = (
        np.split(np.asarray(each), len(stack)) for each in layer_outcome(params._replace(layer=layer), stack, *others)
    )
    return list(map(Outcome, *parts))


def _likely_error(params: ExampleParams, outcome: Outcome) -> Array:
    """Return the likely error. The limit on a sum has every rounding go the same way, but real ones mostly cancel."""
    layer, (value, bound, terms) = params.layer, outcome
    if layer.quantised:
        return np.asarray(CODE_JITTER * (bound - 0.5).clip(0))
    if layer.attrs.get("dynamic") or layer.attrs.get("method") == "winograd":
        return np.asarray(SPARSE_ALLOWANCE * bound / np.sqrt(terms + 1))
    unit = FLOATS[params.accumulator(ours=False)].unit_roundoff * np.sqrt(terms + 1) / 2
    unit = unit + FLOATS[layer.output.type].unit_roundoff / 2
    return np.asarray(bound / (terms + 1) + np.nan_to_num(unit * np.abs(value), posinf=0))


def _band(params: ExampleParams, window: Window, box: Box) -> Band:
    """Return the part of the layer that computes the images, or the rows of them, that `box` covers."""
    layer, output = params.layer, params.layer.output
    own = {axis: box[output.axes.index(axis)] for axis in "nh" if axis in output.axes and axis in layer.input.axes}
    taken = dict(own)
    if "h" in own and len(own["h"]) < output.length("h"):
        taken["h"], before = window.y.reached_by(own["h"])
        layer = layer.with_attrs({"padding-top": before})
    else:
        taken.pop("h", None)
    parts = [
        tuple(cuts.get(axis, range(spec.length(axis))) for axis in spec.axes)
        for cuts, spec in ((own, output), (taken, layer.input))
    ]
    for role, part in zip(("output", "input"), parts, strict=True):
        layer = layer.with_spec(role, shape=tuple(map(len, part)))
    return Band(parts[0], parts[1], partial(_opaque_step, params._replace(layer=layer)))


def _opaque_step(params: ExampleParams) -> Opaque:
    layer, operator = params.layer, find_operator(params.layer.operator)
    terms, output = operator.terms(layer), layer.output
    narrower = params._replace(limits=params.limits._replace(accumulator="f32"))
    # Under `dynamic` or Winograd, the limits depend on values outside the window.
    window = None if layer.attrs.get("dynamic") or layer.attrs.get("method") == "winograd" else operator.window(layer)
    by_rows = layer.is_hybrid and output.axes == "nc"
    return Opaque(
        partial(layer_outcome, params),
        partial(_likely_error, params),
        operator.is_exact(layer),
        operator.monotonic,
        1 if operator.selects else terms,
        clamp_limits(layer),
        output.column_axis,
        _opaque_step(narrower) if params.accumulator(ours=False) == "f16" and output.type == "f16" else None,
        partial(_band, params, window) if window else None,
        partial(_outcomes, params) if by_rows and not layer.attrs.get("dynamic") else None,
    )


def _opaque(params: ExampleParams, operands: tuple[Node, ...]) -> Node:
    output = params.layer.output
    return Node(
        "opaque", operands, output.shape, output.type, {"own": _opaque_step(params), "name": params.layer.operator}
    )


def applied_layer(params: ExampleParams, *operands: Node) -> Node:
    """Return the node that applies the layer. The operands must be in its order, and have its tensors' sizes."""
    layer, formula = params.layer, find_operator(params.layer.operator).formula
    nodes = {
        role: reshaped(converted(node, spec.type) if spec.type in FLOATS else node, spec.shape)
        for (role, spec), node in zip(layer.inputs.items(), operands, strict=True)
    }
    if formula and not any(spec.quant for spec in layer.specs.values()):
        result = converted(inlined(formula, layer, nodes), layer.output.type)
    else:
        result = _opaque(params, tuple(nodes.values()))
    if layer.part or len(layer.outputs) > 1:  # a step has one output, so a target runs the steps of such a layer
        return result
    # The layer gets a node of its own, since the formula's last step may be an operand, or the output of another layer.
    return Node(
        "reshape",
        (result,),
        result.shape,
        result.type,
        {"params": params},
        applied=Applied(layer, tuple(nodes.values())),
    )


def _mistaken(params: ExampleParams, mistake: Mistake, *arrays: Array) -> dict[str, Trial]:
    """Return those variants of the mistake that change what the layer computes, and not how its output is read."""
    layer = params.layer
    output = np.broadcast_to(np.zeros((), layer.output.dtype), layer.output.matrix_shape)
    trial = Trial(layer, as_operands(layer, arrays), output, _standard(params), find_operator(layer.operator).expected)
    return {
        wording: each
        for wording, each in mistake.variants(trial)
        if each.output is output and not (each.finish or each.fills)
    }


def _mistaken_outcome(params: ExampleParams, mistake: Mistake, wording: str, *arrays: Array) -> Outcome:
    trial = _mistaken(params, mistake, *arrays).get(wording)
    return (
        _outcome(trial.reference, trial.layer, trial.tensors, trial.standard)
        if trial
        else layer_outcome(params, *arrays)
    )


def _mutants(node: Node, mistake: Mistake, steps: Sequence[Node]) -> Iterator[Mutant]:
    assert node.applied is not None
    params, operands = node.attrs["params"], node.applied.operands
    usual = _opaque(params, operands)
    for wording in _mistaken(params, mistake, *(np.ones(each.shape) for each in operands)):
        outcome = partial(_mistaken_outcome, params, mistake, wording)
        own = usual.attrs["own"]._replace(outcome=outcome, monotonic=False, with_f32_sums=None, band=None)
        yield Mutant(wording, {node: partial(lambda own, node: replace(usual, attrs={"own": own}), own)}, node)


def mistakes_of_its_layers(reference: FormulaReference, output: Node) -> Iterator[Mistake]:
    """Yield the mistakes of each layer in the graph that is small enough to be held whole."""
    for node in (each for each in ordered([output]) if each.size <= UNSHARED_ELEMENTS):
        for mistake in find_operator(node.applied.layer.operator).mistakes if node.applied else ():
            if mistake.applies(node.attrs["params"].layer) and not mistake.is_unlikely:
                yield as_mistake(reference, mistake.code, partial(_mutants, node, mistake))
