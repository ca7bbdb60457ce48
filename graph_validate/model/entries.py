"""Turn the operators of a .tflite model into cases."""

import atexit
import os
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graph_validate.case.describe import shell_command
from graph_validate.core.errors import InputError
from graph_validate.devices.cache import cache_folder, digest
from graph_validate.devices.child import scratch_folder
from graph_validate.files.formats import read_head
from graph_validate.files.locate import absolute_spec, split_spec
from graph_validate.files.write import atomic_file, check_writable
from graph_validate.model.dumps import Dumps, MissingRecordError
from graph_validate.model.operators import Operator
from graph_validate.suite.entry import Entry
from graph_validate.targets.hosted import HostedBackend


def _operators(path: str, input_spec: str | None, seed: int) -> list[Operator]:
    if read_head(path)[4:8] != b"TFL3":
        raise InputError(f"{path} is not a .tflite model: it lacks the TFL3 mark.")
    reader = HostedBackend("graph_validate.model.tflite", path, advice="Is the model damaged?")
    try:
        operators: list[Operator] = reader.set_up("operators", input_spec, seed)
    finally:
        reader.close()
    if not operators:
        raise InputError(f"{path} has no operators.")
    return operators


def _tensor_folder() -> str:
    """In the cache, where the tensors outlive the run, so that a case in the report can be run again."""
    folder = str(cache_folder() / "models")
    try:
        check_writable(os.path.join(folder, "probe"))
    except InputError:
        folder = scratch_folder()
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _stored(operator: Operator, folder: str) -> dict[str, str]:
    """Named by content, and each tensor apart, so that runs with other inputs share the weights."""
    specs = {}
    for role, tensor in operator.tensors.items():
        specs[role] = os.path.join(folder, f"{digest(str((tensor.shape, tensor.dtype)), tensor.tobytes())}.npy")
        with atomic_file(specs[role]) as file:
            np.save(file, tensor)
    return specs


def _listed(name: str, operator: Operator, verdict: str, reason: str, command: str) -> Entry:
    return Entry(name, operator.layer, {}, reproduce=command).without_running(verdict, reason)


def _entries(
    operators: list[Operator], dumps: Dumps | None, keys: Mapping[str, Any], words: list[str]
) -> Iterator[Entry]:
    folder = _tensor_folder()
    for operator in operators:
        own = {**operator.keys, **_stored(operator, folder), **keys}
        for inference in range(dumps.inferences if dumps and not operator.refusal else 1):
            name = f"{operator.name}#{inference + 1}" if inference else operator.name
            command = shell_command([*words, "--filter", name])
            if operator.refusal:
                yield _listed(name, operator, "unsupported", operator.refusal, command)
                continue
            try:
                yield Entry(
                    name, operator.layer, dumps.case_keys(operator, own, inference) if dumps else own, reproduce=command
                )
            except MissingRecordError as error:
                yield _listed(name, operator, "error", str(error), command)


def model_entries(
    file: str, input_spec: str | None, dumps: str | None, keys: Mapping[str, Any]
) -> tuple[list[Entry], list[str]]:
    """The cases, and the files that they come from."""
    if dumps is not None and input_spec is not None:
        raise InputError("--dumps holds the input that each layer got, so --input would be ignored. Drop one of them.")
    path = absolute_spec(file, None)
    input_spec, dumps = (spec and absolute_spec(spec, None) for spec in (input_spec, dumps))
    operators = _operators(path, input_spec, keys.get("seed", 0))
    records = Dumps(dumps, operators) if dumps else None
    flags = {"input": input_spec, "dumps": dumps, **keys}
    words = ["model", path, *(f"--{name}={value}" for name, value in flags.items() if value is not None)]
    reads = [path, *(records.files if records else ()), *([split_spec(input_spec)[0]] if input_spec else ())]
    return list(_entries(operators, records, keys, words)), reads
