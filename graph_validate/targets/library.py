"""What the lowerings of the libraries share."""

import importlib
import os
from types import ModuleType

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.errors import TargetError, install_hint
from graph_validate.core.tensors import Layer, TensorSpec, permutation, role_key
from graph_validate.targets.base import refuse_if


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TargetError(f"This needs {module}, which cannot be imported ({error}). {install_hint(extra)}") from None


def thread_count(threads: int) -> int:
    """Return the threads that a library gets. The key's 0 means all, and each library would read it in its own way."""
    return threads or os.cpu_count() or 1


def refuse_outside_offsets(layer: Layer, library: str) -> None:
    for role, spec in layer.specs.items():
        if spec.quant:
            (low, high), key = CODE_RANGES[spec.type], role_key(role, "offset")
            refuse_if(
                not low <= np.min(spec.zero) <= np.max(spec.zero) <= high,
                f"{library} takes no {key} outside the codes of {spec.type}.",
            )


def refuse_own_scales(layer: Layer, library: str) -> None:
    shared = all(spec.quant == layer.input.quant for spec in layer.specs.values() if not spec.constant)
    refuse_if(not shared, f"In {library}, the tensors of {layer.operator} have one scale and one offset.")


def refuse_activation(layer: Layer, library: str) -> None:
    refuse_if(layer.activation != "none", f"{library} fuses no activation into {layer.operator}.")


def refuse_factors(layer: Layer, library: str) -> None:
    has_factor = layer.attrs.get("factor-y") or layer.attrs.get("factor-x")
    refuse_if(has_factor, f"{library} resizes to a size, and takes no factor.")


def slices_of(layer: Layer) -> list[range]:
    """Return the indices that a slice layer takes along each axis."""
    taken = [range(size) for size in layer.input.shape]
    for axis, *ends in zip(*(layer.attrs[name] for name in ("axes", "starts", "ends", "steps")), strict=True):
        taken[axis] = taken[axis][slice(*ends)]
    return [part if len(part) > 1 else range(part.start, part.start + 1) for part in taken]


def pad_value(layer: Layer) -> Array:
    """Return the value that a pad layer fills with, in the input's dtype."""
    spec, value = layer.input, float(np.float32(layer.attrs["pad-value"]))
    if spec.quant:
        value = np.clip(np.rint(value / float(np.float32(spec.scale))) + spec.zero, *CODE_RANGES[spec.type])
    return np.array(value).astype(spec.dtype)


def two_to_a_byte(codes: Array) -> Array:
    """Pack 4-bit codes in pairs along the last axis, with the first of each pair in the low bits."""
    even = np.pad(codes.view(np.uint8) & 15, [(0, 0)] * (codes.ndim - 1) + [(0, codes.shape[-1] % 2)])
    packed: Array = even[..., ::2] | even[..., 1::2] << 4
    return packed


def reordered(tensor: Array, source: str, wanted: str) -> Array:
    return np.ascontiguousarray(tensor.transpose(permutation(source, wanted)))


def in_layout(spec: TensorSpec, layout: str) -> TensorSpec:
    """Return an image's spec in this layout. Any other tensor's spec stays as it is."""
    return spec._replace(shape=tuple(map(spec.length, layout)), axes=layout) if spec.is_image else spec


def with_options(device: str) -> tuple[str, dict[str, str]]:
    """Split a device of the form NAME?KEY=VALUE&KEY=VALUE into its name and its options."""
    name, _, options = device.partition("?")
    return name, {key: value for key, _, value in (each.partition("=") for each in options.split("&") if each)}
