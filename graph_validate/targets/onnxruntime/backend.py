"""The ONNX Runtime backend, as the host process runs it."""

from collections.abc import Sequence

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Tensors
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.library import refuse_outside_offsets, thread_count
from graph_validate.targets.modelling import LibraryBackend, Model
from graph_validate.targets.onnxruntime.lowerings import LOWERINGS, STEPS
from graph_validate.targets.onnxruntime.model import LAYOUT, model_of
from graph_validate.targets.onnxruntime.node import Node
from graph_validate.targets.onnxruntime.providers import Provider, parse_device

SCRIPT = """import onnxruntime


def run(path, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = {threads}
    return onnxruntime.InferenceSession(path, options, [{provider!r}]).run(None, feeds)
"""


class OnnxRuntimeBackend(LibraryBackend):
    layout, reads_onnx = LAYOUT, True

    def __init__(self, device: str | None) -> None:
        self._provider = Provider(device)
        self.description = self._provider.description

    def lower(self, params: ExampleParams, operands: Tensors) -> Node:
        layer, lower = params.layer, lowering(STEPS if self._params.layer.program else LOWERINGS, params)
        refuse_if("bf16" in (layer.type, layer.output.type), "ONNX Runtime's Python API takes no bf16.")
        refuse_outside_offsets(layer, "ONNX Runtime")
        return lower(layer, operands)

    def load(self, model: Model, results: Sequence[str]) -> str:
        content = model_of(model, results)
        try:
            self._session = self._provider.session(content, self._provider.options(self._params.run.threads))
        except TargetError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base
            left = " or ".join(dict.fromkeys(part.node.operator for part in model.parts)) or "an operator"
            refuse_if("fallback to CPU" in str(error), f"{self._provider.name} leaves {left} to the CPU provider.")
            raise UnsupportedError(f"ONNX Runtime refuses this layer: {error}") from None
        return ""

    def written(self, model: Model, results: Sequence[str]) -> tuple[str, bytes, str]:
        provider = self._provider.name, parse_device(self._params.run.device)[1]
        return (
            "model.onnx",
            model_of(model, results),
            SCRIPT.format(provider=provider, threads=thread_count(self._params.run.threads)),
        )

    def set_feed(self, feed: Tensors) -> None:
        self._inputs = feed

    def invoke(self) -> None:
        try:
            self._outputs: list[Array] = self._session.run(None, self._inputs)
        except Exception as error:  # some kernels look at their attributes only when they run
            raise UnsupportedError(f"ONNX Runtime refuses this layer: {error}") from None

    def outputs(self) -> Sequence[Array]:
        return self._outputs


open_backend = OnnxRuntimeBackend
