"""The LiteRT backend, as the host process runs it."""

from collections.abc import Sequence

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import Layer, Tensors
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.library import refuse_outside_offsets, thread_count, with_options
from graph_validate.targets.litert.devices import RESOLVERS, Kernels, not_delegated
from graph_validate.targets.litert.lowerings import STEPS
from graph_validate.targets.litert.model import model_of
from graph_validate.targets.litert.node import Node
from graph_validate.targets.modelling import LibraryBackend, Model

SCRIPT = """from ai_edge_litert import interpreter


def run(path, feeds):
    runtime = interpreter.Interpreter(
        path,
        num_threads={threads},
        experimental_delegates=[{delegates}],
        experimental_op_resolver_type=interpreter.OpResolverType.{resolver},
    )
    runtime.allocate_tensors()
    for details in runtime.get_input_details():
        runtime.set_tensor(details["index"], feeds[details["name"]])
    runtime.invoke()
    return [runtime.get_tensor(details["index"]) for details in runtime.get_output_details()]
"""


class LiteRtBackend(LibraryBackend):
    layout = "nhwc"

    def __init__(self, device: str | None) -> None:
        self._kernels = Kernels(device)
        self.description = self._kernels.description

    def lower(self, params: ExampleParams, operands: Tensors) -> Node:
        layer, lower = params.layer, lowering(STEPS, params)
        types = {layer.type, layer.output.type}
        for name in types & ({"bf16"} if layer.operator == "convert" and len(types) > 1 else {"f16", "bf16"}):
            raise UnsupportedError(f"LiteRT's operators take no {name}.")
        offsets = any(spec.zero for spec in layer.specs.values() if spec.type == "qsymm16")
        refuse_if(offsets, "LiteRT's int16 tensors have offset 0.")
        refuse_outside_offsets(layer, "LiteRT")
        return lower(layer, operands)

    def held_roles(self, layer: Layer) -> list[str]:
        return ["other"] if layer.operator == "prelu" else super().held_roles(layer)

    def load(self, model: Model, results: Sequence[str]) -> str:
        try:
            self._interpreter = self._kernels.interpreter(model_of(model, results), self._params.run.threads)
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(f"LiteRT refuses this layer: {' '.join(str(error).split())}") from None
        delegate = self._kernels.delegate
        left = [model.parts[at].node.operator for at in sorted(not_delegated(self._interpreter))] if delegate else []
        refuse_if(len(left) == len(model.parts), f"{delegate} does not take this layer. Try --device builtin.")
        return f" ({delegate} leaves {', '.join(dict.fromkeys(left))} to the built-in kernels)" if left else ""

    def written(self, model: Model, results: Sequence[str]) -> tuple[str, bytes, str]:
        device, threads = self._params.run.device or "xnnpack", thread_count(self._params.run.threads)
        delegates = "" if device.lower() in RESOLVERS else f"interpreter.load_delegate{with_options(device)!r}"
        code = SCRIPT.format(resolver=self._kernels.resolver, delegates=delegates, threads=threads)
        return "model.tflite", model_of(model, results), code

    def set_feed(self, feed: Tensors) -> None:
        for details in self._interpreter.get_input_details():
            self._interpreter.set_tensor(details["index"], feed[details["name"]])

    def invoke(self) -> None:
        try:
            self._interpreter.invoke()
        except RuntimeError as error:  # some kernels look at the type only when they run
            raise UnsupportedError(f"LiteRT refuses this layer: {' '.join(str(error).split())}") from None

    def outputs(self) -> Sequence[Array]:
        return [self._interpreter.get_tensor(details["index"]) for details in self._interpreter.get_output_details()]


open_backend = LiteRtBackend
