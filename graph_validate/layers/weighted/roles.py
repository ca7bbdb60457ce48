"""The weights and the bias: their keys, their files and their specs."""

from collections.abc import Callable, Iterator
from functools import partial

from graph_validate.core.dtypes import FLOATS, TYPES, Array, Shape, bias_type
from graph_validate.core.errors import InputError
from graph_validate.core.keys import OFFSET, Key, Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.core.values import SCALES, SWITCH, TENSOR, choice
from graph_validate.layers.roles import ACTIVATION, Role, Stored, placements, range_keys, tensor, transposed


def weights_types(data_type: str) -> tuple[str, ...]:
    return (data_type, "qasymm8_signed") if data_type in ("qasymm8", "qsymm16") else (data_type,)


WEIGHTS_FILE = Key("weights", None, TENSOR, "Weights tensor")
WEIGHTS_TYPE = Key(
    "weights-type",
    None,
    choice(*TYPES),
    "Element type of the weights  [default: as type]",
    implied=lambda keys: keys.get("weights-type") == keys["type"],
    fits=lambda value, own, merged: value in weights_types(merged.get("type", "f32")),
)
PER_CHANNEL = Key(
    "per-channel",
    False,
    SWITCH,
    "Give each output channel its own weights scale",
    fits=lambda value, own, merged: "weights-scale" not in own,
    only_quantised=True,
)
NO_BIAS = Key("no-bias", False, SWITCH, "The layer has no bias", fits=lambda value, own, merged: "bias" not in own)


def _derive_bias(keys: Keys, given: Keys) -> Keys:
    if keys["no-bias"] and "bias" in keys:
        raise InputError("no-bias contradicts the bias file. Drop one of them.")
    return {"no-bias": True} if "weights" in keys and "bias" not in keys else {}


BIAS = Role(name="bias", keys=(Key("bias", None, TENSOR, "Bias tensor"), NO_BIAS), optional=True, derive=_derive_bias)
OPERAND_KEYS = (WEIGHTS_FILE, *BIAS.keys, ACTIVATION)  # listed by each layer, so that they lead in its help


def _derive_weights(keys: Keys, given: Keys) -> Keys:
    data_type, scale = keys["type"], keys.get("weights-scale")
    chosen, allowed = keys.get("weights-type", data_type), weights_types(data_type)
    if chosen not in allowed:
        raise InputError(f"weights-type is {chosen}; type {data_type} takes {' or '.join(allowed)}.")
    derived: Keys = {"weights-type": None if data_type in FLOATS else chosen}
    if isinstance(scale, tuple):
        return {**derived, **({"weights-scale": scale[0]} if len(scale) == 1 else {"per-channel": True})}
    return derived


def weights_role(layouts: tuple[str, ...], keys_of: Callable[[dict[str, int], Keys], Keys]) -> Role:
    """`layouts` starts with the order for nhwc, then that for nchw. `keys_of` reads the lengths of a file's axes."""

    def order(keys: Keys) -> str:
        return str(keys.get("weights-layout") or layouts[keys.get("layout") == "nchw"])

    def readings(shape: Shape, keys: Keys) -> Iterator[Keys]:
        return (keys_of(sizes, keys) for sizes in placements(shape, order(keys)) if sizes.get("1", 1) == 1)

    return Role(
        name="weights",
        keys=(
            WEIGHTS_FILE,
            Key("weights-layout", None, choice(*dict.fromkeys(layouts)), "Axis order of the weights file"),
            *range_keys("weights", "weight"),
            WEIGHTS_TYPE,
            Key("weights-scale", None, SCALES, "One scale, or one per output channel", only_quantised=True),
            Key("weights-offset", None, OFFSET, "Weights code of real zero", only_quantised=True),
            PER_CHANNEL,
        ),
        readings=readings,
        needs=lambda keys: f"({', '.join(order(keys).upper())})",
        stored=lambda spec, keys: _stored(spec, order(keys), keys),
        order_key="weights-layout",
        derive=_derive_weights,
    )


def _stored(spec: TensorSpec, axes: str, keys: Keys) -> Stored:
    if "m" not in axes:
        return Stored(axes, tuple(map(spec.length, axes)), partial(transposed, axes, spec.axes))

    def merge_last_two(array: Array) -> Array:
        return transposed("1hwo", spec.axes, array.reshape(1, *array.shape[:2], -1))

    # TensorFlow's depthwise order, in which the outputs are [input channel, multiplier].
    return Stored(
        axes, (spec.length("h"), spec.length("w"), keys["channels"], keys["depth-multiplier"]), merge_last_two
    )


def operand_specs(keys: Keys, axes: str, sizes: dict[str, int]) -> dict[str, TensorSpec]:
    """The weights, with these lengths along their axes, and the bias if there is one."""
    constant, outputs, scale = not keys.get("weights-as-inputs"), sizes["o"], keys.get("weights-scale")
    if isinstance(scale, tuple) and len(scale) != outputs:
        raise InputError(f"weights-scale has {len(scale)} values; give one, or one per output channel ({outputs}).")
    weights = tensor("weights", keys, tuple(sizes.get(axis, 1) for axis in axes), axes, constant=constant)
    if weights.quant and keys["per-channel"]:
        weights = weights._replace(quant=weights.quant._replace(axis=axes.index("o")))
    if keys["no-bias"]:
        return {"weights": weights}
    return {"weights": weights, "bias": TensorSpec((outputs,), "o", bias_type(keys["type"]), constant=constant)}
