"""The stream: an input, the layer under test, and an output that is verified. A stream is one pass."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias

from graph_validate.case.load import load_case
from graph_validate.case.resolve import parse_keys
from graph_validate.core.dtypes import Array, Tensors
from graph_validate.core.errors import InputError, KernelError, TargetError, UnsupportedError
from graph_validate.core.params import ExampleParams
from graph_validate.core.results import Finding, Result
from graph_validate.files.debug_record import DebugRecord
from graph_validate.layers.base import INPUT_AXIS_KEYS
from graph_validate.layers.table import LAYERS
from graph_validate.targets import session
from graph_validate.verify.execute import outputs
from graph_validate.verify.judge import judge
from graph_validate.verify.passes import PassData, pass_data, pass_names
from graph_validate.verify.tally import Tally


@dataclass(frozen=True)
class TensorInfo:
    """The input's shape, in the order of `layout`, and its type. A shape of None is taken from the data."""

    shape: tuple[int, ...] | None = None
    type: str = "f32"
    layout: str = "nhwc"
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
    if role != "bias":
        return {f"{role}-range-low": accessor.low, f"{role}-range-high": accessor.high}
    if accessor != RandomAccessor():
        raise InputError("A generated bias takes no range: it is sized to the sums. Pass an array for other values.")
    return {}


class InputLayer:
    """`accessor` is an array, a FILE[:NAME], or a RandomAccessor (the default)."""

    def __init__(self, info: TensorInfo, accessor: Accessor = None) -> None:
        self.info, self.accessor = info, accessor

    def _keys(self, layer: str) -> dict[str, Any]:
        info = self.info
        keys = {"type": info.type, "layout": info.layout, "scale": info.scale, "offset": info.offset}
        keys = parse_keys(LAYERS[layer], keys)
        if info.shape is not None:
            shape = tuple(info.shape)
            sizes = next(LAYERS[layer].input_readings(shape, keys), None) if shape and min(shape) > 0 else None
            if sizes is None:
                raise InputError(
                    f"{layer} takes no input of shape {shape}; give {', '.join(INPUT_AXIS_KEYS.values())}."
                )
            keys |= sizes
        return keys | _accessor_keys("input", self.accessor)


class _Operation:
    layer: ClassVar[str]

    def __init__(self, **keys: Any) -> None:
        self.keys = keys
        self.weights: Accessor = None
        self.bias: Accessor = None

    def _keys(self) -> dict[str, Any]:
        return self.keys


class _WeightedOperation(_Operation):
    def __init__(self, weights: Accessor = None, bias: Accessor = None, **keys: Any) -> None:
        """Weights and bias are generated unless given; given weights with no bias mean no bias."""
        self.keys, self.weights, self.bias = keys, weights, bias

    def _keys(self) -> dict[str, Any]:
        if isinstance(self.bias, RandomAccessor) and not isinstance(self.weights, RandomAccessor | None):
            raise InputError("With weights of your own, pass the bias as an array or a file too, or None.")
        return self.keys | _accessor_keys("weights", self.weights) | _accessor_keys("bias", self.bias)


class ConvolutionLayer(_WeightedOperation):
    """`keys` are those of the conv command, such as `ofm=8, stride_x=2`."""

    layer = "conv"


class DepthwiseConvolutionLayer(_WeightedOperation):
    """`keys` are those of the depthwise command."""

    layer = "depthwise"


class FullyConnectedLayer(_WeightedOperation):
    """`keys` are those of the fully-connected command."""

    layer = "fully-connected"


class SpaceToDepthLayer(_Operation):
    """`keys` are those of the space-to-depth command."""

    layer = "space-to-depth"


class DebugLayer(_Operation):
    """Writes Arm NN's Debug record of the tensor at its place. Alone in a stream, it is the layer under test."""

    layer = "debug"

    def __init__(self, layer_name: str | None = None, **keys: Any) -> None:
        super().__init__(layer_name=layer_name, **keys)


OPERATIONS = {
    node.layer: node
    for node in (ConvolutionLayer, DepthwiseConvolutionLayer, FullyConnectedLayer, SpaceToDepthLayer, DebugLayer)
}


class VerifyAccessor:
    """Judges the output. `keys` are `actual` and the limits, such as `abs_tolerance=1`."""

    def __init__(self, reference: "Array | str | os.PathLike[str] | None" = None, **keys: Any) -> None:
        self.keys = {"reference": reference, **keys}

    def _verify(self, data: PassData, produced: Iterable[Array], tally: Tally) -> Array:
        case, first = tally.case, None
        for output in produced:
            first = output if first is None else first
            tally.add(judge(case, data, "actual" if "actual" in case.files else "target", output))
        if "reference" in case.files and not data.params.fixed_tolerance:
            tally.add(judge(case, data, "reference", case.files["reference"]))
        assert first is not None
        return first


class OutputLayer:
    def __init__(self, accessor: VerifyAccessor) -> None:
        self.accessor = accessor


Node: TypeAlias = InputLayer | _Operation | OutputLayer


class Stream:
    """`Stream(target) << InputLayer(...) << ConvolutionLayer(...) << OutputLayer(VerifyAccessor())`.

    `keys` are those of a run, such as `device`, `threads` and `seed`.
    """

    def __init__(self, target: Any = "neon", **keys: Any) -> None:
        self._keys = {"target": target, **keys}
        self._nodes: list[Node] = []

    def __lshift__(self, node: Node) -> Self:
        if not isinstance(node, Node):
            raise InputError(f"A stream takes layers, not {type(node).__name__}.")
        self._nodes.append(node)
        return self

    def run(self) -> Result:
        """Run once, and judge the output. Raises InputError if the stream or its keys are wrong."""
        source, before, operation, after, sink = self._parts()
        keys = self._keys | source._keys(operation.layer) | operation._keys() | sink.accessor.keys
        case = load_case(operation.layer, keys)
        session.check_importable(case.params)
        taps = [[self._tap_keys(node, case.params) for node in nodes] for nodes in (before, after)]
        data, tally = pass_data(case, pass_names(case)[0], 0), Tally(case)
        with reporting_to(tally):
            for tap in taps[0]:
                _run_tap(tap, data.params, data.tensors.input, "input", tally)
            if (output := run_pass(data, tally, first=True)) is not None:
                for tap in taps[1]:
                    _run_tap(tap, data.params, output, "output", tally)
        result = tally.result()
        for record in result.records:
            record.write()
        return result

    def _parts(self) -> tuple[InputLayer, list[_Operation], _Operation, list[_Operation], OutputLayer]:
        nodes = self._nodes
        middle = [node for node in nodes[1:-1] if isinstance(node, _Operation)]
        computing = [index for index, node in enumerate(middle) if node.layer != "debug"] or [0]
        if middle and len(middle) == len(nodes) - 2 and len(computing) == 1:
            source, sink, at = nodes[0], nodes[-1], computing[0]
            if isinstance(source, InputLayer) and isinstance(sink, OutputLayer):
                return source, middle[:at], middle[at], middle[at + 1 :], sink
        found = " << ".join(type(node).__name__ for node in nodes) or "nothing"
        raise InputError(
            f"The stream holds {found}. It needs an InputLayer, one layer under test with any DebugLayers around it, "
            "and an OutputLayer."
        )

    def _tap_keys(self, node: _Operation, params: ExampleParams) -> dict[str, Any]:
        names = ("type", "layout", *(("target", "device", "threads", "timeout") if params.own_kernels else ()))
        return parse_keys(LAYERS["debug"], {name: params.value(name) for name in names} | node.keys)

    def _execute(self, name: str, params: ExampleParams, tally: Tally, first: bool) -> "Array | None":
        """Run a stream whose accessors are all arrays. Returns the output, or None if the kernel gave none."""
        source, _, operation, _, sink = self._parts()
        arrays: Any = source.accessor, operation.weights, operation.bias
        data, files = PassData(name, params, Tensors(*arrays)), tally.case.files
        try:
            produced = (
                [files["actual"]] if "actual" in files else outputs(data, tally, params.iterations if first else 1)
            )
            output = sink.accessor._verify(data, produced, tally)
        except KernelError as error:
            tally.fault(Finding(error.code, error.message), data)
            return None
        if params.layer == "debug" and first:
            label = params.name if params.layer_name is None else params.layer_name
            tally.records.append(DebugRecord(params.layer_guid, label, params.output_slot, output, params.dump_dir))
        return output


def run_pass(data: PassData, tally: Tally, first: bool) -> "Array | None":
    """Build the stream of one pass, and run it. The `first` run of a pass is timed, and repeated."""
    params, (x, weights, bias) = data.params, data.tensors
    info = TensorInfo(x.shape, params.type, params.layout, params.scale, params.offset)
    operation = OPERATIONS[params.layer]()
    operation.weights, operation.bias = weights, bias
    stream = Stream(params.target) << InputLayer(info, x) << operation << OutputLayer(VerifyAccessor())
    return stream._execute(data.name, params, tally, first)


@contextmanager
def reporting_to(tally: Tally) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        tally.stop("unsupported", str(error))
    except TargetError as error:
        tally.stop("error", str(error))
    except MemoryError:
        tally.stop("error", "This machine ran out of memory. Use smaller sizes, or fewer --jobs.")


def _run_tap(keys: dict[str, Any], params: ExampleParams, tensor: Array, place: str, tally: Tally) -> None:
    """Send a tensor through a DebugLayer that stands beside the layer under test."""
    # Another's kernel computes one layer, and is not asked for this one: the tensor is recorded as it stands.
    case = load_case("debug", keys | {"input": tensor, "actual": None if params.own_kernels else tensor})
    own = Tally(case)
    run_pass(PassData("user", case.params, Tensors(tensor)), own, first=True)
    tally.records += own.records
    if own.failing_data:
        finding = Finding("debug-changed", f"The DebugLayer on the {place} of {params.layer} changed the tensor.")
        tally.fault(finding, own.failing_data)
