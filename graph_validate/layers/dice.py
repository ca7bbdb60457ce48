"""The random choices of a sweep, biased toward the sizes at which kernels break."""

import random
from collections.abc import Sequence
from typing import Any, TypeVar

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import FLOAT_TYPES, FLOATS, FP8_TYPES, TYPES
from graph_validate.core.keys import Keys

T = TypeVar("T")
# Below, at and above the vector widths and tile sizes that kernels use.
TINY = (1, 2, 3, 4, 5, 6, 7, 8, 9)
SMALL = (*TINY, 11, 12, 13, 15, 16, 17)
EDGES = (*SMALL, 23, 24, 25, 31, 32, 33)
WIDE_EDGES = (47, 48, 49, 63, 64, 65, 127, 128, 129)
DEEP = (255, 256, 257, 511, 513, 1023, 1025)
LONG = (257, 300, 4099, 65535, 65537, 70001)  # where an index of 8 or 16 bits, or a device's grid, ends
LARGE_STRIDES = (5, 7, 8, 9, 16, 17, 33, 130, 257)
SCALE_KEYS = "scale", "weights-scale", "other-scale", "output-scale"


class Dice:
    def __init__(self, seed: str, fixed: Keys, own_kernels: bool, stretched: bool = False) -> None:
        # Only random() is used: it alone is promised to give the same numbers in every version of Python.
        self._random, self.keys = random.Random(seed).random, dict(fixed)
        self.own_kernels = own_kernels  # the target is to run the kernels that ship with this package
        self.stretched = stretched  # the case is to have one very long axis, or large strides

    def chance(self, share: float) -> bool:
        return self._random() < share

    def among(self, options: Sequence[T]) -> T:
        return options[int(self._random() * len(options))]

    def pick(self, name: str, options: Sequence[Any]) -> Any:
        """Draw a value for the key, unless it already has one, and return the key's value."""
        return self.keys.setdefault(name, self.among(options))

    def width(self) -> int:
        if self.stretched:  # the long axis leaves little room
            return self.among(TINY[:5])
        return self.among(WIDE_EDGES if self.chance(0.12) else EDGES)

    def stretch(self, *names: str) -> None:
        """In a stretched case, make one of these keys long."""
        free = [name for name in names if name not in self.keys]
        if self.stretched and free:
            self.pick(self.among(free), LONG)

    def pick_type(self, types: tuple[str, ...] = TYPES) -> str:
        """Draw a type under which the keys that the user fixed are valid."""
        named = {value for name, value in self.keys.items() if name.endswith("-type")}
        if self.keys.get("accumulator") == "f16":
            types = ("f16",)
        elif self.keys.get("weights-block") or self.keys.get("dynamic") or named & {*FP8_TYPES, *BLOCK_FORMATS}:
            types = FLOAT_TYPES
        elif self.keys.keys() & {"weights-type", "other-type"} and (own := named & set(FLOAT_TYPES)):
            types = (min(own),)  # types are mixed only where the input's is given too
        elif self.keys.get("per-channel") or self.keys.keys() & {"offset", *SCALE_KEYS}:
            types = tuple(name for name in types if name not in FLOATS) or types
        return str(self.pick("type", types))

    def pick_layout_and_batch(self) -> None:
        self.pick("layout", ("nhwc", "nchw"))
        if self.stretched and self.chance(0.05):
            self.stretch("batch")
        self.pick("batch", (1, 1, 1, 2, 3))

    def pick_activation(self) -> None:
        self.pick("activation", ("none", "none", "relu", "relu6"))
