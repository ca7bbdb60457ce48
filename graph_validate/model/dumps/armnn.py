"""Arm NN's Debug records, which are named after its layers and not after the model's tensors."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from graph_validate.files.debug_log import records
from graph_validate.model.dumps.dump import Dump
from graph_validate.model.network import Network, Node

# Arm NN's TFLite parser writes Kind:SUBGRAPH:OPERATOR, then any fused activation. Its delegate writes Kind:OPERATOR.
_OPERATOR = re.compile(
    r"(?P<kind>[A-Za-z]\w*)(?::[A-Za-z]\w*)?(?P<subgraph>:0)?:(?P<index>\d{1,9})(?P<fused>:[A-Z]\w*)?"
)
_ACTIVATIONS = "ReLu", "BoundedReLu", "TanH", "Activation"
_HELPERS = "Reshape_for:", "Constant:"  # layers that Arm NN adds in front of one of the model's
_RESHAPING = re.compile(r"Reshape|ExpandDims")


class _Place(NamedTuple):
    node: Node
    activation: bool  # the record is of its fused activation
    rank: int  # among several records for one operator, the layer that computes it has the lowest rank


def _layer_name(name: str) -> str:
    """Return the layer whose output a merged layer gives. A fused layer follows its base; a folded one precedes it."""
    while merged := re.fullmatch(r"fused-(.+?)-into-.+|folded-.+?-into-(.+)", name):
        name = merged[1] or merged[2]
    return name


def _place(network: Network, name: str, by_name: Mapping[str, Node]) -> _Place | None:
    name = _layer_name(name)
    if name in by_name:
        return _Place(by_name[name], False, 0)
    match = _OPERATOR.fullmatch(name)
    if not match or network.format != "tflite" or int(match["index"]) >= len(network.nodes):
        return None
    node = network.nodes[int(match["index"])]
    activation = bool(match["fused"]) or (match["kind"] in _ACTIVATIONS and node.activation != "none")
    return _Place(node, activation, bool(_RESHAPING.search(match["kind"])))


def _specs(logs: Sequence[str]) -> dict[tuple[str, int], list[str]]:
    """Return the spec of each inference's record, by layer name and output slot."""
    specs = defaultdict(list)
    for path in logs:
        seen = Counter[str]()
        for name, slot, *_ in records(path):
            seen[name] += 1
            if name and not name.startswith(_HELPERS):
                specs[name, slot].append(f"{path}:{name}#{seen[name]}")
    return specs


def read_logs(network: Network, label: str, logs: Sequence[str]) -> Iterator[Dump]:
    keys = {declared.name: key for key, declared in network.tensors.items()}
    by_name = {node.name: node for node in network.nodes if node.name}
    found: dict[str, list[str]] = {}
    strays: dict[str, list[str]] = {}
    placed = []
    for (name, slot), specs in _specs(logs).items():
        place = None if name in keys and keys[name] in network.inputs else _place(network, name, by_name)
        if place and slot < len(place.node.outputs):
            placed.append((place, slot, specs))
        elif name in keys:
            found[keys[name]] = specs
        else:
            strays[name] = specs
    separate, before = any(place.activation for place, _, _ in placed), {}
    for place, slot, specs in sorted(placed, key=lambda each: -each[0].rank):
        if separate and place.node.activation != "none" and not place.activation:
            before[place.node.index] = specs
        else:
            found[place.node.outputs[slot]] = specs
    # An application may give the input layers other names, or none of the model's.
    if len(missing := [key for key in network.inputs if key not in found]) == 1 == len(strays):
        found[missing[0]] = strays.popitem()[1]
    counted = *(specs for place, _, specs in placed if not place.rank), *(found.get(key, ()) for key in network.inputs)
    for turn in range(max([1, *map(len, counted)])):
        yield Dump(
            label,
            {key: specs[turn] for key, specs in found.items() if turn < len(specs)},
            list(strays),
            True,
            {index: specs[turn] for index, specs in before.items() if turn < len(specs)},
        )
