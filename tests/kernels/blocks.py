"""Products with weights in a block format, and with mixed float types: right ones and wrong ones."""

import gguf
import ml_dtypes
import numpy as np


def _blocks(case, tensors):
    """The format, and the weights as [output, block, byte]."""
    kind, weights = gguf.GGMLQuantizationType[case["weights-type"].upper()], tensors["weights"]
    return kind, weights.reshape(len(weights), -1, gguf.GGML_QUANT_SIZES[kind][1]).copy()


def _values(kind, blocks):
    return gguf.dequantize(blocks.reshape(1, -1), kind).reshape(len(blocks), -1)


def changed(change):
    def product(case, tensors):
        kind, blocks = _blocks(case, tensors)
        change(blocks)
        return tensors["input"] @ _values(kind, blocks).T + tensors.get("bias", 0)

    return product


def masked(place, mask):
    return changed(lambda blocks: np.bitwise_and(blocks[place], mask, out=blocks[place]))


right = masked(np.s_[:], 255)
minimum_ignored = masked(np.s_[..., 2:4], 0)
first_scale_only = changed(lambda blocks: np.copyto(blocks[..., :2], blocks[:, :1, :2]))
halves_swapped = changed(lambda blocks: np.copyto(blocks[..., 2:], blocks[..., 2:] << 4 | blocks[..., 2:] >> 4))


def weights_in_f16(case, tensors):
    return tensors["input"] @ _values(*_blocks(case, tensors)).astype("f2").astype("f4").T + tensors["bias"]


def as_ggml(case, tensors):
    """For q4_1."""
    kind, blocks = _blocks(case, tensors)
    minimums = blocks[..., 2:4].copy().view("f2")[..., 0].astype("f4")
    blocks[..., 2:4] = 0
    x = tensors["input"].reshape(len(tensors["input"]), -1, 32)
    step = np.abs(x).max(-1, keepdims=True) / np.float32(127)
    codes = np.rint(x / np.where(step, step, 1))
    rounded, sums = codes * step.astype("f2"), (codes.sum(-1) * step[..., 0]).astype("f2")
    return rounded.reshape(len(x), -1) @ _values(kind, blocks).T + sums @ minimums.T + tensors["bias"]


def wide_product(case, tensors):
    total = tensors["input"].astype("f4") @ tensors["other"].astype("f4") * np.float32(case.get("other-scale", 1))
    return total.astype({"f32": "f4", "bf16": ml_dtypes.bfloat16}[case.get("output-type", case["type"])])


def narrow_product(case, tensors):
    """Its input loses all but four bits."""
    mantissas, exponents = np.frexp(tensors["input"].astype("f4"))
    return wide_product(case, {**tensors, "input": np.ldexp(np.rint(mantissas * 16) / 16, exponents)})
