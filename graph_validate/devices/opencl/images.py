"""Images, to and from arrays. A driver lays them out as it likes, so they have no guards."""

import numpy as np

from graph_validate.core.dtypes import Array
from graph_validate.core.errors import UnsupportedError
from graph_validate.devices.opencl.drivers import cl

_ORDERS = {1: "R", 2: "RG", 4: "RGBA"}
_TYPES = {
    "float32": "FLOAT",
    "float16": "HALF_FLOAT",
    **{f"int{bits}": f"SIGNED_INT{bits}" for bits in (8, 16, 32)},
    **{f"uint{bits}": f"UNSIGNED_INT{bits}" for bits in (8, 16, 32)},
}


def make_image(context: cl.Context, content: Array) -> cl.Image:
    """`content` is [height, width, channels], or has a depth before those."""
    if content.ndim not in (3, 4) or content.shape[-1] not in _ORDERS or content.dtype.name not in _TYPES:
        raise ValueError(
            f"An image is [height, width, 1, 2 or 4] or [depth, height, width, 1, 2 or 4], of {', '.join(_TYPES)}; "
            f"not {content.shape} of {content.dtype}."
        )
    device, sides = context.devices[0], content.shape[-2::-1]
    if not device.image_support:
        raise UnsupportedError("The device has no images.")
    order, element = _ORDERS[content.shape[-1]], _TYPES[content.dtype.name]
    form = cl.ImageFormat(getattr(cl.channel_order, order), getattr(cl.channel_type, element))
    kind = cl.mem_object_type.IMAGE2D if len(sides) == 2 else cl.mem_object_type.IMAGE3D
    if form not in cl.get_supported_image_formats(context, cl.mem_flags.READ_WRITE, kind):
        raise UnsupportedError(f"The device has no {order} images of {element}.")
    largest = [getattr(device, f"image{len(sides)}d_max_{side}") for side in ("width", "height", "depth")[: len(sides)]]
    if any(np.greater(sides, largest)):
        raise UnsupportedError(f"The image would be {sides}; the device's largest is {tuple(largest)}.")
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    return cl.create_image(context, flags, form, sides, hostbuf=content)


def read_image(queue: cl.CommandQueue, image: cl.Image, like: Array) -> Array:
    data, sides = np.empty(like.nbytes, np.uint8), like.shape[-2::-1]
    cl.enqueue_copy(queue, data, image, origin=(0,) * len(sides), region=sides)
    return data
