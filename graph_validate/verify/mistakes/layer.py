"""Mistakes in the layer's definition: its bias, activation and window."""

import numpy as np

from graph_validate.core.geometry import Axis
from graph_validate.verify.mistakes.table import Variants, biased, mistake, weighted, windowed
from graph_validate.verify.trial import Trial


@mistake("bias-missing", biased)
def _bias_missing(trial: Trial) -> Variants:
    yield "the bias is not added", trial.with_data(bias=None)


@mistake("bias-doubled", biased)
def _bias_doubled(trial: Trial) -> Variants:
    assert trial.data.bias is not None
    yield "the bias is added twice", trial.with_data(bias=2 * trial.data.bias.astype(np.float64))


@mistake("activation-wrong", weighted)
def _activation(trial: Trial) -> Variants:
    for name in ("none", "relu", "relu6"):
        if name != trial.params.activation:
            yield f"the activation is {name}, not {trial.params.activation}", trial.with_params(activation=name)


@mistake("kernel-flipped", windowed)
def _flipped(trial: Trial) -> Variants:
    for wording, axes in (("both axes (a true convolution)", (1, 2)), ("its rows", 1), ("its columns", 2)):
        yield f"the kernel is flipped in {wording}", trial.with_ohwi(np.flip(trial.ohwi, axes))


@mistake("kernel-transposed", windowed)
def _transposed(trial: Trial) -> Variants:
    yield "the kernel's rows and columns are swapped", trial.with_ohwi(trial.ohwi.swapaxes(1, 2))
    outputs, height, width, inputs = trial.ohwi.shape
    if height != width:
        read = trial.ohwi.reshape(outputs, width, height, inputs).swapaxes(1, 2)
        yield "the kernel is read column by column", trial.with_ohwi(read)


def _with_axes(trial: Trial, y: Axis, x: Axis) -> Trial:
    """Another window over the same outputs: the pads behind make up the difference."""
    geometry = trial.params.geometry
    y, x = (
        new._replace(after=(old.outputs - 1) * new.stride + new.reach - new.size - new.before)
        for new, old in ((y, geometry.y), (x, geometry.x))
    )
    return trial.with_params(geometry=geometry._replace(y=y, x=x))


@mistake("padding-side", lambda params: params.geometry.padded)
def _padding_side(trial: Trial) -> Variants:
    y, x = trial.params.geometry.y, trial.params.geometry.x
    other_y, other_x = y._replace(before=y.after), x._replace(before=x.after)
    if y.before != y.after and x.before != x.after:
        yield "the odd pad is on the other side: top and left", _with_axes(trial, other_y, other_x)
    yield "the top and bottom pads are swapped", _with_axes(trial, other_y, x)
    yield "the left and right pads are swapped", _with_axes(trial, y, other_x)


@mistake("window-steps", windowed)
def _window_steps(trial: Trial) -> Variants:
    y, x = trial.params.geometry.y, trial.params.geometry.x
    for name in ("stride", "dilation"):
        of_y, of_x = getattr(y, name), getattr(x, name)
        for wording, steps in (
            (f"the {name} is ignored", (1, 1)),
            (f"{name}-x and {name}-y are swapped", (of_x, of_y)),
        ):
            if steps != (of_y, of_x):
                yield wording, _with_axes(trial, y._replace(**{name: steps[0]}), x._replace(**{name: steps[1]}))
