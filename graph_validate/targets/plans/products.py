"""The plans of the layers that sum products."""

import math

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import CODE_RANGES, Array, bits
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.base import refuse_if
from graph_validate.targets.layer_struct import OUR_BLOCK_FORMATS, stored_type, weights_scales
from graph_validate.targets.plans import structs
from graph_validate.targets.plans.parts import (
    LARGEST_FACTOR,
    Plan,
    covering,
    floats,
    image,
    images,
    scale_of,
    sides,
    steps_of,
    values,
    walk,
)
from graph_validate.targets.plans.structs import PANEL, PIXELS


def matmul(layer: Layer, operands: Tensors) -> Plan:
    (*leading, rows, columns), bare = layer.output.shape, layer.output.type == "int32"
    left, right = (steps_of(spec.shape, layer.output.shape) for spec in layer.inputs.values())
    row_step, input_depth_step = left[-2:][:: -1 if layer.attrs["transpose-input"] else 1]
    other_depth_step, column_step = right[-2:][:: -1 if layer.attrs["transpose-other"] else 1]
    factor = 1 if bare else math.prod(map(scale_of, layer.inputs.values())) / scale_of(layer.output)
    struct = structs.Matmul(
        *(values(layer, "input", 1), values(layer, "other", 1), values(layer, "output", factor)),
        walk(leading, left[:-2], right[:-2]),
        *(0, math.prod(leading), rows, columns, layer.input.shape[-2 if layer.attrs["transpose-input"] else -1], bare),
        *(row_step, input_depth_step, other_depth_step, column_step),
    )
    return Plan("matmul", struct, layer.output.size // columns * covering(columns), ("input", "other"))


def transposed_conv(layer: Layer, operands: Tensors) -> Plan:
    weights, groups = layer.inputs["weights"], layer.attrs["groups"]
    struct = structs.TransposedConv(
        **{role: values(layer, role, 1) for role in ("input", "weights", "output")},
        **images(layer),
        **sides(layer.attrs, weights.length("h"), weights.length("w")),
        filters=image(weights, "ohwi"),
        groups=groups,
        has_bias="bias" in operands,
    )
    multipliers = weights_scales(layer).astype(np.float64) * scale_of(layer.input) / scale_of(layer.output)
    items = layer.output.size // weights.length("o") * groups * covering(weights.length("o") // groups)
    arguments = "input", "weights", "bias", "multipliers"
    return Plan(
        "transposed_conv", struct, items, arguments, {"multipliers": floats(multipliers.clip(0, LARGEST_FACTOR))}
    )


def _in_panels(table: Array, groups: int) -> Array:
    """Rearrange [output, n] as [panel, n, lane]. Each group's last panel is filled up with zeros."""
    by_group = table.reshape(groups, -1, table.shape[1])
    filled = np.pad(by_group, ((0, 0), (0, -by_group.shape[1] % PANEL), (0, 0)))
    return np.ascontiguousarray(filled.reshape(-1, PANEL, table.shape[1]).swapaxes(1, 2))


def _in_words(codes: Array, width: int) -> Array:
    """Pack each row of unsigned codes, or of the bits of floats, into 32-bit words."""
    filled = np.pad(codes, ((0, 0), (0, -codes.shape[1] % (32 // width))))
    return np.ascontiguousarray(filled if width > 4 else filled[:, ::2] | filled[:, 1::2] << 4).view("<u4")


def _quantises_input(layer: Layer) -> bool:
    return bool(layer.attrs.get("dynamic")) and layer.is_hybrid


def _is_matrix(layer: Layer) -> bool:
    window = layer.inputs["weights"].length("h") * layer.inputs["weights"].length("w")
    padded = any(layer.attrs.get(f"padding-{side}") for side in ("top", "bottom", "left", "right"))
    as_it_is = layer.type == "f32" and not _quantises_input(layer)
    return as_it_is and window == 1 and not padded and image(layer.input).channel_step == 1


def hybrid(layer: Layer, operands: Tensors) -> Plan:
    spec, attrs = layer.inputs["weights"], layer.attrs
    refuse_if(not spec.constant, "Our kernels take weights only as constants where the types are mixed.")
    refuse_if(attrs.get("method", "default") != "default", "Our kernel for mixed types has no methods.")
    outputs, groups = spec.length("o"), layer.input.length("c") // spec.length("i")
    filters = bits(np.moveaxis(operands["weights"], spec.axes.index("o"), 0).reshape(outputs, -1))
    low, high = CODE_RANGES.get(spec.type, (0, np.iinfo(filters.dtype).max))
    width = (high - low).bit_length()
    codes = _in_panels(_in_words(filters + filters.dtype.type(-low), width), groups)
    tables = map(spec.by_block, (spec.scale, spec.zero)) if spec.quant else (np.ones(1), np.zeros(1))
    scales, offsets = (np.broadcast_to(table, (outputs, spec.blocks)) for table in tables)
    constants = {
        "codes": codes,
        "scales": _in_panels(floats(scales), groups),
        "offsets": _in_panels((offsets - low).astype(np.int32), groups),
    }
    struct = structs.Hybrid(
        *(values(layer, "input"), values(layer, "weights", 1), values(layer, "output")),
        **images(layer),
        **sides(attrs, spec.length("h"), spec.length("w")),
        groups=groups,
        panels=len(codes),
        blocks=spec.blocks,
        bits=width,
        words=codes.shape[1],
        is_matrix=_is_matrix(layer),
        block=min(attrs.get("weights-block", filters.shape[1]), filters.shape[1]),
        channels_first=spec.axes == "oihw",
        dynamic=_quantises_input(layer),
        has_bias="bias" in operands,
    )
    arguments = "input", *constants, "bias", "scratch"
    items = covering(layer.output.size // outputs, PIXELS) * len(codes)
    first = ("input_steps", layer.input.length("n")) if struct.dynamic else None
    return Plan("hybrid", struct, items, arguments, constants, first, f"{'dynamic' if first else 'hybrid'}_{spec.type}")


def blocks(layer: Layer, operands: Tensors) -> Plan:
    spec, (rows, outputs) = layer.inputs["weights"], layer.output.shape
    refuse_if(spec.type not in OUR_BLOCK_FORMATS, f"Our kernels take {', '.join(OUR_BLOCK_FORMATS)}; not {spec.type}.")
    struct = structs.Blocks(
        *(values(layer, "input"), values(layer, "output")),
        rows=rows,
        outputs=outputs,
        format=stored_type(spec.type),
        blocks=spec.blocks,
        block_runs=BLOCK_FORMATS[spec.type].values // structs.RUN,
        block_bytes=spec.block_bytes,
        has_bias="bias" in operands,
    )
    items, arguments = outputs * covering(rows, structs.BLOCK_ROWS), ("input", "weights", "bias", "scratch")
    return Plan("blocks", struct, items, arguments, first=("widen_input", layer.input.size), name=f"blocks_{spec.type}")


def weighted(layer: Layer, operands: Tensors) -> Plan:
    """Return the plan of a weighted layer whose weights or output have another type than its float input."""
    return (blocks if layer.inputs["weights"].type in BLOCK_FORMATS else hybrid)(layer, operands)


def attention(layer: Layer, operands: Tensors) -> Plan:
    (*rows, size), (_, key_heads, keys, _) = layer.input.shape, layer.inputs["key"].shape
    mask = steps_of(layer.inputs["mask"].shape if "mask" in layer.inputs else (), layer.input.shape)
    past, window = keys - rows[2], layer.attrs.get("window") or keys + rows[2]
    struct = structs.Attention(
        *(values(layer, role, 1) for role in ("input", "key", "value")),
        *(values(layer, "output", scale_of(layer.inputs["value"])), walk(rows, mask[:3])),
        heads=rows[0] * rows[1],
        queries=rows[2],
        keys=keys,
        size=size,
        value_size=layer.output.shape[3],
        shared_heads=rows[1] // key_heads,
        behind=window - 1 - past,
        ahead=past if layer.attrs["causal"] else past + window - 1,
        has_mask="mask" in layer.inputs,
        mask_step=mask[3],
        scale=layer.attrs["score-scale"] * scale_of(layer.inputs["key"]),
        softcap=layer.attrs.get("softcap", 0),
    )
    return Plan("attention", struct, struct.heads * covering(rows[2]), ("input", "key", "value", "mask"))
