"""Convolution. A fully connected layer is the same sum over a window of one pixel."""

from graph_validate.core.dtypes import Array


def conv_sums(patches: Array, weights: Array) -> Array:
    """[pixel, tap, channel] and [output, tap, channel of its group] give [pixel, output]."""
    pixels, taps, channels = patches.shape
    outputs, _, group_channels = weights.shape
    groups = channels // group_channels
    rows = patches.reshape(pixels, taps, groups, group_channels).transpose(2, 0, 1, 3).reshape(groups, pixels, -1)
    filters = weights.reshape(groups, outputs // groups, -1).transpose(0, 2, 1)
    sums: Array = rows @ filters
    return sums.transpose(1, 0, 2).reshape(pixels, outputs)
