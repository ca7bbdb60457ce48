"""A small layer's runs go to the target in batches. What goes wrong in one of them is laid to that run alone."""

from pathlib import Path

import numpy as np
import pytest
from support import passes

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.devices import child
from graph_validate.devices.launch import Poison
from graph_validate.devices.warm import close_all
from graph_validate.layers.table import find_operator
from graph_validate.reference.expected import rounded_output
from graph_validate.targets.base import Turn
from graph_validate.targets.session import backend_for
from graph_validate.verify.passes import batch_data, batches, passes_for, repeats

NINTH_CALL = """
import itertools, os, time
calls = itertools.count(1)

def layer(case, tensors):
    y = (tensors["input"].astype(float) @ tensors["weights"].T + tensors["bias"]).astype("float32")
    if next(calls) == 9:
        {slip}
    return y
"""


def slipping(slip):
    """The first draw takes three calls and each later one two, so the ninth is the judged run of the fourth."""
    Path("ninth.py").write_text(NINTH_CALL.format(slip=slip))
    return "ninth.py:layer"


@pytest.mark.parametrize(
    ("slip", "code"), [("os.abort()", "crash"), ("time.sleep(60)", "timeout"), ("raise KeyError", "exception")]
)
def test_a_run_that_gives_no_output_ends_the_case_there(slip, code):
    result = validate("fc", target=slipping(slip), timeout=2)
    assert (result.verdict, result.findings[0].code, result.passes[0].runs) == ("fail", code, 3)


def test_one_wrong_value_in_the_middle_of_a_batch_fails_and_the_target_stays_in_step():
    target = slipping("y[0, 5] += 1")
    result = validate("fc", target=target)
    assert (result.verdict, [entry.mismatches for entry in result.passes]) == ("fail", [1, 0, 0, 0, 0])
    assert [entry.runs for entry in passes("fc", target=target).passes] == [20, 20, 20, 20, 3]


def test_each_turn_gets_its_own_weights_and_inputs(target):
    params = load_case("fc", target | {"width": 1, "num-outputs": 1, "no-bias": True}).params
    turns = [
        Turn(params, {"weights": np.float32([[w]])}, [{"input": np.float32([[x]])} for x in (1, 10)]) for w in (2, 3, 5)
    ]
    found = [
        [run.outputs["output"].item() for run in runs]
        for runs in backend_for(params.run).run_each(turns, Poison(255, True))
    ]
    assert found == [[2, 20], [3, 30], [5, 50]]


def test_a_batch_that_is_larger_than_the_pipe(monkeypatch):
    """Linux gives a single page to a user who has many pipes, as with many --jobs."""
    close_all()
    monkeypatch.setattr(child, "PIPE_BYTES", 4096)
    assert passes("fc", target="neon", width=100, num_outputs=13, seed=1).passes[0].runs == 20
    assert passes("neg", target="neon", shape="1").passes[0].runs == 256
    close_all()


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
@pytest.mark.parametrize("layer", ["fully-connected", "conv", "depthwise", "transposed-conv"])
def test_the_reference_of_a_stack_is_that_of_its_runs(layer, layout):
    sizes = {"height": 3, "width": 3, "channels": 2, "layout": layout, "activation": "relu"}
    case, operator = load_case(layer, sizes | ({"ofm": 3} if "conv" in layer else {})), find_operator(layer)
    stacks = 0
    for chosen in passes_for(operator.passes, case):
        drawn = [batch_data(case, chosen, batch) for batch in batches(case, chosen)]
        assert sorted(run.repeat for batch in drawn for run in batch.runs) == list(range(repeats(case, chosen)))
        for runs, stack in (batch for batch in drawn if batch.stack):
            whole, *parts = (rounded_output(operator.expected, run.params.layer, run.tensors) for run in (stack, *runs))
            np.testing.assert_allclose(whole, np.concatenate(parts, case.params.layer.output.column_axis), rtol=1e-6)
            stacks += 1
    assert stacks >= 4


def test_no_channel_and_no_filter_is_zero_in_every_run_of_a_stack():
    for seed in range(8):
        case = load_case("fully-connected", {"width": 16, "num-outputs": 8, "seed": seed})
        chosen = next(each for each in passes_for(find_operator("fc").passes, case) if each.name == "range")
        runs = batch_data(case, chosen, range(0, 80, 2)).runs
        assert np.any([run.tensors["input"] for run in runs], axis=(0, 1)).all()
        assert np.any([run.tensors["weights"] for run in runs], axis=(0, 2)).all()
