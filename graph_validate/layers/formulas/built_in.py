"""One of our layers that says what it computes as a formula.

Such a formula takes the layer's operands in order, with None for one that it lacks, and then any of its keys by name.
If it has several outputs, it returns them by name.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, FP8_TYPES
from graph_validate.core.tensors import Layer, Tensors, TensorSpec, dashed
from graph_validate.formulas.graph import Node
from graph_validate.formulas.stand_in import StandIn, called
from graph_validate.formulas.steps import applied, converted, reshaped
from graph_validate.reference.bounds import MIXED_ULPS, RELU6_LIMIT, ulps_unit
from graph_validate.reference.expected import Standard
from graph_validate.reference.formulas.reference import FormulaReference
from graph_validate.verify.formula_passes import formula_passes
from graph_validate.verify.passes import Pass

LayerFormula: TypeAlias = Callable[..., Any]


def primitive(name: str, **attrs: float) -> LayerFormula:
    """Return a function for one of the graph's primitives. Use it for those that numpy lacks, such as erf."""
    return lambda *operands: called(lambda *nodes: replace(applied(name, *nodes), attrs=attrs), *operands)


# Marks a value whose own error cancels, such as a maximum that is subtracted only to keep exp in range.
certain = primitive("certain")
summed = primitive("summed")  # marks a sum over whose terms no kernel spreads a later factor
either = primitive("either")  # accepts either of two sound formulas for one value


@cache
def _keywords(formula: LayerFormula) -> tuple[str, ...]:
    if isinstance(formula, np.ufunc):  # its own keywords are no keys, and older numpy gives it no signature
        return ()
    parameters = inspect.signature(formula).parameters.values()
    return tuple(each.name for each in parameters if each.kind is each.KEYWORD_ONLY)


def _as_float32(value: Any) -> Any:
    """Round a key's number to float32, which is how a kernel gets it."""
    return float(np.float32(value)) if isinstance(value, float) else value


def inlined(formula: LayerFormula, layer: Layer, operands: Mapping[str, Node]) -> Node:
    """Trace the formula and the layer's activation. The operands must be real values, in the layer's shapes."""
    keys = {name: _as_float32(layer.attrs[dashed(name)]) for name in _keywords(formula) if dashed(name) in layer.attrs}
    y = formula(*(StandIn(operands[role]) if role in operands else None for role in layer.roles), **keys)
    y = y[layer.part or "output"] if isinstance(y, dict) else y
    if layer.activation != "none":
        y = np.clip(y, 0, RELU6_LIMIT if layer.activation == "relu6" else None)
    return reshaped(y.node, layer.output.shape)


def _real(role: str, spec: TensorSpec, arithmetic: str) -> Node:
    is_fp8 = spec.type in FP8_TYPES  # whose subnormals no kernel may flush
    x = Node("operand", (), spec.shape, "f32" if is_fp8 else spec.type, {"name": role, "domain": (None, None)}, None)
    if is_fp8:
        return converted(applied("mul", x, _as_float32(spec.scale)), arithmetic)
    if spec.quant:
        return applied("mul", applied("sub", converted(x, arithmetic), spec.zero), _as_float32(spec.scale))
    return converted(x, arithmetic) if spec.type in FLOATS else x


@lru_cache(maxsize=64)
def _graph(
    formula: LayerFormula, arithmetic: str, attrs: tuple[Any, ...], specs: tuple[Any, ...], roles: tuple[str, ...]
) -> Node:
    *inputs, (part, output) = specs
    layer = Layer("", dict(attrs), dict(inputs), {"output": output}, roles, part=part)
    y = inlined(formula, layer, {role: _real(role, spec, arithmetic) for role, spec in inputs})
    return converted(y, output.type) if output.type in FLOATS else y


def _graph_of(formula: LayerFormula, layer: Layer, tensors: Tensors, standard: Standard) -> Node:
    """Return the layer's graph for these tensors. A mistake may have left one out, or given it another shape."""
    specs = [
        (role, layer.inputs.get(role, layer.input)._replace(shape=tensor.shape)) for role, tensor in tensors.items()
    ]
    return _graph(
        formula, standard.arithmetic, tuple(layer.attrs.items()), (*specs, (layer.part, layer.output)), layer.roles
    )


def general_passes(formula: LayerFormula, *roles: str) -> tuple[Pass, ...]:
    """Return the passes that a user's formula would get, for a layer with one output."""

    def graphs(layer: Layer) -> dict[str, Node]:
        return {
            "output": _graph(
                formula,
                layer.type,
                tuple(layer.attrs.items()),
                (*layer.inputs.items(), ("", layer.output)),
                layer.roles,
            )
        }

    return formula_passes(graphs, {role: role for role in roles}, FLOAT_TYPES)


def _step_standard(share: float, layer: Layer, standard: Standard) -> Standard:
    """Return the standard for each step of the formula, which gets a `share` of the layer's ulps.

    A kernel whose sums are in f32 has its squares and its scores there too, so they neither overflow nor vanish.
    """
    ulps = ulps_unit(layer, standard) / FLOATS[standard.arithmetic].unit_roundoff
    # The rounding of the function's result is counted apart.
    own = max(share * ulps - 1, share * min(ulps, MIXED_ULPS) if standard.grade else 0)
    return standard._replace(
        ulps=own, f32_range=standard.grade == "mixed" if standard.f32_range is None else standard.f32_range
    )


def reference_of(formula: LayerFormula, share: float = 1) -> FormulaReference:
    """Return the formula's reference. `ulps` covers the whole layer, so each function gets a `share` of it."""
    return FormulaReference(partial(_graph_of, formula), partial(_step_standard, share))
