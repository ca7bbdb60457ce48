"""An Operator: all that the core knows of a layer. docs/development.md shows how to add one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graph_validate.core.dtypes import TYPES, Array, Shape
from graph_validate.core.keys import (
    KERNEL_KEYS,
    LABEL_KEYS,
    LIMIT_KEYS,
    OUTPUT_FILE_KEYS,
    OUTPUT_KEYS,
    RUN_KEYS,
    TYPE,
    Key,
    Keys,
)
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, OnnxFile, TensorSpec, output_key
from graph_validate.core.values import TENSOR, choice
from graph_validate.files.debug_record import DebugRecord
from graph_validate.formulas.graph import Node
from graph_validate.layers.dice import Dice
from graph_validate.layers.roles import Role
from graph_validate.verify.checks import Checks
from graph_validate.verify.passes import pass_names


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Operator(Checks):
    name: str
    title: str = ""  # the short name of a user's formula, whose `name` includes its file
    files: tuple[str, ...] = ()  # the files that a user's formula was read from
    onnx_file: OnnxFile | None = None  # as in a Formula
    graphs: Callable[[Layer], Mapping[str, Node]] | None = None  # a formula's graph for each output
    summary: str
    definition: str = ""  # what else a kernel's author must know, for the help and the reference page
    roles: tuple[Role, ...]  # the first is "input", unless it is a formula
    outputs: tuple[str, ...] = ("output",)
    keys: tuple[Key, ...] = ()  # the layer's own keys; each role brings more
    # The tensors, by role and as "output", given every key. Raises InputError if the keys do not fit together.
    infer: Callable[[Keys], Mapping[str, TensorSpec]]
    # The keys that follow from the others, given every key and then those that the user gave.
    derive: Callable[[Keys, Keys], Keys] = lambda keys, given: {}
    outline: Callable[[Keys], Iterable[str]] = lambda keys: ()  # its own keys, as a report's first line has them
    # Small changes to the keys that often make a user's files fit, given the files' shapes by role.
    corrections: Callable[[Mapping[str, Shape]], Iterable[Keys]] = lambda shapes: ()
    sizes_explained: Callable[[Keys], str] = lambda keys: ""  # how the output's shape follows, for a file that differs
    multiplies: bool = False  # each term is a multiply-add, so its speed can be given in GFLOP/s

    # How the layer behaves as a step of a graph. The defaults are the safe ones.
    formula: Callable[..., Any] | None = None  # what it computes in floats; see formulas/built_in.py
    monotonic: bool = False  # each output only rises, or only falls, with all values of each operand
    selects: bool = False  # it picks values, and so rounds none while all its tensors have the same scales
    exact_in_floats: bool = False

    draw: Callable[[Dice], None]  # draws one case of a sweep
    is_trivial: Callable[[Layer], bool] = lambda layer: False  # a sweep would learn nothing from it
    # A case with fewer outputs repeats its passes many times, so a sweep draws such cases seldom.
    usual_outputs: int = 64
    cost: Callable[[Layer], int] | None = None  # a sweep keeps this small; by default, the terms of all outputs

    simplest: Keys  # the shrinker brings a case nearer to these, one key at a time, the earlier keys first
    # The changes to try for one change, given the keys before it. Some keys are valid only in step with others.
    consistent_changes: Callable[[Keys, Keys], Iterable[Keys]] = lambda keys, change: (change,)
    simpler: Callable[[], Iterable[str]] = tuple  # the names of graphs with fewer steps, the shortest first

    record: Callable[[ExampleParams, Array], DebugRecord] | None = None  # builds the debug record of the output
    name_key: str | None = None  # a key that falls back on the case's name

    @property
    def label(self) -> str:
        return self.title or self.name

    @cached_property
    def _output_file_keys(self) -> list[Key]:
        further = (
            (key, output_key(key.name, name, self.outputs), name)
            for key in OUTPUT_FILE_KEYS
            for name in self.outputs[1:]
        )
        return [
            *OUTPUT_FILE_KEYS,
            *(key._replace(name=own, help=f"As --{key.name}, for {name}") for key, own, name in further),
        ]

    @cached_property
    def all_keys(self) -> dict[str, Key]:
        """Return every key that applies, in the order of the help and of commands."""
        first, *others = self.roles
        input_file = [key for key in first.keys if key.kind is TENSOR or key.name == first.order_key]
        listed = (
            *(*LABEL_KEYS, *RUN_KEYS, TYPE),
            *(key for key in first.keys if key not in input_file),
            *self.keys,
            *(key for role in others for key in role.keys),
            *(*OUTPUT_KEYS, *input_file, *self._output_file_keys, *LIMIT_KEYS, *KERNEL_KEYS),
        )
        keys = {key.name: key for key in listed}
        return keys | {"pass": keys["pass"]._replace(kind=choice(*pass_names(self.passes)))}

    @cached_property
    def types(self) -> tuple[str, ...]:
        return tuple(name for name in TYPES if any(name in entry.types for entry in self.passes))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {name: key.default for name, key in self.all_keys.items()} | {"name": self.label}

    @cached_property
    def attr_names(self) -> tuple[str, ...]:
        """Return the names of the keys that a Layer keeps. Its specs have the scales, and the Case has the files."""
        keys = (*self.keys, *(key for role in self.roles for key in role.keys))
        return tuple(key.name for key in keys if key.kind is not TENSOR and not key.only_quantised)

    @cached_property
    def file_keys(self) -> dict[str, str]:
        """Map each key that names a file to the name of its tensor among a case's files."""
        return {role.file_key: role.name for role in self.roles} | {
            key.name: key.name for key in self._output_file_keys
        }

    def is_exact(self, layer: Layer) -> bool:
        """Return whether every correct kernel gives the very same values."""
        if not layer.quantised:
            return self.selects or self.exact_in_floats
        shared = len({spec.quant for spec in layer.specs.values() if spec.quant}) == 1
        return layer.output.type == "int32" or (shared and self.selects and layer.activation != "relu6")

    def work(self, layer: Layer) -> int:
        return layer.output.size * self.terms(layer)
