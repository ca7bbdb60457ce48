"""The host process of a target that is driven from Python. A crash or hang of the target ends only this process."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from graph_validate.core.errors import InputError, KernelError, TargetError, UnsupportedError
from graph_validate.devices.serving import serve
from graph_validate.targets.cl.early_start import WARM_UP


def main() -> None:
    backend: Any = None
    if WARM_UP in sys.argv[1:]:  # started early, while the command line is still being read
        with suppress(Exception):  # the request that follows meets the same problem, and reports it
            import_module("graph_validate.devices.opencl.local").all_devices()
            import_module("graph_validate.targets.cl.backend")

    def reply_to(method: str, arguments: tuple[Any, ...]) -> object:
        nonlocal backend
        try:
            if method == "open":
                backend = import_module(arguments[0]).open_backend(*arguments[1:])
                return backend.poisons
            result = getattr(backend, method)(*arguments)
            return (result, backend.first_run_seconds) if method == "prepare" else result
        except (InputError, KernelError, TargetError, UnsupportedError) as error:
            vars(error)["backend_died"] = backend is not None and not backend.alive
            return error
        except Exception as error:  # a library's own errors have no common base
            return TargetError(f"The target raised {type(error).__name__}: {error}")

    def answer(requests: Sequence[tuple[str, tuple[Any, ...]]]) -> Iterator[object]:
        for request in requests:
            yield (reply := reply_to(*request))
            if isinstance(reply, Exception):
                return

    serve(answer)
