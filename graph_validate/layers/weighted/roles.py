"""The weights and the bias: their keys, their files and their specs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import (
    CODE_RANGES,
    FLOAT_TYPES,
    FLOATS,
    FOUR_BIT_TYPES,
    FP8_TYPES,
    TYPES,
    Array,
    Shape,
    bias_type,
)
from graph_validate.core.errors import InputError
from graph_validate.core.keys import SIZE, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.core.values import OFFSETS, SCALES, SWITCH, TENSOR, choice
from graph_validate.layers.mixed import OUTPUT_TYPE, is_narrower, output_type
from graph_validate.layers.roles import ACTIVATION, Role, Stored, placements, range_keys, tensor, transposed

UNDER_FLOATS = "qasymm8_signed", "qasymm8", *FOUR_BIT_TYPES
SCALED = *UNDER_FLOATS, *FP8_TYPES  # the weights that take a scale under float input


def _under_codes(data_type: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((data_type, "qasymm8_signed", "int4")))


def has_quantised_weights(keys: Keys) -> bool:
    """Return whether the weights are quantised while the input is a float."""
    return keys.get("type", "f32") in FLOATS and keys.get("weights-type") in (*SCALED, *BLOCK_FORMATS)


def _default_fits(value: str, own: Keys, merged: Keys) -> bool:
    """Return whether a suite's default weights-type applies to a case.

    Stored suites give 8-bit weights to their quantised cases by such a default, and their float cases must stay float.
    """
    data_type = merged.get("type", "f32")
    if data_type not in FLOATS:
        return value in _under_codes(data_type)
    asked = value in FOUR_BIT_TYPES or merged.keys() & {"weights-block", "dynamic"}
    return value in FLOATS or value in BLOCK_FORMATS or (value in UNDER_FLOATS and bool(asked))


WEIGHTS_FILE = Key("weights", None, TENSOR, "Weights tensor")
WEIGHTS_TYPE = Key(
    "weights-type",
    None,
    choice(*TYPES, *FOUR_BIT_TYPES, *FP8_TYPES),
    "Element type of the weights  [default: as type]",
    implied=lambda keys: keys.get("weights-type") == keys["type"],
    fits=_default_fits,
)
WITH_BLOCK_FORMATS = WEIGHTS_TYPE._replace(
    kind=choice(*WEIGHTS_TYPE.kind.options, *BLOCK_FORMATS)._replace(metavar="TYPE"),
    help="Element type of the weights, or a block format of GGUF such as q4_0, q4_k or mxfp4  [default: as type]",
)
PER_CHANNEL = Key(
    "per-channel",
    False,
    SWITCH,
    "Give each output channel its own weights scale",
    fits=lambda value, own, merged: "weights-scale" not in own and merged.get("weights-type") not in BLOCK_FORMATS,
    only_quantised="weights-type",
)
BLOCK = Key(
    "weights-block",
    None,
    SIZE,
    "Under float input: the weights of a filter that share a scale and an offset  [default: all]",
    fits=lambda value, own, merged: has_quantised_weights(merged) and merged["weights-type"] in SCALED,
)
DYNAMIC = Key(
    "dynamic",
    None,
    SWITCH,
    "Under float input: the kernel may quantise it to 8 bits on the way, or round it to the weights' float type",
    fits=lambda value, own, merged: has_quantised_weights(merged) or is_narrower(merged.get("weights-type"), merged),
)
NARROW = Key("narrow-weights", None, SWITCH, "Keep signed weights off their lowest code", only_quantised="weights-type")
NO_BIAS = Key("no-bias", False, SWITCH, "The layer has no bias", fits=lambda value, own, merged: "bias" not in own)


def _derive_bias(keys: Keys, given: Keys) -> Keys:
    if keys["no-bias"] and "bias" in keys:
        raise InputError("no-bias contradicts the bias file. Drop one of them.")
    return {"no-bias": True} if "weights" in keys and "bias" not in keys else {}


BIAS = Role(name="bias", keys=(Key("bias", None, TENSOR, "Bias tensor"), NO_BIAS), optional=True, derive=_derive_bias)
# Each layer lists these among its own keys, so that they lead in its help.
OPERAND_KEYS = WEIGHTS_FILE, *BIAS.keys, ACTIVATION, OUTPUT_TYPE


def _derive_weights(coded: tuple[str, ...], keys: Keys, given: Keys) -> Keys:
    data_type = keys["type"]
    allowed = (*FLOAT_TYPES, *coded) if data_type in FLOATS else _under_codes(data_type)
    if (chosen := keys.get("weights-type", data_type)) not in allowed:
        raise InputError(f"weights-type is {chosen}; type {data_type} takes {' or '.join(allowed)}.")
    if keys.get("weights-block") and not BLOCK.fits(True, given, keys):
        raise InputError(f"weights-block needs a float type, with a weights-type of {' or '.join(SCALED)}.")
    if keys.get("dynamic") and not DYNAMIC.fits(True, given, keys):
        raise InputError("dynamic needs a float type, with a weights-type that is quantised or has fewer bits.")
    derived: dict[str, Any] = {"weights-type": None if chosen == data_type in FLOATS else chosen, **output_type(keys)}
    if keys.get("method") == "winograd" and data_type in FLOATS and any(derived.values()):
        raise InputError("method winograd needs float weights, and one type for all tensors.")
    if has_quantised_weights(keys) and ("weights-scale" not in keys or "weights-block" in keys):
        derived["per-channel"] = True
    for name in ("weights-scale", "weights-offset"):
        if isinstance(values := keys.get(name), tuple):
            # Under codes, one offset may come as a list of equal ones, as in an ONNX model.
            same = name == "weights-offset" and data_type not in FLOATS and len(set(values)) == 1
            derived |= {name: values[0]} if len(values) == 1 or same else {"per-channel": True}
    return derived


def weights_axes(layouts: tuple[str, ...], layout: str | None) -> str:
    """Return the weights' axis order under a layout. `layouts` starts with the order for nhwc, then that for nchw."""
    return layouts[1] if layout == "nchw" else layouts[0]


def weights_role(
    layouts: tuple[str, ...], keys_of: Callable[[dict[str, int], Keys], Keys], coded: tuple[str, ...] = SCALED
) -> Role:
    """Return the role of the weights.

    `layouts` starts with the order for nhwc, then that for nchw. `keys_of` turns the lengths of a file's axes into
    keys. `coded` are the types beyond plain floats that the weights may have under float input.
    """

    def order(keys: Keys) -> str:
        return str(keys.get("weights-layout") or weights_axes(layouts, keys.get("layout")))

    def readings(shape: Shape, keys: Keys) -> Iterator[Keys]:
        return (keys_of(sizes, keys) for sizes in placements(shape, order(keys)) if sizes.get("1", 1) == 1)

    return Role(
        name="weights",
        keys=(
            WEIGHTS_FILE,
            Key("weights-layout", None, choice(*dict.fromkeys(layouts)), "Axis order of the weights file"),
            *range_keys("weights", "weight"),
            WITH_BLOCK_FORMATS if BLOCK_FORMATS.keys() & coded else WEIGHTS_TYPE,
            Key("weights-scale", None, SCALES, "One scale, or one per output channel", only_quantised="weights-type"),
            Key("weights-offset", None, OFFSETS, "Weights code of real zero", only_quantised="weights-type"),
            *(PER_CHANNEL, NARROW, *((BLOCK, DYNAMIC) if coded else ())),
        ),
        readings=readings,
        needs=lambda keys: f"({', '.join(order(keys).upper())})",
        stored=lambda spec, keys: _stored(spec, order(keys), keys),
        order_key="weights-layout",
        derive=partial(_derive_weights, coded),
    )


def _stored(spec: TensorSpec, axes: str, keys: Keys) -> Stored:
    def problem(array: Array) -> str | None:
        lowest = CODE_RANGES[spec.type][0] if keys.get("narrow-weights") else 0
        return f"holds {lowest}, which narrow-weights rules out." if lowest and array.min() == lowest else None

    if "m" not in axes:
        return Stored(axes, tuple(map(spec.length, axes)), partial(transposed, axes, spec.axes), problem=problem)

    def merge_last_two(array: Array) -> Array:
        return transposed("1hwo", spec.axes, array.reshape(1, *array.shape[:2], -1))

    # TensorFlow's depthwise order, in which the outputs are [input channel, multiplier].
    return Stored(
        axes,
        (spec.length("h"), spec.length("w"), keys["channels"], keys["depth-multiplier"]),
        merge_last_two,
        problem=problem,
    )


def _check_lists(keys: Keys, weights: TensorSpec) -> None:
    outputs, offset = weights.length("o"), weights.offset
    for name, values in (("weights-scale", weights.scale), ("weights-offset", offset)):
        if isinstance(values, tuple) and len(values) not in (outputs, outputs * weights.blocks):
            blocks = f", or one per block of each ({outputs} x {weights.blocks})" if weights.blocks > 1 else ""
            raise InputError(
                f"{name} has {len(values)} values; give one, or one per output channel ({outputs}){blocks}."
            )
    low, high = CODE_RANGES.get(weights.type, (0, 0))
    if not has_quantised_weights(keys):
        if isinstance(offset, tuple):
            raise InputError(f"Under type {keys['type']}, the weights have one offset.")
    elif offset is not None and not low <= np.min(offset) <= np.max(offset) <= high:
        raise InputError(f"weights-offset must lie within the codes of {weights.type}, {low} to {high}.")


def operand_specs(keys: Keys, axes: str, sizes: dict[str, int]) -> dict[str, TensorSpec]:
    """Return the specs of the weights, with these lengths along their axes, and of the bias if there is one."""
    constant, outputs = not keys.get("weights-as-inputs"), sizes["o"]
    weights = tensor("weights", keys, tuple(sizes.get(axis, 1) for axis in axes), axes, constant=constant)
    if form := BLOCK_FORMATS.get(weights.type):
        weights = weights._replace(shape=(outputs, sizes["i"] // form.values * form.size))
    if weights.quant:
        axis = axes.index("o") if keys["per-channel"] else None
        weights = weights._replace(quant=weights.quant._replace(axis=axis, block=keys.get("weights-block")))
        _check_lists(keys, weights)
    if keys["no-bias"]:
        return {"weights": weights}
    return {"weights": weights, "bias": TensorSpec((outputs,), "o", bias_type(keys["type"]), constant=constant)}
