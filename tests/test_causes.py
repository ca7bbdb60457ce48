"""Each mistake in the table is named, and no other. The layers of a module share their code, so one stands for all."""

import mistaken
import pytest
from support import CAUSE_CODES, failure_codes, python_target

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES
from graph_validate.layers.table import MODULES, all_operators, find_operator

MIXED, BYTES, SAME = ("f32", "f16", "qasymm8"), ("qasymm8", "qasymm8_signed"), {"padding_mode": "same"}
# For each cause: the types and the keys on which the kernel of that name in kernels/mistaken.py or faulty.py shows it.
CAUSES = {
    "bias-missing": (MIXED, {}),
    "bias-doubled": (MIXED, {"layout": "nchw"}),
    "activation-wrong": (MIXED, {"activation": "relu6"}),
    "kernel-flipped": (MIXED, {}),
    "kernel-transposed": (MIXED, {}),
    "padding-side": (MIXED, {"weights_height": 2, **SAME}),
    "window-steps": (("f32",), {"dilation_x": 2}),
    "padding-code-zero": (CODE_TYPES, SAME),
    "offset-ignored": (("qasymm8",), {}),
    "offset-negated": (BYTES, {}),
    "offset-off-by-one": (("qasymm8", "qsymm16"), {}),
    "truncation": (CODE_TYPES, {}),
    "wrap-around": (CODE_TYPES, {}),
    "multiplier-flushed": (("qasymm8",), {"no_bias": True, "channels": 64}),
    "first-scale-only": (("qasymm8_signed",), {"per_channel": True}),
    "16-bit-saturation": (BYTES, {}),
    "accumulator-overflow": (("qsymm16",), {}),
    "reduced-precision": (("f32",), {}),
    "depth-multiplier-order": (MIXED, {"depth_multiplier": 3}),
    "flatten-order": (MIXED, {"height": 2, "width": 3, "channels": 5}),
    "space-to-depth-order": (MIXED, {}),
    "layout-swapped": (MIXED, {}),
    "weights-order": (MIXED, {}),
    "stale-weights": (MIXED, {"weights_as_inputs": True}),
    "terms-dropped": (MIXED, {}),
    "terms-repeated": (MIXED, {}),
    "first-image-reused": (MIXED, {"batch": 3}),
    "operand-wrong": (("f32", "bf16"), {}),
    "stale-operand": (MIXED, {}),
    "scale-shared": (CODE_TYPES, {}),
    "broadcast-wrong": (MIXED, {"other_shape": [7, 1]}),
    "axis-wrong": (MIXED, {}),
    "beta-ignored": (MIXED, {"beta": 0.7}),
    "maximum-not-subtracted": (("f32", "f16", "bf16"), {}),
    "padding-wins": (MIXED, SAME),
    "maximum-starts-at-zero": (MIXED, SAME),
    "block-wrong": (("f32", "f16"), {"weights_type": "uint4", "weights_block": 64}),
    "nibbles-wrong": (MIXED, {"weights_type": "int4"}),
    "overlaps-overwritten": (("f32",), {"stride_x": 2}),
    "transpose-wrong": (MIXED, {"transpose_other": True}),
    "first-matrix-reused": (MIXED, {}),
    "not-rescaled": (CODE_TYPES, {}),
    "padding-counted": (MIXED, SAME),
    "coordinates-wrong": (MIXED, {}),
    "parameter-ignored": (MIXED, {}),
    "function-wrong": (("f32",), {}),
    "exp-overflows": (("f32", "f16"), {}),
    "operands-swapped": (MIXED, {}),
    "mask-wrong": (MIXED, {"causal": True}),
    "score-scale-wrong": (MIXED, {}),
    "heads-wrong": (MIXED, {}),
    "divisor-wrong": (MIXED, {}),
    "weights-wrong": (MIXED, {}),
    "variance-wrong": (("f32",), {}),
    "epsilon-misplaced": (("f32",), {}),
    "pad-mode-wrong": (MIXED, {"pad_mode": "reflect"}),
    "perm-wrong": (MIXED, {"perm": [1, 2, 0]}),
    "slice-wrong": (MIXED, {"starts": [1]}),
    "indices-wrong": (MIXED, {}),
    "depth-to-space-order": (MIXED, {}),
    "step-left-out": (FLOAT_TYPES, {}),
    "angle-wrong": (FLOAT_TYPES, {}),
    "pairing-wrong": (FLOAT_TYPES, {}),
    "groups-wrong": (FLOAT_TYPES, {}),
    "residual-wrong": (FLOAT_TYPES, {}),
}
OWN_SCALES, BLOCKS = {"scale": 0.03, "output_scale": 0.0213}, {"weights_type": "uint4"}
# Where a layer needs others, or is to stand for its module.
CAUSES_BY_LAYER = {
    ("depthwise", "block-wrong"): (("f32",), BLOCKS | {"weights_block": 4}),
    ("fully-connected", "block-wrong"): (("f32", "bf16"), BLOCKS | {"weights_block": 16, "batch": 8}),
    ("fully-connected", "offset-ignored"): (("qasymm8", "f32"), {"weights_type": "qasymm8", "batch": 8}),
    ("transposed-conv", "nibbles-wrong"): (("qasymm8",), {"weights_type": "int4"}),
    ("transposed-conv", "multiplier-flushed"): (
        ("qasymm8",),
        {"no_bias": True, "channels": 200, "height": 3, "ofm": 9},
    ),
    ("matmul", "broadcast-wrong"): (MIXED, {"shape": [2, 3, 7, 33], "other_shape": [2, 1, 33, 13]}),
    ("average-pool", "padding-code-zero"): (CODE_TYPES, SAME | {"count_padding": True}),
    ("average-pool", "accumulator-overflow"): (("qsymm16",), {}),
    ("average-pool", "not-rescaled"): (CODE_TYPES, {}),
    ("average-pool", "terms-dropped"): (MIXED, {}),
    ("resize-bilinear", "wrap-around"): (CODE_TYPES, OWN_SCALES),
    ("leaky-relu", "parameter-ignored"): (MIXED, {}),
    ("gelu", "function-wrong"): (("f32",), {}),
    ("convert", "truncation"): (("f32",), {"output_type": "bf16"}),
    ("convert", "offset-ignored"): (("qasymm8", "f32"), {}),
    ("convert", "offset-off-by-one"): (("f32",), {}),
    ("convert", "wrap-around"): (("f32",), {}),
    ("convert", "not-rescaled"): (("qasymm8",), {"output_type": "qasymm8"}),
    ("convert", "reduced-precision"): (("f32",), {"output_type": "f32"}),
    ("mean", "axis-wrong"): (MIXED, {"shape": [4, 19, 19]}),
    ("mean", "accumulator-overflow"): (("qsymm16",), {}),
    ("reduce-max", "maximum-starts-at-zero"): (MIXED, {}),
    ("softmax", "maximum-starts-at-zero"): (("f32",), {}),
    ("attention", "maximum-starts-at-zero"): (("f32",), {}),
    ("batch-norm", "axis-wrong"): (MIXED, {"shape": [2, 13, 13]}),
    ("attention", "first-image-reused"): (FLOAT_TYPES, {"shape": [2, 4, 5, 16]}),
    ("attention", "scale-shared"): (("f32",), {"key_type": "f8e4m3", "value_type": "f8e4m3"}),
    ("swiglu", "stale-operand"): (FLOAT_TYPES, {"split": True}),
    ("pad", "padding-side"): (MIXED, {}),
    ("pad", "padding-code-zero"): (CODE_TYPES, {}),
    ("concat", "not-rescaled"): (CODE_TYPES, {"scale": 0.03, "other_scale": 0.0213}),
    ("max-pool", "padding-side"): (MIXED, {"pool_height": 2, **SAME}),
    ("max-pool", "window-steps"): (MIXED, {"stride_x": 2}),
    ("max-pool", "truncation"): (CODE_TYPES, {"scale": 0.03, "output_scale": 0.047}),
    ("max-pool", "wrap-around"): (CODE_TYPES, {"scale": 0.03, "output_scale": 0.0213}),
    ("softmax", "offset-ignored"): (("qasymm8_signed",), {}),
    ("softmax", "offset-negated"): (BYTES, {"output_offset": 9}),
    ("depthwise", "multiplier-flushed"): (("qasymm8",), {"no_bias": True, "weights_height": 150, "height": 150}),
    ("fully-connected", "multiplier-flushed"): (("qasymm8",), {"no_bias": True, "width": 600}),
    ("fully-connected", "accumulator-overflow"): (
        ("qsymm16",),
        {"width": 1024, "weights_type": "qasymm8_signed", "batch": 4},
    ),
}


def _representatives():
    chosen = {(MODULES[layer], code): layer for layer, code in CAUSES_BY_LAYER}
    for operator in all_operators():
        for mistake in operator.mistakes:
            chosen.setdefault((MODULES[operator.name], mistake.code), operator.name)
    return sorted({*((layer, code) for (_, code), layer in chosen.items()), *CAUSES_BY_LAYER})


@pytest.mark.slow
@pytest.mark.parametrize(("layer", "code"), _representatives())
def test_each_mistake_is_named_and_no_other(layer, code):
    types, keys = CAUSES_BY_LAYER.get((layer, code)) or CAUSES[code]
    name, types = (
        code.removeprefix("16-bit-").replace("-", "_"),
        [name for name in types if name in find_operator(layer).types],
    )
    target = python_target(name, "mistaken" if hasattr(mistaken, name) else "faulty")
    keys = ({"batch": 9} if layer == "fully-connected" else {}) | keys
    # The first layer with a mistake tries it in all its types, and the others take turns.
    first = next(operator.name for operator in all_operators() if code in {each.code for each in operator.mistakes})
    for data_type in (
        types if layer == first or (layer, code) in CAUSES_BY_LAYER else [types[len(layer + code) % len(types)]]
    ):
        assert CAUSE_CODES & set(failure_codes(layer, target=target, type=data_type, **keys)) == {code}, data_type


def test_truncation_in_a_part_of_the_output_is_not_taken_for_a_constant():
    keys = {"type": "qasymm8", "shape": [144, 24]}
    codes = failure_codes("sub", target=python_target("truncates_whole_vectors", "mistaken"), **keys)
    assert (CAUSE_CODES | {"bias-wrong"}) & set(codes) == {"truncation"}
