"""Find a formula in a user's Python file or module."""

import os
import runpy
import sys
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any

from graph_validate.core.errors import InputError, TargetError, did_you_mean
from graph_validate.formulas.declaration import Formula
from graph_validate.formulas.tracing import placed


def _names_in(source: str) -> dict[str, Any]:
    """Run a file or import a module, and return its globals.

    As for a script, a file's neighbours can be imported. What it prints goes to stderr, to stay out of reports.
    """
    is_file = source.lower().endswith(".py")
    if is_file and not os.path.isfile(source):
        raise InputError(f"{source} is not a file. Check the path.")
    sys.path.insert(0, folder := os.path.dirname(source) if is_file else os.getcwd())
    try:
        with redirect_stdout(sys.stderr):
            return runpy.run_path(source) if is_file else vars(import_module(source))
    except TargetError:  # an extra is missing, which is no fault of the file
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{source} cannot be imported: {placed(error)}") from None
    finally:
        sys.path.remove(folder)


def read_formula(spec: str) -> Formula:
    source, _, name = spec.rpartition(":")
    names = _names_in(source)
    if name not in names:
        formulas = [each for each, value in names.items() if isinstance(value, Formula)]
        advice = did_you_mean(name, formulas) or f" It has {', '.join(formulas) or 'no formula'}."
        raise InputError(f"{source} has no {name}.{advice}")
    if not isinstance(found := names[name], Formula):
        raise InputError(f'{spec} is no formula. Put @formula(x="m n") above it, with the shape of each operand.')
    if os.path.isfile(source) and source not in found.files:  # as for a module whose class is in another file
        found.files += (source,)
    return found


def name_of(given: object) -> tuple[Formula, str]:
    """Return the formula and its name in a command. That name works only for a formula at the top level of a file."""
    if not isinstance(given, Formula):
        raise InputError('That function is no formula. Put @formula(x="m n") above it, with the shape of each operand.')
    is_in_a_file = any(map(os.path.isfile, given.files)) and "<" not in getattr(given.function, "__qualname__", "<")
    return given, f"{given.files[0] if is_in_a_file else '<python>'}:{given.name}"
