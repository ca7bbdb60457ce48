"""The structs of include/plans.h. A test checks that the two declarations agree."""

import ctypes
from typing import Any

from graph_validate.targets.layer_struct import LAYER_HEADER, LAYERS, PER_AXIS, fields

PLANS_HEADER = LAYER_HEADER.with_name("include") / "plans.h"
STRETCH, PANEL, PIXELS, SOURCES, RUN, BLOCK_ROWS = 512, 16, 8, 4, 16, 4
STRUCTS: dict[str, Any] = {}
UNARY_STEPS = "square", "expm1", "log1p", "atan", "floor", "rint", "truncate", "nonzero"
BINARY_STEPS = "less", "less-equal", "equal", "where"
FUNCTIONS = {name: at for at, name in (*enumerate(LAYERS), *enumerate((*UNARY_STEPS, *BINARY_STEPS), 256))}


def _struct(name: str, *parts: tuple[str, Any], ints: str = "", floats: str = "") -> Any:
    """Declare the struct gv_NAME. Each of `parts` is some field names and their type."""
    nested = [(field, kind) for names, kind in parts for field in names.split()]
    return STRUCTS.setdefault(
        f"gv_{name}", type(name, (ctypes.Structure,), {"_fields_": nested + fields(ints, floats)})
    )


Values = _struct("values", ints="type offset is_plain", floats="low high factor")
Walk = _struct("walk", ("sizes first_steps second_steps third_steps", PER_AXIS))
Image = _struct("image", ints="height width channels image_step row_step pixel_step channel_step")
Side = _struct("side", ints="size stride dilation before after")
Fraction = _struct("fraction", ints="times plus over")
_BOTH, _IMAGES, _SIDES = ("input output", Values), ("from to", Image), ("y x", Side)

Unary = _struct("unary", _BOTH, ints="threads function count", floats="alpha beta")
Binary = _struct("binary", ("input other condition output", Values), ("walk", Walk), ints="threads function count")
Softmax = _struct("softmax", _BOTH, ints="threads outer length inner logarithm")
Cumsum = _struct("cumsum", _BOTH, ints="threads outer length inner")
Pool = _struct("pool", _BOTH, _IMAGES, _SIDES, ints="threads batch averages counts_padding")
Reduce = _struct("reduce", _BOTH, ("kept reduced", Walk), ints="threads outputs terms sums")
_ALIKE = "values output", Values
Gated = _struct("gated", _ALIKE, ints="threads function rows length row_step gates_start values_start split")
Rope = _struct("rope", _ALIKE, ints="threads rows size tokens inner pairs step partner", floats="log_ratio")
Norm = _struct(
    "norm",
    _ALIKE,
    ("by_row by_run", Walk),
    ints="threads rows runs length weights_step centred adds has_weights has_bias",
    floats="epsilon",
)
BatchNorm = _struct("batch_norm", _ALIKE, ints="threads outer channels inner has_weights has_bias", floats="epsilon")
Resize = _struct("resize", _BOTH, _IMAGES, ("y x", Fraction), ints="threads batch bilinear")
Matmul = _struct(
    "matmul",
    *(("input other output", Values), ("matrices", Walk)),
    ints="threads count rows columns depth bare row_step input_depth_step other_depth_step column_step",
)
TransposedConv = _struct(
    "transposed_conv",
    *(("input weights output", Values), ("from filters to", Image), _SIDES),
    ints="threads batch groups has_bias",
)
Hybrid = _struct(
    "hybrid",
    ("input weights output", Values),
    _IMAGES,
    _SIDES,
    ints="threads batch groups panels block blocks bits words channels_first dynamic has_bias is_matrix",
)
Blocks = _struct("blocks", _BOTH, ints="threads rows outputs format blocks block_runs block_bytes has_bias")
Attention = _struct(
    "attention",
    *(("values key value output", Values), ("walk", Walk)),
    ints="threads heads queries keys size value_size shared_heads behind ahead has_mask mask_step",
    floats="scale softcap",
)
Rearrange = _struct(
    "rearrange",
    *(("sources", Values * SOURCES), ("output", Values), ("sizes starts strides lengths steps", PER_AXIS)),
    ("joined", ctypes.c_int32 * SOURCES),
    ints="threads count border chosen gathers rescales",
    floats="filling",
)
