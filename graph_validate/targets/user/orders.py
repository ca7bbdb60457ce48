"""A tensor in another order than its own: its axes permuted, some of them in blocks, or its 4-bit codes packed."""

import math
import re

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FOUR_BIT_TYPES, Array
from graph_validate.core.tensors import TensorSpec, permutation
from graph_validate.targets.layer_struct import first_of
from graph_validate.targets.library import two_to_a_byte

PACKED = "packed"
LARGEST_BLOCK = 1024
_FAMILIES = "nhwc", "ohwi"  # a tensor with some of these axes has the others too, of length 1


class Order:
    def __init__(self, spec: TensorSpec, text: str) -> None:
        """`text` is what follows ROLE@. Raises ValueError."""
        words = text.lower().split("@") if text else []
        self._spec, self.packed = spec, PACKED in words[-1:]
        self.packing = 2 if self.packed else 1  # the values in one stored element
        if self.packed and spec.type not in FOUR_BIT_TYPES:
            raise ValueError(f"only 4-bit codes are packed, and these are {spec.type}.")
        if spec.axes == "ijkl" and "n" in text[:1]:  # the tensor has no layout of its own
            self._spec = spec = spec._replace(axes="nhwc")
        self._own, self._is_unchanged = spec.axes.replace("1", ""), not text
        if self._is_unchanged:
            self.shape = spec.shape
            return
        word = "@".join(words[:-1] if self.packed else words) or spec.axes
        if spec.axes[0] == "1":  # depthwise weights, as weights-layout spells their orders
            word = re.sub(r"1(?![\d]|[a-z]$)", "", word.replace("im", "o"))
        word = re.sub(r"^nc(\d+)hw\1$", r"nchw\1c", word)
        match = re.fullmatch(r"([a-z]+)((?:[1-9]\d{0,3}[a-z])*)", word)
        self._letters, blocks = (match[1], re.findall(r"(\d+)(.)", match[2])) if match else ("", [])
        self._blocks = {axis: int(size) for size, axis in blocks}
        family = next((each for each in _FAMILIES if each[0] in self._own), self._own)
        needed = {axis for axis in self._own if spec.length(axis) > 1}
        if not (
            match
            and needed <= set(self._letters) <= set(family)
            and len(set(self._letters)) == len(self._letters)
            and len(blocks) == len(self._blocks.keys() & set(self._letters))
            and max(self._blocks.values(), default=1) <= LARGEST_BLOCK
        ):
            blocked = "nc4hw4 or nchw8c" if family == "nhwc" else f"{self._own}4{self._own[0]}"
            raise ValueError(
                f"the tensor's axes are {self._own}. An order has those letters, as {self._own[::-1]} does, "
                f"and then any blocks, as in {blocked}."
            )
        self._lengths = [spec.length(axis) for axis in self._letters]
        # Each axis is split in two: its blocks, and the places within a block. The places move to the end.
        self._split = [part for axis in self._letters for part in self._parts(axis)]
        outer = [2 * at for at in range(len(self._letters))]
        unblocked = [2 * at + 1 for at, axis in enumerate(self._letters) if axis not in self._blocks]
        self._moved = [*outer, *unblocked, *(2 * self._letters.index(axis) + 1 for axis in self._blocks)]
        self.shape = (*self._split[::2], *self._blocks.values())

    def _parts(self, axis: str) -> tuple[int, int]:
        block = self._blocks.get(axis, 1)
        return -(-self._spec.length(axis) // block), block

    def axis_of(self, axis: int) -> int:
        """Return where one of the tensor's own axes lies in this order: for a blocked axis, the axis of its blocks."""
        if self._is_unchanged:
            return axis
        if self._spec.axes[axis] not in self._letters:
            raise ValueError(f"its order has no axis {self._spec.axes[axis]}.")
        if self.packed and (self.shape[-1] % 2 or self._letters.index(self._spec.axes[axis]) == len(self.shape) - 1):
            raise ValueError("packed codes have a stride only between lines of whole bytes.")
        return self._letters.index(self._spec.axes[axis])

    @property
    def _every_axis(self) -> tuple[str, str]:
        """The letters of all axes, in the tensor's own order and in this order."""
        own = self._own + "".join(axis for axis in self._letters if axis not in self._own)
        return own, self._letters + "".join(axis for axis in own if axis not in self._letters)

    def arranged(self, tensor: Array) -> Array:
        """Return the tensor in this order. A partial block is filled with real zeros."""
        if self._is_unchanged:
            return tensor
        spec, (own, wanted) = self._spec, self._every_axis
        moved = tensor.reshape([spec.length(axis) for axis in own]).transpose(permutation(own, wanted))
        moved = moved.reshape(self._lengths)
        if self._blocks:
            zero = np.clip(first_of(spec.offset, 0), *CODE_RANGES[spec.type]) if spec.quant else 0
            whole = np.full([math.prod(self._parts(axis)) for axis in self._letters], zero, tensor.dtype)
            whole[tuple(map(slice, self._lengths))] = moved
            moved = whole.reshape(self._split).transpose(self._moved).reshape(self.shape)
        if not self.packed:
            return np.ascontiguousarray(moved)
        return two_to_a_byte(moved.reshape(-1)).reshape(*(() if self.shape[-1] % 2 else self.shape[:-1]), -1)

    def restored(self, stored: Array) -> Array:
        """Return stored values in the tensor's own order. What a partial block holds beyond the tensor is dropped."""
        if self._is_unchanged:
            return stored.reshape(self.shape)
        own, wanted = self._every_axis
        whole = stored.reshape([self._split[at] for at in self._moved]).transpose(np.argsort(self._moved))
        whole = whole.reshape([math.prod(self._parts(axis)) for axis in self._letters])
        moved = whole[tuple(map(slice, self._lengths))].reshape([self._spec.length(axis) for axis in wanted])
        return np.ascontiguousarray(moved.transpose(permutation(wanted, own))).reshape(self._spec.shape)
