"""Find the input and the output of each operator in Arm NN's Debug output."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError
from graph_validate.files.debug_log import record_names
from graph_validate.files.formats import log_encoding, read_head, reading
from graph_validate.model.operators import Operator
from graph_validate.reference.bounds import clamp_limits

# Kind:SUBGRAPH:OPERATOR, and for a fused activation, which is a layer of its own there, its name after that.
_OPERATOR_NAME = re.compile(r"\w+:0:(\d{1,9})(?::([A-Z0-9_]+))?")


class MissingRecordError(Exception):
    pass


class Dumps:
    def __init__(self, path: str, operators: Sequence[Operator]) -> None:
        self._operators = operators
        self._specs: dict[tuple[int | str, bool], list[str]] = defaultdict(list)  # one for each inference
        with reading(path):
            names = (
                sorted(entry.path for entry in os.scandir(path) if entry.is_file() and entry.stat().st_size)
                if os.path.isdir(path)
                else [path]
            )
        self.files = [name for name in names if self._index(name)]
        if not any(isinstance(place, int) for place, _ in self._specs):
            raise InputError(
                f"{path} holds no Debug record of a model's operator, such as Conv2D:0:4. "
                "Run Arm NN with its Debug option on, and give its standard output or its folder of .numpy files."
            )
        self._separate_activations = any(activated for _, activated in self._specs)
        self.inferences = max(len(specs) for (place, _), specs in self._specs.items() if isinstance(place, int))

    def _index(self, path: str) -> bool:
        encoding = log_encoding(path, read_head(path))
        seen: dict[str, int] = defaultdict(int)
        for name in record_names(path, encoding) if encoding else ():
            seen[name] += 1
            match = _OPERATOR_NAME.fullmatch(name)
            self._specs[(int(match[1]), bool(match[2])) if match else (name, False)].append(
                f"{path}:{name}#{seen[name]}"
            )
        return bool(seen)

    def _spec(self, place: int | str, activated: bool, inference: int, what: str) -> str:
        specs = self._specs.get((place, activated), [])
        if inference >= len(specs):
            raise MissingRecordError(
                f"The dump has no record of its {what}. Is the log cut short, or of another model?"
            )
        return specs[inference]

    def _has_activation_record(self, operator: Operator) -> bool:
        return operator.activation != "NONE" and self._separate_activations

    def _input(self, operator: Operator, inference: int) -> str:
        origin = operator.origin
        if isinstance(origin, int):
            return self._spec(origin, self._has_activation_record(self._operators[origin]), inference, "input")
        others = [place for place, _ in self._specs if isinstance(place, str)]
        return self._spec(others[0] if origin not in others and len(others) == 1 else origin, False, inference, "input")

    def case_keys(self, operator: Operator, keys: dict[str, Any], inference: int) -> dict[str, Any]:
        """Each layer is judged on the input that it really got, so a fault is not blamed on the layers after it."""
        keys = keys | {"input": self._input(operator, inference)}
        sums = keys | {"actual": self._spec(operator.number, False, inference, "output")}
        if not self._has_activation_record(operator):
            return sums
        activated = keys | {"actual": self._spec(operator.number, True, inference, "activation")}
        # The record before the activation shows more, so it is judged unless the activation itself is wrong.
        before, after = load_case(operator.layer, sums), load_case(operator.layer, activated)
        low, high = clamp_limits(after.params.layer)
        clamped = before.files["actual"].astype(np.float64).clip(low, high)
        right = np.allclose(
            after.files["actual"], clamped, 0, high % 1 if after.params.layer.quantised else 0, equal_nan=True
        )
        return sums | {"activation": "none"} if right else activated
