"""ONNX's NonMaxSuppression."""

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array, Shape
from graph_validate.core.errors import UnsupportedError
from graph_validate.model.onnx import shapes
from graph_validate.model.steps import Call, OtherLengthError
from graph_validate.model.tensors import Tensor, computed
from graph_validate.model.unspecified import refuse_unordered
from graph_validate.targets.base import refuse_if

SIDE_ROUNDINGS = 4 * FLOATS["f32"].unit_roundoff  # of a side's length, as a share of its largest coordinate


def _overlaps(box: Array, others: Array, shift: float) -> Array:
    """Return the intersection over union of boxes as [end, axis].

    With a `shift` of 1 or -1, every rounding error is taken to raise or to lower it.
    """
    slack = shift * SIDE_ROUNDINGS * np.maximum(np.abs(box).max(0), np.abs(others).max(1))
    shared = np.minimum(box[1], others[:, 1]) - np.maximum(box[0], others[:, 0])
    common = np.where(shared > -np.abs(slack), shared + slack, 0).clip(0).prod(1)
    areas = (box[1] - box[0] - slack).prod(1) + (others[:, 1] - others[:, 0] - slack).prod(1)
    return np.asarray(common / (areas - common))


def _selected(call: Call, shift: float, boxes: Array, scores: Array, *_: Array) -> Array:
    """Return the kept boxes as rows of image, class and box. With a `shift`, the later of equal scores goes first."""
    most, limit, least = (
        call[at].value.item() if at in call.operands else usual for at, usual in ((2, 0), (3, 0), (4, -np.inf))
    )
    pairs, rows = boxes.astype(np.float64).reshape(*boxes.shape[:2], 2, 2), list[Shape]()
    if call.attr("center_point_box"):
        pairs = pairs[:, :, :1] + pairs[:, :, 1:] * [[-0.5], [0.5]]
    corners = np.sort(pairs, 2)
    for image, kind in np.ndindex(scores.shape[:2]):
        own = scores[image, kind]
        waiting = np.argsort(own, kind="stable")[::-1] if shift else np.argsort(-own, kind="stable")
        waiting, end = waiting[own[waiting] > least], len(rows) + most
        while waiting.size and len(rows) < end:
            rows.append((image, kind, waiting[0]))
            waiting = waiting[1:][~(_overlaps(corners[image, waiting[0]], corners[image, waiting[1:]], shift) > limit)]
    return np.array(rows, np.int64).reshape(-1, 3)


def non_max_suppression(call: Call) -> Tensor:
    """Where a rounding or the order of equal scores decides, another choice than ours is not judged."""
    shapes.within_limits(call)
    refuse_unordered(call[1])
    refuse_if(not np.isfinite(call[0].value).all(), "Its boxes hold inf or NaN.")
    ours = computed(lambda *arrays: _selected(call, 0, *arrays), *call.operands.values(), jumps=True)
    with np.errstate(all="ignore"):
        if all(np.array_equal(_selected(call, shift, call[0].value, call[1].value), ours.value) for shift in (-1, 1)):
            return ours
    try:
        if (theirs := call.dumped(0, ours)) is not ours and np.array_equal(theirs.value, ours.value):
            return ours
    except OtherLengthError:
        pass
    raise UnsupportedError("A rounding, or the order of equal scores, decides which boxes it keeps.")
