"""The table of layers, as a list for the terminal and as the reference page."""

from collections.abc import Iterable, Iterator

from graph_validate.core.keys import (
    KERNEL_KEYS,
    LABEL_KEYS,
    LIMIT_KEYS,
    OUTPUT_FILE_KEYS,
    OUTPUT_KEYS,
    RUN_KEYS,
    TYPE,
    Key,
)
from graph_validate.layers.operator import Operator
from graph_validate.layers.roles import INPUT_DATA_KEYS
from graph_validate.layers.table import FAMILIES, LAYERS, find_operator
from graph_validate.suite.flags import key_help
from graph_validate.targets.table import TARGETS, layers_of

_COMMON = (*LABEL_KEYS, *RUN_KEYS, *KERNEL_KEYS, TYPE, *OUTPUT_KEYS, *OUTPUT_FILE_KEYS, *LIMIT_KEYS, *INPUT_DATA_KEYS)
_INTRODUCTION = """# Layers

<!-- Made from the table of layers by: python -m graph_validate.suite.catalogue > docs/layers.md -->

Each layer is a command, a `layer` in a suite and a subject for `sweep`. It takes the [common keys](keys.md#keys) and
those below. With no flags it runs on a shape that is no multiple of a vector's width.

- A list has commas as a flag (`--shape 2,7,33`), and is an array in a suite. An axis may be negative.
- Reports call an image's axes n, h, w and c, and those of any other tensor i, j, k, l, m and p.
- `padding-mode same` gives ceil(input / stride) outputs, with the odd pad at the bottom or the right.
- A library has a layer only in some types and with some keys. The rest is `unsupported`, with the reason.
- [Limits and passes](limits.md) says how each layer is judged, and [Findings](verdict.md#findings) explains causes.
"""


def _targets(layer: str) -> list[str]:
    return [name for name in TARGETS if layer in layers_of(name)]


def listing() -> Iterator[str]:
    width = max(map(len, LAYERS))
    for family, layers in FAMILIES.items():
        yield family
        yield from (f"  {layer:{width}}  {' '.join(_targets(layer))}" for layer in layers)
    yield "Each is a command: graph-validate LAYER --help shows its keys."


def _quoted(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in dict.fromkeys(words))


def _own_keys(operator: Operator) -> list[Key]:
    return [key for key in operator.all_keys.values() if key.name not in {common.name for common in _COMMON}]


def _key_rows(operators: list[Operator]) -> Iterator[str]:
    rows: dict[tuple[str, str, str], list[str]] = {}
    for operator in operators:
        for key in _own_keys(operator):
            rows.setdefault((key.name, key_help(key), ", ".join(key.kind.options)), []).append(operator.name)
    for (name, meaning, options), layers in rows.items():
        meaning = meaning.replace("  [", " [") + (f" One of {options}." if options else "")
        yield f"| `{name}` | {meaning} | {'All' if len(layers) == len(operators) else ', '.join(layers)} |"


def _section(family: str, operators: list[Operator]) -> Iterator[str]:
    yield from ("", f"## {family}", "", "| Layer | What it checks | Types | Targets |", "|---|---|---|---|")
    for operator in operators:
        types = "All" if operator.types == TYPE.kind.options else ", ".join(operator.types)
        summary = operator.summary.removeprefix("Validate ").replace("*", r"\*")
        yield f"| `{operator.name}` | {summary} | {types} | {', '.join(_targets(operator.name))} |"
    yield ""
    for definition in dict.fromkeys(operator.definition for operator in operators if operator.definition):
        yield f"- {_quoted(operator.name for operator in operators if operator.definition == definition)}: {definition}"
    yield from ("", "| Key | Meaning | Layers |", "|---|---|---|", *_key_rows(operators), "")
    yield f"Causes that are tried: {_quoted(mistake.code for operator in operators for mistake in operator.mistakes)}."


def reference_page() -> str:
    sections = (_section(family, list(map(find_operator, layers))) for family, layers in FAMILIES.items())
    return _INTRODUCTION + "".join(f"{line}\n" for section in sections for line in section)


if __name__ == "__main__":
    print(reference_page(), end="")
