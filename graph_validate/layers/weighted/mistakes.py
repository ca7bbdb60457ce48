"""Mistakes in what goes into a sum: the bias, the order of the weights, and missing terms."""

from functools import partial

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import permutation
from graph_validate.layers.weighted.block_passes import has_blocks
from graph_validate.layers.weighted.code_mistakes import CODE_MISTAKES, padding_code
from graph_validate.layers.weighted.hybrid_mistakes import HYBRID_MISTAKES
from graph_validate.layers.weighted.roles import weights_axes
from graph_validate.layers.window import padding_side, window_steps
from graph_validate.reference.weighted.operands import as_filters, from_filters, geometry_of
from graph_validate.verify.lost_terms import terms_dropped
from graph_validate.verify.mistakes import (
    activation_wrong,
    first_image_reused,
    in_other_layout,
    layout_swapped,
    reduced_precision,
)
from graph_validate.verify.trial import Mistake, Trial, Variants, mistake


def ohwi(trial: Trial) -> Array:
    spec = trial.layer.inputs["weights"]
    return as_filters(spec, trial.tensors["weights"]).reshape([spec.length(axis) for axis in "ohwi"])


def with_filters(trial: Trial, filters: Array) -> Trial:
    """Return the trial with other weights. `filters` may have any shape; its elements are read in the order ohwi."""
    return trial.with_tensors(weights=from_filters(trial.layer.inputs["weights"], filters))


@mistake("bias-missing", lambda layer: "bias" in layer.inputs)
def bias_missing(trial: Trial) -> Variants:
    yield "the bias is not added", trial.with_tensors(bias=None)


@mistake("bias-doubled", lambda layer: "bias" in layer.inputs)
def bias_doubled(trial: Trial) -> Variants:
    yield "the bias is added twice", trial.with_tensors(bias=2 * trial.tensors["bias"].astype(np.float64))


@mistake("kernel-flipped")
def _flipped(trial: Trial) -> Variants:
    for wording, axes in (("both axes (a true convolution)", (1, 2)), ("its rows", 1), ("its columns", 2)):
        yield f"the kernel is flipped in {wording}", with_filters(trial, np.flip(ohwi(trial), axes))


@mistake("kernel-transposed")
def _transposed(trial: Trial) -> Variants:
    filters = ohwi(trial)
    yield "the kernel's rows and columns are swapped", with_filters(trial, filters.swapaxes(1, 2))
    outputs, height, width, inputs = filters.shape
    if height != width:
        read = filters.reshape(outputs, width, height, inputs).swapaxes(1, 2)
        yield "the kernel is read column by column", with_filters(trial, read)


def _weights_read_as(trial: Trial, layout: str) -> Trial:
    order = layout.replace("1", "i")
    order += "".join(axis for axis in "hw" if axis not in order)
    memory = trial.tensors["weights"].reshape([trial.layer.inputs["weights"].length(axis) for axis in order])
    return with_filters(trial, memory.transpose(permutation(order, "ohwi")))


def _all_in_other_layout(layouts: tuple[str, ...], trial: Trial) -> Variants:
    other, _, both = in_other_layout(trial)
    yield f"all tensors are taken to be in layout {other}", _weights_read_as(both, weights_axes(layouts, other))


def _weights_order(layouts: tuple[str, ...], trial: Trial) -> Variants:
    for layout in layouts:
        if layout != trial.layer.inputs["weights"].axes:
            yield f"the weights are read in the order {layout}", _weights_read_as(trial, layout)


def _without(trial: Trial, channels: "slice | Array", taps: "slice | int" = slice(None)) -> Trial:
    spec = trial.layer.inputs["weights"]
    if has_blocks(trial.layer):  # no one weight of a block can be zeroed
        x = trial.tensors["input"].copy()
        x[:, channels] = 0
        return trial.with_tensors(input=x)
    filters = as_filters(spec, trial.tensors["weights"]).astype(np.float32)
    filters[:, taps, channels] = as_filters(spec, spec.zeros())[:, taps, channels]
    return with_filters(trial, filters)


@mistake("terms-dropped", lambda layer: geometry_of(layer).window.taps > 1)
def _tap_dropped(trial: Trial) -> Variants:
    yield "the last product is left out of each sum", _without(trial, slice(-1, None), -1)
    yield "the first product is left out of each sum", _without(trial, slice(1), 0)
    yield "the last tap is left out of each sum", _without(trial, slice(None), -1)
    for tap in range(geometry_of(trial.layer).window.taps - 1):
        yield f"tap {tap} is left out of each sum", _without(trial, slice(None), tap)


_CHANNELS_DROPPED = terms_dropped(
    lambda layer: "input channel" if layer.input.is_image else "product",
    lambda layer: layer.inputs["weights"].length("i"),
    _without,
)


def weighted_mistakes(layouts: tuple[str, ...], *own: Mistake, window: bool = True) -> tuple[Mistake, ...]:
    """List a weighted layer's mistakes, the plainest first.

    `layouts` are the orders in which a kernel might read the weights, listed as for `weights_role`.
    """
    all_swapped = layout_swapped._replace(variants=partial(_all_in_other_layout, layouts))
    return (
        *(bias_missing, bias_doubled, activation_wrong),
        *((_flipped, _transposed, padding_side, window_steps, padding_code) if window else ()),
        *CODE_MISTAKES,
        *HYBRID_MISTAKES,
        *own,
        *((layout_swapped, all_swapped) if window else ()),
        Mistake("weights-order", lambda layer: not has_blocks(layer), partial(_weights_order, layouts)),
        *(*_CHANNELS_DROPPED, _tap_dropped, first_image_reused, reduced_precision),
    )
