"""Start a session of ONNX Runtime on the execution provider that a `device` key names."""

from typing import Any

from graph_validate.core.errors import InputError, TargetError, did_you_mean, excerpt
from graph_validate.targets.library import require, thread_count, with_options

onnx, runtime = (require(module, "onnxruntime") for module in ("onnx", "onnxruntime"))

FATAL_ONLY, SUFFIX, CPU = 4, "ExecutionProvider", "CPUExecutionProvider"
# Each of these builds takes the place of the package onnxruntime.
PACKAGES = {
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "dml": "onnxruntime-directml",
    "openvino": "onnxruntime-openvino",
    "cann": "onnxruntime-cann",
}
# Unless told not to, the CUDA provider rounds the operands of f32 products to TF32's 11 bits.
DEFAULT_OPTIONS = {"cuda": {"use_tf32": "0"}}


def _short(name: str) -> str:
    return name.lower().removesuffix(SUFFIX.lower())


def parse_device(device: str | None) -> tuple[str, dict[str, str]]:
    """Return the provider as the user wrote it, and the options that it gets."""
    wanted, options = with_options(device or CPU)
    return wanted, DEFAULT_OPTIONS.get(_short(wanted), {}) | options


class Provider:
    def __init__(self, device: str | None) -> None:
        wanted, self._options = parse_device(device)
        known, installed = (
            {_short(name): name for name in names}
            for names in (runtime.get_all_providers(), runtime.get_available_providers())
        )
        if _short(wanted) not in installed:
            here = f"This build has {', '.join(installed)}."
            if package := PACKAGES.get(_short(wanted)):
                here += f" It comes in another package: pip uninstall onnxruntime, and then pip install {package}"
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

    def options(self, threads: int, shared: bool = False) -> Any:
        """Return a session's options.

        With `shared`, the CPU provider takes the nodes that this provider leaves, and the session records which.
        """
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count(threads), FATAL_ONLY
        if self.name != CPU:
            setting = "record_ep_graph_assignment_info" if shared else "disable_cpu_ep_fallback"
            options.add_session_config_entry(f"session.{setting}", "1")
        return options

    def session(self, model: bytes, options: Any) -> Any:
        """Start a session. Raises TargetError, or whatever the library raises.

        Fallback is off, since the library would otherwise start over on the CPU after an error.
        """
        session = runtime.InferenceSession(model, options, [self.name], [self._options], enable_fallback=False)
        if session.get_providers()[0] != self.name:
            raise TargetError(f"The provider {self.name} did not start.")
        return session
