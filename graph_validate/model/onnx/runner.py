"""Run a whole .onnx model in ONNX Runtime, inside the host process."""

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import TargetError
from graph_validate.core.limits import MAX_ELEMENTS, check_elements
from graph_validate.model.onnx.reader import nested
from graph_validate.model.onnx.shapes import MOST_SIZES
from graph_validate.model.runner import Runner, holds_numbers
from graph_validate.targets.onnxruntime.providers import CPU, Provider, onnx, runtime

ARENA_BYTES = 8 * MAX_ELEMENTS  # the largest tensor that the limit allows


def _name_by_operator(graph: Any) -> None:
    """Name each node by its operator's index. The name mostly survives inside that of a fused or rewritten node."""
    for index, node in enumerate(graph.node):
        for number, each in enumerate(nested(node)):
            each.name = f"operator_{index}_{number}"


def left_to_the_cpu(count: int, taken: Collection[str], left: Collection[str]) -> set[int]:
    """Return which of `count` operators ran on the CPU, from the names of the nodes that the provider took and left."""

    def operators(*names: str) -> set[int]:
        return {int(index) for name in names for index in re.findall(r"operator_(\d+)_", name)}

    if all(map(operators, left)):
        return operators(*left)
    # A node of unknown origin may stand for any operator that the provider is not known to have.
    return operators(*left) | (set(range(count)) - operators(*taken))


def _check_sizes(model: Any, feeds: Mapping[str, Array]) -> None:
    """Check the size of each tensor whose shape ONNX can infer, before the library allocates it."""
    helper, source = onnx.helper, model.graph
    stored = [each for each in source.initializer if each.name not in feeds]
    small = [each for each in stored if math.prod(each.dims) <= MOST_SIZES]
    small += [onnx.numpy_helper.from_array(x, key) for key, x in feeds.items() if x.size <= MOST_SIZES]
    inputs = [helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in stored]
    inputs += [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for key, x in feeds.items()
    ]
    graph = helper.make_graph(source.node, "sizes", inputs, [], small)
    bare = helper.make_model(graph, opset_imports=model.opset_import, functions=model.functions)
    try:
        tensors = onnx.shape_inference.infer_shapes(bare, data_prop=True).graph.value_info
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return  # the library says what is wrong with the model, or knows better
    for each in tensors:
        check_elements(f"tensor {each.name!r}", [axis.dim_value for axis in each.type.tensor_type.shape.dim])


class OnnxRunner(Runner):
    _precise = _capped = _checked = False

    def avoid_saturation(self, wanted: bool) -> bool:
        self._precise = wanted
        return True

    def _lend_linked_files(self, model: Any, options: Any) -> list[Array]:
        """Point the library at the external weights, and return any files that were mapped into memory for it.

        ONNX Runtime follows no link out of the model's folder, and in Hugging Face's cache every file is such a link.
        """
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
        """Run a model of one operator. Memory is capped, since the sizes of its outputs may not be known in advance."""
        provider = Provider(None)
        if not self._capped:
            memory = runtime.OrtMemoryInfo(
                "Cpu", runtime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, runtime.OrtMemType.DEFAULT
            )
            runtime.create_and_register_allocator(memory, runtime.OrtArenaCfg({"max_mem": ARENA_BYTES}))
            self._capped = True
        options = provider.options(self.threads)
        options.add_session_config_entry("session.use_env_allocators", "1")
        # The optimiser would fold constants outside the capped memory.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        results = provider.session(model, options).run(None, feeds)
        if not all(map(holds_numbers, results)):
            raise TargetError("Its output is no tensor of numbers.")
        return list(results)

    def _note_assignment(self, session: Any, provider: str, count: int) -> None:
        taken, left = list[str](), list[str]()
        for part in session.get_provider_graph_assignment_info():
            (taken if part.ep_name == provider else left).extend(node.name for node in part.get_nodes())
        self._left |= left_to_the_cpu(count, taken, left) if taken else set(range(count))

    def compute(self, feeds: Mapping[str, Array], keys: Sequence[str], unfolded: bytes | None) -> list[Array]:
        """Make the tensors outputs, so that they are neither fused away nor overwritten. The rest runs as usual."""
        model, provider = onnx.load(self.path, format="protobuf", load_external_data=False), Provider(self.device)
        if not self._checked:
            _check_sizes(model, feeds)
            self._checked = True
        _name_by_operator(model.graph)
        count, model = len(model.graph.node), onnx.ModelProto.FromString(unfolded) if unfolded else model
        declared = {each.name for each in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=key) for key in keys if key not in declared)
        options = provider.options(self.threads, shared=True)
        if self._precise:
            options.add_session_config_entry("session.x64quantprecision", "1")
        try:
            self._lent = self._lend_linked_files(model, options)  # the files must outlast the session
            session = provider.session(model.SerializeToString(), options)
            if provider.name != CPU:
                self._note_assignment(session, provider.name, max(count, len(model.graph.node)))
            session.run(list(keys), feeds)  # the first run plans the memory, and only the second reuses buffers
            return list(session.run(list(keys), feeds))
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise TargetError(f"ONNX Runtime cannot run {self.path}: {error}") from None


open_backend = OnnxRunner
