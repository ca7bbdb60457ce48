"""Arm NN's Debug layer: a copy, which leaves a record."""

from collections.abc import Iterator
from dataclasses import replace

from graph_validate.core.dtypes import Array, Shape
from graph_validate.core.keys import Key, Keys
from graph_validate.core.params import ExampleParams
from graph_validate.core.tensors import PLAIN_AXES, TensorSpec
from graph_validate.core.values import PATH, TEXT, whole
from graph_validate.files.debug_record import DebugRecord
from graph_validate.layers.dice import SMALL, Dice
from graph_validate.layers.moves.family import SIMPLEST_IMAGE, move, sharing_codes, sweep_cost
from graph_validate.layers.roles import image, image_readings, image_role, tensor
from graph_validate.reference import moves
from graph_validate.verify.checks import FixedLimits
from graph_validate.verify.mistakes import first_image_reused, layout_swapped

FILE_SHAPE = "file's shape"  # no key of the user's: a record keeps the rank of a file that is not an image


def _readings(shape: Shape, keys: Keys) -> Iterator[Keys]:
    if 1 <= len(shape) <= 4:
        yield from ({**sizes, FILE_SHAPE: shape} for sizes in image_readings(shape, keys))


def _infer(keys: Keys) -> dict[str, TensorSpec]:
    shape = keys.get(FILE_SHAPE, ())
    x, y = (
        tensor(role, keys, shape, PLAIN_AXES[: len(shape)]) if 1 <= len(shape) < 4 else image(role, keys)
        for role in ("input", "output")
    )
    return sharing_codes("debug", x, y)


def _record(params: ExampleParams, output: Array) -> DebugRecord:
    attrs = params.layer.attrs
    name = attrs.get("layer-name", params.labels.name)
    return DebugRecord(attrs["layer-guid"], name, attrs["output-slot"], output, attrs.get("dump-dir"))


def _draw(dice: Dice) -> None:
    dice.pick_type()
    dice.pick_layout_and_batch()
    dice.stretch("height", "width")
    for name in ("height", "width", "channels"):
        dice.pick(name, SMALL)


DEBUG = move(
    name="debug",
    summary="Send a tensor through the target unchanged, and write Arm NN's Debug record of it.",
    definition="It takes a tensor of rank 1 to 4. The record goes to NAME.numpy under dump-dir, or to standard output.",
    roles=(replace(image_role(), readings=_readings, needs=lambda keys: "rank 1 to 4"),),
    keys=(
        Key("layer-name", None, TEXT, "Name in the record  [default: the case's name]"),
        Key("layer-guid", 0, whole(0, 2**63 - 1), "GUID in the record"),
        Key("output-slot", 0, whole(0, 2**32 - 1), "Output slot in the record"),
        Key("dump-dir", None, PATH, "Write NAME.numpy here, not to standard output"),
    ),
    infer=_infer,
    expected=moves.moving(moves.copied),
    mistakes=(layout_swapped, first_image_reused),
    acl_limits=lambda params: FixedLimits(),
    draw=_draw,
    usual_outputs=0,
    cost=sweep_cost,
    simplest={**SIMPLEST_IMAGE, "layout": "nhwc"},
    record=_record,
    name_key="layer-name",
)
OPERATORS = (DEBUG,)
