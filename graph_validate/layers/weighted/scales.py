"""Choose the scales of a weighted layer, which together make its multiplier."""

from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer
from graph_validate.verify.draw import Draw
from graph_validate.verify.scales import USUAL_SPANS, as_scale

SCALED_ROLES = "input", "weights", "output"
LARGEST_MULTIPLIER = 128  # LiteRT refuses 256 and more, and per-channel scales vary around this one
CHANNEL_SPREAD = 0.4, 1.2  # wide enough that the channels differ in their shifts too
POWER_OF_TWO_SPAN = 4.0  # a span within USUAL_SPANS whose scale rounds no product


def scales_are_fixed(layer: Layer) -> bool:
    return all(layer.spec(role).scale is not None for role in SCALED_ROLES)


def with_multiplier(draw: Draw, multiplier: float) -> Draw:
    """Fill in the missing scales so that the typical channel has this multiplier."""
    layer, multiplier = draw.layer, min(multiplier, LARGEST_MULTIPLIER)
    low, high = draw.code_range("input")
    usual_input, usual_output = draw.rng.uniform(*USUAL_SPANS, 2) / (high - low)
    scale, output_scale = layer.input.scale or usual_input, layer.output.scale or usual_output
    weights_scale: Any = layer.inputs["weights"].scale
    if weights_scale is None:
        weights_scale = multiplier * output_scale / scale
        if layer.inputs["weights"].per_channel:
            weights_scale = weights_scale * draw.rng.uniform(*CHANNEL_SPREAD, layer.output.length("c"))
    elif layer.output.scale is None:
        output_scale = scale * float(np.median(weights_scale)) / multiplier
    else:
        scale = multiplier * output_scale / float(np.median(weights_scale))
    for role, value in zip(SCALED_ROLES, (scale, weights_scale, output_scale), strict=True):
        if layer.spec(role).scale is None:
            draw = draw.with_quant(role, scale=as_scale(value))
    return draw


def with_multipliers(draw: Draw, wanted: "float | Array") -> Draw:
    """Fill in the missing scales so that the multipliers are these to the last bit, where the given scales allow."""
    layer, (low, high) = draw.layer, draw.code_range("input")
    weights_given = layer.inputs["weights"].scale is not None
    if layer.input.scale is None and not (weights_given and layer.output.scale):
        draw = draw.with_quant("input", scale=POWER_OF_TWO_SPAN / (high - low + 1))
    if weights_given:
        return with_multiplier(draw, float(np.median(wanted)))
    scale = as_scale(draw.layer.input.scale)
    output_scale = layer.output.scale or as_scale(2 * scale)
    return draw.with_quant("output", scale=output_scale).with_quant(
        "weights", scale=as_scale(wanted * output_scale / scale)
    )
