"""ONNX's operators that hold others: If, Loop, Scan, a model's functions, and those that ONNX gives a body."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from graph_validate.core.errors import UnsupportedError
from graph_validate.model.network import WITHIN, Declared, Network, Node
from graph_validate.model.onnx.lowerings import has_lowering
from graph_validate.model.onnx.reader import names_read_by, nested, onnx, opsets_of, renamed, subgraphs
from graph_validate.model.onnx.schemas import completed, schema_of
from graph_validate.model.onnx.shapes import check_unjudged
from graph_validate.model.steps import Call
from graph_validate.model.unfolding import Unfolder
from graph_validate.targets.base import refuse_if


def _own_function(node: Node) -> Any:
    called = node.attrs[".node"]
    wanted = called.domain, called.op_type, called.overload
    return next(
        (each for each in node.attrs[".model"].functions if (each.domain, each.name, each.overload) == wanted), None
    )


def _schema(node: Node) -> Any:
    return schema_of(node.attrs[".domain"], node.kind, node.attrs[".opset"])


def is_defined_by_steps(node: Node) -> bool:
    """Return whether we lack the operator and ONNX defines it by a function, though a runtime runs it as one."""
    schema = not node.is_random and not has_lowering(node.attrs[".domain"], node.kind) and _schema(node)
    return bool(schema and (schema.function_opset_versions or schema.context_dependent_function_opset_versions))


def holds_others(node: Node) -> bool:
    is_control = node.kind in _CONTROL and not node.attrs[".domain"]
    return is_control or is_defined_by_steps(node) or (not _schema(node) and _own_function(node) is not None)


def _inline(unfolder: Unfolder, node: Node, name: str, arguments: Sequence[str], suffix: str) -> list[str]:
    """Inline the subgraph in the attribute `name`, and return the keys of its outputs."""
    body: Network = node.attrs[".reader"].graph(node.attrs[name], node.attrs[".opsets"])
    explicit = len(node.attrs[".node"].input)
    outer = list(zip(names_read_by(node.attrs[".node"]), node.inputs, strict=True))[explicit:]
    return unfolder.inline(node, name, body, dict(outer) | dict(zip(body.inputs, arguments, strict=True)), suffix)


def _step(unfolder: Unfolder, owner: Node, kind: str, *inputs: str, **attributes: int) -> str:
    """Add an operator that moves data for a loop or a scan, and return the key of its output."""
    key = unfolder.new(Declared(""), f"{kind} {len(unfolder.tensors)}")
    proto = onnx.helper.make_node(kind, inputs, [key], **attributes)
    node: Node = owner.attrs[".reader"].node(owner.index, proto, owner.attrs[".opsets"])
    unfolder.add(replace(node, attrs={**node.attrs, WITHIN: owner.attrs.get(WITHIN)}))
    return key


def _stacked(unfolder: Unfolder, owner: Node, parts: Sequence[str], axis: int) -> str:
    refuse_if(not parts, "It makes no turn, and runtimes differ on the shape of its outputs then.")
    shape = np.expand_dims(np.broadcast_to(0, unfolder.tensor(parts[0]).shape), axis).shape
    refuse_if(not all(shape), "One of its outputs is empty.")
    sizes = unfolder.constant(np.array(shape, np.int64))
    return _step(
        unfolder, owner, "Concat", *(_step(unfolder, owner, "Reshape", each, sizes) for each in parts), axis=axis
    )


def _if(unfolder: Unfolder, node: Node) -> None:
    branch = "then_branch" if unfolder.value(node.inputs[0]).item() else "else_branch"
    unfolder.pass_on(node, _inline(unfolder, node, branch, (), ""), node.outputs, node.inputs[:1])


def _loop(unfolder: Unfolder, node: Node) -> None:
    limit, condition, *carried = node.inputs[: len(node.attrs[".node"].input)]
    conditions, turns = [key for key in (limit, condition) if key], list[list[str]]()
    # With no condition among its inputs, the schema ignores the body's, and runtimes do not.
    is_counted, condition = not condition, condition or unfolder.constant(np.array(True))
    for turn in range(unfolder.value(limit).item()) if limit else count():
        if not unfolder.value(condition).item():
            refuse_if(is_counted, "Its body ends a loop that has no condition, which runtimes differ on.")
            break
        arguments = unfolder.constant(np.array(turn, np.int64)), condition, *carried
        condition, *results = _inline(unfolder, node, "body", arguments, f"#{turn}")
        carried, conditions = results[: len(carried)], [*conditions, condition]
        turns.append(results[len(carried) :])
    scans = (
        _stacked(unfolder, node, [each[at] for each in turns], 0) for at in range(len(node.outputs) - len(carried))
    )
    unfolder.pass_on(node, [*carried, *scans], node.outputs, conditions)


def _scan(unfolder: Unfolder, node: Node) -> None:
    refuse_if(node.attrs[".opset"] < 9, "Before opset 9, Scan has a batch axis that we do not know.")
    inputs = node.inputs[: len(node.attrs[".node"].input)]
    carried, scanned = list(inputs[: -node.attrs["num_scan_inputs"]]), inputs[-node.attrs["num_scan_inputs"] :]

    def ways(side: str, number: int) -> list[tuple[int, int]]:
        """Return the axis of each scanned tensor, and whether it goes backwards."""
        lists = (node.attrs.get(f"scan_{side}_{name}", [0] * number) for name in ("axes", "directions"))
        return list(zip(*lists, strict=True))

    taken, turns = ways("input", len(scanned)), []
    for turn in range(length := unfolder.tensor(scanned[0]).shape[taken[0][0]]):
        parts = (
            _step(
                unfolder,
                node,
                "Gather",
                key,
                unfolder.constant(np.array(length - 1 - turn if back else turn)),
                axis=axis,
            )
            for key, (axis, back) in zip(scanned, taken, strict=True)
        )
        results = _inline(unfolder, node, "body", [*carried, *parts], f"#{turn}")
        carried = results[: len(carried)]
        turns.append(results[len(carried) :])
    scans = (
        _stacked(unfolder, node, [each[at] for each in turns][:: -1 if back else 1], axis)
        for at, (axis, back) in enumerate(ways("output", len(node.outputs) - len(carried)))
    )
    unfolder.pass_on(node, [*carried, *scans], node.outputs, ())


_CONTROL = {"If": _if, "Loop": _loop, "Scan": _scan}


def _with_attributes(nodes: Sequence[Any], given: Mapping[str, Any]) -> None:
    """Give each attribute that refers to one of the caller's that value, or drop it if the caller has none."""
    for node in (each for outer in nodes for each in nested(outer)):
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            if (name := attribute.name) and attribute.ref_attr_name in given:
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)


def _call(unfolder: Unfolder, node: Node, function: Any, defaults: Mapping[str, Any]) -> None:
    helper, called = onnx.helper, node.attrs[".node"]
    wanted = function.output[: len(node.outputs)]  # a body need not make an optional output that is left out
    ends = ([onnx.ValueInfoProto(name=name) for name in names] for names in (function.input, wanted))
    graph = helper.make_graph(function.node, function.name or node.kind, *ends)
    _with_attributes(graph.node, {**defaults, **{each.name: each for each in called.attribute}})
    body = node.attrs[".reader"].graph(graph, {**node.attrs[".opsets"], **opsets_of(function)})
    arguments = [*node.inputs[: len(called.input)], *[""] * (len(body.inputs) - len(called.input))]
    results = unfolder.inline(node, "body", body, dict(zip(body.inputs, arguments, strict=True)), f"@{node.index}")
    unfolder.pass_on(node, results, node.outputs, ())


def _definition(unfolder: Unfolder, node: Node) -> Any:
    """Return the function that defines the operator. Some depend on its attributes and on the types of its inputs."""
    schema, helper = _schema(node), onnx.helper
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((each for each in versions if each <= node.attrs[".opset"]), default=min(versions))
    if not schema.context_dependent_function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    tensors = (unfolder.tensor(key) if key else None for key in node.inputs[: len(node.attrs[".node"].input)])
    types = (
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        if each
        else onnx.TypeProto()
        for each in tensors
    )
    serialised = node.attrs[".node"].SerializeToString(), [each.SerializeToString() for each in types]
    try:
        function = onnx.FunctionProto.FromString(
            schema.get_context_dependent_function_with_opset_version(version, *serialised)
        )
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError) as error:
        raise UnsupportedError(f"ONNX does not define it for these inputs: {str(error)[:200]}") from None
    refuse_if(not function.node, "ONNX does not define it for these inputs and attributes.")
    return function


def _check_sizes(unfolder: Unfolder, node: Node) -> None:
    """Check the operator's outputs against the limit on elements, where their shapes can be inferred."""
    with suppress(UnsupportedError):
        operands = {place: unfolder.tensor(key) for place, key in enumerate(node.inputs) if key}
        call = Call(node, operands, [unfolder.tensors[key] for key in node.outputs], unfolder.precision)
        with unfolder.fitting(call):
            check_unjudged(call, misfit=False)


def unfold(unfolder: Unfolder, node: Node) -> None:
    if not _schema(node) and (function := _own_function(node)):
        defaults = {each.name: each for each in function.attribute_proto}
        unknown = {each.name for each in node.attrs[".node"].attribute} - {*defaults, *function.attribute}
        refuse_if(unknown, f"The function {node.kind} has no attribute {min(unknown, default='')!r}.")
        _call(unfolder, node, function, defaults)
        return
    completed(Call(node, {}, (), unfolder.precision))  # only to refuse an opset or an attribute that we do not know
    if node.kind in _CONTROL:
        _CONTROL[node.kind](unfolder, node)
    else:
        _check_sizes(unfolder, node)
        defaults = {
            name: each.default_value for name, each in _schema(node).attributes.items() if each.default_value.type
        }
        _call(unfolder, node, _definition(unfolder, node), defaults)


def exposable(own: Sequence[Node], unfolded: Sequence[Node]) -> Sequence[Node]:
    """Return the operators whose outputs ONNX Runtime can give.

    Those are the unfolded ones, unless a subgraph that is still folded reads an outer tensor whose name has changed.
    """
    left = (node for node in unfolded if not node.passes_on and subgraphs(node.attrs[".node"]))
    return unfolded if all(node.inputs == names_read_by(node.attrs[".node"]) for node in left) else own


def with_inner_tensors(network: Network) -> bytes:
    """Return a model whose main graph has the operators that ran, so that any of their outputs can be exposed."""
    assert network.exposable is not None
    model = onnx.ModelProto()
    model.CopyFrom(next(node.attrs[".model"] for node in network.by_index.values() if ".model" in node.attrs))
    del model.graph.node[:]
    for number, node in enumerate(network.exposable):
        own = onnx.helper.make_node("Identity", node.inputs[:1], node.outputs) if node.passes_on else renamed(node)
        own.name = f"operator_{node.index}_{number}"
        model.graph.node.append(own)
    read = {key for node in model.graph.node for key in node.input}.difference(
        *(node.output for node in model.graph.node)
    )
    for key, declared in network.tensors.items():
        if declared.is_inner and declared.load and key in read:
            values = declared.load().reshape(declared.fixed_shape or ())
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, key))
    return bytes(model.SerializeToString())
