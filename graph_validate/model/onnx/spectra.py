"""ONNX's Fourier transforms. A complex number is a last axis of 2."""

from collections.abc import Callable

import numpy as np

from graph_validate.core.dtypes import FLOATS, Array
from graph_validate.model.onnx import reference
from graph_validate.model.sizes import check_scratch
from graph_validate.model.steps import Call, Lowering
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, computed
from graph_validate.reference.bounds import F32_ULPS
from graph_validate.targets.base import refuse_if


def _transform(call: Call, function: Callable[..., Array], axis: int) -> Tensor:
    """Compute a Fourier transform, with a limit that allows for both fast and plain methods.

    A fast transform spreads its errors over all frequencies, so each gets a unit of the whole spectrum's norm. That
    norm is at least the sum of the sizes of the terms, which covers a plain sum too. A plain sum and Bluestein's method
    also round angles of up to 2 pi n to float32, twice, and n such errors add up to sqrt(n) of them.
    """
    halves = 1 + call.attr("onesided")  # a one-sided output holds half of the spectrum

    def slack(unit: float, y: Array, *_: Array) -> Array:
        norm = np.sqrt(halves * np.square(y).sum((axis, -1), keepdims=True))
        angles = 4 * np.pi * np.sqrt(y.shape[axis] * halves) * FLOATS["f32"].unit_roundoff
        return np.broadcast_to((F32_ULPS * unit + angles) * norm, y.shape)

    return computed(lambda *arrays: function(*arrays).astype(call[0].dtype), *call.operands.values(), slack=slack)


def _dft(call: Call) -> Tensor:
    axis = call[2].numbers[0] if 2 in call.operands else call.attr("axis", -2)
    return _transform(call, reference.in_float64(call), axis)


def _stft(call: Call) -> Tensor:
    """Compute STFT in numpy, since exporters omit the last axis of a real signal, which ONNX's inference refuses."""
    refuse_if(call[0].dtype.name not in FLOAT_NAMES, f"We have no limits for {call[0].dtype.name}.")
    refuse_if(not call.operands.keys() & {2, 3}, "It has neither a window nor a frame_length.")
    step, length = call[1].numbers[0], call[3].numbers[0] if 3 in call.operands else call[2].size
    check_scratch(call, "frames", (call[0].shape[0], (call[0].shape[1] - length) // step + 1, length, 2))
    has_window, is_onesided = 2 in call.operands, call.attr("onesided")

    def spectra(signal: Array, _: Array, *others: Array) -> Array:
        parts = signal.astype(np.float64).reshape(*signal.shape[:2], -1)
        frames = np.lib.stride_tricks.sliding_window_view(parts @ [1, 1j][: parts.shape[2]], length, 1)[:, ::step]
        y = np.fft.fft(frames * others[0].astype(np.float64) if has_window else frames)
        return np.stack([y.real, y.imag], -1)[:, :, : length // 2 + 1 if is_onesided else length]

    return _transform(call, spectra, -2)


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "STFT": _stft}
