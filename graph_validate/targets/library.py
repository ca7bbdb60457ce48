"""What the targets that build a one-operator model share."""

import importlib
import time
from types import ModuleType

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array
from graph_validate.core.errors import TargetError
from graph_validate.core.tensors import Layer, Tensors, TensorSpec, permutation, role_key
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets.base import Backend, refuse_if


def require(module: str, packages: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TargetError(
            f"This needs {packages}, which cannot be imported ({error}). Run: pip install {packages}"
        ) from None


def refuse_outside_offsets(layer: Layer, library: str) -> None:
    for role, spec in layer.specs.items():
        if spec.quant:
            (low, high), key = CODE_RANGES[spec.type], role_key(role, "offset")
            refuse_if(not low <= spec.zero <= high, f"{library} takes no {key} outside the codes of {spec.type}.")


def reordered(tensor: Array, source: str, wanted: str) -> Array:
    return np.ascontiguousarray(tensor.transpose(permutation(source, wanted)))


def in_layout(spec: TensorSpec, layout: str) -> TensorSpec:
    """A tensor that is no image stays as it is."""
    return spec._replace(shape=tuple(map(spec.length, layout)), axes=layout) if spec.is_image else spec


class LibraryBackend(Backend):
    """A library knows one layout. Images in the other are transposed on the way, and the report says so."""

    layout: str
    _layer: Layer

    def set_feed(self, feed: Tensors) -> None:
        raise NotImplementedError

    def invoke(self) -> None:
        raise NotImplementedError

    def output(self) -> Array:
        raise NotImplementedError

    def _axes(self, role: str) -> tuple[str, str]:
        """Ours, and the library's."""
        spec = self._layer.spec(role)
        return spec.axes, in_layout(spec, self.layout).axes

    def kernel_name(self, operator: str) -> str:
        ours, theirs = self._axes("input")
        return operator if ours == theirs else f"{operator} (transposed to {theirs})"

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        if feed is not None:
            self.set_feed({role: reordered(tensor, *self._axes(role)) for role, tensor in feed.items()})
        start = time.perf_counter()
        self.invoke()
        seconds = time.perf_counter() - start
        return Run(reordered(self.output(), *reversed(self._axes("output"))), seconds)
