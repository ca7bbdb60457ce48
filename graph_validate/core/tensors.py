"""A layer as data: what its tensors are like, and its own keys. It is all that a reference or a kernel is told."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import Array, Shape, numpy_dtype

Tensors: TypeAlias = Mapping[str, Array]  # by role, each in its own dtype
NO_TENSORS: Tensors = MappingProxyType({})
PLAIN_AXES = "ijklmp"  # names for axes that mean nothing; n, h, w, c and o are taken
MAX_RANK = len(PLAIN_AXES)


def permutation(source: str, wanted: str) -> tuple[int, ...]:
    """The argument of `transpose` that turns axes in the order `source` into the order `wanted`."""
    return tuple(source.index(axis) for axis in wanted)


def role_key(role: str, name: str) -> str:
    """The key that holds a role's scale, shape and so on. Those of the first input have no prefix."""
    return name if role == "input" else f"{role}-{name}"


class Quant(NamedTuple):
    """real = scale * (code - offset). What the user left out is None, until a pass chooses it."""

    scale: Any = None  # a float, or a tuple with one for each index of `axis`
    offset: Any = None  # an int; or for weights under float input, a tuple as `scale` can be
    axis: int | None = None
    block: int | None = None  # the rest of the tensor, flattened, is cut into blocks that each have their own


class TensorSpec(NamedTuple):
    shape: Shape
    axes: str  # one letter each, such as "nhwc"; they name places in reports
    type: str
    quant: Quant | None = None
    constant: bool = False  # given when the layer is prepared, and not at each run
    along: int | None = None  # the axis of the columns in `as_matrix`; by default the channels, or else the last

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> "np.dtype[Any]":
        return numpy_dtype(self.type)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def scale(self) -> Any:
        return self.quant and self.quant.scale

    @property
    def offset(self) -> Any:
        return self.quant.offset if self.quant else None

    @property
    def zero(self) -> int:
        """What stands for real zero, in a tensor with one offset."""
        return self.offset or 0

    @property
    def blocks(self) -> int:
        """How many scales each index of the quantised axis has."""
        if not (self.quant and self.quant.block):
            return 1
        return -(-self.size // self.shape[self.quant.axis or 0] // self.quant.block)

    def by_block(self, values: Any) -> Array:
        """Its scales or its offsets, as [index of the quantised axis, block]."""
        assert self.quant is not None
        count = 1 if self.quant.axis is None else self.shape[self.quant.axis]
        return np.broadcast_to(np.reshape(values, (count, -1)) if np.ndim(values) else values, (count, self.blocks))

    def zeros(self) -> Array:
        """A tensor of real zeros, in float32, which also holds an offset that is no code."""
        if not isinstance(self.offset, tuple):
            return np.full(self.shape, self.zero, np.float32)
        assert self.quant is not None
        axis, offsets = self.quant.axis or 0, self.by_block(self.offset).astype(np.float32)
        length = self.size // self.shape[axis]
        rows = offsets.repeat(min(self.quant.block or length, length), axis=1)[:, :length]
        return np.moveaxis(rows.reshape(-1, *self.shape[:axis], *self.shape[axis + 1 :]), 0, axis)

    @property
    def per_channel(self) -> bool:
        return self.quant is not None and self.quant.axis is not None

    @property
    def is_image(self) -> bool:
        return self.axes in ("nhwc", "nchw")

    def length(self, axis: str) -> int:
        """1 for an axis that the tensor lacks."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def place(self, flat_index: int) -> dict[str, int]:
        return dict(zip(self.axes, map(int, np.unravel_index(flat_index, self.shape)), strict=True))

    @property
    def column_axis(self) -> int:
        if self.along is not None:
            return self.along
        return self.axes.index("c") if "c" in self.axes else len(self.axes) - 1

    @property
    def matrix_shape(self) -> tuple[int, int]:
        columns = self.shape[self.column_axis]
        return self.size // columns, columns

    @property
    def row_shape(self) -> Shape:
        """The lengths of the axes that make up the matrix's rows."""
        return self.shape[: self.column_axis] + self.shape[self.column_axis + 1 :]

    def as_matrix(self, tensor: Array) -> Array:
        """The tensor as [row, column], which is how it is cut into tiles. An image is [pixel, channel]."""
        if self.column_axis < len(self.shape) - 1:
            tensor = np.moveaxis(tensor, self.column_axis, -1)
        return np.ascontiguousarray(tensor).reshape(self.matrix_shape)

    def from_matrix(self, matrix: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(*self.row_shape, -1), -1, self.column_axis))

    def matrix_place(self, row: int, column: int) -> dict[str, int]:
        index = [int(at) for at in np.unravel_index(row, self.row_shape or (1,))][: len(self.row_shape)]
        index.insert(self.column_axis, column)
        return dict(zip(self.axes, index, strict=True))


class Layer(NamedTuple):
    operator: str
    attrs: Mapping[str, Any]  # the operator's own keys and the input's sizes, spelled as flags are
    inputs: Mapping[str, TensorSpec]  # by role; the first is "input"
    output: TensorSpec
    roles: tuple[str, ...] = ()  # every operand that such a layer can have, in order

    @property
    def input(self) -> TensorSpec:
        return self.inputs["input"]

    @property
    def specs(self) -> dict[str, TensorSpec]:
        return {**self.inputs, "output": self.output}

    @property
    def type(self) -> str:
        return self.input.type

    @property
    def quantised(self) -> bool:
        return self.output.quant is not None

    @property
    def activation(self) -> str:
        return str(self.attrs.get("activation", "none"))

    def spec(self, role: str) -> TensorSpec:
        return self.output if role == "output" else self.inputs[role]

    def with_attrs(self, changes: Mapping[str, Any]) -> "Layer":
        """Nothing is checked, and the shapes stay as they are."""
        return self._replace(attrs={**self.attrs, **changes})

    def with_spec(self, role: str, **changes: Any) -> "Layer":
        spec = self.spec(role)._replace(**changes)
        return self._replace(output=spec) if role == "output" else self._replace(inputs={**self.inputs, role: spec})

    def with_quant(self, role: str, **changes: Any) -> "Layer":
        return self.with_spec(role, quant=(self.spec(role).quant or Quant())._replace(**changes))

    def scale_keys(self) -> dict[str, Any]:
        """The scales and offsets that are known, as keys."""
        return {
            role_key(role, name): value
            for role, spec in self.specs.items()
            for name, value in (("scale", spec.scale), ("offset", spec.offset))
            if value is not None
        }
