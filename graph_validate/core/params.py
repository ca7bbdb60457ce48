"""ExampleParams: one case, complete and checked. Each field declares a key, for flags, suites and reports alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from graph_validate.core import values
from graph_validate.core.dtypes import CODE_RANGES, TYPES, Array
from graph_validate.core.geometry import Geometry, Shapes
from graph_validate.core.limits import MAX_ELEMENTS
from graph_validate.core.values import (
    ARGUMENT,
    PATH,
    SCALE,
    SCALES,
    SIZES,
    SWITCH,
    TENSOR,
    TEXT,
    Kind,
    choice,
    real,
    whole,
)

SIZE = whole(1, MAX_ELEMENTS)
STEP = whole(1, 65535)
PAD = whole(0, 65535)
OFFSET = whole(-65535, 65535)
VALUE = real(-3.4e38, 3.4e38)
LAYOUT = choice("nhwc", "nchw")
PASSES = ("random", "exact", "precision", "extremes", "user")


def key(default: Any, kind: Kind, help_text: str) -> Any:
    return field(default=default, metadata={"kind": kind, "help": help_text})


@dataclass(frozen=True, eq=False, repr=False)
class LabelParams:
    name: str = key("", TEXT, "The case's name in reports")
    note: str | None = key(None, TEXT, "Free text")
    expect: str = key("pass", choice("pass", "fail"), "The verdict that counts as success")
    pass_: str | None = key(None, choice(*PASSES), "Which pass's data the files hold")
    backed_by: str | None = key(None, TEXT, "The exported case that proves what this pass alone cannot")


@dataclass(frozen=True, eq=False, repr=False)
class RunParams:
    target: str = key("neon", ARGUMENT, "neon, cl, acl, litert, onnxruntime, FILE.py:NAME or module:NAME")
    device: str | None = key(None, ARGUMENT, "Where the target runs; `graph-validate devices` lists them")
    threads: int = key(0, whole(0, 256), "Threads of the kernel; 0 is all")
    seed: int = key(0, whole(0, 2**63 - 1), "Seed of the generated data")
    iterations: int = key(1, whole(1, 100_000), "Runs of the kernel, timed and compared with each other")
    timeout: float = key(60.0, real(0.001, 86400), "Seconds that one kernel run may take")


@dataclass(frozen=True, eq=False, repr=False)
class KernelParams:
    kernel: str | None = key(None, PATH, "Your own .c (neon) or .cl (cl) file")
    kernel_name: str | None = key(None, ARGUMENT, "The function in that file  [default: layer]")
    build_options: str | None = key(None, ARGUMENT, "More options for the C or OpenCL compiler")
    global_size: str | None = key(None, SIZES, "Work-items of your OpenCL kernel  [default: one per output]")
    local_size: str | None = key(None, SIZES, "Work-group size of your OpenCL kernel")


@dataclass(frozen=True, eq=False, repr=False)
class InputParams:
    type: str = key("f32", choice(*TYPES), "Element type")
    layout: str = key("nhwc", LAYOUT, "Axis order of input and output")
    batch: int = key(1, SIZE, "Images in the input")
    height: int = key(9, SIZE, "Input rows")
    width: int = key(11, SIZE, "Input columns")
    channels: int = key(19, SIZE, "Input channels")
    input_range_low: float | None = key(None, VALUE, "Lowest generated input, as a real value")
    input_range_high: float | None = key(None, VALUE, "Highest generated input, as a real value")
    scale: float | None = key(None, SCALE, "Input scale of a quantised type")
    offset: int | None = key(None, OFFSET, "Input code of real zero")


@dataclass(frozen=True, eq=False, repr=False)
class FileParams:
    input: "str | Array | None" = key(None, TENSOR, "Input tensor")
    input_layout: str | None = key(None, LAYOUT, "Axis order of the input file, if it is not `layout`")
    reference: "str | Array | None" = key(None, TENSOR, "The output that you expect")
    actual: "str | Array | None" = key(None, TENSOR, "An output computed elsewhere, judged in place of a target")


@dataclass(frozen=True, eq=False, repr=False)
class LimitParams:
    tolerance: str = key("auto", choice("auto", "acl"), "Derived limits, or Arm Compute Library's table")
    rel_tolerance: float | None = key(None, real(0, 3.4e38), "Fixed relative limit, in place of the derived ones")
    abs_tolerance: float | None = key(None, real(0, 3.4e38), "Fixed absolute limit, in place of the derived ones")
    tolerance_num: float | None = key(None, real(0, 1), "Share of the values that may miss their limit")
    accumulator: str | None = key(None, choice("f16", "f32"), "The type that f16 products are summed in")


@dataclass(frozen=True, eq=False, repr=False)
class OutputParams:
    output_scale: float | None = key(None, SCALE, "Output scale of a quantised type")
    output_offset: int | None = key(None, OFFSET, "Output code of real zero")


@dataclass(frozen=True, eq=False, repr=False)
class WeightParams:
    weights: "str | Array | None" = key(None, TENSOR, "Weights tensor")
    bias: "str | Array | None" = key(None, TENSOR, "Bias tensor")
    no_bias: bool = key(False, SWITCH, "The layer has no bias")
    activation: str = key("none", choice("none", "relu", "relu6"), "Fused activation")
    weights_layout: str | None = key(None, ARGUMENT, "Axis order of the weights file")
    weights_range_low: float | None = key(None, VALUE, "Lowest generated weight, as a real value")
    weights_range_high: float | None = key(None, VALUE, "Highest generated weight, as a real value")
    weights_type: str = key("", choice(*TYPES), "Element type of the weights  [default: as type]")
    weights_scale: float | tuple[float, ...] | None = key(None, SCALES, "One scale, or one per output channel")
    weights_offset: int | None = key(None, OFFSET, "Weights code of real zero")
    per_channel: bool = key(False, SWITCH, "Give each output channel its own weights scale")


@dataclass(frozen=True, eq=False, repr=False)
class WindowParams:
    weights_height: int = key(3, STEP, "Kernel rows")
    weights_width: int = key(3, STEP, "Kernel columns")
    padding_mode: str = key("valid", choice("valid", "same", "manual"), "How the input is padded")
    padding_top: int = key(0, PAD, "Rows of padding above; any pad implies manual")
    padding_bottom: int = key(0, PAD, "Rows of padding below")
    padding_left: int = key(0, PAD, "Columns of padding on the left")
    padding_right: int = key(0, PAD, "Columns of padding on the right")
    stride_x: int = key(1, STEP, "Columns between windows")
    stride_y: int = key(1, STEP, "Rows between windows")
    dilation_x: int = key(1, STEP, "Columns between taps")
    dilation_y: int = key(1, STEP, "Rows between taps")
    method: str = key("default", ARGUMENT, "Which kernel runs")


@dataclass(frozen=True, eq=False, repr=False)
class LayerParams:
    """Keys that one layer alone takes."""

    ofm: int = key(21, SIZE, "Output channels")
    groups: int = key(1, SIZE, "Channel groups")
    depth_multiplier: int = key(1, SIZE, "Output channels for each input channel")
    num_outputs: int = key(13, SIZE, "Outputs for each row of the batch")
    weights_as_inputs: bool = key(False, SWITCH, "Weights and bias change between two runs of one prepared graph")
    block_size: int = key(2, STEP, "Side of the square that moves into the channels")
    layer_name: str | None = key(None, TEXT, "Name in the record  [default: the case's name]")
    layer_guid: int = key(0, whole(0, 2**63 - 1), "GUID in the record")
    output_slot: int = key(0, whole(0, 2**32 - 1), "Output slot in the record")
    dump_dir: str | None = key(None, PATH, "Write NAME.numpy here, not to standard output")


@dataclass(frozen=True, eq=False, repr=False)
class ExampleParams(
    LayerParams,
    WindowParams,
    WeightParams,
    OutputParams,
    LimitParams,
    FileParams,
    InputParams,
    KernelParams,
    RunParams,
    LabelParams,
):
    layer: str = ""
    geometry: Geometry = Geometry()
    shapes: Shapes = Shapes()

    def __repr__(self) -> str:
        return f"<ExampleParams {self.name!r}: {self.layer} {self.type} on {self.target}>"

    @property
    def quantised(self) -> bool:
        return self.type in CODE_RANGES

    @property
    def weighted(self) -> bool:
        return bool(self.shapes.weights)

    @property
    def bias_type(self) -> str:
        if not self.quantised:
            return self.type
        return "int64" if self.type == "qsymm16" else "int32"

    @property
    def fixed_tolerance(self) -> bool:
        return self.tolerance == "acl" or self.rel_tolerance is not None or self.abs_tolerance is not None

    @property
    def own_kernels(self) -> bool:
        """Whether the output comes from the kernels that ship with this package."""
        return self.target in ("neon", "cl") and self.kernel is None and self.actual is None

    def sum_type(self, ours: bool) -> str:
        """The float type that the sums are held to. Unless told, only our own f16 kernels are known to use f32."""
        return self.accumulator or ("f16" if self.type == "f16" and not ours else "f32")

    def value(self, name: str) -> Any:
        return getattr(self, KEYS[name].attribute)

    def changed(self, changes: Mapping[str, Any]) -> "ExampleParams":
        """A copy with other values for some fields. Nothing is checked or derived again."""
        copy = object.__new__(ExampleParams)  # dataclasses.replace would take ten times as long, on every pass
        vars(copy).update(vars(self), **changes)
        return copy


class Key(NamedTuple):
    attribute: str
    default: Any
    kind: values.Kind
    help: str


def _spelling(attribute: str) -> str:
    return attribute.rstrip("_").replace("_", "-")


def key_names(*parts: type) -> tuple[str, ...]:
    return tuple(_spelling(item.name) for part in parts for item in fields(part))


KEYS = {
    _spelling(item.name): Key(item.name, item.default, item.metadata["kind"], item.metadata["help"])
    for item in fields(ExampleParams)
    if item.metadata
}
LABEL_KEYS = key_names(LabelParams)
TARGET_KEYS = ("device", *key_names(KernelParams))  # these mean something only with their target
TENSOR_KEYS = ("input", "weights", "bias", "reference", "actual")
PAD_KEYS = ("padding-top", "padding-bottom", "padding-left", "padding-right")
SCALE_KEYS = ("scale", "offset", "weights-scale", "weights-offset", "output-scale", "output-offset")
RANGE_KEYS = ("input-range-low", "input-range-high", "weights-range-low", "weights-range-high")
