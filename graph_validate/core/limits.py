"""The sizes past which input is refused, before anything large is allocated. docs/files.md lists them."""

import math
import os
from collections.abc import Sequence

from graph_validate.core.errors import InputError, TooLargeError

MAX_ELEMENTS = 2**28  # a kernel's 32-bit index then reaches every byte of a tensor
MAX_BYTE_WEIGHTS = 4 * MAX_ELEMENTS  # the same bytes as in f32. A language model's last layer has over 2^28 weights
MAX_DEPTH = 2**22  # 16-bit products that are summed this deep still fit in 64 bits
MAX_STEP = 65535  # of a kernel size, stride, dilation, pad or offset; the product of two fits in 32 bits
MAX_MULTIPLY_ADDS = 2**40  # minutes of the reference's time
MAX_STEPS = 5000  # of a formula, whose reference takes a few seconds for each run of so many
MAX_MEMORY_BYTES = 16 * 2**30
# A case takes up to this many times its tensors' bytes, and the interpreters and drivers take the rest.
MEMORY_FACTOR, MEMORY_BASE_BYTES = 6, 400 * 10**6
MAX_TEXT_BYTES = 256 * 2**20
MAX_SUITE_BYTES = 64 * 2**20
MAX_CASES = 100_000


def check_elements(role: str, shape: Sequence[int], most: int = MAX_ELEMENTS) -> None:
    sizes = tuple(map(int, shape))  # numpy's own integers would overflow
    if (count := math.prod(sizes)) > most:
        raise TooLargeError(
            f"The {role} would have shape {sizes}: {count:,} elements. The limit is {most:,}; use smaller sizes."
        )


def check_memory(tensor_bytes: int) -> None:
    estimate = MEMORY_FACTOR * tensor_bytes + MEMORY_BASE_BYTES
    allowed = min(MAX_MEMORY_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    if estimate > allowed:
        raise InputError(
            f"The case needs about {estimate / 2**30:.1f} GiB of memory; the limit here is {allowed / 2**30:.1f} GiB."
        )
