"""Start LiteRT's interpreter on the kernels that a `device` key names."""

import os
from functools import cache
from importlib.metadata import version
from typing import Any

from graph_validate.core.errors import TargetError
from graph_validate.targets.library import thread_count, with_options
from graph_validate.targets.litert.model import interpreter

RESOLVERS = {"xnnpack": "BUILTIN", "builtin": "BUILTIN_WITHOUT_DEFAULT_DELEGATES", "reference": "BUILTIN_REF"}


@cache
def _delegate(device: str) -> Any:
    path, options = with_options(device)
    try:
        return interpreter.load_delegate(path, options)
    except (OSError, ValueError, AttributeError) as error:
        raise TargetError(f"The delegate {path} cannot be loaded: {error}") from None


class Kernels:
    def __init__(self, device: str | None) -> None:
        own = (device or "xnnpack").lower()
        self.resolver = RESOLVERS.get(own, RESOLVERS["builtin"])
        self._delegates = [] if own in RESOLVERS else [_delegate(device)]
        self.delegate = "XNNPACK" if own == "xnnpack" else None
        if own not in RESOLVERS:
            self.delegate = os.path.basename(with_options(str(device))[0])
        self.description = f"{own if own in RESOLVERS else self.delegate} (LiteRT {version('ai-edge-litert')})"

    def interpreter(self, model: bytes, threads: int) -> Any:
        return interpreter.Interpreter(
            model_content=model,
            num_threads=thread_count(threads),
            experimental_delegates=self._delegates or None,
            experimental_op_resolver_type=getattr(interpreter.OpResolverType, self.resolver),
        )


def not_delegated(runtime: Any) -> set[int]:
    """Return the indices of the operators that no delegate took. LiteRT lists them all, then the delegates' parts."""
    operators = runtime._get_ops_details()
    makers = {key: each for each in operators if each["op_name"] != "DELEGATE" for key in each["outputs"]}
    left = {each["index"] for each in makers.values()}
    for part in (each for each in operators if each["op_name"] == "DELEGATE"):
        waiting = list(part["outputs"])
        while waiting:
            if (key := waiting.pop()) in makers and key not in part["inputs"] and makers[key]["index"] in left:
                left.remove(makers[key]["index"])
                waiting += list(makers[key]["inputs"])
    return left
