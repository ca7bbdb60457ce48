"""Goldens of other libraries, and the zoo of faulty kernels. They are kept beside the clone."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import CAUSE_CODES, SHARED, flags, report, shared, verdicts, write_suite

pytestmark = pytest.mark.slow


def test_goldens(any_target):
    assert set(verdicts(report("suite", shared("goldens/reference.toml"), *flags(any_target), code=0)).values()) == {
        "pass"
    }


def test_the_goldens_of_the_layers_beyond_convolution():
    assert set(verdicts(report("suite", shared("goldens/operators.toml"), code=0)).values()) == {"pass"}
    wrong = report("suite", shared("goldens/operators-wrong.toml"), code=1)
    assert set(verdicts(wrong).values()) == {"fail"}
    assert [CAUSE_CODES & {finding["code"] for finding in case["findings"]} for case in wrong] == [
        {"truncation"},
        set(),
    ]


def test_our_kernels_on_the_goldens_of_the_layers_beyond_convolution(target):
    cases = tomllib.loads(shared("goldens/operators.toml").read_text())["case"]
    for case in cases:
        case["reference"] = case.pop("actual")
        case |= {name: f"{SHARED}/goldens/{value}" for name, value in case.items() if str(value).startswith("data/")}
    assert set(verdicts(report("suite", write_suite(*cases), *flags(target), code=0)).values()) == {"pass"}


def test_reported_shapes(target):
    assert set(verdicts(report("suite", shared("reported-shapes.toml"), *flags(target), code=0)).values()) == {"pass"}


def test_real_outputs_pass_and_saturated_ones_fail():
    assert set(verdicts(report("suite", shared("goldens/actual.toml"), code=0)).values()) == {"pass"}
    assert {case["findings"][-1]["code"] for case in report("suite", shared("goldens/wrong.toml"), code=1)} == {
        "16-bit-saturation"
    }


@pytest.mark.parametrize(
    "line",
    [
        "zoo/score.py --zoo=zoo/subtle",
        "zoo/score.py --zoo=zoo/formulas",
        "explain/check.py",
        "files/check.py --all",
        "released/check.py",
        "checks/callers.py",
        "checks/devices.py",
        "checks/evidence.py",
        "checks/exit_codes.py",
        "checks/formulas.py",
        "checks/operators.py",
        "checks/safekeeping.py",
        "checks/specs.py",
    ],
)
def test_the_shared_checks(line):
    (script, *options), command = line.split(), Path(sys.executable).with_name("graph-validate")
    done = subprocess.run(
        [sys.executable, "-B", shared(script), *options, command], cwd=SHARED, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


# For each fault, the findings of which one must be given. No other cause may be.
ZOO_FINDINGS = {
    "last_tap_dropped": "terms-dropped",
    "channel_tail_dropped": "terms-dropped",
    "one_tap_lost_in_one_pixel": "one-pixel|one-element",
    "last_column_repeated": "last-column",
    "extra_padding_on_the_wrong_side": "padding-side",
    "kernel_flipped": "kernel-flipped",
    "bias_missing": "bias-missing",
    "first_image_reused": "first-image-reused",
    "depth_multiplier_order": "depth-multiplier-order",
    "channel_major_blocks": "space-to-depth-order",
    "tf32_operands": "reduced-precision",
    "padded_with_zero_not_offset": "padding-code-zero",
    "weights_offset_ignored": "offset-ignored",
    "rescale_truncates": "truncation",
    "output_offset_off_by_one": "offset-off-by-one",
    "wraps_instead_of_saturating": "wrap-around",
    "truncates": "truncation",
    "other_takes_the_input_scale": "scale-shared",
    "padding_holds_zero": "padding-wins",
    "maximum_not_subtracted": "maximum-not-subtracted",
    "beta_ignored": "beta-ignored",
    "last_term_not_summed": "terms-dropped",
    "padding_is_counted": "padding-counted",
    "operands_swapped": "operands-swapped",
    "last_element_left_alone": "one-element",
    "gelu_through_tanh": "function-wrong",
    "sigmoid_overflows": "exp-overflows",
    "a_sixth_with_four_digits": "scale-wrong",
    "variance_over_n_minus_one": "variance-wrong",
    "epsilon_outside_the_root": "epsilon-misplaced",
    "first_matrix_reused": "first-matrix-reused",
    "coordinates_ignored": "coordinates-wrong",
    "sees_one_key_ahead": "mask-wrong",
}


def zoo(folder):
    """Its cases, each after the verdict that it should get. In a process of its own, as its modules have our names."""
    script = "import json, score; print(json.dumps([(w, c) for w, _, c in score.cases(score.Path(input()))]))"
    command, where = [sys.executable, "-B", "-c", script], str(shared(folder))
    done = subprocess.run(command, input=where, cwd=shared("zoo"), capture_output=True, text=True, check=True)
    return json.loads(done.stdout)


@pytest.mark.parametrize("folder", ["zoo", "zoo/operators"])
def test_a_zoo_gets_its_verdicts_true_findings_and_no_false_cause(folder):
    plan, causes = zoo(folder), CAUSE_CODES | {"winograd-sized", "f16-sums", "approximate"}
    cases = report("suite", write_suite(*(case for _, case in plan)), code=1)
    assert verdicts(cases) == {case["name"]: wanted for wanted, case in plan}
    untrue = []
    for case in (case for case in cases if case["verdict"] == "fail"):
        codes, true = (
            {finding["code"] for finding in case["findings"]},
            set(ZOO_FINDINGS[case["name"].split("/")[0]].split("|")),
        )
        true |= (
            {"one-image"}
            if case["name"].startswith("one_tap") and case["case"]["layer"] == "fully-connected"
            else set()
        )
        untrue += [] if codes & true and not codes & causes - true else [(case["name"], codes)]
    assert untrue == []
