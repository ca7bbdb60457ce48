"""Faults that show only on what real networks hold, each on one default case."""

import numpy as np
import pytest
from support import cli, failure_codes, passes, python_target, report
from unweighted import ONE_VALUE

from graph_validate import validate
from graph_validate.case.load import load_case
from graph_validate.core.dtypes import CODE_RANGES, CODE_TYPES, FLOAT_TYPES, FLOATS
from graph_validate.layers.table import LAYERS, MODULES, find_operator
from graph_validate.reference.expected import rounded_output
from graph_validate.reference.weighted.sums import multipliers
from graph_validate.verify.passes import all_runs, passes_for

WEIGHTED = "conv", "depthwise", "fully-connected"
FIXED_OUTPUT = "softmax", "log-softmax", "sigmoid", "tanh"
POSITIVE = "log", "sqrt", "rsqrt", "pow"
# Their results cannot reach both ends of a type, or would need an operand to do so that real ones never have.
INPUT_ALONE = *ONE_VALUE, "softmax", "log-softmax", "pow", "layer-norm", "rms-norm", "add-rms-norm", "group-norm"
NARROW = "attention", "batch-norm", "squared-difference"


def runs_of(layer, **keys):
    case = load_case(layer, keys)
    chosen = passes_for(find_operator(layer).passes, case)
    return [run for entry in chosen for run in all_runs(case, entry)]


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if "qasymm8" in find_operator(layer).types])
def test_each_offset_is_tried_at_zero_and_at_both_ends(layer):
    data_type = CODE_TYPES[LAYERS.index(layer) % len(CODE_TYPES)]
    layers = [run.params.layer for run in runs_of(layer, type=data_type)]
    for role, spec in layers[0].specs.items():
        fixed = (role == "weights" and data_type != "qasymm8") or (role == "output" and layer in FIXED_OUTPUT)
        if spec.quant and not fixed:
            low, high = CODE_RANGES[data_type]
            # With the offset at the top, all values are negative.
            positive = layer in POSITIVE or (role == "output" and layer in ONE_VALUE)
            assert {each.spec(role).offset for each in layers} >= {0, low, *([] if positive else [high])}, role


@pytest.mark.parametrize("layer", WEIGHTED)
@pytest.mark.parametrize("keys", [{}, {"activation": "relu6"}, {"scale": 0.0123}, {"weights-scale": 0.0123}])
def test_the_kinds_of_multiplier(layer, keys):
    found = [multipliers(run.params.layer)[0] for run in runs_of(layer, type="qasymm8", **keys) if run.name == "edges"]
    parts = [np.frexp(multiplier) for multiplier in found]
    assert any(mantissa == 0.5 and exponent < -2 for mantissa, exponent in parts)
    assert any(mantissa == 0.5 and exponent > 1 for mantissa, exponent in parts)
    assert any(mantissa != 0.5 and exponent > 1 for mantissa, exponent in parts)
    assert any(exponent == 0 for _, exponent in parts)


def test_per_channel_scales_lie_far_apart():
    runs = runs_of("conv", type="qasymm8_signed", per_channel=True)
    assert max(np.ptp(np.log2(multipliers(run.params.layer))) for run in runs) >= 16


def test_given_scales_and_offsets_are_kept():
    keys = {
        "scale": 0.5,
        "offset": 7,
        "weights-scale": 0.25,
        "weights-offset": 9,
        "output-scale": 64,
        "output-offset": 3,
    }
    assert all(run.params.layer.scale_keys() == keys for run in runs_of("conv", type="qasymm8", **keys)[-4:])


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer not in NARROW])
def test_floats_reach_both_ends_of_their_type(layer):
    data_type = FLOAT_TYPES[LAYERS.index(layer) % len(FLOAT_TYPES)]
    runs, form = runs_of(layer, type=data_type), FLOATS[data_type]
    sizes = {
        role: [run.tensors[role] for run in runs]
        for role in runs[0].tensors
        if role not in ("bias", "indices", "positions")
    }
    if layer in INPUT_ALONE:
        sizes = {"input": sizes["input"]}
    else:
        sizes["output"] = [rounded_output(find_operator(layer).expected, r.params.layer, r.tensors) for r in runs]
    for role, tensors in sizes.items():
        values = np.abs(np.concatenate([tensor.ravel() for tensor in tensors]).astype(float))
        values = values[np.isfinite(values) & (values > 0)]
        # Sums need room to grow, and squares much more.
        room = 16 if layer in (*WEIGHTED, "add", "debug") else 2**10
        largest = form.max**0.5 if layer.endswith("norm") else form.max
        assert (values.min() < room * form.tiny, values.max() > largest / 2 / room) == (True, True), role


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "layers", "types"),
    [
        ("zero_input_ends_the_sum", WEIGHTED, ("f32", "f16", "qasymm8")),
        ("pruned_filter_loses_its_bias", WEIGHTED, ("f32", "bf16", "qasymm8_signed")),
        ("offset_zero_skips_the_other_offset", WEIGHTED, ("qasymm8",)),
        ("lowest_offset_negated_in_its_type", (*WEIGHTED, "add", "max-pool"), ("qasymm8_signed", "qsymm16")),
        ("shift_of_zero_rounds_up", WEIGHTED, CODE_TYPES),
        ("clamps_at_1e30", (*WEIGHTED, "add", "max-pool", "debug"), ("f32", "bf16")),
        ("flushes_below_1e30", (*WEIGHTED, "add", "max-pool", "debug"), ("f32", "bf16")),
        ("adds_zero", ("debug", "space-to-depth"), FLOAT_TYPES),
    ],
)
def test_a_default_case_shows_it_and_says_on_which_data(fault, layers, types):
    for layer in layers:
        for data_type in types:
            keys = {"conv": {"channels": 4}, "fully-connected": {"batch": 20}}.get(layer, {})
            result = validate(layer, target=python_target(fault, "subtle"), type=data_type, **keys)
            assert result.verdict == "fail", (layer, data_type)
            special = next(entry.name for entry in result.passes if entry.failed) in ("edges", "special")
            assert "special-data" in dict(result.findings) or not special


@pytest.mark.slow
@pytest.mark.parametrize("layer", {module: layer for layer, module in MODULES.items()}.values())
def test_an_input_that_is_kept_from_an_earlier_run(layer):
    keys = ({}, {"input_range_low": 0}, {"abs_tolerance": 1e-3})[LAYERS.index(layer) % 3]
    assert "input-ignored" in failure_codes(layer, target=python_target("keeps_the_input", "subtle"), **keys)


def test_a_target_that_declines_special_data_gets_its_verdict_and_a_warning():
    target = python_target("declines_large_multipliers", "subtle")
    result = passes("conv", target=target, type="qasymm8_signed")
    assert [warning.code for warning in result.warnings] == ["not-tried"]
    assert "above 1" in result.warnings[0].message
    assert "multipliers up to 1" in result.warnings[0].message
    # The offsets of the runs that it declined are still tried.
    assert failure_codes("conv", target=target, type="qasymm8_signed", seed=1)
    passes("conv", target=python_target("declines_zeros", "subtle"))


def test_a_failure_on_special_data_is_saved_and_replayed():
    keys = "--type=qasymm8", "--target", python_target("shift_of_zero_rounds_up", "subtle")
    cli("fc", *keys, "--save=saved", code=1)
    assert report("suite", "saved/suite.toml", code=1)[0]["case"]["pass"] == "edges"
    cli("suite", "saved/suite.toml", "--target=neon", code=0)
