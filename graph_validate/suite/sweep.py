"""Draw valid cases, with a liking for the sizes at which kernels break."""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, overload

from graph_validate.case.load import load_case
from graph_validate.core.dtypes import FLOATS, TYPES
from graph_validate.core.errors import InputError, UnsupportedError
from graph_validate.core.params import PAD_KEYS, ExampleParams
from graph_validate.layers.base import Layer
from graph_validate.suite.entry import Entry
from graph_validate.targets.kernel_table import KERNELS, choose_method
from graph_validate.verify.passes.draw import live_shares

T = TypeVar("T")
Keys = dict[str, Any]
ATTEMPTS = 200
MOST_MULTIPLY_ADDS = 2_000_000
# Below, at and above the vector widths and tile sizes that kernels use.
EDGES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33)
WIDE_EDGES = (47, 48, 49, 63, 64, 65, 127, 128, 129)
DEEP = (255, 256, 257, 511, 513, 1023, 1025)
KERNEL_SIZES = (1, 1, 2, 2, 3, 3, 3, 4, 5, 7)


class _Dice:
    def __init__(self, seed: str, fixed: Mapping[str, Any]) -> None:
        # Only random() is used: it alone is promised to give the same numbers in every version of Python.
        self._random, self.keys = random.Random(seed).random, dict(fixed)

    def chance(self, share: float) -> bool:
        return self._random() < share

    def among(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def pick(self, name: str, options: Sequence[Any]) -> Any:
        return self.keys.setdefault(name, self.among(options))

    def width(self) -> int:
        return self.among(WIDE_EDGES if self.chance(0.12) else EDGES)


def _common(dice: _Dice, layer: Layer) -> None:
    keys = dice.keys
    types = next((k.types for k in KERNELS if (k.layer, k.method) == (layer.name, keys.get("method"))), TYPES)
    if keys.get("accumulator") == "f16":
        types = ("f16",)
    elif any(name in keys for name in ("per-channel", "scale", "offset", "weights-scale", "output-scale")):
        types = tuple(name for name in types if name not in FLOATS) or types
    data_type = dice.pick("type", types)
    dice.pick("layout", ("nhwc", "nchw"))
    dice.pick("batch", (1, 1, 1, 2, 3))
    if "weights" not in layer.kinds:
        return
    dice.pick("activation", ("none", "none", "relu", "relu6"))
    if dice.chance(0.15):
        dice.pick("no-bias", (True,))
    if data_type not in FLOATS:
        if dice.chance(0.4):
            dice.pick("per-channel", (True,))
        if data_type != "qasymm8_signed" and dice.chance(0.6 if data_type == "qsymm16" else 0.25):
            dice.pick("weights-type", ("qasymm8_signed",))


def _window(dice: _Dice, layer: Layer, largest_output: int) -> None:
    keys = dice.keys
    # Only our own kernels have methods to choose from; to any other target the key would widen the limits.
    if keys.get("target", "neon") in ("neon", "cl") and "kernel" not in keys:
        dice.pick("method", ("default", *layer.methods))
    method = keys.get("method")
    plain = method in ("winograd", "optimized3x3") or dice.chance(0.15)
    mode = (
        "manual"
        if any(name in keys for name in PAD_KEYS)
        else dice.among(("valid", "same", "same", "manual", "manual"))
    )
    mode = dice.pick("padding-mode", (mode,))
    for side, letter, pads in (("height", "y", PAD_KEYS[:2]), ("width", "x", PAD_KEYS[2:])):
        kernel = dice.pick(f"weights-{side}", (3,) if plain else (17,) if dice.chance(0.02) else KERNEL_SIZES)
        stride = dice.pick(
            f"stride-{letter}", (1,) if method == "winograd" else (1, 2) if plain else (1, 1, 1, 2, 2, 3, 4)
        )
        dilation = dice.pick(f"dilation-{letter}", (1,) if plain else (1, 1, 1, 1, 2, 3))
        reach = (kernel - 1) * dilation + 1
        padding = sum(dice.pick(name, (0, 1, 1, 2, reach - 1, reach)) for name in pads) if mode == "manual" else 0
        outputs = dice.among([size for size in EDGES if size <= largest_output])
        size = (outputs - 1) * stride + (1 if mode == "same" else reach - padding) + dice.among(range(stride))
        dice.pick(side, (max(size, 1),))


def _conv(dice: _Dice, layer: Layer) -> None:
    deep = dice.chance(0.1)
    _window(dice, layer, 4 if deep else 17)
    divisible = math.gcd(dice.keys.get("channels", 0), dice.keys.get("ofm", 0))
    groups = dice.pick("groups", [count for count in (*[1] * 12, 2, 3, 4) if divisible % count == 0])
    dice.pick("channels", (groups * (dice.among(DEEP) if deep else dice.width()),))
    dice.pick("ofm", (groups * dice.width(),))


def _depthwise(dice: _Dice, layer: Layer) -> None:
    _window(dice, layer, 17)
    dice.pick("channels", (dice.width(),))
    dice.pick("depth-multiplier", (1, 1, 1, 2, 3, 4, 5, 8))


def _fully_connected(dice: _Dice, layer: Layer) -> None:
    if dice.chance(0.25):
        for name in ("height", "width", "channels"):
            dice.pick(name, EDGES[:9])
    dice.pick("width", (*DEEP, 2049, 4099, 8193) if dice.chance(0.25) else (dice.width(),))
    dice.pick("num-outputs", (dice.width(),))
    if dice.chance(0.2):
        dice.pick("weights-as-inputs", (True,))


def _space_to_depth(dice: _Dice, layer: Layer) -> None:
    divisible = math.gcd(dice.keys.get("height", 0), dice.keys.get("width", 0))
    block = dice.pick("block-size", [size for size in (1, 2, 2, 2, 3, 4, 5, 8) if divisible % size == 0])
    for name in ("height", "width"):
        dice.pick(name, [block * size for size in EDGES[:9]])
    dice.pick("channels", (dice.width(),))


def _debug(dice: _Dice, layer: Layer) -> None:
    for name in ("height", "width", "channels"):
        dice.pick(name, EDGES[:15])


_DRAWS = {
    "conv": _conv,
    "depthwise": _depthwise,
    "fully-connected": _fully_connected,
    "space-to-depth": _space_to_depth,
    "debug": _debug,
}


def _worth_running(params: ExampleParams) -> bool:
    geometry = params.geometry
    if geometry.padded and not live_shares(geometry).any():
        return False  # every window lies in the padding
    if params.own_kernels:
        try:
            choose_method(params)
        except UnsupportedError:
            return False
    return geometry.out_pixels * geometry.out_channels * geometry.depth <= MOST_MULTIPLY_ADDS


def draw_keys(layer: Layer, fixed: Mapping[str, Any], seed: int, index: int) -> Keys:
    """Case `index` depends on nothing but these arguments, so a longer sweep starts with a shorter one."""
    best: tuple[int, Keys] | None = None
    for attempt in range(ATTEMPTS):
        dice = _Dice(f"{layer.name}/{seed}/{index}/{attempt}", fixed)
        if layer.name == "fully-connected":
            dice.pick("batch", EDGES[:15])
        _common(dice, layer)
        _DRAWS[layer.name](dice, layer)
        dice.keys["seed"] = seed
        try:
            params = load_case(layer.name, dice.keys).params
        except InputError as error:
            problem = error
            continue
        if _worth_running(params):
            return dice.keys
        # The fixed keys may leave nothing that is small, or that fits the method: settle for the smallest.
        work = math.prod(params.shapes.output) * params.geometry.depth
        best = (work, dice.keys) if best is None or work < best[0] else best
        if attempt >= ATTEMPTS // 10:
            break
    if best is None:
        raise InputError(f"No valid {layer.name} could be drawn with these flags. The last one tried: {problem}")
    return best[1]


class Sweep(Sequence[Entry]):
    """Drawn as it is read, so that its memory does not grow with the count."""

    def __init__(self, layer: Layer, fixed: Mapping[str, Any], seed: int, indices: range) -> None:
        self._layer, self._fixed, self._seed, self._indices = layer, fixed, seed, indices

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, at: int) -> Entry: ...
    @overload
    def __getitem__(self, at: slice) -> "Sweep": ...
    def __getitem__(self, at: int | slice) -> "Entry | Sweep":
        if isinstance(at, slice):
            return Sweep(self._layer, self._fixed, self._seed, self._indices[at])
        index, name = self._indices[at], self._layer.name
        return Entry(f"{name}-{index + 1}", name, draw_keys(self._layer, self._fixed, self._seed, index))

    def __iter__(self) -> Iterator[Entry]:
        return (self[at] for at in range(len(self)))
