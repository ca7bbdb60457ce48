"""The parts that a tensor can play in a layer. A role brings its own keys, and knows how to read its file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FP8_TYPES, Array, Shape
from graph_validate.core.keys import LAYOUTS, SIZE, VALUE, Key, Keys
from graph_validate.core.tensors import Quant, TensorSpec, permutation, role_key
from graph_validate.core.values import OFFSET, SCALE, TENSOR, choice, real

IMAGE_AXES = {"n": "batch", "h": "height", "w": "width", "c": "channels"}


class Stored(NamedTuple):
    """How a file holds a tensor."""

    axes: str
    shape: Shape
    arrange: Callable[[Array], Array] = lambda array: array  # puts the array into the order that a target gets
    any_shape: bool = False  # any shape with the same number of elements will do
    problem: Callable[[Array], str | None] = lambda array: None  # says what is wrong with the values, if anything


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Role:
    name: str
    keys: tuple[Key, ...]
    # The keys that a file of this shape can stand for, the likeliest first, given those that are known so far.
    readings: Callable[[Shape, Keys], Iterable[Keys]] = lambda shape, keys: ({},)
    needs: Callable[[Keys], str] = lambda keys: ""  # the shape of its file in words, for when there is no reading
    stored: Callable[[TensorSpec, Keys], Stored] = lambda spec, keys: Stored(spec.axes, spec.shape)
    size_keys: tuple[str, ...] = ()  # a suite's default for these gives way to a file
    order_key: str | None = None  # the key that gives its file another order of axes
    optional: bool = False  # an output file can be judged without a file for it
    derive: Callable[[Keys, Keys], Keys] = lambda keys, given: {}  # see Operator.derive
    outline: Callable[[Keys], Iterable[str]] = lambda keys: ()

    @property
    def file_key(self) -> str:
        return next(key.name for key in self.keys if key.kind is TENSOR)


def tensor(role: str, keys: Keys, shape: Shape, axes: str, **more: Any) -> TensorSpec:
    """Return the role's spec, with the type, the scale and the offset that the keys give it."""
    data_type = keys.get(role_key(role, "type")) or keys["type"]
    quant = Quant(keys.get(role_key(role, "scale")), keys.get(role_key(role, "offset")))
    return TensorSpec(shape, axes, data_type, quant if data_type in (*CODE_RANGES, *FP8_TYPES) else None, **more)


def range_keys(role: str, noun: str) -> tuple[Key, ...]:
    return tuple(
        Key(
            f"{role}-range-{end}",
            None,
            VALUE,
            f"{word} generated {noun}, as a real value",
            fits=lambda value, own, merged: role not in merged,
        )
        for end, word in (("low", "Lowest"), ("high", "Highest"))
    )


INPUT_DATA_KEYS = (
    *range_keys("input", "input"),
    Key("scale", None, SCALE, "Input scale of a quantised type", only_quantised="type"),
    Key("offset", None, OFFSET, "Input code of real zero", only_quantised="type"),
    Key("input", None, TENSOR, "Input tensor"),
)
ACTIVATION = Key("activation", "none", choice("none", "relu", "relu6"), "Fused activation")
ULPS = Key(
    "ulps", None, real(0, 2**24), "Units of rounding error to allow  [default: 16; in 16 bits 1, or 4 with f16 sums]"
)


def placements(shape: Shape, axes: str) -> Iterator[dict[str, int]]:
    """Yield each way to read `shape` as `axes` by adding or dropping axes of length 1, at the front first."""
    if len(shape) <= len(axes):
        for missing in combinations(range(len(axes)), len(axes) - len(shape)):
            sizes = iter(shape)
            yield {axis: 1 if index in missing else next(sizes) for index, axis in enumerate(axes)}
    elif len(shape) <= 2 * len(axes) + 2:  # past that, the ways to choose would be too many to try
        ones = [index for index, size in enumerate(shape) if size == 1]
        for dropped in combinations(ones, len(shape) - len(axes)):
            yield dict(zip(axes, (size for index, size in enumerate(shape) if index not in dropped), strict=True))


def transposed(source: str, wanted: str, array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(permutation(source, wanted)))


def image_readings(shape: Shape, keys: Keys) -> Iterator[Keys]:
    for sizes in placements(shape, keys.get("input-layout") or keys.get("layout", "nhwc")):
        yield {IMAGE_AXES[axis]: size for axis, size in sizes.items()}


def _stored_image(spec: TensorSpec, keys: Keys) -> Stored:
    axes = (spec.is_image and keys.get("input-layout")) or spec.axes
    return Stored(axes, tuple(map(spec.length, axes)), partial(transposed, axes, spec.axes))


def image_role(height: int = 9, width: int = 11, channels: int = 19) -> Role:
    """Return the role of an input image. The default sizes are no multiple of a vector's width, to test tails."""
    return Role(
        name="input",
        keys=(
            Key("layout", "nhwc", LAYOUTS, "Axis order of input and output"),
            Key("batch", 1, SIZE, "Images in the input"),
            Key("height", height, SIZE, "Input rows"),
            Key("width", width, SIZE, "Input columns"),
            Key("channels", channels, SIZE, "Input channels"),
            *INPUT_DATA_KEYS,
            Key("input-layout", None, LAYOUTS, "Axis order of the input file, if it is not `layout`"),
        ),
        readings=image_readings,
        needs=lambda keys: f"({', '.join(keys.get('layout', 'nhwc').upper())})",
        stored=_stored_image,
        size_keys=tuple(IMAGE_AXES.values()),
        order_key="input-layout",
        outline=lambda keys: ["input " + "x".join(str(keys[IMAGE_AXES[axis]]) for axis in keys["layout"])],
    )


def image(role: str, keys: Keys, **sizes: int) -> TensorSpec:
    """Return an image's spec in the case's layout. Sizes that are not given are those of the input."""
    lengths: Mapping[str, int] = {**keys, **sizes}
    return tensor(role, keys, tuple(lengths[IMAGE_AXES[axis]] for axis in keys["layout"]), keys["layout"])


def unusual(keys: Keys, *listed: Key) -> list[str]:
    """Format for an outline those of the listed keys that are not at their default."""
    changed = [key.name for key in listed if keys.get(key.name) not in (None, key.default) and not key.implied(keys)]
    return shown(keys, *changed)


def shown(keys: Keys, *names: str) -> list[str]:
    """Format the named keys and their values for an outline."""
    values = (",".join(map(str, keys[name])) if isinstance(keys[name], tuple) else keys[name] for name in names)
    return [name if value is True else f"{name} {value}" for name, value in zip(names, values, strict=True)]
