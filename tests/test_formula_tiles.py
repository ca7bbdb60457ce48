"""A formula that is cut into tiles has the values and the limits of one that is worked out whole."""

import math
from itertools import product

import numpy as np
import pytest
from test_formula_limits import judged

from graph_validate import formula, operand, ops
from graph_validate.case.load import load_case
from graph_validate.formulas.graph import Node
from graph_validate.layers.table import find_operator
from graph_validate.reference.expected import Standard
from graph_validate.reference.formulas import expected, long_sums, needs, tiles


def outcome(declared, **keys):
    layer, rng = load_case(declared, keys).params.layer, np.random.default_rng(0)
    tensors = {role: rng.standard_normal(spec.shape).astype(spec.dtype) for role, spec in layer.inputs.items()}
    value, bound = np.full((2, *layer.output.matrix_shape), np.nan)
    with np.errstate(all="ignore"):
        every = list(find_operator(layer.operator).expected(layer, tensors, Standard(), None))
    for tile in every:
        value[tile.rows, tile.columns], bound[tile.rows, tile.columns] = tile.value, tile.bound
    return value, bound, len(every)


@pytest.fixture
def cut_small(monkeypatch):
    def cut():
        monkeypatch.setattr(needs, "LONGEST_RUN", 100)
        monkeypatch.setattr(long_sums, "TILE_ELEMENTS", 64)
        monkeypatch.setattr(expected, "TILE_ELEMENTS", 128)
        monkeypatch.setattr(tiles, "LEAST_ROWS", 2)
        tiles._schedule.cache_clear()

    yield cut
    tiles._schedule.cache_clear()


def on_images(layer, weights="", layout="nhwc", **keys):
    x = "1 13 7 3" if layout == "nhwc" else "1 3 13 7"
    if not weights:
        return formula(x=x)(lambda x: np.tanh(layer(x * x, layout=layout, **keys)))
    return formula(x=x, w=weights)(lambda x, w: np.tanh(layer(x * x, w, layout=layout, **keys)))


POOL = {"stride_y": 2, "padding_top": 1, "padding_bottom": 1, "pool_height": 4, "ceil_mode": True}


@pytest.mark.parametrize(
    "declared",
    [
        on_images(ops.conv, "4 3 3 3", padding_mode="same"),
        on_images(ops.conv, "4 3 3 3", "nchw", padding_mode="same"),
        on_images(ops.conv, "4 1 1 3", stride_y=2, padding_top=7, padding_bottom=9),
        on_images(ops.conv, "4 3 2 3", dilation_y=4, padding_top=3, padding_bottom=5),
        on_images(ops.transposed_conv, "4 3 3 3", stride_y=2, padding_top=1),
        on_images(ops.transposed_conv, "4 2 2 3", stride_y=5),
        on_images(ops.average_pool, count_padding=True, **POOL),
        on_images(ops.average_pool, **POOL),
        on_images(ops.max_pool, layout="nchw", **POOL),
        formula(x="5 4 4 3", w="4 3 3 3")(lambda x, w: np.tanh(ops.conv(x * x, w))),
        formula(x="70 9", w="8 9")(lambda x, w: np.tanh(ops.fully_connected(x * x, w))),
        formula(x="3 37 5")(lambda x: np.exp(x).reshape(-1, 5) * 3),
        formula(x="111 5")(lambda x: np.exp(x).reshape(3, 37, 5) * 3),
        formula(x="24 20")(lambda x: np.exp(x).reshape(30, 16) * 3),
        formula(x="37 11")(lambda x: x - np.exp(x).mean()),
        formula(x="37 11")(lambda x: x - np.exp(x).max()),
        formula(x="2 101 70")(lambda x: np.exp(x).sum(1)),
        formula(x="150 21", y="150 13")(lambda x, y: np.exp(x).T @ y),
    ],
)
def test_tiles_give_what_the_whole_does(declared, cut_small):
    value, bound, count = outcome(declared)
    cut_small()
    in_tiles = outcome(declared)
    assert in_tiles[2] > count == 1
    np.testing.assert_allclose(in_tiles[0], value, rtol=1e-6, atol=1e-9)
    assert 0.7 < np.median((in_tiles[1] + 1e-30) / (bound + 1e-30)) < 1.4


@pytest.mark.parametrize(("before", "after"), [((6, 4), (4, 6)), ((2, 1, 3, 4), (6, 2, 2, 1)), ((12,), (1, 3, 4))])
def test_every_part_of_a_reshape_holds_the_right_values(before, after):
    node = Node("reshape", (Node("operand", (), before, "f32"),), after, "f32")
    x = np.arange(math.prod(before))
    for box in product(*([range(a, b) for b in range(size + 1) for a in range(b)] for size in after)):
        held, (needed,) = needs.needs(node, box)
        assert all(set(part) <= set(own) for part, own in zip(box, held, strict=True))
        assert (x.reshape(before)[np.ix_(*needed)].ravel() == x.reshape(after)[np.ix_(*held)].ravel()).all()


@formula(x="m n", y="m n")
def squared_error(x, y):
    return ((x - y) ** 2).mean()


@pytest.mark.slow
@pytest.mark.parametrize("data_type", ["f32", "f16"])
def test_a_sum_in_runs_takes_any_order_and_shows_one_lost_term(cut_small, data_type):
    def in_order(x, y, kept=slice(None)):
        return np.cumsum(((x.astype("f4") - y) ** 2).ravel()[kept])[-1] / x.size

    cut_small()
    keys = {"type": data_type, "set": {"m": 7, "n": 17}, "diagnose": False}
    assert judged(squared_error, in_order, **keys).verdict == "pass"
    assert judged(squared_error, lambda x, y: in_order(x, y, np.arange(x.size) != 70), **keys).verdict == "fail"


@formula(x="b m n", labels=operand("m", type="int32", low=0, high="n-1"))
def labelled(x, labels):
    return np.exp(x)[np.arange(len(x))[:, None], np.arange(len(labels)), labels]


def test_one_value_of_each_row_is_picked():
    assert judged(labelled, labelled).verdict == "pass"
    assert judged(labelled, lambda x, labels: labelled(x, labels[::-1]), diagnose=False).verdict == "fail"


@pytest.mark.parametrize(
    ("declared", "sizes"),
    [
        (labelled, {"b": 2, "m": 512, "n": 4096}),
        (squared_error, {"m": 1024, "n": 4096}),
        (formula(x="b s n")(lambda x: np.exp(x).reshape(-1, x.shape[2]) * 3), {"b": 3, "s": 1021, "n": 512}),
        (formula(x="1 c s s", w="c c 3 3")(lambda x, w: -ops.conv(x, w, layout="nchw")), {"c": 64, "s": 512}),
        (formula(x="1 s s c", w="c 3 3 c")(lambda x, w: -ops.conv(x, w)), {"c": 64, "s": 512}),
    ],
)
def test_no_tile_needs_a_large_tensor_whole(declared, sizes):
    layer = load_case(declared, {"set": sizes}).params.layer
    (output,) = find_operator(layer.operator).graphs(layer).values()
    every = tiles.boxes(output, output.rank - 1, 2**16) if output.rank else [()]
    assert max(tiles._largest(output, box).size for box in every) <= 2**19
