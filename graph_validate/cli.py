"""The commands: flags in, an exit code out."""

import signal
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from graph_validate import __version__
from graph_validate.case.acl_spellings import translate_flags
from graph_validate.case.parse import parse_common_keys, parse_keys, refuse_run_keys, unknown_key
from graph_validate.core.errors import InputError, did_you_mean
from graph_validate.core.limits import MAX_CASES
from graph_validate.core.text import printable
from graph_validate.core.values import TENSOR
from graph_validate.devices.warm import close_all
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import LAYERS, all_key_names, all_operators, find_operator, layer_name, names_a_formula
from graph_validate.model.flags import dump_options, model_options, request_of
from graph_validate.report import preparing
from graph_validate.report.model import Subject
from graph_validate.report.spool import INTERRUPTED
from graph_validate.suite.entry import Entry
from graph_validate.suite.flags import (
    OVERRIDE_KEYS,
    SET_KEY,
    Once,
    flag_keys,
    key_options,
    run_options,
    split_flags,
    switches_off,
    whole_flag,
)
from graph_validate.suite.in_model import MODEL_KEYS
from graph_validate.suite.process import complaint, handle_signals, outlive_readers
from graph_validate.suite.run import Options, Run

LAYERS_IN_HELP = LAYERS[:3]  # so that the help stays on one screen


class Selection(NamedTuple):
    entries: Sequence[Entry]
    reads: Sequence[str] = ()  # files, also those of the cases that were not selected
    model: Subject | None = None


def _execute(command: str, prepare: Callable[[], Selection], options: Options, listing: bool = False) -> int:
    with preparing.shown(options.quiet):
        entries, reads, model = prepare()
        lines = _listed(entries, options) if listing else []
        run = None if listing else Run(command, entries, options, reads, model)
    if run is None:
        for line in lines:
            click.echo(line)
        return 0
    return run.export() if options.export else run.run()


class _LayerCommand(click.Command):
    def __init__(self, operator: Operator) -> None:
        options: list[click.Parameter] = [*key_options(flag_keys(operator)), *run_options(many=False)]
        super().__init__(
            operator.label, params=options, callback=self._validate, help=operator.summary, epilog=operator.definition
        )
        self._operator = operator

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        switches = frozenset(p.opts[0][2:] for p in self.params if isinstance(p, click.Option) and p.is_flag)
        try:
            return super().parse_args(ctx, translate_flags(args, self._operator, switches | {"help"}))
        except click.NoSuchOption as error:
            name = error.option_name.lstrip("-")
            of_another_layer = name in all_key_names() and name not in self._operator.all_keys
            raise (unknown_key(name, self._operator) if of_another_layer else error) from None

    def _validate(self, **flags: Any) -> int:
        (keys, options), name = split_flags(flags), self._operator.name
        if "actual" in keys:
            refuse_run_keys(keys, "--actual is judged")
        return _execute("layer", lambda: Selection([Entry(self._operator.label, name, keys)]), options)


class _SweepCommand(click.Command):
    """The sweep command takes every layer's flags. It gathers them on first use, so other commands load one layer."""

    _formulas: Sequence[Operator] = ()

    @cached_property
    def _layer_options(self) -> list[click.Option]:
        operators = [*all_operators(), *self._formulas]
        keys = {key.name: key for operator in operators for key in flag_keys(operator) if key.kind is not TENSOR}
        keys.pop(SET_KEY.name, None)
        return key_options((key for key in keys.values() if key not in OVERRIDE_KEYS), hidden=True)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *self._layer_options]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self._formulas = [find_operator(word) for word in args[:1] if names_a_formula(word)]
        vars(self).pop("_layer_options", None)
        args, ctx.meta["off"] = switches_off(args, self._layer_options)
        return super().parse_args(ctx, args)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*LAYERS_IN_HELP, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        is_layer = layer_name(cmd_name) or names_a_formula(cmd_name)
        return _LayerCommand(find_operator(cmd_name)) if is_layer else self.commands.get(cmd_name.lower())

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if self.get_command(ctx, args[0]) is None:
            raise InputError(f"{args[0]!r} is not a command.{did_you_mean(args[0], [*LAYERS, *self.commands])}")
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="graph-validate")
def commands() -> None:
    """Is this neural-network layer computed correctly? If not, where and why?

    Every layer is a command; `layers` lists them. So is a formula of your own, as FILE.py:NAME or FILE.onnx.

    Exit codes: 0 pass, 1 fail, 2 bad input, 3 could not run, 4 inconclusive, 130 interrupted.
    """


def _selected(entries: Sequence[Entry], patterns: Sequence[str]) -> Sequence[Entry]:
    from fnmatch import fnmatchcase

    if not patterns:
        return entries
    names, chosen = {entry.name for entry in entries}, set[str]()
    for pattern in patterns:  # a whole name picks that case alone
        matches = {pattern} & names or {name for name in names if pattern in name or fnmatchcase(name, pattern)}
        if not matches:
            raise InputError(f"No case's name matches {pattern!r}. --list shows the names.")
        chosen |= matches
    return [entry for entry in entries if entry.name in chosen]


def _listed(entries: Sequence[Entry], options: Options) -> list[str]:
    from graph_validate.case.describe import command

    if options.reports or options.save or options.export:
        raise InputError("--list runs nothing and writes no file. Drop it, or the flags that ask for files.")

    def line(entry: Entry) -> str:
        own = command(entry.load().params) if entry.settled is None else ""
        return f"{printable(entry.name)}\t{entry.reproduce if entry.in_model else own}"

    return list(map(line, preparing.counting("checking case", entries[options.shard[0] - 1 :: options.shard[1]])))


def _selection_options() -> list[click.Option]:
    return [
        click.Option(
            ["--filter", "-k", "patterns"],
            metavar="PATTERN",
            multiple=True,
            help="Only the cases whose name holds this text or matches this glob",
        ),
        click.Option(["--list", "listing"], is_flag=True, help="Run nothing: check the cases and list them"),
    ]


@commands.command(params=[*key_options(OVERRIDE_KEYS), *_selection_options(), *run_options(many=True)])
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
def suite(files: tuple[str, ...], patterns: tuple[str, ...], listing: bool, **flags: Any) -> int:
    """Validate the cases in TOML files, or a built-in suite: smoke, conformance or steps.

    Flags override the files. A suite can name code to run, as a makefile can.
    """
    from graph_validate.suite.reader import built_in_path, read_suites

    keys, options = split_flags(flags)
    built_in = [built_in_path(name) for name in files]
    paths = [path or Path(name) for name, path in zip(files, built_in, strict=True)]

    def prepare() -> Selection:
        preparing.now("reading the suites")
        # The flags are parsed now, so that their paths start from the working directory and not from a suite's folder.
        every_entry = read_suites(paths, parse_common_keys(keys))
        entries, reads = _selected(every_entry, patterns), [path for entry in every_entry for path in entry.paths()]
        if any(entry.keys.keys() & MODEL_KEYS for entry in entries):
            from graph_validate.model.in_suite import with_models

            entries, more = with_models(entries)
            reads += more
        if all(entry.settled is not None or entry.has("actual") for entry in entries):
            refuse_run_keys(keys, "Each case has an output file, which is judged")
        return Selection(entries, list(set(reads)))

    return _execute("built-in" if all(built_in) else "suite", prepare, options, listing)


@commands.command(
    cls=_SweepCommand,
    params=[
        Once(["--count"], metavar="N", default=["100"], help="Cases to draw  [default: 100]"),
        *key_options((SET_KEY, *OVERRIDE_KEYS)),
        _selection_options()[1],
        *run_options(many=True),
    ],
)
@click.argument("layer_word", metavar="LAYER")
def sweep(layer_word: str, count: str, listing: bool, **flags: Any) -> int:
    """Validate drawn cases of one layer or formula. With `graph` as the LAYER, each is a small graph of layers.

    Any flag of that layer's command, other than a tensor file, stays fixed. --seed also seeds the draw.

    --SWITCH=false keeps a switch off, such as --per-channel=false.
    """
    from graph_validate.graphs.patterns import ANY_GRAPH, drawn_graph
    from graph_validate.suite.sweep import Sweep, drawn_case

    of_graphs, (keys, options) = layer_word.lower() == "graph", split_flags(flags)
    operator = find_operator(ANY_GRAPH if of_graphs else layer_word)
    fixed = parse_keys(operator, keys | click.get_current_context().meta["off"])
    draw = partial(drawn_graph if of_graphs else partial(drawn_case, operator), fixed, fixed.get("seed", 0))
    entries = Sweep(operator.label, draw, range(whole_flag("count", count, 1, MAX_CASES)))
    return _execute("sweep", lambda: Selection(entries), options, listing)


@commands.command(params=[*model_options(), *_selection_options(), *run_options(many=True)])
@click.argument("file", metavar="FILE")
def model(patterns: tuple[str, ...], listing: bool, **flags: Any) -> int:
    """Validate each layer of a model, with its real weights and activations.

    FILE is a .tflite or an .onnx model. The report names the operator that is wrong.
    """
    from graph_validate.model.plan import plan

    request, options = request_of(flags)

    def prepare() -> Selection:
        entries, subject, reads = plan(request, runs=not (listing or options.export))
        return Selection(_selected(entries, patterns), reads, subject)

    return _execute("model", prepare, options, listing)


@commands.command(params=[*dump_options()])
@click.argument("file", metavar="MODEL")
def dump(output: str, **flags: Any) -> int:
    """Run a model in ONNX Runtime or LiteRT, and save its inputs and every operator's outputs.

    `model --dumps` judges such a file, also against another version of the model.
    """
    from graph_validate.model.plan import save_run

    with preparing.shown(quiet=False):
        summary = save_run(request_of({**flags, "dumps": (), "whole": False})[0], output)
    click.echo(printable(summary))
    return 0


@commands.command()
@click.option("--json", "json_path", cls=Once, metavar="FILE", help="Write the list as JSON; - is standard output")
@click.option("--device", cls=Once, metavar="BOARD", help="List those of ssh://[user@]host[:port] or adb://[SERIAL]")
def devices(json_path: str | None, device: str | None) -> int:
    """List the targets and devices that work here, and the fix for each that does not."""
    from graph_validate.suite.devices import list_devices

    return list_devices(json_path, device)


@commands.command()
def layers() -> int:
    """List all layers by family, with the targets that have each."""
    from graph_validate.suite.catalogue import listing

    click.echo("\n".join(listing()))
    return 0


def _complain(message: str, code: int) -> int:
    print(f"error: {printable(message, keep=chr(10))}", file=sys.stderr)
    return code


def run(arguments: Sequence[str]) -> int:
    handle_signals(signal.default_int_handler)  # a cancelled CI job gets its reports too
    outlive_readers()
    try:
        with commands.make_context("graph-validate", list(arguments)) as context:
            return int(commands.invoke(context))
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        return _complain(error.format_message(), 2)
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        return _complain(*complaint(error))
    finally:
        close_all()
