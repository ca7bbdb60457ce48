"""A case before its tensors are read. It is small, so a run can hold many and load one at a time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graph_validate.case import Case, load_case
from graph_validate.errors import InputError
from graph_validate.result import Result


class Entry(NamedTuple):
    name: str
    layer: str
    keys: Mapping[str, Any]
    defaults: Mapping[str, Any] | None = None
    file: Path | None = None  # the suite that it comes from
    settled: Result | None = None  # for an entry that is only listed, such as an operator that is none of our layers
    reproduce: str | None = None  # a better command than the layer's own

    def load(self) -> Case:
        try:
            return load_case(
                self.layer, {**self.keys, "name": self.name}, self.defaults, self.file and self.file.parent
            )
        except InputError as error:
            raise self.located(error) from None

    def located(self, error: InputError) -> InputError:
        return InputError(f"{self.file}: case {self.name!r}: {error}") if self.file else error
