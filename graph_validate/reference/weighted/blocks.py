"""What the bytes of a block format stand for. The gguf package alone says so."""

from functools import cache
from typing import Any

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError, install_hint


def _gguf() -> Any:
    try:
        import gguf
    except ImportError:
        raise UnsupportedError(f"Block formats need the gguf package. {install_hint('gguf')}") from None
    return gguf


def block_values(name: str, rows: Array) -> Array:
    """Decode bytes, with whole blocks along their last axis, to float32."""
    # As one row, since gguf takes 16 at a time however short they are.
    values: Array = _gguf().dequantize(np.ascontiguousarray(rows).reshape(1, -1), BLOCK_FORMATS[name].number)
    return values.reshape(*rows.shape[:-1], -1)


@cache
def _without_codes(name: str) -> "Array | None":
    form = BLOCK_FORMATS[name]
    mask = np.full(form.size, 255, np.uint8)
    for field in (field for field in form.fields if field.other_bits):
        mask[field.place] = np.resize(np.frombuffer(field.other_bits or b"", np.uint8), field.size)
    return None if (mask == 255).all() else mask


def block_offsets(name: str, rows: Array) -> "Array | None":
    """Return, for each weight, what a code of zero would stand for in its place. None if the codes have no offset."""
    if (mask := _without_codes(name)) is None:
        return None
    return block_values(name, rows & np.tile(mask, rows.shape[-1] // mask.size))
