"""A small ONNX model as a formula. Its lowerings run on tensors that have no values, so that none can be baked in."""

import keyword
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from graph_validate.core.errors import InputError, UnsupportedError, did_you_mean
from graph_validate.core.tensors import OnnxFile
from graph_validate.formulas.declaration import OPERAND_TYPES, Formula, Operand, as_operand, checked
from graph_validate.formulas.graph import Line, Node
from graph_validate.formulas.stand_in import StandIn
from graph_validate.formulas.steps import constant, converted
from graph_validate.layers.formulas.operator import RESERVED
from graph_validate.model.as_graph import Converter
from graph_validate.model.network import Network
from graph_validate.model.network import Node as Operator
from graph_validate.model.onnx.reader import onnx, read
from graph_validate.model.recipes import has_values, without_values
from graph_validate.model.steps import Precision
from graph_validate.model.tensors import FLOAT_NAMES, Tensor, known
from graph_validate.model.unfolding import unfolded
from graph_validate.model.walk import Unknown, Walk
from graph_validate.targets.base import refuse_if

_KEEPING = "Cast", "Expand", "Tile", "Transpose", "Slice", "Split"  # each output is a value of their first input


class _Tracer(Walk):
    def __init__(self, network: Network, float_type: str, lines: Mapping[int, Line]) -> None:
        super().__init__(network, {}, Precision({"type": float_type}), cast(Any, None))  # this walk makes no cases
        self._converter = Converter(network, float_type, self._constant, lines)

    def _constant(self, tensor: Tensor, name: str) -> Node | None:
        if not (tensor.certain and has_values(tensor)):
            return None
        # A scalar such as 0.1 was rounded on its way into the model, and a kernel may have it with more digits.
        is_scalar = tensor.size == 1 and tensor.dtype == np.float32
        values = tensor.value.astype(str).astype(float) if is_scalar else tensor.value
        return constant(values, self._converter.type_of(tensor))

    def hold(self, key: str, node: Node, dtype: Any) -> None:
        """Hold the node as a tensor with no inputs, so that the next operator neither fuses with it nor retraces it."""
        self.held[key] = tensor = without_values(node.shape, dtype)
        self._converter.place(tensor, node)

    def visit(self, node: Operator) -> None:
        if isinstance(call := self.call_of(node), Unknown):
            self.held |= dict.fromkeys(node.outputs, call)
            return
        if node.kind == "CastLike":  # it reads only the type of its second input
            call = replace(call, operands={0: call[0], 1: known(0, call[1].dtype)})
        call.live = not has_values(*call.operands.values())
        try:
            outputs = self.lowered(call)
        except InputError as error:
            raise InputError(f"{error} Give any open size with --set.") from None
        for key, tensor in zip(node.outputs, outputs, strict=True):
            self.held[key] = tensor
            try:
                if isinstance(tensor, Unknown):
                    raise UnsupportedError(tensor.reason)
                if not tensor.size:
                    self.held[key] = known(np.zeros(tensor.shape), tensor.dtype)
                elif not has_values(tensor):
                    self.hold(key, self._converter.node(tensor), tensor.dtype)
            except UnsupportedError as error:  # the error matters only if an output follows from it
                advice = f"Do without {node.kind}, or make its result an input."
                self.held[key] = Unknown(f"{self._converter.line_of(node.index)}\n  {error} {advice}")

    def output(self, key: str) -> StandIn:
        if isinstance(tensor := self._operand(key), Unknown):
            raise UnsupportedError(tensor.reason)
        refuse_if(tensor.dtype == np.float64, "We have no limits for an output in float64.")
        result = StandIn(converted(self._converter.node(tensor), self._converter.type_of(tensor)))
        result.is_cast = True
        return result


def outputs_of(
    network: Network, lines: Mapping[int, Line], operands: Mapping[str, Operand], /, **given: StandIn
) -> tuple[StandIn, ...]:
    """Trace the network on the `given` stand-ins, and return its outputs.

    `operands` describe the network's inputs, in order. `lines` are the user's source lines, by operator index.
    """
    following = (given[name].node.type for name, each in operands.items() if each.type is None)
    pairs = zip(network.inputs, operands, strict=True)
    shapes = {key: without_values(given[name].shape, np.dtype(network.tensors[key].dtype)) for key, name in pairs}
    tracer = _Tracer(network := unfolded(network, shapes), next(following, "f32"), lines)
    for key, name in zip(network.inputs, operands, strict=True):
        tracer.hold(key, given[name].node, network.tensors[key].dtype)
    for node in network.nodes:
        tracer.visit(node)
    return tuple(map(tracer.output, network.outputs))


def identifier(text: str, taken: set[str]) -> str:
    """Return a Python name for the text that is neither reserved nor in `taken`, and add it to `taken`."""
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    name = name if name.isidentifier() else f"t{name}"
    while name in taken or name in RESERVED or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


def _readers(network: Network, key: str) -> Iterator[tuple[Operator, int]]:
    """Yield each operator that gets the values of this tensor, and the place of that input."""
    same = {key}
    for node in network.nodes:
        yield from ((node, place) for place, each in enumerate(node.inputs) if each in same)
        if same.intersection(node.inputs[:1]) and (node.relabels or node.kind in _KEEPING):
            same.update(node.outputs)


def with_domain(network: Network, key: str, name: str, operand: Operand, sizes: Mapping[Any, str]) -> Operand:
    """Return the operand with the domain that its uses need: an index stays within its axis, a variance is at least 0.

    `sizes` maps the sizes that the model leaves open to their names in the formula.
    """
    lengths = []
    for node, place in _readers(network, key):
        if (node.kind, place) == ("BatchNormalization", 4):
            return operand._replace(low=0)
        if node.kind in ("Gather", "GatherElements") and place and (shape := network.tensors[node.inputs[0]].shape):
            length = shape[node.attrs.get("axis", 0)]
            lengths.append(str(length) if isinstance(length, int) else sizes.get(length, ""))
    if lengths and all(lengths):
        last = lengths[0] if len(set(lengths)) == 1 else f"min({','.join(lengths)})"
        return operand._replace(low=0, high=f"{last}-1")
    if operand.type in ("int32", "int64"):
        raise InputError(
            f"The input {name} holds whole numbers that index no axis of known length, so it needs a domain. Declare "
            f'it in Python: formula(MODEL, {name}=operand("{operand.shape}", "{operand.type}", low=0, high=...)).'
        )
    return operand


def _operand(network: Network, key: str, name: str, sizes: dict[Any, str], taken: set[str]) -> Operand:
    """Return the operand for an input of the model, and add the sizes that it leaves open to `sizes`."""
    _, dtype, shape, *_ = network.tensors[key]
    data_type = dtype and FLOAT_NAMES.get(dtype.name, dtype.name)
    if shape is None or data_type not in OPERAND_TYPES:
        raise InputError(f"The input {key!r} needs a shape in the model, and a type of {', '.join(OPERAND_TYPES)}.")
    axes = [f"{name}_{axis}" if size == "" else size for axis, size in enumerate(shape)]
    sizes |= {
        size: identifier(size, taken) for size in dict.fromkeys(axes) if isinstance(size, str) and size not in sizes
    }
    return Operand(" ".join(sizes.get(size, str(size)) for size in axes), None if data_type == "f32" else data_type)


def read_formula(path: "str | Path", outputs: tuple[str, ...] = (), /, **declared: "str | Operand") -> Formula:
    """Read an ONNX file as a formula. `outputs` and `declared` override the model's output names and operands."""
    network, sizes = read(path := os.path.abspath(path)), dict[Any, str]()
    # Inference gives the length of a tensor that is indexed, where that is no input or constant.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):  # lowerings explain it better
        network = read(path, onnx.shape_inference.infer_shapes(network.nodes[0].attrs[".model"]))
    taken = set(outputs := outputs or (("output",) if len(network.outputs) == 1 else ()))
    keys = {identifier(key, taken): key for key in network.inputs}
    outputs = outputs or tuple(identifier(key, taken) for key in network.outputs)
    if unknown := min(declared.keys() - keys.keys(), default=None):
        raise InputError(f"{path} has no input {unknown}, only {', '.join(keys)}.{did_you_mean(unknown, keys)}")
    if not keys:
        raise InputError(f"{path} has no input, so it has nothing that could be tested.")
    own = {name: _operand(network, key, name, sizes, taken) for name, key in keys.items()}
    operands = {
        name: as_operand(declared.get(name) or with_domain(network, keys[name], name, own[name], sizes)) for name in own
    }
    function = partial(outputs_of, network, {}, operands)
    scalars = frozenset(name for name, each in operands.items() if not each.shape)
    file = OnnxFile(path, keys, dict(zip(outputs, network.outputs, strict=False)), scalars)
    has_its_types = all((operands[name].type or "f32") == (own[name].type or "f32") for name in own)
    result = Formula(function, Path(path).stem, operands, outputs, files=(path, *network.files))
    return checked(replace(result, onnx_file=file if has_its_types else None))
