"""The outputs of an operator that cannot be judged, for the operators after it."""

from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.devices.warm import warm
from graph_validate.model.onnx.reader import onnx, renamed
from graph_validate.model.steps import Call
from graph_validate.model.tensors import Tensor, known
from graph_validate.targets.hosted import HostedBackend


def unchecked(call: Call) -> list[Tensor]:
    """Compute the operator's outputs in ONNX Runtime. That may be under test, so nothing is judged by these values."""
    if call.node.kind == "Dropout":  # in training, it is random
        return []
    node, model, helper = renamed(call.node), call.attr(".model"), onnx.helper
    feeds = {call.node.inputs[place]: each.value for place, each in call.operands.items()}
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(x.dtype), None) for key, x in feeds.items()
    ]
    graph = helper.make_graph([node], "operator", inputs, [onnx.ValueInfoProto(name=key) for key in node.output if key])
    alone = helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )
    try:
        host = warm("operators of a model", lambda: HostedBackend("graph_validate.model.onnx.runner", "", None, 1))
        results = iter(host.set_up("compute_alone", alone.SerializeToString(), feeds))
    except TargetError as error:
        raise UnsupportedError(str(error)) from None
    return [known(next(results) if key else []) for key in call.node.outputs]
