"""All that a user's kernel can be told of its layer: the whole gv_layer, and the arrays that go with it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, TensorSpec
from graph_validate.targets import layer_struct as declared
from graph_validate.targets.layer_struct import LayerStruct, TensorStruct, filters_of, first_of
from graph_validate.targets.library import pad_value, slices_of

ARRAYS = "multiplier", "shift", "weights_scale", "weights_offsets"


def _tensor(spec: TensorSpec | None) -> dict[str, Any]:
    if spec is None:
        return {"type": 0, "rank": 0, "size": 0, "shape": (), "offset": 0, "scale": 0.0}
    sizes = {"rank": len(spec.shape), "size": spec.size, "shape": spec.shape}
    quant = {"offset": first_of(spec.offset, 0), "scale": float(np.float32(first_of(spec.scale, 1)))}
    return {"type": declared.STORED_TYPES.index(spec.type), **sizes, **quant}


def _by_axis(layer: Layer) -> dict[str, Any]:
    attrs, shape = layer.attrs, layer.input.shape
    axis, axes = attrs.get("axis", -1) % len(shape), range(len(shape))
    taken = slices_of(layer) if "starts" in attrs else [range(size) for size in shape]
    reduced = [each % len(shape) for each in attrs.get("axes", ()) if "starts" not in attrs]
    return {
        "axis": axis,
        "outer": math.prod(shape[:axis]),
        "axis_size": shape[axis],
        "inner": math.prod(shape[axis + 1 :]),
        "reduced": tuple(int(each in reduced) for each in axes),
        "starts": tuple(part.start for part in taken),
        "steps": tuple(part.step for part in taken),
        "pad_before": attrs.get("pad-before", (0,) * len(shape)),
        "pad_after": attrs.get("pad-after", (0,) * len(shape)),
        "perm": tuple(each % len(shape) for each in attrs.get("perm", axes)),
    }


_last: list[Any] = [None, None, None]  # a cache of one entry, since the runs of a pass mostly share a layer


def described(params: ExampleParams) -> tuple[dict[str, Any], bytes]:
    """Return the fields of the case's gv_layer, and the struct's bytes."""
    key, (known, fields, content) = (params.layer, params.run.threads), _last
    if key != known:
        content = bytes(as_struct(fields := layer_fields(params)))
        _last[:] = key, fields, content
    return fields, content


def layer_fields(params: ExampleParams) -> dict[str, Any]:
    """Return gv_layer's fields in order. A float field holds a float, but a quantised output's limits are codes."""
    layer, first = params.layer, declared.first_fields(params)
    keys = {name.replace("-", "_"): value for name, value in layer.attrs.items()}
    floats = ["scale", "output_scale"]
    if not layer.quantised:
        floats += ["output_min", "output_max"]
    weights, filling = filters_of(layer), pad_value(layer).item() if "pad_value" in keys else 0
    found = {
        **first,
        **{role: _tensor(layer.specs.get(role)) for role in declared.ROLES},
        **_by_axis(layer),
        **{name: words.index(keys.get(name, words[0])) for name, words in declared.CHOICES.items()},
        **{name: float(np.float32(first[name])) for name in floats},
        "weights_block": keys.get(
            "weights_block", math.prod(map(weights.length, "hwi")) // weights.blocks if weights else 0
        ),
        "weights_blocks": weights.blocks if weights else 0,
        "pad_value": filling if layer.input.quant else float(filling),
    }
    # Every other field takes its value from the key of the same name.
    return {
        name: found[name] if name in found else kind(keys.get(name, 0)).value for name, kind, *_ in LayerStruct._fields_
    }


def formula_fields(params: ExampleParams) -> dict[str, Any]:
    """Return a formula's tensors, sizes and keywords by name. They take the place of a gv_layer, which it lacks."""
    layer = params.layer
    tensors = {
        role: {"rank": len(spec.shape), "size": spec.size, "shape": spec.shape} for role, spec in layer.specs.items()
    }
    numbers = {name: value + 0 for name, value in layer.settings.items() if isinstance(value, int | float)}
    return {"threads": params.run.threads, **numbers, **tensors}


def as_struct(fields: Mapping[str, Any]) -> LayerStruct:
    return LayerStruct(
        **{name: TensorStruct(**each) if isinstance(each, dict) else each for name, each in fields.items()}
    )


def q31(real: "float | Array") -> tuple[Array, Array]:
    """Return multiplier and shift as LiteRT's QuantizeMultiplier does: real = multiplier * 2 ** (shift - 31).

    A value under 2 ** -32 becomes 0.
    """
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = np.floor(fraction * 2**31 + 0.5)
    carried = multiplier == 2**31
    multiplier, shift = np.where(carried, multiplier / 2, multiplier), shift + carried
    kept = shift >= -31
    # Indexing with () gives scalars where `real` is a scalar.
    return np.where(kept, multiplier, 0).astype(np.int32)[()], np.where(kept, shift, 0).astype(np.int32)[()]


def array_of(layer: Layer, name: str) -> Array:
    """Return the layer's array of this name, which is one of ARRAYS."""
    weights = filters_of(layer)
    if name in ("multiplier", "shift"):
        second = layer.inputs["other"].scale if layer.operator in ("mul", "matmul") else None
        factors = array_of(layer, "weights_scale") if weights else np.full(1, second or 1, np.float32)
        scale, output_scale = (float(np.float32(spec.scale or 1)) for spec in (layer.input, layer.output))
        multiplier, shift = q31(scale * factors.astype(np.float64) / output_scale)
        return shift if name == "shift" else multiplier
    field, usual, dtype = ("scale", 1, np.float32) if name == "weights_scale" else ("offset", 0, np.int32)
    shape = declared.image_sizes(layer)["out_channels"], weights.blocks if weights else 1
    values = np.array((weights and getattr(weights, field)) or usual, dtype)
    return np.broadcast_to(values.reshape(shape[0], -1) if values.size > 1 else values, shape).reshape(-1).copy()
