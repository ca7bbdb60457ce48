"""The limits that docs/limits.md derives by hand are those that an output is held to."""

import math

import numpy as np
import pytest
from support import ROOT

from graph_validate import formula, validate

U = 2.0**-24
SUM = {"input": [[1, 2, 3, 0]], "weights": [[2, -3, 1, 5]], "bias": [4]}
SMALL_PRODUCT = {"x": [0.5], "w": [0.25]}


@formula(x="n", w="n")
def growth(x, w):
    return np.exp(x * w) - 1


def limit_of(layer, operands, **keys):
    """Of a layer's only output. A report gives the limit of a wrong value, so the output is far off."""
    dtype = np.float16 if keys.get("type") == "f16" else np.float32
    tensors = {name: np.array(values, dtype) for name, values in operands.items()}
    actual = np.full([1] * max(tensor.ndim for tensor in tensors.values()), 100, dtype)
    return validate(layer, **tensors, actual=actual, **keys).passes[0].worst[0].limit


@pytest.mark.parametrize(
    ("layer", "operands", "keys", "by_hand", "on_the_page"),
    [
        ("fully-connected", SUM, {}, 78 * U, "78u = 4.65e-6"),
        ("fully-connected", SUM, {"type": "f16", "accumulator": "f32"}, 75 * U + 4 * 2**-11, "2⁻¹¹ = 1.96e-3"),
        ("fully-connected", SUM, {"type": "f16", "accumulator": "f16"}, 78 * 2**-11 + 5 * 2**-14, "2⁻¹⁴ = 3.84e-2"),
        ("exp", {"input": [2]}, {}, 49 * U * math.exp(2), "49u·y = 2.16e-5"),
        (growth, SMALL_PRODUCT, {}, 21.80 * U, "21.80u = 1.30e-6"),
    ],
    ids=["sum", "sum-mixed", "sum-half", "function", "formula"],
)
def test_a_worked_limit(layer, operands, keys, by_hand, on_the_page):
    limit = limit_of(layer, operands, **keys)
    assert limit == pytest.approx(by_hand, rel=1e-3)  # the page leaves out terms in u squared
    assert float(f"{limit:.3g}") == float(on_the_page.rpartition("= ")[2])
    assert on_the_page in (ROOT / "docs/limits.md").read_text()


@pytest.mark.parametrize(
    ("steps", "on_the_page"),
    [(lambda x, w: x * w, "0.125"), (lambda x, w: np.exp(x * w), "21.67")],
    ids=["product", "exp"],
)
def test_a_step_of_the_worked_formula(steps, on_the_page):
    def first_steps(x, w):
        return steps(x, w)

    limit = limit_of(formula(x="n", w="n")(first_steps), SMALL_PRODUCT)
    assert limit == pytest.approx(float(on_the_page) * U, rel=1e-3)
    assert f"| {on_the_page}u |\n" in (ROOT / "docs/limits.md").read_text()
