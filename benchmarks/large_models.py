"""Judge ONNX Runtime's runs of a language model and two voices, and time --whole against a dump.

python benchmarks/large_models.py [NAME...]

It downloads the weights from huggingface.co, and needs the `dev` extra.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, NEXT_TOKEN, BLOCK, FAULTY_LAYER = [504, 3575, 282, 4649, 314, 7042, 28, 284], 260, 32, 7
MICROSOFT = "com.microsoft"


def stored_weights() -> dict[str, Any]:
    content = np.memmap(hf_hub_download(SMOL, "model.safetensors"), np.uint8, "r")
    start = 8 + int(content[:8].view("<u8")[0])
    tensors = json.loads(content[8:start].tobytes())
    return {
        name: content[start:][slice(*each["data_offsets"])].view(ml_dtypes.bfloat16).reshape(each["shape"])
        for name, each in tensors.items()
        if "shape" in each
    }


def in_four_bits(matrix: Any) -> tuple[Any, Any]:
    """The codes as [row, block, byte], and the scales."""
    blocks = matrix.astype(np.float32).reshape(len(matrix), -1, BLOCK)
    scales = (np.abs(blocks).max(-1, keepdims=True) / 7).astype(np.float16)
    codes = (np.rint(blocks / scales).clip(-8, 7) + 8).astype(np.uint8)
    return codes[..., ::2] | codes[..., 1::2] << 4, scales[..., 0]


class Decoder:
    """With the fused operators that ONNX Runtime's own model builder writes."""

    def __init__(self, four_bits: bool) -> None:
        self.config = json.loads(Path(hf_hub_download(SMOL, "config.json")).read_text())
        self.four_bits, self.dtype = four_bits, np.dtype(np.float16 if four_bits else np.float32)
        self.weights, self.nodes, self.constants = stored_weights(), list[Any](), list[Any]()
        self.head_size = self.config["hidden_size"] // self.config["num_attention_heads"]

    def constant(self, values: Any) -> str:
        self.constants.append(onnx.numpy_helper.from_array(values, name := f"constant {len(self.constants)}"))
        return name

    def add(self, kind: str, inputs: list[str], name: str, *others: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [name, *others], name, **attributes))
        return name

    def product(self, x: str, name: str) -> str:
        matrix = self.weights[f"{name}.weight"]
        if not self.four_bits:
            return self.add("MatMul", [x, self.constant(matrix.T.astype(self.dtype))], name)
        sizes = {"N": matrix.shape[0], "K": matrix.shape[1], "block_size": BLOCK, "domain": MICROSOFT}
        return self.add("MatMulNBits", [x, *map(self.constant, in_four_bits(matrix))], name, **sizes)

    def embedding(self) -> str:
        table = self.weights["model.embed_tokens.weight"]
        if not self.four_bits:
            return self.add("Gather", [self.constant(table.astype(self.dtype)), "tokens"], "embedded")
        codes, scales = in_four_bits(table)
        inputs = [self.constant(codes.reshape(len(table), -1)), "tokens", self.constant(scales)]
        return self.add("GatherBlockQuantized", inputs, "embedded", block_size=BLOCK, domain=MICROSOFT)

    def norm(self, x: str, residual: str | None, name: str) -> tuple[str, str]:
        """With the new residual."""
        gains, epsilon = self.constant(self.weights[f"{name}.weight"].astype(self.dtype)), self.config["rms_norm_eps"]
        if residual is None:
            return self.add("SimplifiedLayerNormalization", [x, gains], name, epsilon=epsilon), x
        outputs, keys = (name, "", "", f"{name}.sum"), {"epsilon": epsilon, "domain": MICROSOFT}
        return self.add("SkipSimplifiedLayerNormalization", [residual, x, gains], *outputs, **keys), outputs[-1]

    def model(self) -> Any:
        config, x, residual = self.config, self.embedding(), None
        turns = np.arange(64)[:, None] * config["rope_theta"] ** -(np.arange(0, self.head_size, 2) / self.head_size)
        tables = [self.constant(function(turns).astype(self.dtype)) for function in (np.cos, np.sin)]
        heads = {"num_heads": config["num_attention_heads"], "kv_num_heads": config["num_key_value_heads"]}
        for number in range(config["num_hidden_layers"]):
            name, caches = f"model.layers.{number}", [f"{number}.key", f"{number}.value"]
            x, residual = self.norm(x, residual, f"{name}.input_layernorm")
            inputs = [self.product(x, f"{name}.self_attn.{each}_proj") for each in "qkv"]
            inputs += [*(f"past.{each}" for each in caches), "last", "total", *tables]
            outputs = f"attention.{number}", *(f"present.{each}" for each in caches)
            x = self.add("GroupQueryAttention", inputs, *outputs, do_rotary=1, domain=MICROSOFT, **heads)
            x = self.product(x, f"{name}.self_attn.o_proj")
            x, residual = self.norm(x, residual, f"{name}.post_attention_layernorm")
            gate, up = (self.product(x, f"{name}.mlp.{each}_proj") for each in ("gate", "up"))
            gate = self.add("Mul", [gate, self.add("Sigmoid", [gate], f"{name}.sigmoid")], f"{name}.silu")
            x = self.product(self.add("Mul", [gate, up], f"{name}.gated"), f"{name}.mlp.down_proj")
        logits = self.product(self.norm(x, residual, "model.norm")[0], "model.embed_tokens")
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), [None] * each.ndim)
            for name, each in self.feeds(PROMPT).items()
        ]
        presents = (name for node in self.nodes for name in node.output if name.startswith("present"))
        results = [onnx.ValueInfoProto(name=name) for name in (logits, *presents)]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(MICROSOFT, 1)]
        graph = helper.make_graph(self.nodes, "decoder", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def feeds(self, tokens: list[int], earlier: Any = None) -> dict[str, Any]:
        """`earlier` is the dump of the run before."""
        empty = np.zeros((1, self.config["num_key_value_heads"], 0, self.head_size), self.dtype)
        names = (f"{number}.{each}" for number in range(self.config["num_hidden_layers"]) for each in ("key", "value"))
        caches = {f"past.{name}": earlier[f"present.{name}"] if earlier else empty for name in names}
        total = caches["past.0.key"].shape[2] + len(tokens)
        return {
            "tokens": np.array([tokens]),
            "last": np.array([total - 1], "i4"),
            "total": np.array(total, "i4"),
            **caches,
        }


def timed(*words: str) -> tuple[float, Any]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "graph_validate", *words], capture_output=True, text=True)
    if done.returncode in (2, 3):
        sys.exit(done.stderr)
    return time.perf_counter() - start, json.loads(done.stdout) if "--json=-" in words else None


def judge(label: str, path: str, feeds: dict[str, Any]) -> None:
    np.savez("inputs.npz", **feeds)
    timed("dump", path, "--input=inputs.npz", "--output=run.npz")
    seconds, report = timed("model", path, "--dumps=run.npz", "--json=-")
    whole_seconds, whole = timed("model", path, "--input=inputs.npz", "--whole", "--json=-")
    print(f"{label}: exit {report['exit_code']} in {seconds:.0f} s, {report['coverage']}")
    print(f"  --whole: exit {whole['exit_code']} in {whole_seconds / seconds:.1f} times that", flush=True)


def decoder(four_bits: bool) -> None:
    label, builder = "SmolLM2 in " + ("4 bits with f16" if four_bits else "f32"), Decoder(four_bits)
    onnx.save(model := builder.model(), "decoder.onnx", save_as_external_data=True, location=f"{four_bits}.data")
    judge(f"{label}, a prompt", "decoder.onnx", builder.feeds(PROMPT))
    judge(f"{label}, one step", "decoder.onnx", builder.feeds([NEXT_TOKEN], dict(np.load("run.npz"))))
    (faulty,) = (node for node in model.graph.node if node.name == f"attention.{FAULTY_LAYER}")
    faulty.attribute.append(helper.make_attribute("rotary_interleaved", 1))
    onnx.save(model, "faulty.onnx")
    timed("dump", "faulty.onnx", "--input=inputs.npz", "--output=run.npz")
    cases = timed("model", "decoder.onnx", "--dumps=run.npz", "--json=-")[1]["cases"]
    blamed = {case["place"]["outputs"][0] for case in cases if case["verdict"] == "fail"}
    print(f"  with the wrong pairs turned in {faulty.name}, these fail: {', '.join(blamed)}", flush=True)


def piper() -> None:
    path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    feeds = {"input": phonemes, "input_lengths": np.array([phonemes.size]), "scales": np.array([0.667, 1, 0.8], "f4")}
    judge("piper", path, feeds)


def kokoro() -> None:
    """Its voices are in other files, so the style is drawn."""
    path = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    judge(
        "Kokoro",
        path,
        {"input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]), "style": style, "speed": np.array([2], "f4")},
    )


if __name__ == "__main__":
    runs = {"f32": lambda: decoder(False), "4-bit": lambda: decoder(True), "piper": piper, "kokoro": kokoro}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or runs:
            runs[name]()
