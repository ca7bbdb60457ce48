"""A case before its tensors are read. It is small, so a run can hold many and load one at a time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graph_validate.case.acl_spellings import our_name
from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError
from graph_validate.core.params import Case
from graph_validate.core.results import Finding, Place, Ran
from graph_validate.files.locate import absolute_spec, split_spec
from graph_validate.files.shelf import Shelved
from graph_validate.layers.table import BUILT_IN_SUITES, all_file_keys
from graph_validate.report.result import Result
from graph_validate.suite.in_model import InModel


class Entry(NamedTuple):
    name: str
    layer: str
    keys: Mapping[str, Any]
    defaults: Mapping[str, Any] | None = None
    file: Path | None = None  # the suite that it comes from
    settled: Result | None = None  # for an entry that is only listed, such as an operator that is none of our layers
    reproduce: str | None = None  # a better command than the layer's own
    in_model: InModel | None = None
    passed: Result | None = None  # its result from a search, so that it need not be judged again

    @property
    def place(self) -> Place | None:
        return self.in_model.place if self.in_model else None

    @property
    def is_built_in(self) -> bool:
        return self.file is not None and self.file.parent == BUILT_IN_SUITES

    def has(self, key: str) -> bool:
        return any(our_name(name) == key for name in (*self.keys, *(self.defaults or ())))

    def load(self) -> Case:
        keys = {name: value.get() if isinstance(value, Shelved) else value for name, value in self.keys.items()}
        try:
            return load_case(self.layer, keys | {"name": self.name}, self.defaults, self.file and self.file.parent)
        except InputError as error:
            raise self.located(error) from None

    def paths(self) -> list[str]:
        """Return the files that the case reads, without reading them."""
        if self.file is None:
            return []
        tables, keys = (self.defaults or {}, self.keys), (*all_file_keys(), "kernel", "adapter", "target")
        values = [value for table in tables for name, value in table.items() if our_name(name) in keys]
        specs = [spec for value in values for spec in (value if isinstance(value, list | tuple) else [value])]
        return [str(self.file), *(split_spec(absolute_spec(str(spec), self.file.parent))[0] for spec in specs)]

    def without_running(self, verdict: str, reason: str, code: str | None = None) -> "Entry":
        case, command = {"layer": self.layer, "name": self.name}, self.reproduce or ""
        result = Result(
            self.name, verdict, case, Ran("none"), command, [Finding(code or verdict, reason)], outline=self.layer
        )
        return self._replace(settled=result)

    def located(self, error: InputError) -> InputError:
        return InputError(f"{self.file}: case {self.name!r}: {error}") if self.file else error
