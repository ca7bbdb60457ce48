"""The ONNX Runtime backend, as the host process runs it."""

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.library import LibraryBackend, refuse_outside_offsets
from graph_validate.targets.onnxruntime.lowerings import LOWERINGS
from graph_validate.targets.onnxruntime.model import LAYOUT, model_of
from graph_validate.targets.onnxruntime.providers import Provider


class OnnxRuntimeBackend(LibraryBackend):
    layout = LAYOUT

    def __init__(self, device: str | None) -> None:
        self._provider = Provider(device)

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._layer, lower = params.layer, lowering(LOWERINGS, params)
        refuse_if(params.layer.type == "bf16", "ONNX Runtime's Python API takes no bf16.")
        refuse_outside_offsets(params.layer, "ONNX Runtime")
        model = model_of(params.layer, operands, node := lower(params.layer, operands))
        try:
            self._session = self._provider.session(model, self._provider.options(params.run.threads))
        except TargetError:
            raise
        except Exception as error:  # its errors have no common base
            refuse_if(
                "fallback to CPU" in str(error), f"{self._provider.name} leaves {node.operator} to the CPU provider."
            )
            raise UnsupportedError(f"ONNX Runtime refuses this layer: {error}") from None
        return Ran("onnxruntime", self._provider.description, self.kernel_name(node.operator))

    def set_feed(self, feed: Tensors) -> None:
        self._feed = feed

    def invoke(self) -> None:
        try:
            self._output: Array = self._session.run(None, self._feed)[0]
        except Exception as error:  # some kernels look at their attributes only when they run
            raise UnsupportedError(f"ONNX Runtime refuses this layer: {error}") from None

    def output(self) -> Array:
        return self._output


open_backend = OnnxRuntimeBackend
