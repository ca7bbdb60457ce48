"""The plans of the layers that work element by element, or row by row."""

import math
from collections.abc import Mapping
from typing import Any

from graph_validate.core.dtypes import FLOATS
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.plans import structs
from graph_validate.targets.plans.parts import Plan, covering, in_steps, scale_of, steps_of, values, walk
from graph_validate.targets.plans.structs import FUNCTIONS

_AS_CLIP: dict[str, Mapping[str, float]] = {"relu": {"min": 0, "max": math.inf}, "relu6": {"min": 0, "max": 6}}


def _all_values(layer: Layer) -> dict[str, object]:
    return {role: values(layer, role) for role in layer.specs}


def unary(layer: Layer, operands: Tensors) -> Plan:
    name, attrs = ("clip", _AS_CLIP[layer.operator]) if layer.operator in _AS_CLIP else (layer.operator, layer.attrs)
    numbers = {"alpha": attrs.get("alpha", attrs.get("min", 0)), "beta": attrs.get("beta", attrs.get("max", 0))}
    struct = structs.Unary(**_all_values(layer), function=FUNCTIONS[name], count=layer.input.size, **numbers)
    return Plan("unary", struct, covering(layer.input.size, structs.STRETCH))


def convert(layer: Layer, operands: Tensors) -> Plan:
    y = layer.output
    name = "nonzero" if y.type == "bool" else "convert" if y.quant or y.type in FLOATS else "truncate"
    struct = structs.Unary(**in_steps(layer), function=FUNCTIONS[name], count=layer.input.size)
    return Plan("unary", struct, covering(layer.input.size, structs.STRETCH))


def binary(layer: Layer, operands: Tensors) -> Plan:
    shape, function = layer.output.shape, FUNCTIONS[layer.operator]
    loops = walk(shape, *(steps_of(spec.shape, shape) for spec in layer.inputs.values()))
    struct = structs.Binary(**_all_values(layer), walk=loops, function=function, count=layer.output.size)
    items = layer.output.size // loops.sizes[-1] * covering(loops.sizes[-1], structs.STRETCH)
    return Plan("binary", struct, items, ("input", "other", "condition"))


def _around(layer: Layer) -> tuple[int, int, int]:
    shape, axis = layer.input.shape, layer.input.column_axis
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def softmax(layer: Layer, operands: Tensors) -> Plan:
    outer, length, inner = _around(layer)
    logits = values(layer, "input", layer.attrs["beta"] * scale_of(layer.input))
    struct = structs.Softmax(logits, values(layer, "output"), 0, outer, length, inner, layer.operator == "log-softmax")
    return Plan("softmax", struct, outer * covering(inner))


def cumsum(layer: Layer, operands: Tensors) -> Plan:
    outer, length, inner = _around(layer.with_spec("input", along=layer.attrs["axis"]))
    struct = structs.Cumsum(**_all_values(layer), outer=outer, length=length, inner=inner)
    return Plan("cumsum", struct, outer * covering(inner) if inner > 1 else covering(outer))


def _input_and_output(layer: Layer) -> tuple[object, object]:
    return values(layer, "input"), values(layer, "output")


def gated(layer: Layer, operands: Tensors) -> Plan:
    attrs, (rows, length) = layer.attrs, layer.output.matrix_shape
    function = "swish" if layer.operator == "swiglu" else "gelu" if attrs["exact-gelu"] else "gelu-tanh"
    starts = (0, 0) if attrs["split"] else (length, 0) if attrs["swapped"] else (0, length)
    struct = structs.Gated(
        *_input_and_output(layer), 0, FUNCTIONS[function], rows, length, layer.input.shape[-1], *starts, attrs["split"]
    )
    return Plan("gated", struct, rows * covering(length), ("input", "other"))


def rope(layer: Layer, operands: Tensors) -> Plan:
    attrs, (rows, size), pairs = layer.attrs, layer.input.matrix_shape, layer.attrs["rotary-size"] // 2
    _, tokens, inner = _around(layer.with_spec("input", along=attrs["axis"] % len(layer.input.shape)))
    pairing = (1, pairs) if attrs["pairing"] == "halves" else (2, 1)
    struct = structs.Rope(
        *_input_and_output(layer),
        0,
        rows,
        size,
        tokens,
        inner // size,
        pairs,
        *pairing,
        -math.log(attrs["theta"]) / pairs,
    )
    return Plan("rope", struct, rows, ("input", "positions"))


def _rows_of_a_norm(layer: Layer) -> dict[str, Any]:
    spec, groups = layer.input, layer.attrs.get("groups")
    if not groups:
        length = math.prod(spec.shape[layer.attrs["axis"] :])
        rows = spec.size // length
        return {
            "by_row": walk([rows], [length], [0]),
            "by_run": walk([], [], []),
            "rows": rows,
            "runs": 1,
            "length": length,
            "weights_step": 1,
        }
    (batch, *_), pixels, channels = spec.shape, spec.length("h") * spec.length("w"), spec.length("c")
    own, is_planar = channels // groups, spec.axes == "nchw"
    by_row = walk([batch, groups], [pixels * channels, own * pixels if is_planar else own], [0, own])
    runs, length = (own, pixels) if is_planar else (pixels, own)
    by_run = walk([runs], [pixels], [1]) if is_planar else walk([runs], [channels], [0])
    return {
        "by_row": by_row,
        "by_run": by_run,
        "rows": batch * groups,
        "runs": runs,
        "length": length,
        "weights_step": not is_planar,
    }


def norm(layer: Layer, operands: Tensors) -> Plan:
    has = {"adds": "other" in layer.inputs, "has_weights": "weights" in operands, "has_bias": "bias" in operands}
    settings = {"centred": "rms" not in layer.operator, "epsilon": layer.attrs["epsilon"]}
    struct = structs.Norm(*_input_and_output(layer), **_rows_of_a_norm(layer), **has, **settings)
    return Plan("norm", struct, struct.rows, ("input", "other", "weights", "bias"))


def batch_norm(layer: Layer, operands: Tensors) -> Plan:
    outer, channels, inner = _around(layer)
    has = "weights" in operands, "bias" in operands
    struct = structs.BatchNorm(*_input_and_output(layer), 0, outer, channels, inner, *has, layer.attrs["epsilon"])
    items = outer * (covering(channels) if inner == 1 else channels * covering(inner))
    return Plan("batch_norm", struct, items, ("input", "weights", "bias", "mean", "variance"))


def reduce(layer: Layer, operands: Tensors) -> Plan:
    shape, steps = layer.input.shape, steps_of(layer.input.shape)
    reduced = {axis % len(shape) for axis in layer.attrs["axes"]}
    kept, terms = (
        walk([size if (axis in reduced) == wanted else 1 for axis, size in enumerate(shape)], steps)
        for wanted in (False, True)
    )
    count = layer.input.size // layer.output.size
    sizes = {"outputs": layer.output.size, "terms": count, "sums": layer.operator != "reduce-max"}
    struct = structs.Reduce(
        **in_steps(layer, count if layer.operator == "mean" else 1), kept=kept, reduced=terms, **sizes
    )
    along = terms.first_steps[-1] == 1
    return Plan(
        "reduce", struct, layer.output.size if along else layer.output.size // kept.sizes[-1] * covering(kept.sizes[-1])
    )
