"""Reduce a failing case to the smallest one that still fails."""

import time
from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeAlias

from graph_validate.case.acl_spellings import flatten_set
from graph_validate.case.describe import command
from graph_validate.case.load import load_case
from graph_validate.core.errors import InputError
from graph_validate.core.keys import LABEL_KEYS, Keys, names
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import CaseResult, Shrunk
from graph_validate.graph import Graph
from graph_validate.layers.table import find_operator

BUDGET_SECONDS = 60
EVERY_SIZE_BELOW = 18  # a fault may need "no multiple of 4", or one element past a vector of 16
_NO_OUTPUT_CODES = {"crash", "timeout", "exception", "wrong-shape", "wrong-type"}
Kind: TypeAlias = tuple[str, set[str]]


def _smaller(value: Any, simplest: Any) -> list[Any]:
    """Return the values that are nearer to the simplest, the simplest first."""
    if isinstance(value, list):  # a shape: it may lose an axis, and each of its sizes shrinks to `simplest`
        shorter = [value[:at] + value[at + 1 :] for at in range(len(value)) if len(value) > 1]
        thinner = [
            [*value[:at], size, *value[at + 1 :]] for at, old in enumerate(value) for size in _smaller(old, simplest)
        ]
        return shorter + thinner
    if value == simplest:
        return []
    if isinstance(value, bool) or not isinstance(value, int) or value < simplest:
        return [simplest]
    steps = {value - (value >> shift) for shift in range(1, value.bit_length())}
    return sorted(size for size in {*range(simplest, EVERY_SIZE_BELOW), *steps} if simplest <= size < value)


def _kind(result: CaseResult) -> Kind:
    """Return the kind of a failure: a smaller case that crashes is another bug than one with a wrong value."""
    return result.verdict, {finding.code for finding in result.findings} & _NO_OUTPUT_CODES


class _Shrinker:
    def __init__(self, params: ExampleParams) -> None:
        self.params, self._operator = params, find_operator(params.layer.operator)
        self._deadline, self._tried = time.monotonic() + BUDGET_SECONDS, dict[str, Kind]()

    def _keys(self, params: ExampleParams) -> dict[str, Any]:
        keys = flatten_set(params.case_keys())
        return {name: value for name, value in keys.items() if name not in ("layer", *names(LABEL_KEYS))}

    def _attempt(self, keys: Keys, change: Keys) -> tuple[ExampleParams, Kind] | None:
        """Run the case with a change. A key that is implied by the others, before or after, follows the change."""
        changed, declared = {**keys, **change}, self._operator.all_keys
        followers = {name for name in keys if declared[name].implied(keys) and name not in change}
        free = {
            name: value
            for name, value in changed.items()
            if name not in followers and not declared[name].implied(changed)
        }
        return self._run(self._operator.name, free)

    def _run(self, layer: str, keys: Keys) -> tuple[ExampleParams, Kind] | None:
        try:
            case = load_case(layer, keys)
        except InputError:
            return None
        if (line := command(case.params)) not in self._tried:
            if time.monotonic() > self._deadline:
                return None
            self._tried[line] = _kind(Graph(case).run().result(diagnose=False))
        return case.params, self._tried[line]

    def _neighbours(self, name: str, nearest_only: bool = False) -> Iterator[tuple[ExampleParams, Kind]]:
        keys = self._keys(self.params)
        values = _smaller(keys[name], self._operator.simplest[name]) if name in keys else []
        for value in values[-1:] if nearest_only else values:
            changes = list(self._operator.consistent_changes(keys, {name: value}))
            for change in changes[:1] if nearest_only else changes:
                if (found := self._attempt(keys, change)) and self._keys(found[0]) != keys:
                    yield found

    def _with_fewer_steps(self) -> Iterator[tuple[ExampleParams, Kind]]:
        keys = {name: value for name, value in self._keys(self.params).items() if name != "set"}
        return filter(None, (self._run(name, keys) for name in self._operator.simpler()))

    def shrink(self, failure: Kind) -> None:
        while shorter := next((params for params, kind in self._with_fewer_steps() if kind == failure), None):
            self.params, self._operator = shorter, find_operator(shorter.layer.operator)
        improved = True
        while improved:
            improved = False
            for name in self._operator.simplest:
                if smaller := next((params for params, kind in self._neighbours(name) if kind == failure), None):
                    self.params, improved = smaller, True

    def nearest_pass(self) -> ExampleParams | None:
        neighbours = (found for name in self._operator.simplest for found in self._neighbours(name, nearest_only=True))
        every = chain(neighbours, self._with_fewer_steps())
        return next((params for params, (verdict, _) in every if verdict == "pass"), None)


def shrink(params: ExampleParams, failure: CaseResult) -> Shrunk:
    shrinker = _Shrinker(params)
    shrinker.shrink(_kind(failure))
    nearest = shrinker.nearest_pass()
    return Shrunk(shrinker.params.case_keys(), command(shrinker.params), command(nearest) if nearest else None)
