"""The sizes past which input is refused, before anything large is allocated. docs/files.md lists them."""

MAX_ELEMENTS = 2**28  # a kernel's 32-bit index then reaches every byte of a tensor
MAX_DEPTH = 2**22  # 16-bit products that are summed this deep still fit in 64 bits
MAX_STEP = 65535  # of a kernel size, stride, dilation, pad or offset; the product of two fits in 32 bits
MAX_MULTIPLY_ADDS = 2**40  # minutes of the reference's time
MAX_MEMORY_BYTES = 16 * 2**30
# A case takes up to this many times its tensors' bytes, and the interpreters and drivers take the rest.
MEMORY_FACTOR, MEMORY_BASE_BYTES = 6, 400 * 10**6
MAX_TEXT_BYTES = 256 * 2**20
MAX_SUITE_BYTES = 64 * 2**20
MAX_CASES = 100_000
