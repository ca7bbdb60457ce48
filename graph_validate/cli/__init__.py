"""The command line: flags in, an exit code back."""

import io
import os
import signal
import sys
from collections.abc import Sequence

import click

from graph_validate.cli.commands import commands
from graph_validate.errors import InputError, TargetError
from graph_validate.report.text import printable
from graph_validate.targets import session


def _complain(message: str, code: int) -> int:
    print(f"error: {printable(message, keep=chr(10))}", file=sys.stderr)
    return code


def run(arguments: Sequence[str]) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a cancelled CI job gets its reports too
    sys.stdout = sys.stdout or io.StringIO()  # it is None if the shell closed it
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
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
    except InputError as error:
        return _complain(str(error), 2)
    except TargetError as error:
        return _complain(str(error), 3)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; exit 1 would read as a failed kernel
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (OSError, MemoryError) as error:
        return _complain(f"The run could not go on: {error or 'this machine ran out of memory'}", 3)
    except Exception as error:  # a bug of ours must not exit 1, which blames the kernel
        if os.environ.get("GRAPH_VALIDATE_TRACEBACK"):
            raise
        return _complain(f"A bug in graph-validate: {error!r}. Set GRAPH_VALIDATE_TRACEBACK=1 to see where.", 3)
    finally:
        session.close_all()
