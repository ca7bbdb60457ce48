"""Run a whole .onnx model in ONNX Runtime, as the host process does."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError
from graph_validate.model.runner import Runner, holds_numbers
from graph_validate.targets.onnxruntime.providers import Provider, onnx


class OnnxRunner(Runner):
    _precise = False

    def avoid_saturation(self, wanted: bool) -> bool:
        self._precise = wanted
        return True

    def _lend_linked_files(self, model: Any, options: Any) -> list[Array]:
        """It follows no link out of the model's folder, where Hugging Face's cache keeps every file."""
        tensors, folder = onnx.external_data_helper._get_all_tensors(model), os.path.dirname(self.path)
        names = sorted({part.value for tensor in tensors for part in tensor.external_data if part.key == "location"})
        if not any(os.path.islink(os.path.join(folder, name)) for name in names):
            options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
            return []
        files: list[Array] = [np.memmap(os.path.join(folder, name), np.uint8, "r") for name in names]
        options.add_external_initializers_from_files_in_memory(names, files, [each.size for each in files])
        return files

    def describe(self) -> str:
        return Provider(self.device).description

    def compute_alone(self, model: bytes, feeds: Mapping[str, Array]) -> list[Array]:
        provider = Provider(None)
        results = provider.session(model, provider.options(self.threads)).run(None, feeds)
        if not all(map(holds_numbers, results)):
            raise TargetError("Its output is no tensor of numbers.")
        return list(results)

    def compute(self, feeds: Mapping[str, Array], keys: Sequence[str]) -> list[Array]:
        """An output is neither fused away nor overwritten, while all else is planned as it would be."""
        model, provider = onnx.load(self.path, format="protobuf", load_external_data=False), Provider(self.device)
        declared = {each.name for each in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=key) for key in keys if key not in declared)
        options = provider.options(self.threads)
        if self._precise:
            options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            self._lent = self._lend_linked_files(model, options)  # they must outlast the session
            session = provider.session(model.SerializeToString(), options)
            session.run(list(keys), feeds)  # it plans its memory from the first run, and reuses it from the second
            return list(session.run(list(keys), feeds))
        except Exception as error:  # its errors have no common base
            raise TargetError(f"ONNX Runtime cannot run {self.path}: {error}") from None


open_backend = OnnxRunner
