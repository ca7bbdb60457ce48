"""A function that is as coarse as OpenCL C's tables allow is right."""

import math

import numpy as np
import pytest
from models import node, not_passed, onnx_model, save

from graph_validate import validate

# The ulp in f32 and in f16, of the profile that allows more.
TABLE = {
    "exp": (np.exp, 4, 3),
    "log": (np.log, 4, 3),
    "sqrt": (np.sqrt, 4, 1.5),
    "rsqrt": (lambda x: x**-0.5, 4, 1),
    "tanh": (np.tanh, 5, 3),
    "erf": (np.vectorize(math.erf), 16, 4),
    "div": (np.divide, 3, 1),
    "pow": (np.power, 16, 5),
}


def off_by(exact, ulp, dtype):
    """The farthest float that is within so many ulp. A negative count goes down."""
    edge = exact + ulp * np.ldexp(float(np.finfo(dtype).epsneg), np.frexp(exact)[1]) * (exact != 0)
    near = edge.astype(dtype)
    return np.where((near - edge) * ulp > 0, np.nextafter(near, dtype(-ulp * np.inf)), near)


def verdict(layer, data_type, ulp, **keys):
    dtype, rng = {"f32": np.float32, "f16": np.float16}[data_type], np.random.default_rng(0)
    operands = {"input": np.exp(rng.uniform(-6, 9 if layer == "log" else 2, 4096)).astype(dtype)}
    if layer in ("div", "pow"):
        operands["other"] = rng.uniform(0.01, 1, 4096).astype(dtype)
    exact = TABLE[layer][0](*(each.astype(np.float64) for each in operands.values()))
    actual = off_by(exact, ulp, dtype).clip(
        None, 1 if layer in ("tanh", "erf") else np.inf
    )  # no limit passes the range
    return validate(layer, type=data_type, **operands, actual=actual, **keys).verdict


@pytest.mark.parametrize("layer", TABLE)
@pytest.mark.parametrize("data_type", ["f32", "f16"])
def test_the_coarsest_conformant_function_passes(layer, data_type):
    ulp = TABLE[layer][1 if data_type == "f32" else 2]
    assert verdict(layer, data_type, ulp) == verdict(layer, data_type, -ulp) == "pass"


@pytest.mark.parametrize(
    ("layer", "data_type", "ulp"), [("pow", "f32", 17), ("pow", "f16", 6), ("exp", "f16", 4), ("log", "f16", 4)]
)
def test_one_more_ulp_fails(layer, data_type, ulp):
    assert verdict(layer, data_type, ulp) == "fail"


def test_fewer_ulps_than_the_default_are_held_to():
    assert verdict("pow", "f32", 16, ulps=15) == "fail"
    assert verdict("pow", "f32", 16, ulps=17) == "pass"


# As above, for the functions that only models have.
IN_MODELS = {
    **dict.fromkeys(("Sin", "Cos"), (4, 2)),
    **dict.fromkeys(("Asin", "Acos", "Sinh", "Cosh", "Asinh", "Acosh", "Expm1", "Log1p"), (4, 3)),
    **dict.fromkeys(("Tan", "Atan", "Atanh"), (5, 3)),
}


@pytest.mark.parametrize("kind", IN_MODELS)
def test_the_coarsest_conformant_function_passes_in_a_dump(kind):
    function = getattr(np, kind.lower().replace("a", "arc", kind.startswith("A")))
    low, high = (0.01, 0.99) if kind in ("Asin", "Acos", "Atanh") else (1, 1000) if kind == "Acosh" else (0.01, 9)
    for dtype, ulp in zip((np.float32, np.float16), IN_MODELS[kind], strict=True):
        x = np.geomspace(low, high, 2000).astype(dtype)
        onnx_model([node(kind, "x", "y")], {"x": x}, opset=29)
        y = off_by(function(x.astype(np.float64)), ulp, dtype).clip(None, 1 if kind in ("Sin", "Cos") else np.inf)
        assert not_passed("net.onnx", save({"x": x, "y": y})) == {}
