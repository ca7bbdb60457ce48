"""The plans of pools and resizes."""

from typing import Any

import numpy as np

from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.plans import structs
from graph_validate.targets.plans.parts import Plan, images, in_steps, pixel_vectors, sides


def pool(layer: Layer, operands: Tensors) -> Plan:
    attrs = layer.attrs
    settings = {"averages": layer.operator == "average-pool", "counts_padding": attrs["count-padding"]}
    struct = structs.Pool(
        **in_steps(layer), **images(layer), **sides(attrs, attrs["pool-height"], attrs["pool-width"]), **settings
    )
    return Plan("pool", struct, layer.output.size // layer.output.length("c"))


def _fraction(layer: Layer, side: str) -> Any:
    """Return the map from output to input coordinates along one side, in integers, so that no coordinate is rounded.

    The denominator is even, so that a half is exact.
    """
    size, outputs, rule = layer.input.length(side), layer.output.length(side), layer.attrs["coordinates"]
    if (factor := layer.attrs.get("factor-y" if side == "h" else "factor-x")) and rule != "align-corners":
        outputs, size = float(np.float32(factor)).as_integer_ratio()
    times, over = (2 * (size - 1), 2 * max(outputs - 1, 1)) if rule == "align-corners" else (2 * size, 2 * outputs)
    rounding = {"ceil": over - 1, "round-prefer-ceil": over // 2, "round-prefer-floor": over // 2 - 1}
    plus = size - outputs if rule == "half-pixel" else 0
    plus += rounding.get(layer.attrs.get("nearest-mode", ""), 0)
    return structs.Fraction(times, plus, over)


def resize(layer: Layer, operands: Tensors) -> Plan:
    fractions = {"y": _fraction(layer, "h"), "x": _fraction(layer, "w")}
    struct = structs.Resize(
        **in_steps(layer), **images(layer), **fractions, bilinear=layer.operator == "resize-bilinear"
    )
    return Plan("resize", struct, pixel_vectors(layer.output))
