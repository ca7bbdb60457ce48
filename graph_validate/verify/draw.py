"""One draw of data for one run, and the kinds of values that the passes of any layer are made of."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graph_validate.core.dtypes import CODE_RANGES, FLOAT_TYPES, FLOATS, Array, Shape
from graph_validate.core.params import Case
from graph_validate.core.tensors import Layer, Tensors, TensorSpec

Drawn: TypeAlias = tuple[Layer, Tensors]  # the layer with this run's scales and offsets, and the inputs
ORDINARY_SIZE = 1.9  # just under a power of two, so that the largest values use every mantissa bit
SAMPLE_VALUES = 2**14  # enough to know a mean and a variance within 1%


def sample(array: Array) -> Array:
    """Return enough finite values to estimate a mean and a variance. The odd step meets every channel."""
    values = array.reshape(-1)[:: array.size // SAMPLE_VALUES | 1].astype(np.float64)
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0) if array.dtype.kind not in "iu" else values


PIECE = 2**20  # values that are converted at a time


class Draw(NamedTuple):
    case: Case
    layer: Layer
    rng: np.random.Generator
    repeat: int
    sign: int = 1  # -1 asks a mirrored pass for the previous draw, with every output negated
    refusals: int = 0  # how many times the target has declined this run's data
    repeats: range = range(1)  # the runs whose tensors `layer` stacks side by side. `repeat` is the first

    def turns(self, count: int, step: "Callable[[Array], Array]") -> Array:
        """Number `count` filters or channels. In each run of a stack, the numbers start at `step` of its repeat."""
        firsts = step(np.array(self.repeats) - self.repeats[0] + self.repeat)
        return np.add.outer(firsts, np.arange(count // len(self.repeats))).reshape(-1)

    def real_range(self, role: str) -> tuple[float, float] | None:
        """Return the user's range for generated values. With one end given, the other is at 1 or -1, or 1 away."""
        low, high = (self.case.params.keys.get(f"{role}-range-{end}") for end in ("low", "high"))
        if low is None:
            return None if high is None else (-1.0 if high > -1 else high - 1, high)
        return low, high if high is not None else 1.0 if low < 1 else low + 1

    def code_range(self, role: str) -> tuple[int, int]:
        data_type = self.layer.spec(role).type
        low, high = CODE_RANGES[data_type]
        symmetric = data_type == "qasymm8_signed" and self.case.params.conventions.symmetric
        narrow = role == "weights" and low < 0 and (symmetric or self.case.params.keys.get("narrow-weights"))
        return -high if narrow else low, high

    def steady(self) -> "Draw":
        """Return a draw whose random numbers are the same in every run of a pass."""
        return self._replace(rng=np.random.default_rng(self.case.params.run.seed))

    def given(self, role: str) -> bool:
        """Whether the user has a file or a range for it."""
        return role in self.case.files or self.real_range(role) is not None

    def coin(self, shape: Shape) -> Array:
        count = math.prod(shape)
        return np.unpackbits(np.frombuffer(self.rng.bytes(-(-count // 8)), np.uint8), count=count).reshape(shape)

    def nonzero_integers(self, top: int, shape: Shape) -> Array:
        """Draw whole numbers from -top to top, without 0."""
        values = self.rng.integers(-top, top, shape, np.int16 if top < 2**15 else np.int32)
        values += values >= 0
        return values

    def _float_spec(self, role: str) -> TensorSpec:
        """Return the role's spec if it has a plain float type, and else the input's."""
        spec = self.layer.inputs.get(role, self.layer.input)
        return spec if spec.type in FLOAT_TYPES else self.layer.input

    def uniform(self, low: float, high: float, shape: Shape, role: str = "input") -> Array:
        spec = self._float_spec(role)
        form = FLOATS[spec.type]
        values = self.rng.random(shape, np.float32)
        values -= 0.5
        values *= high / 2 - low / 2  # in halves, since the width of a range can overflow float32
        values += high / 4 + low / 4
        values *= 2
        values.clip(max(low, -form.max), min(high, form.max), out=values)
        if high > 2**10 * form.tiny > 0 > low:  # a range in which a subnormal is a rare accident
            values[(values < form.tiny) & (values > -form.tiny)] = form.tiny  # it would widen the bound
        return values.astype(spec.dtype, copy=False)

    def full_mantissas(self, shape: Shape, lowest_exponent: int, exponent_bits: int, role: str = "input") -> Array:
        """Draw floats with random sign and mantissa bits, under one of 2^exponent_bits exponents."""
        values = self.rng.integers(0, 2**32, shape, np.uint32)
        values &= np.uint32(2**31 | (2 ** (23 + exponent_bits) - 1))
        values += np.uint32((127 + lowest_exponent) << 23)
        return values.view(np.float32).astype(self._float_spec(role).dtype, copy=False)

    def floats(self, role: str, size: float = ORDINARY_SIZE, shape: Shape | None = None) -> Array:
        """Return the user's file, or values in the user's range, or else values up to this size."""
        if role in self.case.files:
            return self.case.files[role]
        return self.uniform(*(self.real_range(role) or (-size, size)), shape or self.layer.spec(role).shape, role)

    def codes_between(self, role: str, low: Any, high: Any, shape: Shape | None = None) -> Array:
        """Draw codes from `low` to `high`. Each limit is a number, or one number for each index of the first axis."""
        spec = self.layer.spec(role)
        shape = shape or spec.shape
        low, high = (np.clip(np.rint(limit), *self.code_range(role)).astype(spec.dtype) for limit in (low, high))
        if low.ndim:
            low, high = (limit.reshape(-1, *[1] * (len(shape) - 1)) for limit in (low, high))
        codes: Array = self.rng.integers(low, high, shape, spec.dtype, endpoint=True)
        return codes

    def codes(self, role: str, shape: Shape | None = None) -> Array:
        """Return the user's file, or codes in the user's range, or else any codes."""
        if role in self.case.files:
            return self.case.files[role]
        spec = self.layer.spec(role)
        if real := self.real_range(role):
            low, high = (limit / np.asarray(spec.scale) + spec.zero for limit in real)
            return self.codes_between(role, low, high, shape)
        return self.codes_between(role, *self.code_range(role), shape)

    def ends(self, role: str, highest: Array) -> Array:
        """Return the highest code where `highest` is 1, and the lowest elsewhere."""
        low, high = self.code_range(role)
        codes = np.full(highest.shape, low, self.layer.spec(role).dtype)
        np.putmask(codes, highest.view(bool), high)
        return codes

    def with_quant(self, role: str, **changes: Any) -> "Draw":
        return self._replace(layer=self.layer.with_quant(role, **changes))


def in_pieces(convert: Callable[[Array], Array], values: Array, dtype: Any) -> Array:
    """Convert floats to codes piece by piece, since float64 copies of a whole tensor would be many times its size."""
    flat, result = values.reshape(-1), np.empty(values.size, dtype)
    for start in range(0, values.size, PIECE):
        result[start : start + PIECE] = convert(flat[start : start + PIECE])
    return result.reshape(values.shape)
