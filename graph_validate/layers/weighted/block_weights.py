"""The weights of a fully connected layer in a block format: their sizes, and their files."""

from collections.abc import Iterator
from dataclasses import replace

from graph_validate.core.blocks import BLOCK_FORMATS
from graph_validate.core.dtypes import Shape
from graph_validate.core.errors import InputError
from graph_validate.core.keys import Keys
from graph_validate.core.tensors import TensorSpec
from graph_validate.layers.roles import Role, Stored

# The blocks in a row, by the values in a block. The counts are odd, since kernels take two or four blocks at a time.
USUAL_BLOCKS = {32: 5, 64: 5, 256: 3}


def _nearest(count: int, step: int) -> str:
    return " or ".join(str(each) for each in (count // step * step, count // step * step + step) if each)


def whole_blocks(keys: Keys, given: Keys) -> Keys:
    """Check that a row holds whole blocks. If no width is given, derive one that does."""
    if not (form := BLOCK_FORMATS.get(name := keys.get("weights-type", ""))):
        return {}
    if keys.get("weights-layout", "oi") != "oi":
        raise InputError(f"Weights in {name} are stored as [outputs, bytes of a row], so weights-layout must be oi.")
    inputs = keys["height"] * keys["width"] * keys["channels"]
    if "width" not in given:
        return {"width": USUAL_BLOCKS[form.values] * form.values}
    if inputs % form.values:
        raise InputError(
            f"Each output has {inputs} inputs, but {name} has blocks of {form.values}. "
            f"A width of {_nearest(inputs, form.values)} would fit."
        )
    return {}


def with_blocks(usual: Role) -> Role:
    def readings(shape: Shape, keys: Keys) -> Iterator[Keys]:
        if not (form := BLOCK_FORMATS.get(name := keys.get("weights-type", ""))):
            yield from usual.readings(shape, keys)
            return
        shape = (shape[0], shape[1] * shape[2]) if len(shape) == 3 and shape[2] == form.size else shape or (1,)
        if shape[-1] % form.size:
            raise InputError(
                f"The weights have shape {shape}, but as {name} they are [outputs, bytes of a row], with {form.size} "
                f"bytes for each {form.values} weights. A row of {_nearest(shape[-1], form.size)} bytes would fit."
            )
        yield from usual.readings((*shape[:-1], shape[-1] // form.size * form.values), keys)
        if len(shape) == 1:  # the file may hold all rows, one after another
            yield {}

    def stored(spec: TensorSpec, keys: Keys) -> Stored:
        return Stored(spec.axes, spec.shape, any_shape=True) if spec.type in BLOCK_FORMATS else usual.stored(spec, keys)

    return replace(usual, readings=readings, stored=stored)
