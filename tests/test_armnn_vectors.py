"""The numbers of Arm NN's own layer tests (MIT licence, Arm Ltd and contributors)."""

import numpy as np
import pytest
from support import failure_codes, passes

CODES = {"qasymm8": np.uint8, "qasymm8_signed": np.int8, "qsymm16": np.int16}


def check(layer, reference, **keys):
    passes(layer, reference=reference, **keys)
    assert "reference-off" in failure_codes(layer, reference=reference + 2, **keys)


@pytest.mark.parametrize("data_type", ["f32", *CODES])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_depthwise_end_to_end(any_target, data_type, layout):
    x = np.zeros((1, 2, 8, 16))
    x[0, 0], x[0, 0, 1], x[0, 1, :, 2] = 0.5, 0, 1
    w = np.array(
        [
            [[1, -1, 1], [1, 2, 2], [2, 2, 0], [0, 0, 0], [0, 1, 0]],
            [[1, 1, 1], [1, 2, 2], [2, 2, 0], [0, 0, 0], [0, 0, 0]],
            [[1, 1, 1], [1, 2, 2], [2, 0, -1], [0, 0, 0], [0, 0, 0]],
            [[1, 1, 1], [2, 2, 2], [2, 0, 0], [0, 0, 0], [0, 0, 0]],
        ]
    )[:, None]
    y = np.zeros((1, 4, 6, 7))
    y[0, :2] = np.array([[3, 3, 5, 5.5, 5.5, 5], [2.5, 3.5, 4.5, 6, 6, 6]])[..., None]
    y[0, 2:, :, :2] = [[[1, 3]] + [[2, 4]] * 5, [[2, 4]] + [[3, 5]] * 5]
    keys = {"type": data_type, "layout": layout, "stride_x": 2, "padding_top": 1, "padding_bottom": 1}
    if layout == "nhwc":
        x, w, y = x.transpose(0, 2, 3, 1), w.transpose(1, 2, 3, 0), y.transpose(0, 2, 3, 1)
    if data_type in CODES:
        x, w, y = (array * 4 + 50 for array in (x, w, y))
        for prefix in ("", "weights_", "output_"):
            keys |= {f"{prefix}scale": 0.25, f"{prefix}offset": 50}
    check("depthwise", y, input=x, weights=w, **keys, **any_target)


@pytest.mark.parametrize("order", ["oi", "io"])
@pytest.mark.parametrize(
    ("x", "w", "bias", "y"),
    [
        (
            [[1, 2, 3, 4, 5], [5, 4, 3, 2, 1]],
            [[0.5] * 5, [2] * 5, [0.5, 1, 2, 3, 4]],
            [10, 20, 30],
            [[17.5, 50, 70.5], [17.5, 50, 52.5]],
        ),
        (
            [[1, 2, 3, 4, 5], [5, 4, 3, 2, 1]],
            [[0.5] * 5, [2] * 5, [0.5, 1, 2, 3, 4]],
            None,
            [[7.5, 30, 40.5], [7.5, 30, 22.5]],
        ),
        ([[1, 10, 100, 1000, 10000]], [[2, 3, 4, 5, 6]], [900000], [[965432]]),
    ],
)
def test_fully_connected_f32(any_target, order, x, w, bias, y):
    w = np.float32(w).T if order == "io" else np.float32(w)
    tensors = {"input": np.float32(x)[..., None, None], "weights": w, "bias": bias and np.float32(bias)}
    check("fully-connected", np.float32(y), weights_layout=order, **tensors, **any_target)


@pytest.mark.parametrize(
    ("data_type", "biased", "y"),
    [
        ("qasymm8", True, [0, 242]),
        ("qasymm8", False, [0, 32]),
        ("qsymm16", True, [-34, 242]),
        ("qsymm16", False, [-11, 32]),
    ],
)
def test_fully_connected_quantised(any_target, data_type, biased, y):
    x = np.array([51, 124, 28, 251, 8, 92]).reshape(1, 1, 2, 3)
    w = np.array([[51, 193, 41, 53, 175, 34], [210, 145, 23, 74, 34, 150]])
    keys = {
        "scale": 0.1,
        "offset": 63,
        "weights_scale": 0.2,
        "weights_offset": 93,
        "output_scale": 5,
        "type": data_type,
    }
    keys |= {"output_offset": -50, "bias": np.array([9250, 67500])} if biased else {"output_offset": 10}
    check("fully-connected", np.array([y]), input=x, weights=w, **keys, **any_target)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("values", [[1, 2, 3, 4], [1.4, 2.3, 3.2, 4.1, 5.4, 6.3, 7.2, 8.1]])
def test_space_to_depth(any_target, layout, values):
    x, y = np.float32(values).reshape(1, 2, 2, -1), np.float32(values).reshape(1, 1, 1, -1)
    if layout == "nchw":
        x, y = x.transpose(0, 3, 1, 2), y.transpose(0, 3, 1, 2)
    check("space-to-depth", y, input=x, layout=layout, **any_target)
