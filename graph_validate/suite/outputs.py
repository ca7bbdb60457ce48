"""Make sure before a run that everything it will write can be written, and is none of its inputs."""

import os
import shlex

import numpy as np

from graph_validate.core.errors import InputError
from graph_validate.core.params import ExampleParams
from graph_validate.files.debug_record import DebugRecord, record_path
from graph_validate.files.locate import split_spec
from graph_validate.files.write import check_writable, identity
from graph_validate.layers.table import find_operator
from graph_validate.targets.table import EXEC, PROGRAM, PYTHON, find_target


def planned_record(params: ExampleParams) -> DebugRecord | None:
    """Return the Debug record that the case will write, as yet without its tensor."""
    record = find_operator(params.layer.operator).record
    return record(params, np.zeros(0)) if record else None


class Outputs:
    def __init__(self) -> None:
        self._inputs: set[object] = set()
        self._outputs: dict[object, tuple[str, str]] = {}

    def reads(self, path: str | os.PathLike[str]) -> None:
        self._inputs.add(identity(os.fspath(path)))

    def writes(self, path: str, what: str) -> None:
        _, other = self._outputs.setdefault(identity(path), (path, what))
        if other != what and path != os.devnull:
            raise InputError(f"{other} and {what} would both write {path}. Give each its own file.")

    def add_case(self, params: ExampleParams) -> None:
        target, code = find_target(params.run.target), ["adapter"]
        for path in (
            *params.run.kernels,
            *(shlex.split(params.run.target.removeprefix(EXEC)) if target is PROGRAM else ()),
        ):
            if os.path.isabs(path):
                self.reads(path)
        if target is PYTHON:
            code.append("target")
        for path in (operator := find_operator(params.layer.operator)).files:
            self.reads(path)
        for name in (*operator.file_keys, *code):
            if name in params.keys:
                self.reads(split_spec(params.keys[name])[0])
        if (record := planned_record(params)) and record.folder:
            self.writes(record_path(record.folder, record.name), f"the Debug record of {params.labels.name!r}")

    def is_input(self, path: str) -> bool:
        return identity(path) in self._inputs

    def refuse_input(self, path: str) -> None:
        if self.is_input(path):
            raise InputError(f"{path} is an input of this run, and is not written over. Choose another path.")

    def check(self) -> None:
        for path, _ in self._outputs.values():
            self.refuse_input(path)
        for path, _ in self._outputs.values():
            check_writable(path)
        for path, what in self._outputs.values():
            if os.path.isdir(path):  # made just now, for another of them
                raise InputError(f"{what} names {path}, which another output needs as a folder. Choose another path.")
