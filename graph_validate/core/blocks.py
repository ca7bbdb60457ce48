"""The block formats of GGUF, with ggml's names for their fields. The gguf package says what their bytes stand for."""

from typing import NamedTuple

SCALE_NAMES = "d", "dmin", "m", "e"  # the other fields hold small whole numbers, of which any bits are valid


class Field(NamedTuple):
    name: str
    start: int
    size: int  # in bytes
    # For codes that are stored with an offset: a mask of the bits that are no part of a code, as bytes that repeat.
    other_bits: bytes | None = None

    @property
    def place(self) -> slice:
        return slice(self.start, self.start + self.size)


class BlockFormat(NamedTuple):
    number: int  # in the enumeration of ggml's types
    values: int  # in one block
    size: int  # the bytes of one block
    fields: tuple[Field, ...]

    @property
    def scales(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.name in SCALE_NAMES)


def _format(number: int, values: int, text: str, *overlapping: Field) -> BlockFormat:
    """Each word of `text` is NAME:BYTES, or NAME:BYTES:OTHER_BITS."""
    fields, start = [], 0
    for name, size, *bits in (word.split(":") for word in text.split()):
        fields.append(Field(name, start, int(size), bytes.fromhex(bits[0]) if bits else None))
        start += int(size)
    return BlockFormat(number, values, start, (*fields, *overlapping))


BLOCK_FORMATS = {
    "q4_0": _format(2, 32, "d:2 qs:16:00"),
    "q4_1": _format(3, 32, "d:2 m:2 qs:16:00"),
    "q5_0": _format(6, 32, "d:2 qh:4:00 qs:16:00"),
    "q5_1": _format(7, 32, "d:2 m:2 qh:4:00 qs:16:00"),
    "q8_0": _format(8, 32, "d:2 qs:32"),
    "q2_k": _format(10, 256, "scales:16 qs:64:00 d:2 dmin:2"),
    "q3_k": _format(11, 256, "hmask:32:00 qs:64:00 scales:12 d:2"),
    "q4_k": _format(12, 256, "d:2 dmin:2 scales:12 qs:128:00"),
    "q5_k": _format(13, 256, "d:2 dmin:2 scales:12 qh:32:00 qs:128:00"),
    "q6_k": _format(14, 256, "ql:128:00 qh:64:00 scales:16 d:2"),
    "iq2_xxs": _format(16, 256, "d:2 qs:64"),
    "iq2_xs": _format(17, 256, "d:2 qs:64 scales:8"),
    "iq3_xxs": _format(18, 256, "d:2 qs:64 scales:32"),
    "iq1_s": _format(19, 256, "d:2 qs:32:00 qh:16:00f0"),
    "iq4_nl": _format(20, 32, "d:2 qs:16"),
    "iq3_s": _format(21, 256, "d:2 qs:64 qh:8 signs:32 scales:4"),
    "iq2_s": _format(22, 256, "d:2 qs:32 signs:32 qh:8 scales:8"),
    "iq4_xs": _format(23, 256, "d:2 scales_h:2 scales_l:4 qs:128"),
    # Its d is an f16 too, in the top four bits of each 16-bit word of its scales.
    "iq1_m": _format(29, 256, "qs:32:00 qh:16:88 scales:8", Field("d", 48, 8)),
    "tq1_0": _format(34, 256, "qs:48:00 qh:4:00 d:2"),
    "tq2_0": _format(35, 256, "qs:64:00 d:2"),
    "mxfp4": _format(39, 32, "e:1 qs:16"),
    "nvfp4": _format(40, 64, "d:4 qs:32"),
}
