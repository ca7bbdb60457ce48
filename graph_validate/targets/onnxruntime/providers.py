"""Start a session of ONNX Runtime on the execution provider that a `device` key names, and on no other."""

import os
from typing import Any

from graph_validate.core.errors import InputError, TargetError, did_you_mean, excerpt
from graph_validate.targets.library import require, with_options

onnx, runtime = (require(module, "onnxruntime") for module in ("onnx", "onnxruntime"))

FATAL_ONLY, SUFFIX, CPU = 4, "ExecutionProvider", "CPUExecutionProvider"


def _short(name: str) -> str:
    return name.lower().removesuffix(SUFFIX.lower())


class Provider:
    def __init__(self, device: str | None) -> None:
        wanted, self._options = with_options(device or CPU)
        known, installed = (
            {_short(name): name for name in names}
            for names in (runtime.get_all_providers(), runtime.get_available_providers())
        )
        if _short(wanted) not in installed:
            here = f"This build has {', '.join(installed)}."
            if _short(wanted) in known:
                raise TargetError(f"The provider {known[_short(wanted)]} is not installed. {here}")
            advice = did_you_mean(_short(wanted), known)
            raise InputError(
                f"device for onnxruntime must be an execution provider, not {excerpt(wanted)}. {here}{advice}"
            )
        self.name = installed[_short(wanted)]
        if self.name == CPU and self._options:
            raise InputError(f"The CPU provider takes no options, so {next(iter(self._options))} would be ignored.")
        self.description = f"{self.name.removesuffix(SUFFIX)} provider (ONNX Runtime {runtime.__version__})"

    def options(self, threads: int) -> Any:
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or os.cpu_count(), FATAL_ONLY
        if self.name != CPU:
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        return options

    def session(self, model: bytes, options: Any) -> Any:
        """Raises TargetError, or whatever the library does. Unless told, it starts over on the CPU after an error."""
        session = runtime.InferenceSession(model, options, [self.name], [self._options], enable_fallback=False)
        if session.get_providers()[0] != self.name:
            raise TargetError(f"The provider {self.name} did not start.")
        return session
