"""What a kernel may do to a formula, what it may not, and the cause that it is then given."""

from functools import partial

import numpy as np
import pytest

from graph_validate import formula, operand, ops, validate
from graph_validate.case.load import load_case
from graph_validate.graph import Graph
from graph_validate.layers.table import find_operator
from graph_validate.verify.passes import all_runs, passes_for

F16, F32 = np.float16, np.float32


def judged(declared, kernel, diagnose=True, **keys):
    """As a Python target would be, but in this process."""
    case = load_case(declared, {"target": "nowhere.py:kernel", **keys})
    graph, layer = Graph(case), case.params.layer
    for data in (
        data for chosen in passes_for(find_operator(layer.operator).passes, case) for data in all_runs(case, chosen)
    ):
        with np.errstate(all="ignore"):
            output = np.asarray(kernel(**data.tensors)).astype(layer.output.dtype).reshape(layer.output.shape)
        graph.judge(data, "target", {"output": output})
    return graph.result(diagnose)


def one_by_one(terms, start=0):
    """Along the last axis, in their own type."""
    first = np.broadcast_to(np.asarray(start, terms.dtype), terms.shape[:-1])[..., None]
    return np.add.accumulate(np.concatenate([first, terms], -1), -1)[..., -1]


@formula(x="m k", w="n k", b="n")
def linear(x, w, b):
    return x @ w.T / np.sqrt(x.shape[1]) + b


@formula(x="m n", g="n", b="n")
def norm(x, g, b):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3) * g + b


@formula(x="m n")
def squash(x):
    return x / np.sqrt(1 + (x * x).sum(-1, keepdims=True)) + 1 / (2 + np.exp(x))


@formula(x="m k", gate="n k", up="n k", down="k n")
def stack(x, gate, up, down):
    for _ in range(4):
        g = x @ gate.T
        x = x + (g / (1 + np.exp(-g)) * (x @ up.T)) @ down.T / 4
    return x


@formula(x="m k", w="k n")
def steps(x, w):
    return np.where((h := x @ w) > 0.25, np.floor(h), -1)


@formula(x=operand("n", low=0.5, high=2))
def within(x):
    return np.log(x)


def folded(x, g, b):
    mean = x.mean(-1, keepdims=True)
    scale = g / np.sqrt(((x - mean) ** 2).mean(-1, keepdims=True) + x.dtype.type(1e-3))
    return x * scale + (b - mean * scale)


def one_pass(x, g, b):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + 1e-3) * g + b


def checking(x):
    assert x.min() >= 0.5
    assert x.max() <= 2
    return np.log(x.astype(F32))


@pytest.mark.parametrize("data_type", ["f32", "f16"])
@pytest.mark.parametrize(
    ("declared", "kernel", "sizes"),
    [
        (linear, lambda x, w, b: one_by_one((x * x.dtype.type(300**-0.5))[:, None] * w, b), {"m": 3, "k": 300}),
        (norm, folded, {}),
        (squash, squash.function, {}),
        (stack, stack.function, {"m": 3, "k": 19, "n": 23}),
        (steps, steps.function, {}),
        (within, checking, {}),
    ],
    ids=["a sum that starts from the bias", "folded constants", "harmless overflows", "deep", "jumps", "a domain"],
)
def test_a_kernel_may_reorder_and_regroup(declared, kernel, sizes, data_type):
    result = judged(declared, kernel, type=data_type, set=sizes)
    assert result, str(result)


def test_a_kernel_must_be_about_as_accurate_as_the_formula():
    result = judged(norm, one_pass, diagnose=False)
    assert (result.verdict, [each.name for each in result.passes if each.failed]) == ("fail", ["range"])


def test_after_many_products_the_limit_can_still_fail():
    assert judged(stack, lambda **tensors: stack(**tensors) * F32(1.001), False, set={"m": 3}).verdict == "fail"


def test_one_wrong_column_shows_under_f16_sums_of_any_length():
    @formula(x="m n")
    def unit(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.001)

    def kernel(x):
        return unit(x.astype(F32)) * np.where(np.arange(4000) == 1717, 1.5, 1)

    assert judged(unit, kernel, type="f16", set={"m": 2, "n": 4000}).verdict == "fail"


def test_lines_take_turns_in_a_large_case():
    def kernel(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    softmax = formula(x="m n")(lambda x: kernel(x - x.max(-1, keepdims=True)))
    result = judged(softmax, kernel, set={"m": 512, "n": 300})
    assert result.has("maximum-not-subtracted")
    assert sum(each.runs for each in result.passes) == 8


def test_useless_limits_are_inconclusive_and_name_their_step():
    @formula(x="m n")
    def lost(x):
        far = x + 1e9
        back = far - 1e9
        return np.tanh(back)

    result = judged(lost, lambda x: np.tanh(x))
    assert result.verdict == "inconclusive"
    assert "back = far - 1e9" in result.findings[0].message


@formula(x="m k", w="n k", b="n", c="m n")
def block(x, w, b, c, *, shift=2):
    h = x @ w.T + b
    gate = 1 / (1 + np.exp(-h))
    return np.where(c <= 0, gate * 1.25 - h, np.roll(c, shift, -1))


def block_with(old, new):
    text = "np.where(c <= 0, 1 / (1 + np.exp(-(h := x @ w.T + b))) * 1.25 - h, np.roll(c, 2, -1))"
    assert old in text
    return lambda **tensors: eval(text.replace(old, new), {"np": np, **tensors})


@pytest.mark.parametrize(
    ("old", "new", "code", "quoted"),
    [
        (" + b", "", "bias-missing", "h = x @ w.T + b"),
        ("x @ w.T", "x[:, :32] @ w[:, :32].T", "terms-dropped", "h = x @ w.T + b"),
        ("x @ w.T", "x @ w.T + x[:, :1] * w[:, 0]", "terms-repeated", "h = x @ w.T + b"),
        ("x @ w.T", "(x @ w.T).astype('f2')", "reduced-precision", "`x @ w.T` rounded to f16"),
        (" * 1.25", "", "step-left-out", "return np.where"),
        ("1.25 - h", "1.25 + h", "function-wrong", "return np.where"),
        ("1.25", "2.5", "constant-wrong", "2.5 is taken for 1.25"),
        ("- h,", "- (h - b),", "operand-wrong", "takes `x @ w.T` in place of `x @ w.T + b`"),
        ("c, 2", "c, 3", "parameter-ignored", "shift is taken to be 3"),
        (
            "1 / (1 + np.exp(-(h := x @ w.T + b)))",
            "np.exp(h := x @ w.T + b) / (1 + np.exp(h))",
            "exp-overflows",
            "gate =",
        ),
    ],
)
def test_a_mutant_names_the_cause_and_quotes_the_line(old, new, code, quoted):
    findings = dict(judged(block, block_with(old, new), set={"m": 3, "n": 5}).findings)
    assert quoted in findings.get(code, ""), findings


def test_a_fault_that_no_mutant_makes_gets_no_cause():
    def kernel(x):
        return np.log(x) + np.sin(100 * x)

    assert [finding.code for finding in judged(within, kernel).findings] == ["everywhere"]


def test_whole_numbers_must_be_equal():
    @formula(x="m n")
    def best(x):
        return x.argmax(-1)

    x = np.random.default_rng(0).standard_normal((9, 5), F32)
    assert validate(best, x=x, actual=x.argmax(-1))
    assert validate(best, x=x, actual=x.argmin(-1)).verdict == "fail"


def test_an_output_has_the_cases_type_unless_it_ends_in_a_cast():
    @formula(x="n", outputs="usual wide")
    def both(x):
        y = np.exp(x.astype(F32))
        return y, y.astype(F32)

    outputs = load_case(both, {"type": "f16"}).params.layer.outputs
    assert [spec.type for spec in outputs.values()] == ["f16", "f32"]


@formula(x="m n")
def unit_rows(x, floor=1e-12):
    return x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), floor)


@formula(q="s d", k="t d", v="t d", mask=operand("s t", type="bool"))
def masked(q, k, v, mask):
    scores = np.where(mask, q @ k.T / np.sqrt(q.shape[1]), -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers @ v / powers.sum(-1, keepdims=True)


def masked_in_blocks(q, k, v, mask, start=-np.inf, guarded=True):
    scores = np.where(mask, q @ k.T / F32(np.sqrt(q.shape[1])), -np.inf)
    top, total, out = np.full((len(q), 1), start, F32), 0, 0
    for at in range(0, len(k), 32):
        new = np.maximum(top, scores[:, at : at + 32].max(-1, keepdims=True))
        shift = np.where(np.isinf(new) & guarded, 0, new)
        powers, kept = np.exp(scores[:, at : at + 32] - shift), np.exp(top - shift)
        top, total, out = new, total * kept + powers.sum(-1, keepdims=True), out * kept + powers @ v[at : at + 32]
    return out / total


@formula(x="m d", y="n d")
def distances(x, y):
    return np.sqrt(((x[:, None] - y) ** 2).sum(-1))


@formula(x="m n")
def eighths(x):
    return np.round(x * 8) / 8


@formula(x="m n", y="m n")
def moving_average(x, y, beta=0.999):
    return beta * x + (1 - beta) * y


@formula(x="m d", w="n d")
def route(x, w):
    return (x @ w.T).argmax(-1).astype(np.int32)


@formula(x="m i", w="i j", y="j n")
def three_factors(x, w, y):
    return x @ w @ y


@formula(x="m n", y="m n")
def where_either(x, y):
    return x * ((x > 0) + (y > 0))


@formula(codes=operand("m n", type="uint8"), scale="m 1")
def nibbles(codes, scale):
    return np.concatenate([codes & 0x0F, codes >> 4, codes & 0x30], -1) * scale


def _in_f32(a, b):
    return (a.astype(F32) @ b.astype(F32)).astype(a.dtype)


@pytest.mark.parametrize(
    ("declared", "kernel", "keys", "verdict"),
    [
        (unit_rows, unit_rows, {}, "pass"),
        (unit_rows, lambda x: unit_rows(x, 0), {}, "fail"),
        (unit_rows, lambda x: unit_rows(x, 1e-10), {}, "fail"),
        (masked, masked_in_blocks, {"set": {"t": 70}}, "pass"),
        (masked, partial(masked_in_blocks, guarded=False), {"set": {"t": 70}}, "fail"),
        (masked, partial(masked_in_blocks, start=0), {}, "fail"),
        (distances, distances, {}, "pass"),
        (distances, lambda x, y: np.sqrt((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T), {}, "fail"),
        (eighths, lambda x: np.floor(x.astype(float) * 8 + 0.5) / 8, {}, "fail"),
        (moving_average, moving_average, {}, "pass"),
        (moving_average, partial(moving_average, beta=F32(0.999)), {}, "pass"),
        (moving_average, partial(moving_average, beta=0.99901), {}, "fail"),
        (route, route, {}, "pass"),
        (route, lambda x, w: route(x[:, :-1], w[:, :-1]), {}, "fail"),
        (three_factors, lambda x, w, y: _in_f32(x, _in_f32(w, y)), {"type": "bf16"}, "pass"),
        (three_factors, lambda x, w, y: _in_f32(x[:, 1:], _in_f32(w, y)[1:]), {"type": "bf16"}, "fail"),
        (where_either, where_either, {}, "pass"),
        (nibbles, nibbles, {}, "pass"),
    ],
)
def test_guards_masks_ties_keywords_and_regrouping(declared, kernel, keys, verdict):
    assert judged(declared, kernel, diagnose=False, **keys).verdict == verdict


def test_a_wrong_floor_is_not_taken_for_a_lost_one():
    assert "1e-10 is taken for 1e-12" in str(judged(unit_rows, lambda x: unit_rows(x, 1e-10)))


@formula(x="1 5 5 64", w="3 3 3 64")
def convolved(x, w):
    return np.abs(ops.conv(x, w))


@pytest.mark.parametrize(("keys", "verdict"), [({}, "pass"), ({"accumulator": "f32"}, "fail")])
def test_the_accumulator_reaches_a_layer_with_a_reference_of_its_own(keys, verdict):
    def in_f16(x, w):
        windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3, 64), (1, 2, 3)).reshape(9, 1, -1)
        return np.abs(one_by_one(windows * w.reshape(3, -1)))

    assert judged(convolved, in_f16, diagnose=False, type="f16", **keys).verdict == verdict
