"""The layers that can be validated: their keys, shape rules and checks."""

from graph_validate.core.errors import InputError, did_you_mean, excerpt
from graph_validate.layers.base import Layer
from graph_validate.layers.conv import Conv
from graph_validate.layers.debug import Debug
from graph_validate.layers.depthwise import Depthwise
from graph_validate.layers.fully_connected import FullyConnected
from graph_validate.layers.space_to_depth import SpaceToDepth

LAYERS: dict[str, Layer] = {
    layer.name: layer for layer in (Conv(), Depthwise(), FullyConnected(), SpaceToDepth(), Debug())
}
ALIASES = {"fc": "fully-connected"}


def find_layer(name: object) -> Layer:
    word = str(name).lower().replace("_", "-")
    layer = LAYERS.get(ALIASES.get(word, word))
    if layer is None:
        raise InputError(f"layer must be one of {', '.join(LAYERS)}, not {excerpt(name)}.{did_you_mean(word, LAYERS)}")
    return layer
