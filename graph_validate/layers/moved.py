"""What the layers that only move values share."""

import numpy as np

from graph_validate.core.dtypes import CODE_TYPES, FLOAT_TYPES, FLOATS
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.tensors import Layer, Quant, TensorSpec
from graph_validate.verify.draw import Draw, Drawn
from graph_validate.verify.edges import edge_codes
from graph_validate.verify.passes import Pass
from graph_validate.verify.scales import as_scale, with_offsets

SCALES = 0.01, 0.03  # any will do, since no code is computed with


def sharing_codes(name: str, x: TensorSpec, y: TensorSpec) -> dict[str, TensorSpec]:
    """The input and the output, with one scale and one offset between them."""
    if x.quant is None:
        return {"input": x, "output": y}
    for key, before, after in (("scale", x.scale, y.scale), ("offset", x.offset, y.offset)):
        if before is not None and after is not None and before != after:
            raise InputError(f"{name} only moves codes: output-{key} must equal {key} ({before}).")
    quant = Quant(x.scale or y.scale, y.offset if x.offset is None else x.offset)
    return {"input": x._replace(quant=quant), "output": y._replace(quant=quant)}


def _floats(draw: Draw) -> Drawn:
    if draw.real_range("input"):
        return draw.layer, {"input": draw.floats("input")}
    return draw.layer, {"input": draw.full_mantissas(draw.layer.input.shape, lowest_exponent=-8, exponent_bits=4)}


def _codes(draw: Draw) -> Drawn:
    draw = with_offsets(draw, ["input"])
    draw = draw.with_quant("input", scale=draw.layer.input.scale or as_scale(draw.rng.uniform(*SCALES)))
    return draw.layer.with_spec("output", quant=draw.layer.input.quant), {"input": draw.codes("input")}


def _special(draw: Draw) -> Drawn:
    """Values of every size, and among them those that any arithmetic on the way would change."""
    spec, form = draw.layer.input, FLOATS[draw.layer.type]
    least = form.tiny * 2 * form.unit_roundoff
    sizes = np.array([0, least, form.tiny - least, form.tiny, form.max, np.inf])
    special = np.array([*sizes, *-sizes, np.nan]).astype(spec.dtype)
    values = np.frombuffer(draw.rng.bytes(spec.nbytes), spec.dtype).reshape(spec.shape)
    # Only the usual NaN is tried: some processors change a NaN's other bits even as they load it.
    with np.errstate(invalid="ignore"):
        replaced = draw.coin(spec.shape).view(bool) | np.isnan(values)
    choices = draw.rng.integers(len(special), size=spec.shape, dtype=np.uint8)
    return draw.layer, {"input": np.where(replaced, special[choices], values)}


PASSES = (
    Pass("random", _floats, FLOAT_TYPES, proves=True),
    Pass("special", _special, FLOAT_TYPES, rude=("-0, subnormals, huge values, inf and NaN",)),
    # One misplaced code in 256 is right by luck, so there are two runs.
    Pass("random", _codes, CODE_TYPES, proves=True, least_runs=lambda layer: 2),
    edge_codes(_codes, {"input": "lowest"}, {"input": "highest"}, {"input": "zero"}),
)
SIMPLEST_IMAGE: Keys = {"batch": 1, "channels": 1, "height": 1, "width": 1}


def sweep_cost(layer: Layer) -> int:
    """Many channels count twice: a move of them shows nothing that a move of a few dozen does not."""
    return layer.output.size * layer.output.length("c")
