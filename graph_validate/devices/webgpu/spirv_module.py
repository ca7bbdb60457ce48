"""A SPIR-V module as a list of instructions. The numbers are those of Khronos's specification."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path

import numpy as np

from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.devices.scratch import temporary_folder
from graph_validate.devices.signature import Parameter
from graph_validate.devices.toolchain import run_tool
from graph_validate.devices.webgpu.interface import sequence

_MAGIC = 0x07230203


class Op(IntEnum):
    NAME, MEMBER_NAME, LINE, ENTRY_POINT, EXECUTION_MODE = 5, 6, 8, 15, 16
    BOOL, INT, FLOAT, VECTOR, MATRIX, ARRAY, RUNTIME_ARRAY, STRUCT, POINTER = 20, 21, 22, 23, 24, 28, 29, 30, 32
    TRUE, CONSTANT, COMPOSITE, SPEC_TRUE, SPEC_FALSE, SPEC_CONSTANT = 41, 43, 44, 48, 49, 50
    FUNCTION, VARIABLE, LOAD, STORE, ACCESS_CHAIN, ARRAY_LENGTH = 54, 59, 61, 62, 65, 68
    DECORATE, MEMBER_DECORATE = 71, 72
    CONSTRUCT, COPY, FLOAT_CONVERT, BITCAST, ADD, MODULO = 80, 83, 115, 124, 128, 137
    BARRIER, LABEL, EXECUTION_MODE_ID = 224, 248, 331


class Decoration(IntEnum):
    SPEC_ID, BUFFER_BLOCK, ROW_MAJOR, ARRAY_STRIDE, MATRIX_STRIDE, BUILT_IN = 1, 3, 4, 6, 7, 11
    NON_WRITABLE, NON_READABLE, BINDING, SET, OFFSET = 24, 25, 33, 34, 35


class Storage(IntEnum):
    TEXTURE, INPUT, UNIFORM, WORKGROUP, PUSH_CONSTANT, BUFFER = 0, 1, 2, 4, 9, 12


def shader_tool(command: Sequence[str], package: str, hidden: str = "\0") -> None:
    """Run a tool whose last argument is its output file. The text `hidden` is left out of its log."""
    if not shutil.which(command[0]):
        raise TargetError(f"{command[0]} was not found. Install it (Debian: apt-get install {package}).")
    if (done := run_tool(command)).returncode or not os.path.exists(command[-1]):
        raise TargetError(f"The build failed. {command[0]} said:\n{done.stderr.replace(hidden, '').strip()[:4000]}")


def text_of(words: Sequence[int]) -> str:
    return np.array(words, "<u4").tobytes().partition(b"\0")[0].decode(errors="replace")


class Module:
    """An instruction is a list: its opcode, and then its operands."""

    def __init__(self, binary: bytes) -> None:
        """Raises ValueError if the bytes are not SPIR-V."""
        words: list[int] = np.frombuffer(binary, "<u4").tolist()
        if len(words) < 5 or words[0] != _MAGIC:
            raise ValueError("it does not start as one")
        self._header, self.instructions, at = words[:5], list[list[int]](), 5
        while at < len(words):
            if not 0 < (count := words[at] >> 16) <= len(words) - at:
                raise ValueError("it is cut short")
            self.instructions.append([words[at] & 0xFFFF, *words[at + 1 : at + count]])
            at += count
        self.types = {each[1]: each for each in self.instructions if Op.BOOL <= each[0] <= Op.POINTER}
        self.constants = {each[2]: each for each in self.instructions if Op.TRUE <= each[0] <= Op.SPEC_CONSTANT + 2}
        # Names and decorations are keyed by id. A member's key is the id of its struct, with its index there.
        self.names: dict[object, str] = defaultdict(str)
        self.decorations: dict[object, dict[int, int]] = defaultdict(dict)
        for opcode, target, *rest in self.all(Op.NAME, Op.MEMBER_NAME, Op.DECORATE, Op.MEMBER_DECORATE):
            key = (target, rest.pop(0)) if opcode in (Op.MEMBER_NAME, Op.MEMBER_DECORATE) else target
            if opcode in (Op.NAME, Op.MEMBER_NAME):
                self.names[key] = text_of(rest)
            else:
                self.decorations[key][rest[0]] = rest[-1]

    def __bytes__(self) -> bytes:
        words = (word for each in self.instructions for word in (len(each) << 16 | each[0], *each[1:]))
        return np.array([*self._header, *words], "<u4").tobytes()

    def all(self, *opcodes: int) -> Iterator[list[int]]:
        return (each for each in self.instructions if each[0] in opcodes)

    def new_id(self) -> int:
        self._header[3] += 1
        return self._header[3] - 1

    def built_in(self, number: int) -> int | None:
        marked = (each[1] for each in self.all(Op.DECORATE) if each[2:] == [Decoration.BUILT_IN, number])
        return next(marked, None)

    def variables(self, *classes: int) -> list[tuple[int, int, int]]:
        """Return the id, the type held and the storage class of each variable in these classes."""
        return [(each[2], self.types[each[1]][3], each[3]) for each in self.all(Op.VARIABLE) if each[3] in classes]

    def optimised(self, *passes: str) -> "Module":
        with temporary_folder() as folder:
            (path := Path(folder, "shader.spv")).write_bytes(bytes(self))
            shader_tool(["spirv-opt", *passes, str(path), "-o", str(path)], "spirv-tools")
            return Module(path.read_bytes())

    def length(self, array: int) -> int:
        opcode, _, _, *count = self.types[array]
        if opcode == Op.ARRAY and self.constants[count[0]][0] != Op.CONSTANT:
            raise UnsupportedError("The length of an array follows from constants in a way that spirv-opt cannot fold.")
        return self.constants[count[0]][3] if opcode == Op.ARRAY else next(iter(count), 0)

    def layout(self, identity: int, matrix_stride: int = 0) -> Parameter:
        opcode, _, *operands = self.types[identity]
        if opcode in (Op.BOOL, Op.INT, Op.FLOAT):
            bits, signed = (*operands, 1)[:2] if operands else (32, 0)
            spelled = f"{'float' if opcode == Op.FLOAT else 'int' if signed else 'uint'}{bits}"
            return Parameter("", "real" if opcode == Op.FLOAT else "whole", bits // 8, spelled, signed=bool(signed))
        if opcode == Op.STRUCT:
            members, size = [], 0
            for at, kind in enumerate(operands):
                marks = self.decorations[identity, at]
                if Decoration.ROW_MAJOR in marks:
                    raise UnsupportedError(
                        f"{self.names[identity, at]} is a row-major matrix, which we cannot lay out."
                    )
                member, offset = (
                    self.layout(kind, marks.get(Decoration.MATRIX_STRIDE, 0)),
                    marks.get(Decoration.OFFSET, size),
                )
                members.append((offset, member._replace(name=self.names[identity, at])))
                size = max(size, offset + member.size)
            only_an_array = len(members) == 1 and not size
            return Parameter(
                "",
                "struct",
                size,
                members[0][1].spelled if only_an_array else self.names[identity],
                members=tuple(members),
            )
        if opcode == Op.POINTER:
            raise UnsupportedError("The shader takes the address of a buffer, which wgpu cannot give.")
        element, count = self.layout(operands[0], matrix_stride), self.length(identity)
        usual = matrix_stride if opcode == Op.MATRIX and matrix_stride else element.size
        stride = self.decorations[identity].get(Decoration.ARRAY_STRIDE, usual)
        return sequence(element, count, stride, f"{element.spelled}[{count or ''}]")
