"""Write tensors with a suite file that uses them: --save for a failure, --export for a run elsewhere."""

import os
import re
import shutil
from collections.abc import Callable
from typing import Any

import tomli_w

from graph_validate.case.describe import case_keys
from graph_validate.case.load import Case
from graph_validate.core.dtypes import Array
from graph_validate.core.params import RANGE_KEYS, TARGET_KEYS, TENSOR_KEYS
from graph_validate.files.locate import split_spec
from graph_validate.files.write import atomic_file, save_npy
from graph_validate.reference.expected import rounded_output
from graph_validate.reference.patches import from_pixels
from graph_validate.verify.judge import judge
from graph_validate.verify.passes import PassData, all_repeats, pass_names
from graph_validate.verify.tally import PROVING_PASSES

SUITE_NAME = "suite.toml"
_RUN_KEYS = ("target", *TARGET_KEYS)
_ORDER_KEYS = {"input": "input-layout", "weights": "weights-layout"}


class Bundle:
    def __init__(self, folder: str, refuse_inputs: Callable[[str], None]) -> None:
        """`refuse_inputs` raises if a path is one of the run's inputs."""
        self.folder, self._refuse_inputs = folder, refuse_inputs
        self.suite_path = os.path.join(folder, SUITE_NAME)
        self._tables: list[str] = []
        self._taken: set[str] = set()

    def __len__(self) -> int:
        return len(self._tables)

    def _subfolder(self, name: str) -> str:
        """A case's name is text, and must neither lead out of the folder nor meet another's, in any case."""
        base = candidate = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:80].strip(".") or "case"
        number = 1
        while candidate.lower() in self._taken or candidate.lower() == SUITE_NAME:
            number += 1
            candidate = f"{base}~{number}"
        self._taken.add(candidate.lower())
        return candidate

    def _path(self, relative: str) -> str:
        path = os.path.join(self.folder, relative)
        self._refuse_inputs(path)
        return path

    def _copy(self, spec: str, stem: str) -> str:
        path, name = split_spec(spec)
        relative = stem + re.sub(r"[^\w.]", "", os.path.splitext(path)[1])
        with open(path, "rb") as source, atomic_file(self._path(relative)) as copy:
            shutil.copyfileobj(source, copy)
        return relative if name is None else f"{relative}:{name}"

    def _table(self, case: Case, data: PassData, folder: str, roles: tuple[str, ...]) -> dict[str, Any]:
        table = {
            name: value for name, value in case_keys(data.params).items() if name not in (*TENSOR_KEYS, *RANGE_KEYS)
        }
        tensors = {**case.files, **data.tensors.by_role()}
        for role in roles:
            spec = case.params.value(role)
            if role in case.rounding and not case.rounding[role].lossless and isinstance(spec, str):
                table[role] = self._copy(spec, f"{folder}/{role}")  # how it was rounded is a part of its limit
            elif role in tensors:
                table[role] = f"{folder}/{role}.npy"
                table.pop(_ORDER_KEYS.get(role, ""), None)
                save_npy(self._path(table[role]), tensors[role])
        return table | {"pass": data.name}

    def _add(self, table: dict[str, Any]) -> None:
        self._tables.append("[[case]]\n" + tomli_w.dumps(table))

    def save(self, case: Case, data: PassData, output: "Array | None") -> None:
        """The failing pass, to be run again on the same target. `output` is [pixel, channel]."""
        folder = self._subfolder(case.params.name)
        self._add(self._table(case, data, folder, TENSOR_KEYS))
        if output is not None:
            save_npy(self._path(f"{folder}/output.npy"), from_pixels(data.params, output))

    def export(self, case: Case) -> None:
        """Every run of every pass, each awaiting the output.npy that the user computes elsewhere."""
        folder, tables, proof = self._subfolder(case.params.name), [], None
        for name in pass_names(case):
            for number, data in enumerate(all_repeats(case, name), 1):
                run = f"{name}-{number}"
                table = self._table(case, data, f"{folder}/{run}", ("input", "weights", "bias", "reference"))
                table |= {"name": f"{case.params.name}/{run}", "actual": f"{folder}/{run}/output.npy"}
                blind = _is_blind(case, data)
                proof = proof or (table["name"] if not blind and name in PROVING_PASSES else None)
                tables.append((table, blind))
        for table, blind in tables:
            backing = {"backed-by": proof} if blind and proof else {}
            self._add({name: value for name, value in table.items() if name not in _RUN_KEYS} | backing)

    def add_case(self, case: Case) -> None:
        """A case whose tensors are all given, to be run on a target."""
        data = next(all_repeats(case, "user"))
        table = self._table(case, data, self._subfolder(case.params.name), TENSOR_KEYS)
        del table["pass"]
        self._add(table)

    def finish(self) -> None:
        with atomic_file(self._path(SUITE_NAME)) as file:
            file.write("\n".join(self._tables).encode(errors="replace"))


def _is_blind(case: Case, data: PassData) -> bool:
    """Whether even the right output would prove nothing."""
    return judge(case, data, "actual", rounded_output(data.params, data.tensors)).blind is not None
