"""Depthwise convolution: output channel = input channel * multiplier + m."""

import numpy as np

from graph_validate.core.dtypes import Array


def depthwise_sums(patches: Array, weights: Array) -> Array:
    """[pixel, tap, channel] and [output, tap, 1] give [pixel, output]."""
    pixels, taps, channels = patches.shape
    filters = np.ascontiguousarray(weights.reshape(channels, -1, taps).transpose(1, 2, 0))
    sums: Array = np.einsum("ptc,mtc->pmc", patches, filters)
    return sums.transpose(0, 2, 1).reshape(pixels, -1)
