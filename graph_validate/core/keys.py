"""A key is declared once, for flags, suites and reports alike. These are the keys that every layer takes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from graph_validate.core.dtypes import TYPES
from graph_validate.core.limits import MAX_ELEMENTS, MAX_STEP
from graph_validate.core.values import (
    ARGUMENT,
    ITEMS,
    OFFSET,
    PATHS,
    SCALE,
    SIZES,
    SWITCH,
    TENSOR,
    TEXT,
    Kind,
    choice,
    real,
    whole,
)

Keys: TypeAlias = Mapping[str, Any]
LARGEST_REAL = 3.4e38  # just under float32's largest
SIZE = whole(1, MAX_ELEMENTS)
STEP = whole(1, MAX_STEP)
PAD = whole(0, MAX_STEP)
VALUE = real(-LARGEST_REAL, LARGEST_REAL)
LAYOUTS = choice("nhwc", "nchw")
# Stored suites may name any of these on any layer.
COMMON_PASS_NAMES = ("random", "exact", "precision", "extremes", "user")


class Key(NamedTuple):
    name: str
    default: Any
    kind: Kind
    help: str
    # Whether its value follows from the other keys, so that a command need not spell it out.
    implied: Callable[[Keys], bool] = lambda keys: False
    # Whether this value in a suite's [defaults] suits a case, given the case's own keys and then all its keys.
    fits: Callable[[Any, Keys, Keys], bool] = lambda value, own, merged: True
    # The key of its tensor's type, if it is about codes. Under floats it is redundant, and left out of reports.
    only_quantised: str | None = None


def names(keys: tuple[Key, ...]) -> tuple[str, ...]:
    return tuple(key.name for key in keys)


LABEL_KEYS = (
    Key("name", "", TEXT, "The case's name in reports"),
    Key("note", None, TEXT, "Free text"),
    Key("expect", "pass", choice("pass", "fail"), "The verdict that counts as success"),
    Key("pass", None, choice(*COMMON_PASS_NAMES), "Which pass's data the files hold"),
    Key("backed-by", None, TEXT, "The exported case that proves what this pass alone cannot"),
    Key("awaits", None, TEXT, "A file that is judged as `actual` once it is there"),
)
RUN_KEYS = (
    Key(
        "target",
        "neon",
        ARGUMENT,
        "neon, cl, shader, acl, litert, onnxruntime, opencv, ggml, exec:COMMAND, FILE.py:NAME or module:NAME",
    ),
    Key("device", None, ARGUMENT, "Where the target runs; `graph-validate devices` lists them"),
    Key("threads", 0, whole(0, 256), "Threads of the kernel; 0 is all"),
    Key("seed", 0, whole(0, 2**63 - 1), "Seed of the generated data"),
    Key("iterations", 1, whole(1, 100_000), "Runs of the kernel, timed and compared with each other"),
    Key("timeout", 60.0, real(0.001, 86400), "Seconds that one kernel run may take"),
)
KERNEL_KEYS = (
    Key("kernel", None, PATHS, "Your own .c, .S or .a (neon), .cl (cl), or .wgsl or .comp (shader); repeatable"),
    Key("kernel-name", None, ARGUMENT, "The function in that file  [default: layer]"),
    Key("kernel-args", None, ITEMS, "Its arguments, such as input,weights@io,output,size:batch,scratch:4*channels"),
    Key("adapter", None, Kind("FILE.py:NAME", ARGUMENT.parse), "Your function that makes the buffers and the calls"),
    Key("sanitize", None, SWITCH, "Build C code with ASan and UBSan", implied=lambda keys: not keys.get("sanitize")),
    Key("build-options", None, ARGUMENT, "More options for the C, OpenCL or shader compiler"),
    Key("global-size", None, SIZES, "Work-items of your OpenCL kernel or shader  [default: one per output]"),
    Key("local-size", None, SIZES, "Work-group size of your OpenCL kernel or shader"),
)
TYPE = Key("type", "f32", choice(*TYPES), "Element type")
OUTPUT_KEYS = (
    Key("output-scale", None, SCALE, "Output scale of a quantised type", only_quantised="output-type"),
    Key("output-offset", None, OFFSET, "Output code of real zero", only_quantised="output-type"),
)
OUTPUT_FILE_KEYS = (
    Key("reference", None, TENSOR, "The output that you expect"),
    Key("actual", None, TENSOR, "An output computed elsewhere, judged in place of a target"),
)
LIMIT_KEYS = (
    Key("tolerance", "auto", choice("auto", "acl"), "Derived limits, or Arm Compute Library's table"),
    Key("rel-tolerance", None, real(0, LARGEST_REAL), "Fixed relative limit, in place of the derived ones"),
    Key("abs-tolerance", None, real(0, LARGEST_REAL), "Fixed absolute limit, in place of the derived ones"),
    Key("tolerance-num", None, real(0, 1), "Share of the values that may miss their limit"),
    Key(
        "accumulator",
        None,
        choice("f16", "f32"),
        "The type that f16 products are summed in",
        fits=lambda value, own, merged: value == "f32" or merged.get("type") == "f16",
    ),
    Key(
        "finite-math",
        None,
        SWITCH,
        "The kernel promises nothing for NaN or inf in its operands",
        implied=lambda keys: not keys.get("finite-math"),
    ),
)
FLAT_KEYS = "kernel-name", "kernel-args", "global-size", "local-size"  # of a kernel without an adapter
TARGET_KEYS = ("device", *names(KERNEL_KEYS))  # these mean something only with their target
OUTPUT_FILES = names(OUTPUT_FILE_KEYS)
COMMON_KEYS = {key.name: key for key in (*LABEL_KEYS, *RUN_KEYS, *KERNEL_KEYS, *LIMIT_KEYS, *OUTPUT_KEYS)}
# The other words that a command or a suite has for itself. An operand of such a name gets another flag.
RUN_FLAGS = (
    *("json", "junit", "html", "save", "export", "export-format", "shrink", "allow-unsupported", "strict", "quiet"),
    *("jobs", "shard", "scheduler", "fail-fast", "count", "list", "filter", "help", "set", "matrix", "model", "ulps"),
    *("input-scale", "input-offset", "input-image"),
)
