"""Write a failure on a library as a model and a script, for a report to those who make the library."""

import io
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import KernelError, TargetError, UnsupportedError
from graph_validate.core.params import Case
from graph_validate.layers.table import find_operator
from graph_validate.targets import session
from graph_validate.targets.base import StandAlone
from graph_validate.targets.hosted import HostedBackend
from graph_validate.targets.library import in_layout, reordered
from graph_validate.verify.compare import errors_of
from graph_validate.verify.judge import standard_for
from graph_validate.verify.limits import expected_tiles
from graph_validate.verify.passes import PassData

SCRIPT = '''"""Runs {file_name} on inputs.npz, and exits with 1 if a value is off by more than rounding allows."""

import os
import sys

import numpy as np
{code}

os.chdir(os.path.dirname(os.path.abspath(__file__)))
outputs, expected, failed = run("{file_name}", dict(np.load("inputs.npz"))), np.load("expected.npz"), False
for name, place in {places!r}.items():
    right, limit, found = expected[name], expected[name + "-limit"], np.asarray(outputs[place], float)
    if found.size != right.size:
        sys.exit(f"{{name}} has shape {{found.shape}}, and should have {{right.shape}}")
    found = found.reshape(right.shape)
    with np.errstate(all="ignore"):
        agrees = (found == right) | np.isnan(limit) | (np.isnan(right) & ~np.isfinite(found))
        error = np.where(agrees, 0, np.nan_to_num(abs(found - right), nan=np.inf, posinf=np.inf))
    wrong, worst = error > limit, np.where(error > limit, error, 0).argmax()
    print(f"{{name}}: {{wrong.sum()}} of {{wrong.size}} values are wrong; the largest error is {{error.max():.3g}}")
    if wrong.any():
        at = tuple(map(int, np.unravel_index(worst, right.shape)))
        print(f"  at {{at}} it has {{found[at]:.9g}}, and should have {{right[at]:.9g}} within {{limit[at]:.3g}}")
        failed = True
sys.exit(int(failed))
'''


def _archive(arrays: Mapping[str, Array]) -> bytes:
    np.savez(file := io.BytesIO(), **cast(Any, arrays))
    return file.getvalue()


def _expected(case: Case, data: PassData, output: "Array | None") -> tuple[Array, Array]:
    """Return the right values and their limits.

    A limit is NaN where a value is not judged or has several right forms.
    """
    operator, spec = find_operator(case.params.layer.operator), data.params.layer.output
    found = np.zeros(spec.matrix_shape, spec.dtype) if output is None else spec.as_matrix(output)
    values, limits = np.empty(spec.matrix_shape), np.empty(spec.matrix_shape)
    with np.errstate(all="ignore"):
        for tile in expected_tiles(operator, case, data, standard_for(operator, case, data, "target"), found):
            masks = (each for each in (tile.undefined, tile.may_overflow) if each is not None)
            errors, _ = errors_of(data.params.layer, tile, found[tile.rows, tile.columns].astype(np.float64))
            is_accepted_nan = np.isnan(tile.value) & (errors == 0)  # a clamp may turn it into one of its ends
            is_open = sum(masks, is_accepted_nan | (np.isinf(tile.value.astype(spec.dtype)) != np.isinf(tile.value)))
            values[tile.rows, tile.columns] = tile.value
            limits[tile.rows, tile.columns] = np.where(is_open, np.nan, tile.bound)
    return spec.from_matrix(values), spec.from_matrix(limits)


def stand_alone_files(case: Case, data: PassData, outputs: Mapping[str, Array]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file. Tensors are in the library's own layout."""
    try:
        host = cast(HostedBackend, session.backend_for(data.params.run))
        alone: StandAlone = host.set_up("stand_alone", data.params, data.tensors)
    except (KernelError, TargetError, UnsupportedError) as error:  # as where only a farm's workers have the library
        yield "reproduce.txt", f"No model and no script could be written. {error}\n".encode(errors="replace")
        return
    expected, places = {}, {}
    for name, (places[name], spec) in alone.results.items():
        for key, tensor in zip(
            (name, f"{name}-limit"), _expected(case, data.only(name), outputs.get(name)), strict=True
        ):
            expected[key] = reordered(tensor.reshape(spec.shape), spec.axes, in_layout(spec, alone.layout).axes)
    yield alone.file_name, alone.model
    yield "inputs.npz", _archive(alone.feeds)
    yield "expected.npz", _archive(expected)
    yield "reproduce.py", SCRIPT.format(file_name=alone.file_name, code=alone.code, places=places).encode()
