"""An operator's attributes at the model's opset. An attribute that we do not know is refused, never ignored."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from graph_validate.core.errors import UnsupportedError, excerpt
from graph_validate.model.onnx.reader import attribute_value, dtype_of, onnx
from graph_validate.model.steps import Call
from graph_validate.model.tensors import DType
from graph_validate.targets.base import refuse_if

NEWEST_OPSET = 29  # before raising it, compare what it changes with the lowerings
MICROSOFT, PREVIEW, REQUIRED = "com.microsoft", "ai.onnx.preview", "required"

_WINDOW = {"auto_pad": "NOTSET", "kernel_shape": None, "pads": None, "strides": None}
_CONV = {**_WINDOW, "dilations": None, "group": 1}
_NORM = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}
_PRODUCT = {"alpha": 1.0, "transA": 0, "transB": 0}
_HEADS = {"num_heads": REQUIRED, "scale": 0.0}
_PADDED = {**_HEADS, "mask_filter_value": -10000.0, "unidirectional": 0}
# ONNX Runtime's own operators, by domain: the most inputs of each, and its attributes with their defaults.
CONTRIB: dict[str, dict[str, tuple[int | None, dict[str, Any]]]] = {
    "": {"LayerNormalization": (3, _NORM), "SimplifiedLayerNormalization": (2, _NORM)},
    MICROSOFT: {
        "Attention": (6, {**_PADDED, "do_rotary": 0, "past_present_share_buffer": 0, "qkv_hidden_sizes": None}),
        "BiasGelu": (2, {}),
        "DequantizeLinear": (3, {"axis": None}),
        "DynamicQuantizeMatMul": (5, {}),
        "FastGelu": (2, {}),
        "FusedConv": (4, {**_CONV, "activation": None, "activation_params": None}),
        "FusedMatMul": (2, {**_PRODUCT, "transBatchA": 0, "transBatchB": 0}),
        "GatherBlockQuantized": (4, {"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1}),
        "Gelu": (1, {}),
        "GroupQueryAttention": (
            12,
            {
                **_HEADS,
                **dict.fromkeys(("do_rotary", "qk_output", "rotary_interleaved", "sliding_window_cache", "softcap"), 0),
                **dict.fromkeys(("k_quant_type", "v_quant_type"), "NONE"),
                "causal": 1,
                "kv_num_heads": REQUIRED,
                "local_window_size": -1,
                "smooth_softmax": -1,
                "qk_norm_epsilon": 1e-6,  # it is for inputs that we do not take
            },
        ),
        "MatMulIntegerToFloat": (7, {}),
        "MatMulNBits": (
            6,
            {
                **dict.fromkeys(("K", "N", "block_size"), REQUIRED),
                "bits": 4,
                "accuracy_level": 0,
                "weight_prepacked": 0,
            },
        ),
        "MoE": (
            8,
            {
                **dict.fromkeys(
                    ("activation_beta", "normalize_routing_weights", "swiglu_fusion", "use_sparse_mixer"), 0
                ),
                "activation_alpha": 1.0,
                "activation_type": "relu",
                "k": 1,
                "swiglu_limit": None,
            },
        ),
        "MultiHeadAttention": (8, _PADDED),
        "QGemm": (9, _PRODUCT),
        "QLinearAdd": (8, {}),
        "QLinearAveragePool": (
            5,
            {**_WINDOW, "kernel_shape": REQUIRED, "ceil_mode": 0, "channels_last": 0, "count_include_pad": 0},
        ),
        "QLinearConcat": (None, {"axis": REQUIRED}),
        "QLinearConv": (9, {**_CONV, "channels_last": 0}),
        "QLinearGlobalAveragePool": (5, {"channels_last": 0}),
        "QLinearLeakyRelu": (5, {"alpha": 0.01}),
        "QLinearMul": (8, {}),
        "QLinearSigmoid": (5, {}),
        "QLinearSoftmax": (5, {"axis": -1, "opset": REQUIRED}),
        "QuantizeLinear": (3, {"axis": None}),
        "QuickGelu": (1, {"alpha": 1.702}),
        "RotaryEmbedding": (
            4,
            {
                **dict.fromkeys(("interleaved", "is_packed_batching", "num_heads", "rotary_embedding_dim"), 0),
                "scale": 1.0,
            },
        ),
        "SkipLayerNormalization": (5, {"epsilon": 1e-12}),
        "SkipSimplifiedLayerNormalization": (4, {"epsilon": 1e-12}),
    },
}
# The values that we know, by attribute, or by operator and attribute. Old exporters write an empty auto_pad.
CHOICES: dict[str | tuple[str, str], tuple[Any, ...]] = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "coordinate_transformation_mode": (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
        *("align_corners", "asymmetric", "tf_crop_and_resize"),
    ),
    "direction": ("forward", "reverse", "bidirectional"),
    **dict.fromkeys(
        ("is_packed_batching", "past_present_share_buffer", "sliding_window_cache", "use_sparse_mixer"), (0,)
    ),
    **dict.fromkeys(("k_quant_type", "v_quant_type"), ("NONE",)),
    **dict.fromkeys(("causal", "do_rotary", "interleaved", "layout", "rotary_interleaved", "unidirectional"), (0, 1)),
    **dict.fromkeys(("qk_output", "swiglu_fusion"), (0, 1, 2)),
    "activation_type": ("relu", "gelu", "silu", "swiglu", "identity"),
    "padding_mode": ("zeros", "border", "reflection"),
    "qk_matmul_output_mode": (0, 1, 2, 3),
    "fmod": (0, 1),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "reduction": ("none", "add", "mul", "max", "min", "mean"),
    "weight_prepacked": (0,),
    ("Attention", "do_rotary"): (0,),
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    ("GatherBlockQuantized", "bits"): (2, 4, 8),
    ("GridSample", "mode"): ("nearest", "linear", "bilinear", "cubic", "bicubic"),
    ("LpNormalization", "p"): (1, 2),
    ("NegativeLogLikelihoodLoss", "reduction"): ("none", "sum", "mean"),
    ("RoiAlign", "coordinate_transformation_mode"): ("half_pixel", "output_half_pixel"),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("RotaryEmbedding", "scale"): (1.0,),
    ("SoftmaxCrossEntropyLoss", "reduction"): ("none", "sum", "mean"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("SpaceToDepth", "mode"): ("DCR", "CRD"),
    ("Pad", "mode"): ("constant", "reflect", "edge", "wrap"),
    ("Resize", "mode"): ("nearest", "linear", "cubic"),
    ("Upsample", "mode"): ("nearest", "linear", "bilinear"),
    ("TensorScatter", "mode"): ("linear", "circular"),
}


class Signature(NamedTuple):
    most_inputs: int | None
    defaults: Mapping[str, Any]  # of each attribute; None where it has none
    types: Mapping[str, int] = {}


@cache
def schema_of(domain: str, kind: str, opset: int) -> Any:
    """Return the operator's schema, or None if ONNX has no such operator at this opset."""
    is_known = domain in ("", PREVIEW) and 0 < opset <= onnx.defs.onnx_opset_version()
    return onnx.defs.get_schema(kind, opset, domain) if is_known and onnx.defs.has(kind, opset, domain) else None


@cache
def _signature(domain: str, kind: str, opset: int) -> Signature:
    newest = 1 if domain else onnx.defs.onnx_opset_version()
    refuse_if(
        opset > newest, f"It is of opset {opset}; {'we know' if domain else 'the installed onnx knows'} {newest}."
    )
    if schema := schema_of(domain, kind, opset):
        since, given = schema.since_version, schema.attributes
        refuse_if(since > NEWEST_OPSET, f"{kind} changed in opset {since}; we know it up to opset {NEWEST_OPSET}.")
        defaults = {
            name: REQUIRED if each.required else attribute_value(each.default_value) for name, each in given.items()
        }
        return Signature(schema.max_input, defaults, {name: int(each.type) for name, each in given.items()})
    if kind not in CONTRIB.get(domain, {}):
        raise UnsupportedError(f"Opset {opset} has no {kind}.")
    return Signature(*CONTRIB[domain][kind])


def completed(call: Call) -> Call:
    """Fill in the opset's defaults. Raise UnsupportedError for an opset, attribute or input that we do not know."""
    kind, opset = call.node.kind, call.attr(".opset")
    most_inputs, defaults, types = _signature(call.attr(".domain"), kind, opset)
    lacks = f"In opset {opset}, {kind} has no"
    last = max(call.operands, default=-1)
    refuse_if(most_inputs is not None and last >= most_inputs, f"{lacks} input {last} that we know.")
    # ONNX keeps names with two underscores in front for a tool's own notes.
    for given in (each for each in call.attr(".node").attribute if each.name[:2] != "__"):
        name, value = given.name, call.attr(given.name)
        refuse_if(name not in defaults, f"{lacks} attribute {excerpt(name)} that we know.")
        choices = CHOICES.get((kind, name)) or CHOICES.get(name)
        if given.type != types.get(name, given.type) or (choices and value not in choices):
            raise UnsupportedError(f"{lacks} {name} {excerpt(value)} that we know.")
    refuse_if("Scatter" in kind and call.attr("reduction") == "mean" and opset < 29, f"{lacks} reduction 'mean'.")
    absent = {name: value for name, value in defaults.items() if value is not None and name not in call.node.attrs}
    # consumed_inputs only told the first runtimes what they could overwrite.
    if missing := [name for name, value in absent.items() if value is REQUIRED and name != "consumed_inputs"]:
        raise ValueError(f"it lacks the attribute {missing[0]}")
    return with_attrs(call, {**absent, "consumed_inputs": None})


def refuse_coarser(call: Call, name: str, usual: "DType | None" = None) -> None:
    """Refuse an attribute that asks to compute in a coarser type, since our limits are for the input's type."""
    dtype = dtype_of(call.attr(name)) if call.attr(name) else usual or call[0].dtype
    fits = dtype is not None and (dtype == call[0].dtype or dtype.name in ("float32", "float64"))
    refuse_if(not fits, f"Its {name} is {dtype}, and we have limits only for the type of its input.")


def with_attrs(call: Call, changed: Mapping[str, Any]) -> Call:
    """Return the call with changed attributes. A value of None removes the attribute."""
    attrs = {name: value for name, value in {**call.node.attrs, **changed}.items() if value is not None}
    return replace(call, node=replace(call.node, attrs=attrs))
