"""LiteRT's operators that hold others, and its resource variables, which become the tensors that were last assigned."""

from collections.abc import Sequence
from itertools import count

from graph_validate.model.network import Node
from graph_validate.model.tflite.options import UNKNOWN
from graph_validate.model.tflite.reader import Reader
from graph_validate.model.unfolding import Unfolder
from graph_validate.targets.base import refuse_if


def _inline(unfolder: Unfolder, node: Node, part: str, arguments: Sequence[str], turn: int = 0) -> list[str]:
    body = Reader(unfolder.network.path, node.attrs[f"{part}SubgraphIndex"]).network()
    scope = dict(zip(body.inputs, arguments, strict=True))
    return unfolder.inline(node, part, body, scope, f" in the {part} of operator {node.index}#{turn}")


def _pass_on(unfolder: Unfolder, node: Node, results: Sequence[str], conditions: Sequence[str] = ()) -> None:
    """Pass the results on as the node's outputs. An output that gets a variable's handle stands for that variable."""
    pairs = dict(zip(node.outputs, results, strict=True))
    handles = {key: unfolder.variables[source] for key, source in pairs.items() if source in unfolder.variables}
    unfolder.variables |= handles
    unfolder.pass_on(node, results, ("" if key in handles else key for key in node.outputs), conditions)


def _if(unfolder: Unfolder, node: Node) -> None:
    branch = "then" if unfolder.value(node.inputs[0]).item() else "else"
    _pass_on(unfolder, node, _inline(unfolder, node, branch, node.inputs[1:]), node.inputs[:1])


def _while(unfolder: Unfolder, node: Node) -> None:
    carried, conditions = list(node.inputs), list[str]()
    for turn in count():
        conditions += _inline(unfolder, node, "cond", carried, turn)
        if not unfolder.value(conditions[-1]).item():
            break
        carried = _inline(unfolder, node, "body", carried, turn)
    _pass_on(unfolder, node, carried, conditions)


def _handle(unfolder: Unfolder, node: Node) -> None:
    unfolder.variables[node.outputs[0]] = (
        f"the variable {node.attrs.get('container') or b''!r} {node.attrs.get('sharedName')!r}"
    )


def _variable(unfolder: Unfolder, node: Node) -> str:
    refuse_if(node.inputs[0] not in unfolder.variables, "We cannot tell which variable it is for.")
    return unfolder.variables[node.inputs[0]]


def _assign(unfolder: Unfolder, node: Node) -> None:
    unfolder.variables[_variable(unfolder, node)] = node.inputs[1]


def _read(unfolder: Unfolder, node: Node) -> None:
    """Read a variable. Its initial value is only a default, since a dump may be of a later run."""
    source, key = unfolder.variables.get(_variable(unfolder, node), ""), node.outputs[0]
    refuse_if(not source, "Its variable has no value yet.")
    if not (first := unfolder.tensors[source]).load or source not in unfolder.states:
        unfolder.pass_on(node, [source], [key], ())
        return
    unfolder.tensors[key] = unfolder.tensors[key]._replace(load=first.load, shape=first.fixed_shape)
    unfolder.defaults.append(key)


def _call_once(unfolder: Unfolder, node: Node) -> None:
    _inline(unfolder, node, "init", ())
    unfolder.states += [key for key in unfolder.variables.values() if key in unfolder.tensors]


_CONTROL = {
    "IF": _if,
    "WHILE": _while,
    "CALL_ONCE": _call_once,
    "STABLEHLO_COMPOSITE": lambda unfolder, node: _pass_on(
        unfolder, node, _inline(unfolder, node, "decomposition", node.inputs)
    ),
    "VAR_HANDLE": _handle,
    "ASSIGN_VARIABLE": _assign,
    "READ_VARIABLE": _read,
}


def holds_others(node: Node) -> bool:
    return node.kind in _CONTROL and not node.attrs[UNKNOWN]


def is_defined_by_steps(node: Node) -> bool:
    return False


def unfold(unfolder: Unfolder, node: Node) -> None:
    _CONTROL[node.kind](unfolder, node)


def exposable(own: Sequence[Node], unfolded: Sequence[Node]) -> Sequence[Node]:
    """Return the model's own operators, since LiteRT gives only the tensors of the main subgraph."""
    return own
