"""Each float layer's passes fail gross faults and pass sound kernels of both grades, at a language model's sizes too.

So runs of a built-in layer need not try those faults themselves.
"""

from functools import partial

import numpy as np
import pytest

from graph_validate.case.load import load_case
from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, numpy_dtype
from graph_validate.formulas.graph import MOVES, SUMS, ordered
from graph_validate.graph import Graph
from graph_validate.layers.formulas.built_in import reference_of
from graph_validate.layers.table import FAMILIES, LAYERS, find_operator
from graph_validate.reference.expected import Standard, rounded_output
from graph_validate.reference.formulas.estimate import Estimate
from graph_validate.reference.formulas.reader import moved
from graph_validate.reference.formulas.rules import RULES
from graph_validate.verify.passes import all_runs, passes_for

COMPUTING = [name for name in LAYERS if name not in FAMILIES["Data movement"]]
WEIGHTED = "conv", "depthwise", "fully-connected", "transposed-conv"
ROW = {"shape": [8, 4096]}
LARGE = [
    *((name, ROW) for name in ("softmax", "log-softmax", "layer-norm", "rms-norm", "add-rms-norm", "mean", "sum")),
    ("group-norm", {"height": 16, "width": 16, "channels": 64, "groups": 4}),
    ("attention", {"shape": [1, 4, 5, 16], "key-shape": [1, 1, 300, 16], "causal": True, "window": 220, "softcap": 30}),
    ("attention", {"shape": [1, 16, 1, 16], "key-shape": [1, 1, 2304, 16]}),
    ("matmul", {"shape": [1, 4096], "other-shape": [4096, 32]}),
    ("fully-connected", {"width": 4096, "num-outputs": 32}),
    ("conv", {"height": 3, "width": 4, "channels": 512, "ofm": 16}),
    ("average-pool", {"height": 56, "width": 56, "channels": 32, "pool-height": 56, "pool-width": 56}),
]
CASES = [
    *(pytest.param(name, {}, id=name, marks=pytest.mark.slow) for name in COMPUTING),
    *(pytest.param(name, keys, id=f"large-{name}", marks=pytest.mark.slow) for name, keys in LARGE),
]


def verdict(name, keys, kernel):
    """It stops at the first failure. An output that is inconclusive has not been shown to be wrong."""
    case, operator = load_case(name, {"target": "nowhere.py:kernel", **keys}), find_operator(name)
    graph = Graph(case)
    for data in (data for chosen in passes_for(operator.passes, case) for data in all_runs(case, chosen)):
        with np.errstate(all="ignore"):
            output = kernel(data.params.layer, data.tensors).astype(data.params.layer.output.dtype)
        others = {name: exact(data.params.layer.only(name), data.tensors) for name in list(operator.outputs)[1:]}
        graph.judge(data, "target", {"output": output, **others})
        if graph.tally.failing_data:
            break
    return graph.tally.verdict


def exact(layer, tensors):
    return rounded_output(find_operator(layer.operator).expected, layer, tensors)


def one_by_one(terms, axes, dtype):
    """Their sum, with the axes kept."""
    lines = np.moveaxis(terms, axes, range(-len(axes), 0))
    lines = lines.reshape(*lines.shape[: -len(axes)], -1).astype(dtype)
    return np.expand_dims(np.add.accumulate(lines, -1)[..., -1], axes).astype(np.float64)


def sources(node):
    """A kernel takes one of two sound formulas."""
    return node.inputs[:1] if node.primitive == "either" else node.inputs


def steps_of(layer, tensors):
    formula = find_operator(layer.operator).formula
    return ordered([reference_of(formula).graph(layer, tensors, Standard(layer.type))], sources)


def in_steps(layer, tensors, sums, at=None, terms=np.asarray, result=np.asarray):
    """Each step is rounded to its type, and adds up in `sums`. The step `at` has its terms or its result changed."""
    values, steps = {}, steps_of(layer, tensors)
    for number, node in enumerate(steps):
        inputs = [values[each] for each in sources(node)]
        if node.primitive in MOVES:
            y = moved(node, node.shape, list(map(Estimate, inputs))).value
        elif not inputs:
            y = node.attrs["value"] if node.primitive == "constant" else tensors[node.attrs["name"]]
        elif node.primitive in SUMS:
            is_product = node.primitive == "matmul"
            x = inputs[0][..., None, :] * inputs[1].mT[..., None, :, :] if is_product else inputs[0]
            axes = (x.ndim - 1,) if is_product else node.summed_axes
            y = one_by_one(terms(x) if number == at else x, axes, sums) / (
                node.terms if node.primitive == "mean" else 1
            )
        else:
            y = inputs[0] if node.primitive == "either" else RULES[node.primitive].value(node, *inputs)
        y = np.reshape(result(y) if number == at else y, node.shape)
        # Only a kernel that sums in f16 has a constant or an unrounded square there too.
        is_wide = sums is np.float32 and node.type == "f16" and node is not steps[-1]
        mantissa, exponent = np.frexp(y.astype(np.float64))
        y = np.ldexp(mantissa.astype(np.float16), exponent, dtype="f8") if is_wide else y.astype(numpy_dtype(node.type))
        values[node] = y.astype(np.float64)
    return values[steps[-1]].reshape(layer.output.shape)


def with_products(layer, tensors, sums, terms=np.asarray):
    def contract(patches, weights):
        groups = patches.shape[2] // weights.shape[2]
        x = (
            patches.reshape(len(patches), -1, groups, weights.shape[2])
            .swapaxes(1, 2)
            .reshape(len(patches), groups, 1, -1)
        )
        products = x * weights.reshape(groups, -1, x.shape[-1])
        return one_by_one(terms(products), (3,), sums).reshape(len(patches), -1)

    reference = partial(find_operator(layer.operator).expected, contract=contract)
    output = np.empty(layer.output.matrix_shape)
    for tile in reference(layer, tensors, Standard(), None):
        output[tile.rows, tile.columns] = tile.value
    return layer.output.from_matrix(output)


def sound(name, sums):
    if name in WEIGHTED:
        return partial(with_products, sums=sums)
    return partial(in_steps, sums=sums) if find_operator(name).formula and name != "convert" else exact


def without(lost, terms):
    return np.where(lost(np.arange(terms.shape[-1]), terms.shape[-1]), 0, terms)


LOSSES = {
    "a sixteenth": partial(without, lambda at, count: (at >= count // 3) & (at <= count // 3 + count // 16)),
    "one term": partial(without, lambda at, count: at == count * 3 // 5),
}


def grossly_wrong(y):
    return y * np.random.default_rng(0).choice([0.25, 2], y.shape)


def gross_faults(name, layer):
    yield "zeros", lambda layer, tensors: np.zeros(layer.output.shape)
    yield "5% too large", lambda layer, tensors: exact(layer, tensors).astype(np.float32) * 1.05
    right = sound(name, np.float32)
    if name in WEIGHTED:
        yield from ((wording, partial(right, terms=loss)) for wording, loss in LOSSES.items())
    elif name == "average-pool":
        for wording, loss in LOSSES.items():
            yield wording, partial(pooled_without, loss)
    elif right is not exact:
        tensors = {role: np.zeros(spec.shape) for role, spec in layer.inputs.items()}
        for at, node in enumerate(steps_of(layer, tensors)):
            if node.inputs and node.primitive not in (*MOVES, "certain") and node.type in FLOATS:
                if not node.is_a_maximum or name == "reduce-max":
                    yield f"step {at}, {node.primitive}", partial(right, at=at, result=grossly_wrong)
                for wording, loss in LOSSES.items() if node.primitive in SUMS else ():
                    yield f"{wording} of step {at}", partial(right, at=at, terms=loss)


def pooled_without(loss, layer, tensors):
    operator = find_operator(layer.operator)
    kept = np.flatnonzero(loss(np.ones(operator.terms(layer))))
    return rounded_output(partial(operator.expected, kept=kept), layer, tensors)


@pytest.mark.parametrize("data_type", FLOAT_TYPES)
@pytest.mark.parametrize(("name", "keys"), CASES)
def test_gross_faults_fail_and_sound_kernels_pass(name, keys, data_type):
    keys = {**keys, "type": data_type} | ({"output-type": "f32"} if name == "convert" else {})
    faults = gross_faults(name, load_case(name, keys).params.layer)
    assert [wording for wording, kernel in faults if verdict(name, keys, kernel) != "fail"] == []
    assert verdict(name, keys | {"accumulator": "f32"}, sound(name, np.float32)) == "pass"
    if data_type == "f16":
        assert verdict(name, keys, sound(name, np.float16)) == "pass"
