"""Run a whole .tflite model in LiteRT, inside the host process."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError, TargetError
from graph_validate.core.limits import check_elements
from graph_validate.model.runner import Runner
from graph_validate.targets.litert.devices import Kernels, not_delegated
from graph_validate.targets.litert.model import flatbuffers, schema


class LiteRtRunner(Runner):
    def describe(self) -> str:
        return Kernels(self.device).description

    def _with_outputs(self, keys: Sequence[str]) -> bytes:
        """Return the model with these tensors as its outputs, so that they are neither fused away nor overwritten.

        All else is planned as it would be.
        """
        content = Path(self.path).read_bytes()
        model = schema.ModelT.InitFromPackedBuf(content, 0)
        if list(model.subgraphs[0].outputs) == list(map(int, keys)):
            return content
        for buffer in model.buffers:
            if buffer.offset > 1:
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        model.subgraphs[0].outputs, builder = list(map(int, keys)), flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def compute(self, feeds: Mapping[str, Array], keys: Sequence[str], unfolded: bytes | None) -> list[Array]:
        try:
            runtime = (kernels := Kernels(self.device)).interpreter(self._with_outputs(keys), self.threads)
            for details in runtime.get_input_details():
                if tuple(details["shape"]) != (shape := feeds[str(details["index"])].shape):
                    runtime.resize_tensor_input(details["index"], shape)
            runtime.allocate_tensors()
            made = {key for operator in runtime._get_ops_details() for key in operator["outputs"]}
            for details in runtime.get_tensor_details():  # their memory is only reserved until it runs
                if details["index"] in made:
                    check_elements(f"tensor {details['name']!r}", details["shape"])
            if self.device and kernels.delegate:
                self._left |= not_delegated(runtime)
            for key, values in feeds.items():
                runtime.set_tensor(int(key), values)
            runtime.invoke()
            return [runtime.get_tensor(int(key)) for key in keys]
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:
            raise TargetError(f"LiteRT cannot run {self.path}: {' '.join(str(error).split())}") from None


open_backend = LiteRtRunner
