"""Name the cases of a model, and keep their tensors until they have run."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from graph_validate.case.describe import shell_command
from graph_validate.core.dtypes import FLOATS, Array, Shape
from graph_validate.core.keys import Keys
from graph_validate.core.results import Finding, Place, Ran
from graph_validate.core.tensors import TensorSpec
from graph_validate.devices.scratch import writing_temporary_files
from graph_validate.files.shelf import Shelf, Shelved
from graph_validate.model.dumps.dump import Dump
from graph_validate.model.network import Network, Node
from graph_validate.model.tensors import Tensor, squeezed
from graph_validate.report.result import Result
from graph_validate.suite.entry import Entry
from graph_validate.suite.in_model import FROM_MODEL, InModel, ModelInputs
from graph_validate.targets.base import refuse_if


def label_of(node: Node) -> str:
    """Return the operator's kind in kebab case, as the label of one that no single layer stands for."""
    words = re.findall(r"[A-Za-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", node.kind))
    return "-".join(words).lower() or "operator"


def ranges(indices: Collection[int]) -> str:
    """Return the indices as text, such as 3-5,8."""
    runs = [[index for _, index in run] for _, run in groupby(enumerate(sorted(indices)), lambda at: at[1] - at[0])]
    return ",".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)


def is_filed_for(tensor: Tensor, spec: TensorSpec) -> bool:
    """Return whether a case can read the tensor straight from the dump's file."""
    if tensor.filed is None:
        return False
    found: Shape | None = tensor.filed.shape
    flattens = spec.axes == "nc" and spec.shape[0] == (found or (1,))[0] and tensor.is_view
    return found is None or flattens or squeezed(found) == squeezed(spec.shape)


class Cases:
    """The cases of one walk over the model."""

    def __init__(
        self, network: Network, keys: Keys, words: Sequence[str], inputs: ModelInputs, dump: Dump | None, number: int
    ) -> None:
        """`keys` go into every case, and `words` repeat the command. `number` counts the dumps from 1."""
        self._network, self._keys, self._words, self._number = network, keys, tuple(words), number
        self.inputs, self._dump_lasts = inputs, not (dump and dump.of_library)
        self._entries: list[Entry] = []
        self._counts, self._listed = Counter[str](), set[int]()
        self._shelf, self._overflows = Shelf(), dict[int, Finding]()

    def __iter__(self) -> Iterator[Entry]:
        for entry in sorted(self._entries, key=lambda entry: entry.place.operator if entry.place else 0):
            assert entry.in_model is not None
            overflow = self._overflows.get(entry.in_model.place.operator)
            yield entry._replace(in_model=entry.in_model._replace(overflow=overflow))

    def _stored(self, array: Array) -> Shelved:
        with writing_temporary_files():
            return self._shelf.put(array)

    def layer_keys(self, step: Tensor, actual: Tensor | None = None) -> dict[str, Any]:
        """Return the keys of the step's case, with its tensors. Raise UnsupportedError if one overflows its type."""
        assert step.step is not None
        layer, keys = step.step.params.layer, dict(step.step.keys)
        tensors = zip((*layer.inputs, "actual"), layer.specs.values(), (*step.inputs, actual), strict=True)
        for role, spec, tensor in tensors:
            if tensor and spec.type in FLOATS and tensor.dtype != spec.dtype:
                largest = np.abs(tensor.value).max(initial=0, where=np.isfinite(tensor.value))
                refuse_if(
                    largest > FLOATS[spec.type].max, f"Its {role} holds {largest:g}, which overflows {spec.type}."
                )
            if tensor and tensor.filed and self._dump_lasts and is_filed_for(tensor, spec):
                keys[role] = tensor.filed.spec
            elif tensor:
                keys[role] = self._stored(tensor.value.reshape(spec.shape))
        return keys | {**self._keys}

    def _entry(self, node: Node, label: str, layer: str, keys: Keys, group: Collection[int] = ()) -> Entry:
        self._counts[name := f"{node.index}:{label}"] += 1
        if self._counts[name] > 1:
            name += f"/{self._counts[name]}"
        if self._number > 1:
            name += f"#{self._number}"
        inputs = [key for key in node.inputs if key in self._network.live]
        names = self._network.names(inputs), self._network.names(node.outputs)
        place = Place(node.index, node.kind, *names, ranges(group) if len(group) > 1 else None, self._number)
        reproduce = shell_command(["model", *self._words, "--filter", name])
        return Entry(name, layer, keys, reproduce=reproduce, in_model=InModel(place, name, self._words, self.inputs))

    def add_overflow(self, operator: int, finding: Finding) -> None:
        self._overflows.setdefault(operator, finding)

    def add_layer(self, node: Node, label: str, layer: str, keys: Keys, group: Collection[int] = ()) -> None:
        self._entries.append(self._entry(node, label, layer, keys, group))

    def has_listed(self, node: Node) -> bool:
        return node.index in self._listed

    def add_listed(self, node: Node, label: str, verdict: str, reason: str, code: str | None = None) -> None:
        self._listed.add(node.index)
        self._entries.append(self._entry(node, label, label, {}).without_running(verdict, reason, code))

    def add_judged(self, node: Node, label: str, judged: Result, actual: Tensor, group: Collection[int] = ()) -> None:
        entry, sizes = self._entry(node, label, label, {}, group), "x".join(map(str, actual.shape)) or "1"
        case = {"layer": label, "name": entry.name, "actual": FROM_MODEL}
        if actual.filed and self._dump_lasts:
            case["actual"] = actual.filed.spec
        what = f"{len(group)} operators together" if len(group) > 1 else node.kind
        own = {"name": entry.name, "case": case, "ran": Ran("none", "the actual file"), "reproduce": entry.reproduce}
        result = replace(judged, **own, outline=f"{what}, output {sizes} {actual.dtype}")  # type: ignore[arg-type]
        self._entries.append(entry._replace(settled=result))
