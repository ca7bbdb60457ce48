"""Space-to-depth: output channel = (dy * block + dx) * channels + c."""

from graph_validate.core.dtypes import Array


def space_to_depth(nhwc: Array, block: int) -> Array:
    batch, height, width, channels = nhwc.shape
    squares = nhwc.reshape(batch, height // block, block, width // block, block, channels)
    return squares.swapaxes(2, 3).reshape(batch, height // block, width // block, block * block * channels)
