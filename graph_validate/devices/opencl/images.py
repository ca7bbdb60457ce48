"""Images, to and from arrays. A driver lays them out as it likes, so they have no guards."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.devices.opencl.driver import LARGEST_IMAGE, Driver, Handle

_KINDS = {2: 0x10F1, 3: 0x10F2}  # the cl_mem_object_type, by its count of sides
_ORDERS = {1: 0x10B0, 2: 0x10B2, 4: 0x10B5}  # CL_R, CL_RG and CL_RGBA
_TYPES = dict(
    zip(
        ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float16", "float32"),
        range(0x10D7, 0x10DF),
        strict=True,
    )
)


def make_image(driver: Driver, content: Array) -> Handle:
    """`content` is [height, width, channels], or has a depth before those."""
    if content.ndim not in (3, 4) or content.shape[-1] not in _ORDERS or content.dtype.name not in _TYPES:
        raise ValueError(
            f"An image is [height, width, 1, 2 or 4] or [depth, height, width, 1, 2 or 4], of {', '.join(_TYPES)}; "
            f"not {content.shape} of {content.dtype}."
        )
    if not driver.traits.has_images:
        raise UnsupportedError("The device has no images.")
    sides, form = content.shape[-2::-1], (_ORDERS[content.shape[-1]], _TYPES[content.dtype.name])
    if form not in driver.image_formats(_KINDS[len(sides)]):
        raise UnsupportedError(f"The device has no images with {content.shape[-1]} channels of {content.dtype}.")
    largest = tuple(driver.ask(driver.device, question, "N") for question in LARGEST_IMAGE[len(sides)])
    if any(np.greater(sides, largest)):
        raise UnsupportedError(f"The image would be {sides}; the device's largest is {largest}.")
    return driver.image(_KINDS[len(sides)], form, sides, content)


def read_image(driver: Driver, image: Handle, like: Array) -> Array:
    return driver.read_image(image, like.shape[-2::-1], like.nbytes)
