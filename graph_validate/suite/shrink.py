"""Reduce a failing case to the smallest one that still fails."""

import time
from collections.abc import Iterator
from typing import Any

from graph_validate.case.describe import case_keys, command
from graph_validate.case.load import Case, load_case
from graph_validate.core.errors import InputError
from graph_validate.core.params import LABEL_KEYS, PAD_KEYS, ExampleParams
from graph_validate.core.results import Result, Shrunk
from graph_validate.validation import run_case

BUDGET_SECONDS = 60
Keys = dict[str, Any]
# "Simpler" means nearer to these, one key at a time, and the earlier keys first.
SIMPLEST: Keys = {
    "batch": 1,
    "activation": "none",
    "groups": 1,
    "channels": 1,
    "ofm": 1,
    "num-outputs": 1,
    "depth-multiplier": 1,
    "height": 1,
    "width": 1,
    "block-size": 1,
    "dilation-y": 1,
    "dilation-x": 1,
    "stride-y": 1,
    "stride-x": 1,
    "weights-height": 1,
    "weights-width": 1,
    "padding-mode": "valid",
    **dict.fromkeys(PAD_KEYS, 0),
    "no-bias": True,
    "per-channel": False,
    "weights-as-inputs": False,
    "layout": "nhwc",
}
# These are valid only in step with each other.
_TOGETHER = (("weights-height", "height"), ("weights-width", "width"))
_STOPPAGES = {"crash", "timeout", "exception", "wrong-shape", "wrong-type"}


def _smaller(value: Any, simplest: Any) -> list[Any]:
    if value == simplest:
        return []
    if isinstance(value, bool) or not isinstance(value, int):
        return [simplest]
    # Every small value, since a fault may need "not a multiple of 4"; then ever smaller steps down.
    steps = {value - (value >> shift) for shift in range(1, value.bit_length())}
    return sorted(size for size in {*range(simplest, 18), *steps} if simplest <= size < value)


def _changes(keys: Keys, name: str) -> Iterator[Keys]:
    for value in _smaller(keys[name], SIMPLEST[name]):
        yield {name: value}
        for first, second in _TOGETHER:
            if name == first:
                yield {name: value, second: keys[second] - keys[name] + value}
        if name == "block-size":
            yield {name: value} | {side: keys[side] // keys[name] * value for side in ("height", "width")}


def _load(keys: Keys) -> Case | None:
    keys = {name: value for name, value in keys.items() if name not in PAD_KEYS or keys["padding-mode"] == "manual"}
    if isinstance(keys.get("weights-scale"), list):
        outputs = keys.get("ofm") or keys.get("num-outputs") or keys["channels"] * keys["depth-multiplier"]
        keys["weights-scale"] = keys["weights-scale"][: outputs if keys["per-channel"] else 1]
    try:
        return load_case(keys.pop("layer"), keys)
    except InputError:
        return None


def _kind(result: Result) -> tuple[str, set[str]]:
    """A smaller case that crashes is another bug than one that computes a wrong value."""
    return result.verdict, {finding.code for finding in result.findings} & _STOPPAGES


def shrink(params: ExampleParams, failure: Result) -> Shrunk:
    deadline, tried = time.monotonic() + BUDGET_SECONDS, dict[str, tuple[str, set[str]]]()

    def attempt(keys: Keys) -> tuple[ExampleParams, tuple[str, set[str]]] | None:
        case = _load(keys)
        if case is None or (command(case.params) not in tried and time.monotonic() > deadline):
            return None
        if (line := command(case.params)) not in tried:
            tried[line] = _kind(run_case(case).result(diagnose=False))
        return case.params, tried[line]

    def keys_of(found: ExampleParams) -> Keys:
        return {name: value for name, value in case_keys(found).items() if name not in LABEL_KEYS}

    improved = True
    while improved:
        improved = False
        for name in [name for name in SIMPLEST if name in keys_of(params)]:
            keys = keys_of(params)
            for change in _changes(keys, name):
                found = attempt(keys | change)
                if found and found[1] == _kind(failure) and keys_of(found[0]) != keys:
                    params, improved = found[0], True
                    break
    keys = keys_of(params)
    neighbours = (
        keys | {name: value} for name in SIMPLEST if name in keys for value in _smaller(keys[name], SIMPLEST[name])[-1:]
    )
    passing = (found[0] for found in map(attempt, neighbours) if found and found[1][0] == "pass")
    nearest = next(passing, None)
    return Shrunk(case_keys(params), command(params), command(nearest) if nearest else None)
