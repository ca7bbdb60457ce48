"""A layer as data: what its tensors are like, and its own keys. It is all that a reference or a kernel is told."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import FLOATS, Array, Shape, numpy_dtype

Tensors: TypeAlias = Mapping[str, Array]  # by role, each in its own dtype
NO_TENSORS: Tensors = MappingProxyType({})
PLAIN_AXES = "ijklmp"  # names for axes that mean nothing; n, h, w, c and o are taken
MAX_RANK = len(PLAIN_AXES)
_MIXING_KEYS = "weights-type", "other-type", "output-type", "key-type", "value-type"
SET = "set."  # before the name of a formula's size or keyword, in its key


def permutation(source: str, wanted: str) -> tuple[int, ...]:
    """Return the argument of `transpose` that turns axes in the order `source` into the order `wanted`."""
    return tuple(source.index(axis) for axis in wanted)


def role_key(role: str, name: str) -> str:
    """Return the key for a role's scale, shape and so on. The keys of the first input have no prefix."""
    return name if role == "input" else f"{role}-{name}"


def dashed(name: str) -> str:
    """Spell a name as a key or a flag does."""
    return name.lower().replace("_", "-")


def settings_in(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sizes and keywords of a formula that are among the keys, by their own names."""
    return {name.removeprefix(SET): value for name, value in keys.items() if name.startswith(SET)}


def output_key(subject: str, name: str, outputs: tuple[str, ...]) -> str:
    """Return the key of an output's `actual` or `reference` file. The first output's key has no suffix."""
    return subject if name in ("", outputs[0]) else f"{subject}-{dashed(name)}"


class Table(tuple[Any, ...]):
    """A tuple of scales or offsets. There may be millions, so equal ones share an object, and numpy gets `array`."""

    array: Array

    def __new__(cls, array: Array) -> "Table":
        distinct, places = np.unique(array := array.reshape(-1), return_inverse=True)
        table = super().__new__(cls, np.array(distinct.tolist(), object)[places])
        table.array = array
        return table

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.array,)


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
    def block_bytes(self) -> int:
        """The bytes in one block of a block format, and 1 for any other type."""
        return BLOCK_FORMATS[self.type].size if self.type in BLOCK_FORMATS else 1

    @property
    def scale(self) -> Any:
        return self.quant and self.quant.scale

    @property
    def offset(self) -> Any:
        return self.quant.offset if self.quant else None

    @property
    def zero(self) -> int:
        """The value that stands for real zero, in a tensor with one offset."""
        return self.offset or 0

    @property
    def blocks(self) -> int:
        """How many scales each index of the quantised axis has."""
        if self.type in BLOCK_FORMATS:
            return self.shape[-1] // self.block_bytes
        if not (self.quant and self.quant.block):
            return 1
        return -(-self.size // self.shape[self.quant.axis or 0] // self.quant.block)

    def by_block(self, values: Any) -> Array:
        """Return the tensor's scales or offsets as [index of the quantised axis, block]."""
        assert self.quant is not None
        count = 1 if self.quant.axis is None else self.shape[self.quant.axis]
        table = np.asarray(values)
        return np.broadcast_to(table.reshape(count, -1) if table.ndim else table, (count, self.blocks))

    def zeros(self) -> Array:
        """Return a tensor of real zeros. It is float32, which also holds an offset outside the range of the codes."""
        if not isinstance(self.offset, tuple):
            return np.full(self.shape, self.zero, np.uint8 if self.type in BLOCK_FORMATS else np.float32)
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
        """Return an axis's length, or 1 if there is no such axis. Blocks count as values, though `shape` has bytes."""
        if self.type in BLOCK_FORMATS and axis == self.axes[-1]:
            return self.blocks * BLOCK_FORMATS[self.type].values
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
        """Return the tensor as [row, column], which is how it is cut into tiles. An image is [pixel, channel]."""
        if self.column_axis < len(self.shape) - 1:
            tensor = np.moveaxis(tensor, self.column_axis, -1)
        return np.ascontiguousarray(tensor).reshape(self.matrix_shape)

    def from_matrix(self, matrix: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(*self.row_shape, -1), -1, self.column_axis))

    def matrix_place(self, row: int, column: int) -> dict[str, int]:
        index = [int(at) for at in np.unravel_index(row, self.row_shape or (1,))][: len(self.row_shape)]
        index.insert(self.column_axis, column)
        return dict(zip(self.axes, index, strict=True))


def plain_spec(shape: Shape, data_type: str, quant: Quant | None = None) -> TensorSpec:
    return TensorSpec(shape, PLAIN_AXES[: len(shape)], data_type, quant)


class Layer(NamedTuple):
    operator: str
    attrs: Mapping[str, Any]  # the operator's own keys and the input's sizes, spelled as flags are
    inputs: Mapping[str, TensorSpec]  # by role. The first is "input", unless it is a formula
    outputs: Mapping[str, TensorSpec]  # by name. Most have one, which is "output"
    roles: tuple[str, ...] = ()  # every operand that such a layer can have, in order
    formula: str = ""  # the name of the user's function, if it is none of our layers
    program: "Program | None" = None  # a formula's steps, for a target that computes it from its own layers
    part: str = ""  # the name of its output, if that is one of several which are judged in turn

    @property
    def first_role(self) -> str:
        return next(iter(self.inputs))

    @property
    def input(self) -> TensorSpec:
        return next(iter(self.inputs.values()))

    @property
    def output(self) -> TensorSpec:
        """The first output."""
        return next(iter(self.outputs.values()))

    @property
    def specs(self) -> dict[str, TensorSpec]:
        return {**self.inputs, **self.outputs}

    @property
    def type(self) -> str:
        """The layer's type. For a formula it is a key, since the first operand may have another type, as indices do."""
        return str(self.attrs["type"]) if self.formula else self.input.type

    @property
    def working_type(self) -> str:
        """The layer's type; for attention with `dynamic`, the narrowest of its operands' float types."""
        if not (self.attrs.get("dynamic") and "key" in self.inputs):
            return self.type
        return min(
            (spec.type for spec in self.inputs.values() if not spec.quant), key=lambda name: FLOATS[name].precision
        )

    @property
    def settings(self) -> dict[str, Any]:
        """A formula's sizes and keywords."""
        return settings_in(self.attrs)

    def only(self, name: str) -> "Layer":
        """Return the layer with this output as its one "output", which is how a reference and a verdict see it."""
        if name == "output" and len(self.outputs) == 1:
            return self
        return self._replace(outputs={"output": self.outputs[name]}, part=name if len(self.outputs) > 1 else "")

    def output_key(self, subject: str, name: str) -> str:
        """Return the key of an output's `actual` or `reference` file."""
        return output_key(subject, name, tuple(self.outputs))

    @property
    def quantised(self) -> bool:
        """Whether the output holds integer codes."""
        return self.output.quant is not None and self.output.type not in FLOATS

    @property
    def is_hybrid(self) -> bool:
        """Whether the weights have scales or lie in blocks, under float input."""
        weights = self.inputs.get("weights")
        is_coded = weights is not None and (weights.quant is not None or weights.type in BLOCK_FORMATS)
        return is_coded and self.input.quant is None and not self.formula

    @property
    def is_mixed(self) -> bool:
        """Whether the layer computes on blocks, or on floats of several types."""
        types = {spec.type for spec in self.specs.values() if spec.type in FLOATS or spec.type in BLOCK_FORMATS}
        return (
            len(types) > 1
            and not self.formula
            and any(name in self.attrs for name in _MIXING_KEYS)
            and len(self.inputs) > 1
        )

    @property
    def activation(self) -> str:
        return str(self.attrs.get("activation", "none"))

    def spec(self, role: str) -> TensorSpec:
        return self.inputs[role] if role in self.inputs else self.outputs[role]

    def with_attrs(self, changes: Mapping[str, Any]) -> "Layer":
        """Return the layer with these attributes changed. Nothing is checked, and the shapes stay as they are."""
        return self._replace(attrs={**self.attrs, **changes})

    def with_spec(self, role: str, **changes: Any) -> "Layer":
        changed = {role: self.spec(role)._replace(**changes)}
        if role in self.inputs:
            return self._replace(inputs={**self.inputs, **changed})
        return self._replace(outputs={**self.outputs, **changed})

    def with_quant(self, role: str, **changes: Any) -> "Layer":
        return self.with_spec(role, quant=(self.spec(role).quant or Quant())._replace(**changes))

    def scale_keys(self) -> dict[str, Any]:
        """Return the scales and offsets that are known, as keys."""
        return {
            role_key(role, name): value
            for role, spec in self.specs.items()
            for name, value in (("scale", spec.scale), ("offset", spec.offset))
            if value is not None
        }


class Step(NamedTuple):
    """One layer of a Program."""

    layer: Layer  # it has no tensors if no layer stands for the step
    sources: Mapping[str, str]  # by role, the tensor that it reads. That has as many values, perhaps in another shape
    name: str  # the name of the tensor that the step makes
    origin: str = ""  # the step's name and its line in the formula

    @property
    def mention(self) -> str:
        """A sentence that names the step, for the end of a message."""
        return f" The step is {self.origin}" if self.origin else ""


class OnnxFile(NamedTuple):
    """The file that a formula was read from. Each mapping gives, by our name, the tensor's name in the file."""

    path: str
    operands: Mapping[str, str]
    outputs: Mapping[str, str]
    scalars: frozenset[str]  # the operands that have no axis in the file, and one in a case


class Program(NamedTuple):
    """A formula as layers, one after another. Its tensors are the operands, the constants and what the steps make."""

    steps: tuple[Step, ...]
    constants: Tensors
    results: Mapping[str, str]  # by output, the tensor that holds it
    file: OnnxFile | None = None  # a library that reads ONNX runs this in place of the steps
