"""Make sure before a run that everything it will write can be written, and is none of its inputs."""

import os

from graph_validate.core.errors import InputError
from graph_validate.core.params import TENSOR_KEYS, ExampleParams
from graph_validate.files.debug_record import record_path
from graph_validate.files.locate import split_spec
from graph_validate.files.write import check_writable, identity


class Outputs:
    def __init__(self) -> None:
        self._inputs: dict[object, str] = {}
        self._outputs: dict[object, tuple[str, str]] = {}

    def reads(self, path: str | os.PathLike[str]) -> None:
        self._inputs[identity(os.fspath(path))] = os.path.realpath(path)

    def writes(self, path: str, what: str) -> None:
        _, other = self._outputs.setdefault(identity(path), (path, what))
        if other != what and path != os.devnull:
            raise InputError(f"{other} and {what} would both write {path}. Give each its own file.")

    def add_case(self, params: ExampleParams) -> None:
        specs = [params.value(name) for name in (*TENSOR_KEYS, "kernel")] + [
            params.target if ":" in params.target else None
        ]
        for spec in specs:
            if isinstance(spec, str):
                self.reads(split_spec(spec)[0])
        if params.dump_dir:
            name = params.name if params.layer_name is None else params.layer_name
            self.writes(record_path(params.dump_dir, name), f"the Debug record of {params.name!r}")

    def refuse_input(self, path: str) -> None:
        if identity(path) in self._inputs:
            raise InputError(f"{path} is an input of this run, and is not written over. Choose another path.")

    def fills(self, folder: str) -> None:
        """A folder of saved cases. Which ones will be written is not known before the run."""
        inside = os.path.join(os.path.realpath(folder), "")
        for path in self._inputs.values():
            subfolder, name = os.path.split(path.removeprefix(inside))
            if path.startswith(inside) and subfolder and name.partition(".")[0] in (*TENSOR_KEYS, "output"):
                self.refuse_input(path)

    def check(self) -> None:
        for path, _ in self._outputs.values():
            self.refuse_input(path)
        for path, _ in self._outputs.values():
            check_writable(path)
        for path, what in self._outputs.values():
            if os.path.isdir(path):  # made just now, for another of them
                raise InputError(f"{what} names {path}, which another output needs as a folder. Choose another path.")
