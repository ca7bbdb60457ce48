"""What the layers that only move values share."""

from functools import partial

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS, Array, Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.tensors import Layer, Quant, TensorSpec
from graph_validate.layers.operator import Operator
from graph_validate.layers.shaped import shaped
from graph_validate.layers.sharing import following
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import edge_codes
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import as_scale, with_offsets

SCALES = 0.01, 0.03  # any scale will do, since the codes are only moved


def sharing_codes(name: str, x: TensorSpec, y: TensorSpec) -> dict[str, TensorSpec]:
    """Return the specs of the input and the output, with one scale and one offset for both."""
    if x.quant is None:
        return {"input": x, "output": y}
    for key, before, after in (("scale", x.scale, y.scale), ("offset", x.offset, y.offset)):
        if before is not None and after is not None and before != after:
            raise InputError(f"{name} only moves codes: output-{key} must equal {key} ({before}).")
    quant = Quant(x.scale or y.scale, y.offset if x.offset is None else x.offset)
    return {"input": x._replace(quant=quant), "output": y._replace(quant=quant)}


def _moved_roles(layer: Layer) -> list[str]:
    return [role for role, spec in layer.inputs.items() if not spec.constant]


def _floats(draw: Draw) -> Drawn:
    def values(role: str) -> Array:
        return draw.floats(role) if draw.given(role) else draw.full_mantissas(draw.layer.inputs[role].shape, -8, 4)

    return draw.layer, {role: values(role) for role in _moved_roles(draw.layer)}


def _codes(draw: Draw) -> Drawn:
    draw = with_offsets(draw, ["input"])
    draw = draw.with_quant("input", scale=draw.layer.input.scale or as_scale(draw.rng.uniform(*SCALES)))
    for role, spec in following(draw.layer.specs).items():
        draw = draw._replace(layer=draw.layer.with_spec(role, quant=spec.quant))
    return draw.layer, {role: draw.codes(role) for role in _moved_roles(draw.layer)}


def _special_values(draw: Draw, spec: TensorSpec) -> Array:
    """Draw values of every size, and among them those that any arithmetic on the way would change."""
    form = FLOATS[spec.type]
    least = form.tiny * 2 * form.unit_roundoff
    sizes = np.array([0, least, form.tiny - least, form.tiny, form.max, np.inf])
    special = np.array([*sizes, *-sizes, np.nan]).astype(spec.dtype)
    values = np.frombuffer(draw.rng.bytes(spec.nbytes), spec.dtype).reshape(spec.shape)
    # Only the usual NaN is tried: some processors change a NaN's other bits even as they load it.
    with np.errstate(invalid="ignore"):
        replaced = draw.coin(spec.shape).view(bool) | np.isnan(values)
    return np.where(replaced, special[draw.rng.integers(len(special), size=spec.shape, dtype=np.uint8)], values)


def _special(draw: Draw) -> Drawn:
    return draw.layer, {role: _special_values(draw, draw.layer.inputs[role]) for role in _moved_roles(draw.layer)}


PASSES = (
    Pass("random", _floats, FLOAT_TYPES, proves=True),
    Pass("special", _special, FLOAT_TYPES, special=("-0, subnormals, huge values, inf and NaN",)),
    # One misplaced code in 256 is right by luck, so there are two runs.
    Pass("random", _codes, CODE_TYPES, proves=True, least_runs=lambda layer: 2),
    edge_codes(_codes, {"input": "lowest"}, {"input": "highest"}, {"input": "zero"}),
)
SIMPLEST_IMAGE: Keys = {"batch": 1, "channels": 1, "height": 1, "width": 1}


def sweep_cost(layer: Layer) -> int:
    """Weigh the output's size by its channels, since moving many shows nothing that moving a few dozen does not."""
    return layer.output.size * layer.output.length("c")


def moved_to(name: str, keys: Keys, shape: Shape) -> dict[str, TensorSpec]:
    """Return the specs of a layer whose input has any shape, and whose output has `shape`."""
    return sharing_codes(name, shaped("input", keys, keys["shape"]), shaped("output", keys, shape))


def per_axis(keys: Keys, count: int, what: str, *names: str) -> None:
    for name in names:
        if len(keys[name]) != count:
            raise InputError(f"{name} {keys[name]} must have one entry for each of the {count} axes of {what}.")


move = partial(
    Operator, passes=PASSES, selects=True, monotonic=True, cost=lambda layer: 2 * (layer.input.size + layer.output.size)
)
