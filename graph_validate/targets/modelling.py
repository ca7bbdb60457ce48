"""What the targets that build a model share. A formula is one model, so that the library may fuse its steps."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import KernelError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import (
    MAX_RANK,
    Layer,
    OnnxFile,
    Program,
    Step,
    Tensors,
    TensorSpec,
    permutation,
    plain_spec,
)
from graph_validate.devices.launch import Poison, Run
from graph_validate.targets.base import Backend, StandAlone
from graph_validate.targets.library import in_layout, reordered
from graph_validate.targets.steps import check_step, listed, naming, operands_of, program_for


class Part(NamedTuple):
    """A step of a model. Its sources have exactly the shapes that its operator takes; other roles are constants."""

    step: Step
    operands: Tensors
    node: Any  # the library's operator


class Model:
    """A library's model as it is built: the steps, and the reshapes and transposes that they need between them."""

    def __init__(self, layout: str, known: Tensors, lower: Callable[[Layer, Tensors], Any]) -> None:
        self._layout, self._known, self._lower = layout, known, lower
        self.parts: list[Part] = []
        self.inputs: dict[str, tuple[str, TensorSpec]] = {}  # by name: the known tensor that feeds it, and its spec
        self.constants: dict[str, Array] = {}
        self.specs: dict[str, TensorSpec] = {}  # of each step's output
        self.path: str | None = None  # of the user's own file, if that is the model

    def read_from(self, file: OnnxFile, layer: Layer) -> None:
        """Take the file as it is. Our own rendering of its operators may take another path through the library."""
        self.path = file.path
        for name, spec in layer.inputs.items():
            self.inputs[file.operands[name]] = name, plain_spec(() if name in file.scalars else spec.shape, spec.type)
        self.specs = {file.outputs[name]: spec for name, spec in layer.outputs.items()}

    @property
    def kernels(self) -> str:
        return os.path.basename(self.path) if self.path else listed(part.node.operator for part in self.parts)

    def add(self, step: Step, fed: Iterable[str], constants: Tensors) -> None:
        """Add a step. `fed` has the roles that are inputs of the library's operator, and not constants held in it."""
        operands = operands_of(step, self._known)
        node = self._lower(step.layer, operands)
        sources = {role: self._source_as(step.sources[role], step.layer.inputs[role], constants) for role in fed}
        self.parts.append(Part(step._replace(sources=sources), operands, node))
        self.specs[step.name] = step.layer.output

    def in_its_layout(self, tensor: Array, spec: TensorSpec) -> Array:
        theirs = in_layout(spec, self._layout)
        return reordered(tensor.reshape(spec.shape), spec.axes, theirs.axes).reshape(theirs.shape)

    def _source_as(self, name: str, spec: TensorSpec, constants: Tensors) -> str:
        """Return the model's name for the tensor `name` in the form of `spec`, adding what the model lacks for it."""
        if name in constants:
            self.constants[own := f"{name}/{len(self.constants)}"] = self.in_its_layout(constants[name], spec)
            return own
        if name not in self.specs:
            same = (own for own, seen in self.inputs.items() if seen == (name, spec))
            self.inputs[own := next(same, f"{name}/{len(self.inputs)}")] = name, spec
            return own
        made = self.specs[name]
        before, after = in_layout(made, self._layout), in_layout(spec, self._layout)
        if (made.shape, made.axes, made.quant) == (spec.shape, spec.axes, spec.quant):
            return name
        if before.axes != made.axes:
            name = self._add_move("transpose", name, before, made, perm=permutation(before.axes, made.axes))
        if (made.shape, made.quant) != (spec.shape, spec.quant):
            name = self._add_move("reshape", name, made, spec)
        if after.axes != spec.axes:
            name = self._add_move("transpose", name, spec, after, perm=permutation(spec.axes, after.axes))
        return name

    def _add_move(self, operator: str, source: str, before: TensorSpec, after: TensorSpec, **attrs: Any) -> str:
        x, y = (plain_spec(spec.shape, spec.type, spec.quant) for spec in (before, after))
        step = Step(Layer(operator, attrs, {"input": x}, {"output": y}), {"input": source}, f"move/{len(self.parts)}")
        self.parts.append(Part(step, {}, self._lower(step.layer, {})))
        return step.name


def _steps_needed_for(steps: Sequence[Step], results: Iterable[str], known: Tensors) -> list[Step]:
    wanted, found = set(results), []
    for step in reversed(steps):
        if step.name in wanted:
            wanted.update(name for name in step.sources.values() if name not in known)
            found.append(step)
    return found[::-1]


class LibraryBackend(Backend):
    """A library knows one layout. Images in the other are transposed on the way, and the report says so."""

    layout: str
    description: str
    reads_onnx = False

    def lower(self, params: ExampleParams, operands: Tensors) -> Any:
        """Return the library's operator for the layer, or for one step."""
        raise NotImplementedError

    def held_roles(self, layer: Layer) -> list[str]:
        """Return the roles whose values the operator must hold as constants."""
        return [role for role, spec in layer.inputs.items() if spec.constant]

    def load(self, model: Model, results: Sequence[str]) -> str:
        """Load the model into the library, and return a note that the report adds to the names of the operators."""
        raise NotImplementedError

    def set_feed(self, feed: Tensors) -> None:
        raise NotImplementedError

    def invoke(self) -> None:
        raise NotImplementedError

    def outputs(self) -> Sequence[Array]:
        """Return the outputs of the last run, in the order of the results."""
        raise NotImplementedError

    def written(self, model: Model, results: Sequence[str]) -> tuple[str, bytes, str]:
        """Return the `file_name`, `model` and `code` of a StandAlone."""
        raise NotImplementedError

    def _begin(self, params: ExampleParams, operands: Tensors) -> None:
        self._params, layer = params, params.layer
        program = program_for(layer)
        self._file = program.file if self.reads_onnx else None
        self._program = program = Program((), {}, self._file.outputs) if self._file else program
        self._known = {
            layer.first_role: np.zeros(layer.input.shape, layer.input.dtype),
            **program.constants,
            **operands,
        }
        self._held = [step.sources[role] for step in program.steps for role in self.held_roles(step.layer)]

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._begin(params, operands)
        layer = params.layer
        note, theirs = self._load_all(), in_layout(layer.input, self.layout).axes
        note += f" (transposed to {theirs})" if theirs != layer.input.axes else ""
        return Ran(params.run.target, self.description, self._model.kernels + note)

    def stand_alone(self, params: ExampleParams, tensors: Tensors) -> StandAlone:
        """Return the case as a StandAlone. The model is not loaded, since loading may be what crashes the library."""
        self._begin(params, tensors)
        self._build_all()
        name, content, code = self.written(self._model, self._results)
        results = {
            own: (self._results.index(each), self._model.specs[each]) for own, each in self._program.results.items()
        }
        return StandAlone(name, content, self._feeds(), code, results, self.layout)

    def _build_all(self) -> None:
        """Build the model. A constant that other steps compute, such as scaled weights, first gets its own model."""
        self._tensors = dict(self._known)
        for name in self._held:
            if name not in self._tensors:
                self._build([name])
                self.load(self._model, self._results)
                self.set_feed(self._feeds())
                self.invoke()
                self._tensors |= self._read()
        self._build(list(dict.fromkeys(self._program.results.values())))

    def _load_all(self) -> str:
        self._build_all()
        return self.load(self._model, self._results)

    def _build(self, results: Sequence[str]) -> None:
        self._results = results
        self._model = Model(
            self.layout, self._tensors, lambda layer, operands: self.lower(self._params._replace(layer=layer), operands)
        )
        if self._file:
            self._model.read_from(self._file, self._params.layer)
        for step in _steps_needed_for(self._program.steps, results, self._tensors):
            with naming(step):
                check_step(step.layer)
                held = self.held_roles(step.layer)
                self._model.add(step, (role for role in step.layer.inputs if role not in held), self._program.constants)

    def _feeds(self) -> Tensors:
        model = self._model
        return {own: model.in_its_layout(self._tensors[name], spec) for own, (name, spec) in model.inputs.items()}

    def _read(self) -> dict[str, Array]:
        tensors = {}
        for name, output in zip(self._results, self.outputs(), strict=True):
            if output.ndim > MAX_RANK:  # a formula's spec joins the first axes of such an output
                output = output.reshape(-1, *output.shape[1 - MAX_RANK :])
            theirs = in_layout(spec := self._model.specs[name], self.layout)
            if [size for size in output.shape if size != 1] != [size for size in theirs.shape if size != 1]:
                raise KernelError(
                    "wrong-shape", f"The library returned shape {output.shape}; the output has shape {theirs.shape}."
                )
            tensors[name] = reordered(output.reshape(theirs.shape), theirs.axes, spec.axes)
        return tensors

    def run(self, feed: Tensors | None, poison: Poison) -> Run:
        if feed is not None:
            self._known.update(feed)
            self._tensors.update(feed)
            if any(name in feed or name not in self._known for name in self._held):
                self._load_all()  # the model holds as a constant what we feed
            self.set_feed(self._feeds())
        start = time.perf_counter()
        self.invoke()
        seconds, tensors, results = time.perf_counter() - start, self._read(), self._program.results
        specs = self._params.layer.outputs
        return Run({name: tensors[results[name]].reshape(spec.shape) for name, spec in specs.items()}, seconds)
