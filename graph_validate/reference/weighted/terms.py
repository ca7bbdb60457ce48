"""The products behind single outputs of a weighted layer, for the tensor-wide limit."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.reference.expected import Standard
from graph_validate.reference.spread import Products, Terms
from graph_validate.reference.weighted.hybrid import dequantised, typical_noise
from graph_validate.reference.weighted.narrowing import narrowing
from graph_validate.reference.weighted.operands import operands
from graph_validate.reference.window import PADDING


def weighted_terms(layer: Layer, tensors: Tensors, standard: Standard) -> Terms:
    data, narrowed = operands(layer, tensors), narrowing(layer, tensors["input"])
    geometry = data.geometry

    def products(chosen: Array) -> Products:
        pixels, channels = np.divmod(chosen, geometry.out_channels)
        windows, inputs = geometry.window.pixels_under(pixels), geometry.channels // geometry.groups
        group = channels // (geometry.out_channels // geometry.groups)
        x = data.input.reshape(len(data.input), geometry.groups, inputs)[windows, group[:, None]].astype(np.float64)
        x[windows == PADDING] = 0
        bias = np.zeros(len(chosen)) if data.bias is None else data.bias[channels].astype(np.float64)
        if not layer.is_hybrid:
            return Products(x, data.weights[channels].astype(np.float64), bias)
        weights = dequantised(layer, standard, data.weights, channels)
        return Products(x, weights.values, bias, typical_noise(standard, x, weights, narrowed))

    return Terms(geometry.depth, products, None if layer.is_hybrid else "weights")
