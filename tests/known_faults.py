"""What the faults of docs/library-faults.md look like in a report, for those that drawn cases meet.

A case is excused only if a row explains each of its failures. Sizes follow from the fault's cause, so that they hold
on any processor. test_known_faults.py shows that no row excuses a plainly wrong kernel.
"""

import math
import tomllib
from typing import NamedTuple

from support import ROOT

from graph_validate.core.dtypes import CODE_RANGES

FAULTS_SUITE = ROOT / "examples/library_faults.toml"
DOCUMENTED = {case["name"]: case for case in tomllib.loads(FAULTS_SUITE.read_text())["case"]}
# These findings fail a case whatever its values are, so each needs an excuse of its own.
RUN_FINDINGS = {
    *(
        "crash",
        "timeout",
        "exception",
        "kernel-error",
        "sanitizer",
        "registers-changed",
        "vector-length",
        "wrong-shape",
        "wrong-type",
    ),
    *("never-written", "output-read", "out-of-bounds-write", "out-of-bounds-read", "input-modified", "debug-changed"),
}
FLOAT_NOISE = 0.02  # in steps: what float32 arithmetic adds to an error in 16-bit codes


class Failure(NamedTuple):
    """A pass that failed, or one of RUN_FINDINGS. The second has no figures, and NaN meets no limit."""

    name: str
    keys: dict  # with the scales and offsets of the first run that failed
    findings: set  # of the whole case
    error: float = math.nan  # the largest of all runs; for codes, in steps
    relative_error: float = math.nan
    share: float = math.nan  # of wrong values
    worst: tuple = ()  # (actual, expected) for the worst values of the first run that failed


class Fault(NamedTuple):
    name: str  # of its case in the suite
    libraries: tuple
    layers: tuple
    where: tuple  # tests of the case's keys, which must all hold
    looks: tuple  # tests of a Failure, which must all hold
    passes: tuple = ()  # the only ones in which it shows, if there are such

    def applies(self, library, keys):
        return library in self.libraries and keys["layer"] in self.layers and all(test(keys) for test in self.where)

    def shows_in(self, failure):
        return not self.passes or failure.name in self.passes

    def explains(self, failure):
        return self.shows_in(failure) and all(test(failure) for test in self.looks)


def failures(case):
    """`case` is an entry of the JSON report."""
    keys, findings = case["case"], {finding["code"] for finding in case["findings"]}
    return [Failure(code, keys, findings) for code in findings & RUN_FINDINGS] + [
        Failure(
            entry["name"],
            keys | entry["scales"],
            findings,
            float(entry["max_abs_error"]),
            float(entry["max_rel_error"]),
            entry["mismatches"] / entry["compared"],
            tuple((float(value["actual"]), float(value["expected"])) for value in entry["worst"]),
        )
        for entry in case["passes"]
        if entry["failed"]
    ]


def is_a_known_fault(library, case):
    faults, failed = [fault for fault in FAULTS if fault.applies(library, case["case"])], failures(case)
    return bool(failed) and all(any(fault.explains(failure) for fault in faults) for failure in failed)


# Tests of the keys.


def of_type(*types):
    return lambda keys: keys["type"] in types


def has(**wanted):
    return lambda keys: all(keys.get(name.replace("_", "-")) == value for name, value in wanted.items())


F32, FLOATS = of_type("f32"), of_type("f32", "f16", "bf16")
UINT8, INT8, INT16 = of_type("qasymm8"), of_type("qasymm8_signed"), of_type("qsymm16")
BYTES, CODES = of_type("qasymm8", "qasymm8_signed"), of_type(*CODE_RANGES)


def to_codes(keys):
    return keys["output-type"] in CODE_RANGES


def times_int8(keys):
    return "qasymm8_signed" in (keys.get("weights-type"), keys.get("other-type"))


def broadcasts(keys):
    """ACL has a loop of its own for an operand whose last axis has one value."""
    return 1 in (keys["shape"][-1], keys["other-shape"][-1])


def row_length(keys):
    return keys["shape"][keys["axis"]]


def rank_1(keys):
    return len(keys["shape"]) == 1 and keys["axis"] == -1


def three_axes(keys):
    return len(keys["axes"]) >= 3


def dilated(keys):
    return any(
        min(keys[f"dilation-{axis}"], keys[f"weights-{size}"]) > 1 for axis, size in (("x", "width"), ("y", "height"))
    )


def last_window_in_doubt(keys):
    """It starts past the input, by the padding of one side or the other."""

    def in_doubt(size, axis, *sides):
        pads, stride = [keys[f"padding-{side}"] for side in sides], keys[f"stride-{axis}"]
        start = math.ceil((keys[size] + sum(pads) - keys[f"pool-{size}"]) / stride) * stride
        return start >= keys[size] + min(pads)

    return keys["ceil-mode"] and (in_doubt("width", "x", "left", "right") or in_doubt("height", "y", "top", "bottom"))


def keeps_its_size(keys):
    return (keys["height"], keys["width"]) == (keys["output-height"], keys["output-width"])


def narrower_than_its_padding(keys):
    return keys["width"] < keys["padding-left"] or keys["height"] < keys["padding-top"]


def small_nchw_pool(keys):
    return keys["layout"] == "nchw" and keys["pool-height"] == keys["pool-width"] in (2, 3)


def mirrors_two_axes(keys):
    padded = [before + after > 0 for before, after in zip(keys["pad-before"], keys["pad-after"], strict=True)]
    return keys["pad-mode"] != "constant" and sum(padded) > 1


# Tests of a failure.


def finding(code):
    return lambda failure: code in failure.findings and failure.name not in RUN_FINDINGS - {code}


def steps(most):
    """`most` is a number, or a function of the keys."""
    return lambda failure: failure.error <= (most(failure.keys) if callable(most) else most) + FLOAT_NOISE


def error(most):
    return lambda failure: failure.error <= most


def share(most):
    return lambda failure: failure.share <= most


def each(test):
    """The test gets the actual and the expected value of each of the worst, and the keys."""
    return lambda failure: bool(failure.worst) and all(test(*pair, failure.keys) for pair in failure.worst)


def clamps(keys):
    """The lowest and the highest output, in steps."""
    low, high = CODE_RANGES[keys.get("output-type", keys["type"])]
    zero, activation = keys["output-offset"], keys.get("activation", "none")
    top = zero + 6 / keys["output-scale"] if activation == "relu6" else high
    return low if activation == "none" else zero, min(top, high)


def on_a_clamp(code, keys):
    return any(abs(code - clamp) < 1 for clamp in clamps(keys))


def rescales(failure):
    return failure.keys.get("scale") != failure.keys.get("output-scale")


def multiplier(keys):
    weights = keys["weights-scale"]
    return keys["scale"] * (min(weights) if isinstance(weights, list) else weights) / keys["output-scale"]


def drift(keys):
    """Each pixel adds up to 2⁻¹¹ to a coordinate, and neighbours are up to 2¹⁶ codes apart."""
    return 2**5 * (keys["output-height"] + keys["output-width"] + 2)


def truncated_sample(keys):
    """Four float32 roundings of a coordinate also move it along a slope of up to 255 codes."""
    return 1 + 255 * 2**-22 * (keys["height"] + keys["width"])


def small_quotient(actual, expected, keys):
    zero = keys["output-offset"]
    return (actual, expected) == (zero + 1, zero) or (abs(expected - zero) < 1 and on_a_clamp(actual, keys))


def limit_in_input_codes(actual, expected, keys):
    """A value is truncated, and is off by no more than a limit moves when it becomes one of the input's codes."""
    low, high = ((code - keys["offset"]) * keys["scale"] for code in CODE_RANGES[keys["type"]])
    least, most = (
        (0, 6) if keys["layer"] == "relu6" else (float(keys.get("min", "-inf")), float(keys.get("max", "inf")))
    )
    moved = max(keys["scale"] / 2, least - high, low - most)
    return abs(actual - expected) <= moved / keys["output-scale"] + 1 + FLOAT_NOISE


def truncated_then_rescaled(actual, expected, keys):
    return abs(actual - expected) <= keys["scale"] / keys["output-scale"] + 1.5


def least_exponent(keys):
    """Of ACL's signed softmax, which takes no value to be over 128 codes below the largest."""
    return -128 * keys["beta"] * keys["scale"]


def raised_tail(actual, expected, keys):
    """A small value rises to the least power at most, and a large one shrinks as the row's sum grows."""
    power, zero = math.exp(least_exponent(keys)), keys["output-offset"]
    lowest = (expected - zero) / (1 + row_length(keys) * power)
    return lowest - 1.5 <= actual - zero <= max(expected - zero, power / keys["output-scale"]) + 1.5


def real_logarithm(actual, expected, keys):
    """ACL stores the logarithm itself in place of its code, and has the raised tail of its softmax."""
    real, least = (expected - keys["output-offset"]) * keys["output-scale"], least_exponent(keys)
    lowest = -math.inf if expected == -128 else real - math.log1p(row_length(keys) * math.exp(least))
    return lowest - 1.5 <= actual <= max(real, least) + 1.5


def own_terms(failure):
    """Most sums repeat some of their own terms and lose others. One with no terms, as `precision` has, stays zero."""
    if failure.name == "precision":
        return all(expected != 0 for _, expected in failure.worst)
    return failure.share > 1 / 4 and any(actual != 0 for actual, _ in failure.worst)


def close_power(actual, expected, keys):
    return math.isclose(actual, expected, rel_tol=POW_ERROR)


LOG_ERROR = 1e-5  # ACL's polynomial is off by 5e-6, and its result is rounded
POW_ERROR = 10 * LOG_ERROR  # relative: the exponent multiplies that error, and is below 10
# Under a third of the pass's values are large enough, and all of those should saturate.
WRAPS = each(lambda actual, expected, keys: on_a_clamp(expected, keys)), share(1 / 3)
ONLY_THE_OFFSET = each(lambda actual, expected, keys: actual == keys["output-offset"])
AT_THE_ENDS = share(0.4)  # `edges` has zeros in part of one run of three, and huge values in half of another

HUGE_ANGLES = each(lambda actual, expected, keys: not abs(actual) <= 1), AT_THE_ENDS
LOSES_NAN = each(lambda actual, expected, keys: math.isnan(expected) and math.isfinite(actual)), share(1 / 4)

ORT, XNNPACK, ACL = ("onnxruntime",), ("xnnpack",), ("acl",)
LITERT, OPENCV, ANY_ACL = ("litert-reference", "litert-builtin"), ("opencv", "opencv-opencl"), ("acl", "acl24")
POOLS, PRODUCTS = ("max-pool", "average-pool"), ("fully-connected", "conv", "depthwise")
EDGES, RANGE, NAN = ("edges",), ("range",), ("nan",)

# fmt: off
FAULTS = (
    # The small integers of `exact` cannot saturate.
    Fault("ort-saturation-no-vnni", ORT, (*PRODUCTS, "matmul"), (UINT8, times_int8),
          (finding("16-bit-saturation"),), ("random", "extremes", "edges")),
    Fault("ort-resize", ORT, ("resize-bilinear",), (BYTES,), (finding("truncation"), steps(truncated_sample))),
    Fault("ort-pool-ceil", ORT, ("average-pool",), (BYTES, has(ceil_mode=True, count_padding=True)),
          (finding("padding-counted"),)),
    Fault("ort-resize-factor", ORT, ("resize-bilinear", "resize-nearest"), (keeps_its_size,),
          (finding("coordinates-wrong"),)),

    Fault("litert-sqrt", LITERT, ("sqrt",), (CODES,), (finding("truncation"), steps(1))),
    Fault("litert-div-8", LITERT, ("div",), (CODES,), (each(small_quotient),)),
    Fault("litert-quantize-x86", LITERT + XNNPACK, ("convert",), (FLOATS, to_codes), WRAPS, RANGE),
    Fault("litert-softmax-abort", ("litert-reference",), ("softmax",), (BYTES, lambda keys: row_length(keys) >= 512),
          (finding("crash"),)),
    # Each power is up to two steps off, and the sum gathers them all.
    Fault("litert-softmax-16", LITERT, ("softmax",), (INT16,), (steps(lambda keys: 2 * row_length(keys) + 8),)),
    # A table is straight over 128 codes, so its error grows with the bend: least where one range is tabled for all
    # scales, up to one interval at a kink, and most where a single interval holds much of the output's range.
    Fault("litert-tables-16", LITERT, ("sigmoid", "tanh"), (INT16,), (steps(4),)),
    Fault("litert-tables-16", LITERT, ("gelu", "gelu-tanh"), (INT16,), (steps(128),)),
    Fault("litert-tables-16", LITERT, ("exp",), (INT16,), (steps(2**12), share(1 / 2))),
    Fault("litert-tables-16", LITERT, ("log", "rsqrt"), (INT16,), (steps(2**14), share(1 / 2))),
    Fault("litert-resize-16", LITERT, ("resize-bilinear",), (INT16,), (steps(drift),)),
    Fault("litert-add-x86", ("litert-builtin",), ("add", "mul"), (BYTES,), WRAPS, RANGE),

    # A multiplier that is 2⁻⁹ off adds half a step over 255 codes.
    Fault("xnnpack-leaky-relu", XNNPACK, ("leaky-relu", "convert"), (BYTES,), (steps(1),)),
    Fault("xnnpack-sigmoid-avx512", XNNPACK, ("sigmoid",), (FLOATS,),
          (each(lambda actual, expected, keys: math.isnan(actual) and expected in (0, 1)), AT_THE_ENDS), EDGES),
    Fault("xnnpack-sqrt-avx2", XNNPACK, ("sqrt",), (FLOATS,),
          (each(lambda actual, expected, keys: expected >= 2**63), AT_THE_ENDS), EDGES),
    Fault("xnnpack-rsqrt-no-avx512", XNNPACK, ("rsqrt",), (FLOATS,),
          (each(lambda actual, expected, keys: math.isnan(actual) if math.isinf(expected) else expected <= 2**-63),
           AT_THE_ENDS), EDGES),
    Fault("xnnpack-log-avx2", XNNPACK, ("log",), (FLOATS,),
          (each(lambda actual, expected, keys: expected > 88), AT_THE_ENDS), EDGES),
    Fault("xnnpack-sin", XNNPACK, ("sin", "cos"), (FLOATS,), HUGE_ANGLES, EDGES),
    # It has other kernels for each processor, which clamp their input in the same way.
    Fault("xnnpack-nan-no-avx512", XNNPACK, ("exp", "log", "sigmoid", "tanh"), (FLOATS,), LOSES_NAN, NAN),
    Fault("xnnpack-nan-spreads-no-avx512", XNNPACK, ("depthwise", "conv"),
          (FLOATS, lambda keys: keys.get("groups", keys["channels"]) == keys["channels"]),
          (each(lambda actual, expected, keys: math.isnan(actual)),), NAN),

    Fault("acl-small-multiplier", ACL, PRODUCTS, (BYTES,),
          (lambda failure: ONLY_THE_OFFSET(failure) and multiplier(failure.keys) < 1e-5,)),
    Fault("acl-multiplier-1", ACL, ("depthwise",), (UINT8, has(weights_height=3, weights_width=3)),
          (lambda failure: ONLY_THE_OFFSET(failure) and multiplier(failure.keys) == 1,)),
    Fault("acl-relu", ACL, ("relu",), (BYTES,), (steps(1),)),
    Fault("acl-limits", ACL, ("relu6", "clip"), (BYTES,), (each(limit_in_input_codes),)),
    Fault("acl-minimum", ACL, ("minimum", "maximum", "prelu", "squared-difference"), (INT8,), (steps(1),)),
    Fault("acl-sub", ACL, ("sub",), (BYTES, broadcasts), (steps(1),)),
    Fault("acl-sub-16", ACL, ("sub",), (INT16, broadcasts), (finding("operands-swapped"),)),
    # It truncates after each axis.
    Fault("acl-mean", ACL, ("mean",), (BYTES,), (steps(lambda keys: len(keys["axes"])),)),
    Fault("acl-softmax", ACL, ("softmax",), (BYTES,), (steps(1),)),
    Fault("acl-softmax-signed", ANY_ACL, ("softmax",), (INT8,), (each(raised_tail),)),
    Fault("acl-log-softmax", ACL, ("log-softmax",), (INT8,), (each(real_logarithm),)),
    Fault("acl-pool-offset", ANY_ACL, POOLS, (BYTES,), (rescales, steps(1.5))),
    Fault("acl-pool-stride", ANY_ACL, POOLS, (BYTES, small_nchw_pool, lambda keys: keys["stride-x"] > 2),
          (finding("never-written"),)),
    Fault("acl-pool-truncates", ACL, ("average-pool",), (BYTES, small_nchw_pool),
          (lambda failure: (each(truncated_then_rescaled) if rescales(failure) else steps(1))(failure),)),
    Fault("acl-pool-signed", ACL, ("average-pool",), (INT8, has(layout="nhwc")),
          (each(lambda actual, expected, keys: expected < 0 and actual > expected), steps(1.5))),
    Fault("acl-pool-ceil", ACL, POOLS, (F32, has(layout="nchw", ceil_mode=True)), (finding("last-column"),)),
    Fault("acl-pool-one-column", ACL, ("average-pool",), (F32, has(layout="nhwc"), narrower_than_its_padding),
          (finding("band"),)),
    # The wrong constant comes on top of the rounding.
    Fault("acl-convert-offset", ACL, ("convert",), (BYTES, to_codes), (steps(1.5),)),
    Fault("acl-quantise", ACL, ("convert",), (FLOATS, to_codes), WRAPS, RANGE),
    Fault("acl-pad", ACL, ("pad",), (BYTES, mirrors_two_axes), (ONLY_THE_OFFSET,)),
    Fault("acl-pad-unwritten", ACL, ("pad",), (BYTES, mirrors_two_axes, lambda keys: len(keys["shape"]) == 4),
          (finding("never-written"),)),
    Fault("acl-concat-16", ACL, ("concat",), (INT16,), (finding("not-rescaled"),)),
    Fault("acl-hard-swish-16", ACL, ("hard-swish",), (INT16,), (finding("crash"),)),
    Fault("acl-winograd", ACL, ("transposed-conv",), (F32,),
          (each(lambda actual, expected, keys: not math.isfinite(actual)),), RANGE + NAN),
    Fault("acl-log", ACL, ("log",), (F32,), (error(LOG_ERROR),)),
    Fault("acl-log", ACL, ("pow",), (F32,), (lambda failure: failure.relative_error <= POW_ERROR,)),
    Fault("acl-pow-negative", ACL, ("pow",), (F32,),
          (each(lambda actual, expected, keys: actual == math.inf or close_power(actual, expected, keys)),), EDGES),
    Fault("acl-log-0", ACL, ("log",), (F32,),
          (each(lambda actual, expected, keys: -89 < actual < -88 and expected == -math.inf), AT_THE_ENDS), EDGES),
    # Its other errors show in that pass too.
    Fault("acl-nan", ACL, ("log", "pow"), (F32,),
          (each(lambda actual, expected, keys: math.isnan(expected) or close_power(actual, expected, keys)
                or abs(actual - expected) <= LOG_ERROR), share(1 / 4)), NAN),
    Fault("acl-sqrt", ACL, ("sqrt",), (F32,),
          (each(lambda actual, expected, keys: expected < actual < 1.1e-12), AT_THE_ENDS), EDGES),
    Fault("acl-rsqrt", ACL, ("rsqrt",), (F32,),
          (each(lambda actual, expected, keys: math.isnan(actual) and math.isinf(expected)), AT_THE_ENDS), EDGES),

    Fault("ggml-gelu", ("ggml",), ("gelu-tanh", "geglu"), (F32,), (finding("approximate"),)),

    Fault("opencv-sin", OPENCV, ("sin", "cos"), (), HUGE_ANGLES, EDGES),
    # A softmax below e⁻⁸⁷ is subnormal.
    Fault("opencv-log-softmax", OPENCV, ("log-softmax",), (),
          (each(lambda actual, expected, keys: actual < -87 and expected < -87),), RANGE + EDGES),
    Fault("opencv-softmax-rank-1", OPENCV, ("softmax",), (rank_1,),
          (each(lambda actual, expected, keys: actual == 1),)),
    Fault("opencv-softmax-rank-1", OPENCV, ("log-softmax",), (rank_1,),
          (each(lambda actual, expected, keys: actual == 0),)),
    Fault("opencv-relu", OPENCV, ("relu",), (),
          (each(lambda actual, expected, keys: math.isnan(actual) and expected == 0), AT_THE_ENDS), EDGES),
    Fault("opencv-nan-no-avx512", OPENCV, ("sigmoid", "tanh"), (), LOSES_NAN, NAN),
    # The two kinds of GELU are up to 4.7e-4 apart.
    Fault("opencv-gelu", OPENCV, ("gelu-tanh",), (), (finding("function-wrong"), error(5e-4))),
    Fault("opencv-dilations", OPENCV, ("transposed-conv",), (dilated,), (finding("wrong-shape"),)),
    Fault("opencv-average-pool", OPENCV, ("average-pool",), (has(count_padding=True),), (finding("padding-counted"),)),
    Fault("opencv-ceil", OPENCV, POOLS, (last_window_in_doubt,), (finding("wrong-shape"),)),
    Fault("opencv-slice", OPENCV, ("slice",), (lambda keys: min(keys["steps"]) < 0,), (finding("wrong-shape"),)),
    Fault("opencv-nearest", OPENCV, ("resize-nearest",), (), (finding("coordinates-wrong"),)),
    # It takes some of the right terms, so a maximum can only be too low.
    Fault("opencv-reduce-max", OPENCV, ("reduce-max",), (three_axes,),
          (each(lambda actual, expected, keys: actual < expected),)),
    Fault("opencv-reduce-max", OPENCV, ("sum", "mean"), (three_axes,), (own_terms,)),
)
# fmt: on
