"""ExampleParams: one case, complete and checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from graph_validate.core.dtypes import Array, Rounding
from graph_validate.core.keys import Keys
from graph_validate.core.results import Finding
from graph_validate.core.tensors import SET, Layer, Tensors

ARRAY = "<array>"  # stands in the keys for a tensor from Python, which has no path

SANITIZING = "-g -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"

# The fields of the next three are the keys of core/keys.py, in the same order.


class Labels(NamedTuple):
    name: str
    note: str | None
    expect: str
    pass_name: str | None
    backed_by: str | None
    awaits: str | None


class RunKeys(NamedTuple):
    target: str
    device: str | None
    threads: int
    seed: int
    iterations: int
    timeout: float
    kernel: str | tuple[str, ...] | None
    kernel_name: str | None
    kernel_args: str | None
    adapter: str | None
    sanitize: bool | None
    build_options: str | None
    global_size: str | None
    local_size: str | None

    @property
    def kernels(self) -> tuple[str, ...]:
        return (self.kernel,) if isinstance(self.kernel, str) else self.kernel or ()

    @property
    def compiler_options(self) -> str | None:
        return f"{SANITIZING} {self.build_options or ''}" if self.sanitize else self.build_options


class Limits(NamedTuple):
    tolerance: str
    relative: float | None
    absolute: float | None
    share: float | None
    accumulator: str | None
    finite_math: bool | None

    @property
    def fixed(self) -> bool:
        return self.tolerance == "acl" or self.relative is not None or self.absolute is not None


class Conventions(NamedTuple):
    """What the data and the limits must know of whatever computes the output."""

    ours: bool = False  # it is one of the kernels that ship with this package
    symmetric: bool = False  # it defines int8 weights as -127 to 127, with no offset
    no_16_bit_offsets: bool = False
    acl_column: str = "neon"  # its column in Arm Compute Library's table of tolerances
    narrows_input: bool = False  # its products are `dynamic` wherever they can be


class ExampleParams(NamedTuple):
    labels: Labels
    run: RunKeys
    limits: Limits
    layer: Layer
    conventions: Conventions
    keys: Keys  # every key that applies and has a value

    def case_keys(self, with_scales: bool = False) -> dict[str, Any]:
        """Return the keys as a [[case]] holds them. `with_scales` adds the scales that were chosen for one run."""
        keys = {"layer": self.layer.operator, **self.keys, **(self.layer.scale_keys() if with_scales else {})}
        keys = {name: list(value) if isinstance(value, tuple) else value for name, value in keys.items()}
        own = {"set": settings} if (settings := self.layer.settings) else {}
        return {name: value for name, value in keys.items() if not name.startswith(SET)} | own

    def arithmetic(self, ours: bool) -> str:
        """Return the narrowest float type that a value between two steps may be rounded to. Our kernels keep f32."""
        own = self.layer.output.type if self.layer.input.quant else self.layer.working_type
        return own if own in ("f16", "bf16") and (not ours or self.limits.accumulator == "f16") else "f32"

    def accumulator(self, ours: bool) -> str:
        """Return the narrowest float type that the layer may sum in. No kernel sums in bf16, which has too few bits."""
        has_other_result = self.layer.output.type not in ("f16", self.layer.type) and self.layer.is_mixed
        return self.limits.accumulator or ("f16" if self.arithmetic(ours) == "f16" and not has_other_result else "f32")


class Case(NamedTuple):
    """The parameters with the user's tensors. It is plain data, so it can be sent to a worker."""

    params: ExampleParams
    files: Mapping[str, Array] = {}  # by role, or as reference or actual; shaped as a target gets and returns them
    rounding: Mapping[str, Rounding] = {}
    notes: tuple[Finding, ...] = ()

    def outputs(self, subject: str) -> Tensors:
        """Return the outputs that the user gave as `actual` or as `reference`, by name."""
        layer = self.params.layer
        return {name: self.files[layer.output_key(subject, name)] for name in layer.outputs}
