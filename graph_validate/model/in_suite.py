"""A case from the report on a model names that model in place of its tensors, which are worked out again here."""

from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path

import click

from graph_validate.core.errors import InputError, excerpt
from graph_validate.model.flags import model_options, request_of
from graph_validate.model.plan import ModelCases, plan
from graph_validate.suite.entry import Entry
from graph_validate.suite.in_model import FROM_MODEL, MODEL_KEYS


def _plan(words: tuple[str, ...], folder: Path) -> ModelCases:
    command = click.Command("model", params=[*model_options(), click.Argument(["file"])], add_help_option=False)
    try:
        flags = command.make_context("model", list(words)).params
    except click.ClickException as error:
        raise InputError(f"model must hold the words of a `model` command: {error.format_message()}") from None
    with chdir(folder):
        return plan(request_of(flags)[0])


def with_models(entries: Sequence[Entry]) -> tuple[list[Entry], list[str]]:
    """Return the entries with their tensors filled in, and the files that those tensors come from."""
    planned, reads = cache(_plan), set[str]()

    def completed(entry: Entry) -> Entry:
        assert entry.file is not None
        words, name = map(entry.keys.get, MODEL_KEYS)
        if not isinstance(words, list) or not all(isinstance(word, str) for word in (*words, name)):
            raise InputError("model must be a list of words, and model-case a name, as the JSON report has them.")
        cases, _, files = planned(tuple(words), entry.file.parent.absolute())
        reads.update(files)
        if (own := next((each for each in cases if each.name == name), None)) is None:
            raise InputError(f"The model has no case {excerpt(name)}. Has it changed since the report?")
        keys = {key: value for key, value in entry.keys.items() if key not in MODEL_KEYS}
        if own.settled is None:
            keys |= {key: own.keys.get(key, value) for key, value in keys.items() if value == FROM_MODEL}
            return entry._replace(keys=keys, reproduce=own.reproduce, in_model=own.in_model)
        if unused := sorted(keys.keys() - {"actual"}):
            raise InputError(f"It is none of our layers, so {unused[0]} would be ignored. Put that flag into model.")
        return own._replace(name=entry.name, settled=replace(own.settled, name=entry.name))

    def located(entry: Entry) -> Entry:
        try:
            return completed(entry) if entry.keys.keys() & MODEL_KEYS else entry
        except InputError as error:
            raise entry.located(error) from None

    return list(map(located, entries)), list(reads)
