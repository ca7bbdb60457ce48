"""The LiteRT backend, as the host process runs it."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Ran
from graph_validate.core.tensors import Tensors
from graph_validate.targets.base import lowering, refuse_if
from graph_validate.targets.library import LibraryBackend, refuse_outside_offsets
from graph_validate.targets.litert.devices import Kernels, not_delegated
from graph_validate.targets.litert.lowerings import LOWERINGS
from graph_validate.targets.litert.model import model_of


class LiteRtBackend(LibraryBackend):
    layout = "nhwc"

    def __init__(self, device: str | None) -> None:
        self._kernels = Kernels(device)

    def prepare(self, params: ExampleParams, operands: Tensors, guard_front: bool = False) -> Ran:
        self._layer, lower = params.layer, lowering(LOWERINGS, params)
        types = {params.layer.type, params.layer.output.type}
        for name in types & {"bf16"} if len(types) > 1 else types & {"f16", "bf16"}:  # it casts to and from f16
            raise UnsupportedError(f"LiteRT's operators take no {name}.")
        offsets = any(spec.zero for spec in params.layer.specs.values() if spec.type == "qsymm16")
        refuse_if(offsets, "LiteRT's int16 tensors have offset 0.")
        refuse_outside_offsets(params.layer, "LiteRT")
        self._params, node = params, lower(params.layer, operands)
        self._baked = {each.role: each.content for each in filter(None, node.inputs) if each.content is not None}
        try:
            self._interpreter = self._kernels.interpreter(model_of(node, params.layer.output), params.run.threads)
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise UnsupportedError(f"LiteRT refuses this layer: {' '.join(str(error).split())}") from None
        if self._kernels.delegate and not_delegated(self._interpreter):
            raise UnsupportedError(f"{self._kernels.delegate} does not take this layer. Try --device builtin.")
        return Ran("litert", self._kernels.description, self.kernel_name(node.operator))

    def set_feed(self, feed: Tensors) -> None:
        if any(role in feed and not np.array_equal(feed[role], content) for role, content in self._baked.items()):
            self.prepare(self._params, feed)  # the model holds as a constant what we feed
        for details in self._interpreter.get_input_details():
            self._interpreter.set_tensor(details["index"], feed[details["name"]])

    def invoke(self) -> None:
        try:
            self._interpreter.invoke()
        except RuntimeError as error:  # some kernels look at the type only when they run
            raise UnsupportedError(f"LiteRT refuses this layer: {' '.join(str(error).split())}") from None

    def output(self) -> Array:
        tensor: Array = self._interpreter.get_tensor(self._interpreter.get_output_details()[0]["index"])
        return tensor


open_backend = LiteRtBackend
