"""The sizes past which input is refused, before anything large is allocated. docs/files.md lists them."""

MAX_ELEMENTS = 2**28
MAX_DEPTH = 2**22
MAX_MULTIPLY_ADDS = 2**40
MAX_MEMORY_BYTES = 16 * 2**30
MAX_TEXT_BYTES = 256 * 2**20
MAX_SUITE_BYTES = 64 * 2**20
MAX_CASES = 100_000
