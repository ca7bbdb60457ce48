"""What the targets that build a one-operator model share."""

import importlib
import time
from types import ModuleType

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, Array, Tensors
from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.core.geometry import permutation
from graph_validate.core.params import ExampleParams
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets.base import Backend


def require(module: str, packages: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TargetError(
            f"This needs {packages}, which cannot be imported ({error}). Run: pip install {packages}"
        ) from None


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise UnsupportedError(reason)


def refuse_outside_offsets(params: ExampleParams, library: str) -> None:
    for name, data_type in (
        ("offset", params.type),
        ("weights-offset", params.weights_type),
        ("output-offset", params.type),
    ):
        if params.quantised and (offset := params.value(name)) is not None:
            low, high = CODE_RANGES[data_type]
            refuse_if(not low <= offset <= high, f"{library} takes no {name} outside the codes of {data_type}.")


def reordered(tensor: Array, source: str, wanted: str) -> Array:
    """Tensors that are not images, or their filters, stay as they are."""
    return np.ascontiguousarray(tensor.transpose(permutation(source, wanted))) if len(source) == 4 else tensor


class LibraryBackend(Backend):
    """A library knows one layout. Tensors in the other are transposed on the way, and the report says so."""

    layout: str
    _params: ExampleParams

    def set_feed(self, feed: Tensors) -> None:
        raise NotImplementedError

    def invoke(self) -> None:
        raise NotImplementedError

    def output(self) -> Array:
        raise NotImplementedError

    def in_our_layout(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        axes = self._params.shapes.axes
        return tuple(shape[axis] for axis in permutation(axes, self.layout)) if len(axes) == 4 else shape

    def kernel_name(self, operator: str) -> str:
        axes = self._params.shapes.axes
        return operator if len(axes) != 4 or axes == self.layout else f"{operator} (transposed to {self.layout})"

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        axes = self._params.shapes.axes
        if feed is not None:
            self.set_feed(feed._replace(input=reordered(feed.input, axes, self.layout)))
        start = time.perf_counter()
        self.invoke()
        seconds = time.perf_counter() - start
        output = self.output()
        return Run(reordered(output, self.layout, axes) if len(axes) == 4 else output, seconds)
