"""Write tensors with a suite file that uses them: --save for a failure, --export for a run elsewhere."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tomli_w

from graph_validate.core.dtypes import Array
from graph_validate.core.keys import TARGET_KEYS
from graph_validate.core.params import ARRAY, Case
from graph_validate.core.tensors import Tensors
from graph_validate.files.locate import split_spec
from graph_validate.files.owned import OwnedFolder
from graph_validate.files.write import portable
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import find_operator
from graph_validate.reference.expected import rounded_output
from graph_validate.reference.formulas.sampling import WIDE_SHARE
from graph_validate.report.result import Result
from graph_validate.suite.stand_alone import stand_alone_files
from graph_validate.targets.table import find_target
from graph_validate.targets.user.folder import PARAMETER_FILE, header_files, parameter_file, raw_files
from graph_validate.verify.checks import Judgement
from graph_validate.verify.judge import judge_again, judge_each
from graph_validate.verify.passes import PassData, all_runs, passes_for

SUITE_NAME = "suite.toml"
LONGEST_FOLDER_NAME = 80  # leaves room for the rest of a path, on any system
LONGEST_LIST = 4096  # scales in one key. More would soon bring a suite file past its size limit
_RUN_KEYS = ("target", *TARGET_KEYS)


def _subfolders(names: Iterable[str]) -> Iterator[str]:
    """Yield a folder name for each case, which cannot lead out of the folder or equal another, ignoring case."""
    taken = {SUITE_NAME}
    for name in names:
        base = candidate = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[:LONGEST_FOLDER_NAME].strip(".") or "case"
        number = 1
        while candidate.lower() in taken:
            number += 1
            candidate = f"{base}~{number}"
        taken.add(candidate.lower())
        yield candidate


class Bundle:
    def __init__(self, folder: str, names: Sequence[str], refuse_input: Callable[[str], None], form: str) -> None:
        """`names` are the names of the run's cases, and `form` is the value of --export-format. Raises InputError."""
        self._folder, self.suite_path = OwnedFolder(folder, refuse_input), os.path.join(folder, SUITE_NAME)
        self._form, self._suffix = form, "npy" if form == "npy" else "bin"
        self.awaited: dict[str, None] = {}  # the names of the files that the user is to write
        self._subfolders, self._tables = dict(zip(names, _subfolders(names), strict=True)), list[str]()
        self._folder.check((SUITE_NAME, *self._subfolders.values()))

    def __len__(self) -> int:
        return len(self._tables)

    def _save(self, name: str, array: Array) -> None:
        with self._folder.new_file(name) as file:
            np.save(file, portable(array))

    def _copy(self, spec: str, stem: str) -> str:
        path, name = split_spec(spec)
        relative = stem + re.sub(r"[^\w.]", "", os.path.splitext(path)[1], flags=re.ASCII)
        with open(path, "rb") as source, self._folder.new_file(relative) as copy:
            shutil.copyfileobj(source, copy)
        return relative if name is None else f"{relative}:{name}"

    def _table(self, case: Case, data: PassData, folder: str) -> dict[str, Any]:
        operator, keys = find_operator(case.params.layer.operator), data.params.case_keys(with_scales=True)
        kept = [
            name for name in operator.all_keys if name not in (*operator.file_keys, "awaits") and "-range-" not in name
        ]
        table = {name: keys[name] for name in ("layer", "set", *kept) if name in keys}
        tensors, order_keys = {**case.files, **data.tensors}, {role.name: role.order_key for role in operator.roles}
        for key, name in operator.file_keys.items():
            if name in case.rounding and not case.rounding[name].lossless and keys[key] != ARRAY:
                table[key] = self._copy(keys[key], f"{folder}/{name}")  # how it was rounded is a part of its limit
            elif name in tensors:
                table[key] = f"{folder}/{name}.npy"
                table.pop(order_keys.get(name) or "", None)
                self._save(table[key], tensors[name])
        for name, values in data.params.layer.scale_keys().items():
            if isinstance(values, tuple) and len(values) > LONGEST_LIST:
                table[name] = f"{folder}/{name}.npy"
                self._save(table[name], np.array(values))
        return table | {"pass": data.name}

    def _write_for_a_program(self, data: PassData, folder: str) -> None:
        writers = {"raw": raw_files, "c": header_files}
        files = (
            writers[self._form](data.params, data.tensors)
            if self._form in writers
            else [(PARAMETER_FILE, parameter_file(data.params))]
        )
        self._write(folder, files)

    def _write(self, folder: str, files: Iterable[tuple[str, bytes]]) -> None:
        for name, content in files:
            with self._folder.new_file(f"{folder}/{name}") as file:
                file.write(content)

    def _add(self, table: dict[str, Any]) -> None:
        self._tables.append("[[case]]\n" + tomli_w.dumps(table).replace("\n[set]\n", "\n[case.set]\n"))

    def save(self, case: Case, data: PassData, outputs: Tensors) -> None:
        """Write the failing pass, to be run again on the same target."""
        folder = self._subfolders[case.params.labels.name]
        self._add(self._table(case, data, folder))
        for name, output in outputs.items():
            self._save(f"{folder}/{name}.npy", output)
        if find_target(case.params.run.target).writes_models and "actual" not in case.files:
            self._write(folder, stand_alone_files(case, data, outputs))

    def _awaited(self, case: Case) -> dict[str, str]:
        """Return the file name of each output by its key, and add the names to `awaited`."""
        layer = case.params.layer
        files = {layer.output_key("actual", name): f"{name}.{self._suffix}" for name in layer.outputs}
        self.awaited |= dict.fromkeys(files.values())
        return files

    def export(self, case: Case) -> None:
        """Write every run of every pass, each awaiting the output that the user computes elsewhere."""
        name, operator = case.params.labels.name, find_operator(case.params.layer.operator)
        folder, tables, proof = self._subfolders[name], [], None
        awaited = self._awaited(case)
        without_output = case._replace(
            files={key: array for key, array in case.files.items() if key not in awaited},
            rounding={key: rounding for key, rounding in case.rounding.items() if key not in awaited},
        )
        for chosen in passes_for(operator.passes, case):
            for number, data in enumerate(all_runs(case, chosen), 1):
                run = f"{chosen.name}-{number}"
                table = self._table(without_output, data, f"{folder}/{run}")
                table |= {"name": f"{name}/{run}"} | {key: f"{folder}/{run}/{file}" for key, file in awaited.items()}
                self._write_for_a_program(data, f"{folder}/{run}")
                blind = not chosen.proves or _is_blind(operator, case, data)
                proof = proof or (None if blind else table["name"])
                tables.append((table, blind))
        for table, blind in tables:
            backing = {"backed-by": proof} if blind and proof else {}
            self._add({name: value for name, value in table.items() if name not in _RUN_KEYS} | backing)

    def add_case(self, case: Case) -> None:
        """Write a case whose tensors are all given. It runs on a target, unless the user brings its output."""
        data = PassData("user", case.params, {role: case.files[role] for role in case.params.layer.inputs})
        folder = self._subfolders[case.params.labels.name]
        table = self._table(case, data, folder)
        del table["pass"]
        self._write_for_a_program(data, folder)
        self._add(table if "actual" in table else table | {"awaits": f"{folder}/{self._awaited(case)['actual']}"})

    def add_by_model(self, result: Result) -> None:
        """Write a case that is none of our layers. It has no tensors of its own, so it names its model and its dump."""
        self._add(result.case)

    def finish(self) -> None:
        with self._folder.new_file(SUITE_NAME) as file:
            file.write("\n".join(self._tables).encode(errors="replace"))
        self._folder.commit()


def _is_blind(operator: Operator, case: Case, data: PassData) -> bool:
    """Whether even the right output would prove nothing."""
    parts = {name: data.params.layer.only(name) for name in data.params.layer.outputs}
    right = {name: rounded_output(operator.expected, layer, data.tensors) for name, layer in parts.items()}
    runs = list(judge_each(operator, case, data, "actual", right))
    return any(run.doubt or _is_wide_in_f16(operator, case, run) for run in runs)


def _is_wide_in_f16(operator: Operator, case: Case, run: Judgement) -> bool:
    """Whether the limits for f16 sums, which the kernel may need, would pass an output off by WIDE_SHARE."""
    if run.data.params.accumulator(ours=False) != "f16" or run.output.dtype != np.float16:
        return False
    with np.errstate(all="ignore"):
        half = run._replace(standard=run.standard._replace(accumulator="f16"), tiles=())
        return not judge_again(operator, case, half, run.output * np.float16(1 + WIDE_SHARE)).report.failed
