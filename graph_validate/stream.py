"""The stream: an input, the layers under test, and an output that is verified. Its nodes hold the keys of a case."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from graph_validate.case.chain import chained_case
from graph_validate.case.load import load_case
from graph_validate.case.parse import parse_keys, refuse_run_keys
from graph_validate.core.dtypes import Array
from graph_validate.core.errors import InputError, excerpt
from graph_validate.core.keys import KERNEL_KEYS, LABEL_KEYS, LIMIT_KEYS, OUTPUT_FILES, RUN_KEYS, Keys, names
from graph_validate.core.params import Case, ExampleParams
from graph_validate.formulas.declaration import Formula
from graph_validate.graph import Graph
from graph_validate.layers.operator import Operator
from graph_validate.layers.table import find_operator
from graph_validate.report.result import Result
from graph_validate.targets import session
from graph_validate.targets.table import TARGETS


class _Default(str):
    """An argument's default, which gives way to the same key on another node. A value that was typed would clash."""


_NEON, _F32, _NHWC = _Default("neon"), _Default("f32"), _Default("nhwc")
# With several layers these keys hold for all, on whichever node they stand.
_OF_THE_WHOLE = *names((*LABEL_KEYS, *RUN_KEYS, *KERNEL_KEYS, *LIMIT_KEYS)), *OUTPUT_FILES, "ulps"


@dataclass(frozen=True)
class TensorInfo:
    """The input's shape, in the order of `layout`, and its type. A shape of None is taken from the data."""

    shape: tuple[int, ...] | None = None
    type: str = _F32
    layout: str = _NHWC
    scale: float | None = None
    offset: int | None = None


@dataclass(frozen=True)
class RandomAccessor:
    """Seeded data, between two real values if they are given."""

    low: float | None = None
    high: float | None = None


Accessor: TypeAlias = "Array | str | os.PathLike[str] | RandomAccessor | None"


def _accessor_keys(role: str, accessor: Accessor) -> dict[str, Any]:
    if not isinstance(accessor, RandomAccessor):
        return {role: accessor}
    return {f"{role}-range-low": accessor.low, f"{role}-range-high": accessor.high}


class InputLayer:
    """`accessor` is an array, a FILE[:NAME], or a RandomAccessor (the default)."""

    def __init__(self, info: TensorInfo, accessor: Accessor = None) -> None:
        self.info, self.accessor = info, accessor

    def _key_sets(self, operator: Operator) -> list[Keys]:
        info = self.info
        described = {"type": info.type, "layout": info.layout, "scale": info.scale, "offset": info.offset}
        return [described, _accessor_keys(operator.roles[0].file_key, self.accessor)]

    def _sizes(self, operator: Operator, keys: Keys) -> Keys:
        """Return the keys that the shape stands for. Of several readings, take the first that agrees with `keys`."""
        if self.info.shape is None:
            return {}
        role, shape = operator.roles[0], tuple(self.info.shape)
        known = {name: value for name, value in keys.items() if name != role.order_key}  # that one is about a file
        valid = all(isinstance(size, int | np.integer) and size > 0 for size in shape)
        readings = list(role.readings(shape, known)) if shape and valid else []
        if not readings:
            raise InputError(f"{operator.name} takes no input of shape {shape}; give {', '.join(role.size_keys)}.")
        if operator.title:  # a formula's sizes follow from the shapes of its operands
            sizes = operator.derive({**operator.defaults, **keys, **readings[0]}, keys)
            return {name: size for name, size in sizes.items() if size != operator.defaults[name]}
        agreeing = (sizes for sizes in readings if all(keys.get(name, size) == size for name, size in sizes.items()))
        return {name: size for name, size in next(agreeing, readings[0]).items() if name in operator.all_keys}


class OperatorLayer:
    """Any layer, by its command's name and with its keys. An operand is an accessor: `other=RandomAccessor(0, 1)`."""

    def __init__(self, layer: str | Formula, /, **keys: Any) -> None:
        self.layer, self.keys = find_operator(layer).name, keys

    def _key_sets(self) -> list[Keys]:
        drawn = {name: value for name, value in self.keys.items() if isinstance(value, RandomAccessor)}
        plain = {name: value for name, value in self.keys.items() if name not in drawn}
        return [plain, *(_accessor_keys(role, accessor) for role, accessor in drawn.items())]


class _NamedLayer(OperatorLayer):
    def __init__(self, **keys: Any) -> None:
        super().__init__(self.layer, **keys)


class _WeightedLayer(_NamedLayer):
    def __init__(self, weights: Accessor = None, bias: Accessor = None, **keys: Any) -> None:
        """Weights and bias are generated unless given; given weights with no bias mean no bias."""
        super().__init__(**keys)
        self.weights, self.bias = weights, bias

    def _key_sets(self) -> list[Keys]:
        if isinstance(self.bias, RandomAccessor) and not isinstance(self.weights, RandomAccessor | None):
            raise InputError("With weights of your own, pass the bias as an array or a file too, or None.")
        if isinstance(self.bias, RandomAccessor) and self.bias != RandomAccessor():
            raise InputError(
                "A generated bias takes no range: it is sized to the sums. Pass an array for other values."
            )
        return [*super()._key_sets(), _accessor_keys("weights", self.weights), _accessor_keys("bias", self.bias)]


class ConvolutionLayer(_WeightedLayer):
    """`keys` are those of the conv command, such as `ofm=8, stride_x=2`."""

    layer = "conv"


class DepthwiseConvolutionLayer(_WeightedLayer):
    """`keys` are those of the depthwise command."""

    layer = "depthwise"


class FullyConnectedLayer(_WeightedLayer):
    """`keys` are those of the fully-connected command."""

    layer = "fully-connected"


class SpaceToDepthLayer(_NamedLayer):
    """`keys` are those of the space-to-depth command."""

    layer = "space-to-depth"


class DebugLayer(_NamedLayer):
    """Writes Arm NN's Debug record of the tensor at its place. Alone in a stream, it is the layer under test."""

    layer = "debug"

    def __init__(self, layer_name: str | None = None, **keys: Any) -> None:
        super().__init__(layer_name=layer_name, **keys)

    def _tap_keys(self, params: ExampleParams) -> Keys:
        """Return this node's keys as a tap beside a layer with these parameters."""
        own = parse_keys(find_operator(self.layer), self.keys)
        if taken := own.keys() & {"input", "actual"}:
            raise InputError(
                f"A DebugLayer beside a layer gets its tensor from the stream, so it takes no {min(taken)}."
            )
        shared = ("type", "layout", *(("target", "device", "threads", "timeout") if params.conventions.ours else ()))
        return {name: params.keys.get(name) for name in shared} | own


class VerifyAccessor:
    """Judges the output. `keys` are `actual` and the limits, such as `abs_tolerance=1`."""

    def __init__(self, reference: "Array | str | os.PathLike[str] | None" = None, **keys: Any) -> None:
        self.keys = {"reference": reference, **keys}


class OutputLayer:
    def __init__(self, accessor: VerifyAccessor) -> None:
        self.accessor = accessor


Node: TypeAlias = InputLayer | OperatorLayer | OutputLayer


def _merge(merged: dict[str, Any], keys: Keys) -> None:
    for name, value in keys.items():
        earlier = merged.setdefault(name, value)
        if earlier is not value and not np.array_equal(earlier, value):
            found = "with two tensors" if np.ndim(earlier) > 1 else f"as {excerpt(earlier)} and as {excerpt(value)}"
            raise InputError(f"The stream gives {name} twice, {found}. Give it once.")


def _merged(operator: Operator, key_sets: Iterable[Keys]) -> dict[str, Any]:
    """Merge the nodes' keys. A key may stand on any node, but if it stands on two, they must agree."""
    merged: dict[str, Any] = {}
    for keys in key_sets:
        given = {name: value for name, value in keys.items() if not isinstance(value, _Default)}
        _merge(merged, parse_keys(operator, given))
    return merged


class Stream:
    """`Stream(target) << InputLayer(...) << ConvolutionLayer(...) << OutputLayer(VerifyAccessor())`.

    `keys` are those of a run, such as `device`, `threads` and `seed`.
    """

    def __init__(self, target: Any = _NEON, **keys: Any) -> None:
        self._keys = {"target": target, **keys}
        self._nodes: list[Node] = []

    def __lshift__(self, node: Node) -> Self:
        if not isinstance(node, Node):
            raise InputError(f"A stream takes layers, not {type(node).__name__}.")
        self._nodes.append(node)
        return self

    def run(self) -> Result:
        """Run once, and judge the output. Raises InputError if the stream or its keys are wrong."""
        return with_records_written(self._run())

    def _run(self) -> Result:
        (source, middle, _), graph = self._parts(), self.finalise()
        first, last = middle.index((layers := _computing(middle))[0]), len(middle) - middle[::-1].index(layers[-1])
        ends = middle[:first], middle[last:]
        taps = ([node._tap_keys(graph.case.params) for node in nodes if isinstance(node, DebugLayer)] for nodes in ends)
        result = graph.run_once(*taps).result()
        is_plain = result.has("weak-evidence") and graph.tally.doubt and graph.tally.doubt.cause == "data"
        if is_plain and "actual" not in graph.case.files:  # streams are often written with ones
            drawn = (
                [self._case(InputLayer(replace(source.info, shape=graph.case.params.layer.input.shape)), layers, {})]
                if len(layers) > 1
                else None
            )
            result = graph.on_generated_data(result, drawn)
        for at in (at for at in range(first, last) if middle[at] not in layers):
            part = self._up_to(source, _computing(middle[:at]), middle[at])._run()
            result = replace(part if result and not part else result, records=result.records + part.records)
        return result

    def _up_to(self, source: InputLayer, layers: Sequence[OperatorLayer], tap: OperatorLayer) -> "Stream":
        """Return the stream that ends at the tap.

        A target may fuse the layers, so only that gives the tensor between two.
        """
        if str(self._keys["target"]).lower() not in TARGETS or self._keys.keys() & {"kernel", "adapter"}:
            raise InputError(
                "Your own code computes the whole stream, so a DebugLayer cannot stand between its layers."
            )
        shorter = Stream(**self._keys)
        shorter._nodes = [source, *layers, tap, OutputLayer(VerifyAccessor())]
        return shorter

    def finalise(self) -> Graph:
        """Check the keys of all the nodes, and read their files."""
        source, middle, sink = self._parts()
        case = self._case(source, _computing(middle), sink.accessor.keys)
        session.check_code(case.params)
        return Graph(case)

    def _case(self, source: InputLayer, layers: Sequence[OperatorLayer], last_keys: Keys) -> Case:
        operators = [find_operator(node.layer) for node in layers]
        if len(layers) > 1 and any(operator.title for operator in operators):
            raise InputError(
                "A formula stands alone in a stream. Call the other layers from it, with graph_validate.ops."
            )
        key_sets = [node._key_sets() for node in layers]
        key_sets[0] += [self._keys, *source._key_sets(operators[0])]
        key_sets[-1] += [last_keys]
        own = list(map(_merged, operators, key_sets))
        _merge(own[0], source._sizes(operators[0], own[0]))
        keys = own[0] if len(layers) == 1 else {}
        for each in own if len(layers) > 1 else ():
            _merge(keys, {name: each.pop(name) for name in _OF_THE_WHOLE if name in each})
        if "actual" in keys:  # the `case` of a result names the default target even where none ran
            chosen = {name: value for name, value in keys.items() if name != "target" or value != _NEON}
            refuse_run_keys(chosen, "actual is judged")
        return (
            chained_case(list(zip(operators, own, strict=True)), keys)
            if len(layers) > 1
            else load_case(operators[0].name, keys)
        )

    def _parts(self) -> tuple[InputLayer, list[OperatorLayer], OutputLayer]:
        match self._nodes:
            case [InputLayer() as source, *nodes, OutputLayer() as sink]:
                middle = [node for node in nodes if isinstance(node, OperatorLayer)]
                if middle and middle == nodes:
                    return source, middle, sink
        found = " << ".join(type(node).__name__ for node in self._nodes) or "nothing"
        raise InputError(f"The stream holds {found}. It needs an InputLayer, one layer or more, and an OutputLayer.")


def _computing(nodes: Sequence[OperatorLayer]) -> list[OperatorLayer]:
    """Return the layers under test. A DebugLayer is one only where it is alone."""
    return [node for node in nodes if not isinstance(node, DebugLayer)] or [nodes[0]]


def with_records_written(result: Result) -> Result:
    for record in result.records:
        record.write()
    return result
