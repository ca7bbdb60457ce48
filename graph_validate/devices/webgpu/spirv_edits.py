"""Edits to a SPIR-V module before wgpu reads it. None changes what a right shader computes."""

import math
from collections.abc import Mapping

import numpy as np

from graph_validate.devices.webgpu.interface import constant_value
from graph_validate.devices.webgpu.spirv_module import Decoration, Module, Op, Storage

_LOCAL_INVOCATION_INDEX, _WORKGROUP_SCOPE, _WORKGROUP_MEMORY = 29, 2, 0x108  # the last with acquire and release


def with_constants(module: Module, values: Mapping[int, float]) -> Module:
    """Set constants by id, and fold them all: wgpu takes a specialisation constant only in plain arithmetic."""
    for identity, value in values.items():
        instruction = module.constants[identity]
        kind = module.layout(instruction[1])
        value = constant_value(module.names[identity], value, kind.kind)
        if instruction[0] != Op.SPEC_CONSTANT:
            instruction[0] = Op.SPEC_TRUE if value else Op.SPEC_FALSE
            continue
        size = max(kind.size, 4)
        content = (
            np.array(value, f"<f{kind.size}").tobytes()
            if kind.kind == "real"
            else int(value % 256**size).to_bytes(size, "little")
        )
        instruction[3:] = np.frombuffer(content.ljust(size, b"\0"), "<u4").tolist()
    if not any(each[0] >= Op.SPEC_TRUE for each in module.constants.values()):
        return module
    return module.optimised(
        "--freeze-spec-const",
        "--fold-spec-const-op-composite",
        "--eliminate-dead-branches",
        "--eliminate-dead-functions",
    )


class _Editor:
    """Adds declarations, and instructions at the start of the entry point."""

    def __init__(self, module: Module, entry: list[int]) -> None:
        self.module, self.entry = module, entry
        self._first_function = next(module.all(Op.FUNCTION))
        start = next(
            at for at, each in enumerate(module.instructions) if each[0] == Op.FUNCTION and each[2] == entry[2]
        )
        self._first_statement = next(
            each for each in module.instructions[start + 1 :] if each[0] not in (Op.LABEL, Op.VARIABLE, Op.LINE)
        )

    def insert(self, before: list[int], *words: int) -> None:
        instructions = self.module.instructions
        instructions.insert(next(at for at, each in enumerate(instructions) if each is before), list(words))

    def type(self, opcode: int, *operands: int) -> int:
        """Return a type's id, and declare the type if it is new: SPIR-V allows only one declaration of most types."""
        types = self.module.types
        if (found := next((own for own, each in types.items() if each == [opcode, own, *operands]), None)) is None:
            found = self.module.new_id()
            types[found] = [opcode, found, *operands]
            self.insert(self._first_function, *types[found])
        return found

    def declare(self, opcode: int, kind: int, *operands: int) -> int:
        self.insert(self._first_function, opcode, kind, identity := self.module.new_id(), *operands)
        return identity

    def uint(self, value: int) -> int:
        return self.declare(Op.CONSTANT, self.type(Op.INT, 32, 0), value)

    def run(self, *words: int) -> None:
        self.insert(self._first_statement, *words)

    def compute(self, opcode: int, kind: int, *operands: int) -> int:
        self.run(opcode, kind, identity := self.module.new_id(), *operands)
        return identity

    def from_bits(self, kind: int, identity: int, single: int) -> None:
        """Define `identity` as a float of any width, from the bits of a float32."""
        own = self.compute(Op.BITCAST, self.type(Op.FLOAT, 32), self.uint(single))
        self.run(Op.COPY if self.module.types[kind][2] == 32 else Op.FLOAT_CONVERT, kind, identity, own)

    def filled(self, kind: int, fill: int) -> int:
        opcode, _, *operands = self.module.types[kind]
        if opcode == Op.BOOL:
            return self.declare(Op.TRUE, kind)
        if opcode == Op.INT:
            return self.declare(Op.CONSTANT, kind, *[0x01010101 * fill] * max(operands[0] // 32, 1))
        if opcode == Op.FLOAT:
            self.from_bits(kind, identity := self.module.new_id(), 0x01010101 * fill)
            return identity
        if opcode == Op.STRUCT:
            return self.compute(Op.CONSTRUCT, kind, *(self.filled(each, fill) for each in operands))
        return self.compute(Op.CONSTRUCT, kind, *[self.filled(operands[0], fill)] * self.module.length(kind))

    def invocation_index(self) -> int:
        module, uint = self.module, self.type(Op.INT, 32, 0)
        if (variable := module.built_in(_LOCAL_INVOCATION_INDEX)) is None:
            variable = self.declare(Op.VARIABLE, self.type(Op.POINTER, Storage.INPUT, uint), Storage.INPUT)
            self.insert(
                next(module.all(Op.DECORATE)), Op.DECORATE, variable, Decoration.BUILT_IN, _LOCAL_INVOCATION_INDEX
            )
            self.entry.append(variable)
        return self.compute(Op.LOAD, uint, variable)


def _non_finite(module: Module) -> list[list[int]]:
    """Return the constants that are inf or NaN, and the composites that hold them."""
    found: dict[int, list[int]] = {}
    for identity, each in module.constants.items():
        opcode, _, *width = module.types[each[1]]
        is_float = each[0] == Op.CONSTANT and opcode == Op.FLOAT
        if (is_float and not math.isfinite(_float_in(each, width[0]))) or (
            each[0] == Op.COMPOSITE and found.keys() & each[3:]
        ):
            found[identity] = each
    return list(found.values())


def _float_in(constant: list[int], bits: int) -> float:
    return float(np.array(constant[3:], "<u4").view(f"<f{bits // 8}")[0])


def without_non_finite_constants(module: Module) -> Module:
    """wgpu refuses a constant that is inf or NaN, so the entry point makes it from its bits."""
    if not _non_finite(module) or len(list(module.all(Op.ENTRY_POINT))) > 1:
        return module
    if len(list(module.all(Op.FUNCTION))) > 1:
        module = module.optimised("--merge-return", "--inline-entry-points-exhaustive", "--eliminate-dead-functions")
    editor = _Editor(module, next(module.all(Op.ENTRY_POINT)))
    for constant in _non_finite(module):
        module.instructions.remove(constant)
        opcode, kind, identity, *parts = constant
        if opcode == Op.COMPOSITE:
            editor.run(Op.CONSTRUCT, kind, identity, *parts)
        else:
            editor.from_bits(
                kind, identity, int(np.float32(_float_in(constant, module.types[kind][2])).view(np.uint32))
            )
    return module


def poison_workgroup_memory(module: Module, entry: list[int], invocations: int, fill: int) -> None:
    """Make the entry point fill its workgroup memory first.

    On Vulkan that memory starts with whatever was there. That is often zeros, which would hide a read before a write.
    """
    if not (variables := module.variables(Storage.WORKGROUP)):
        return
    editor = _Editor(module, entry)
    index, uint = editor.invocation_index(), editor.type(Op.INT, 32, 0)
    for variable, kind, _ in variables:
        if module.types[kind][0] != Op.ARRAY:
            editor.run(Op.STORE, variable, editor.filled(kind, fill))
            continue
        element, count = module.types[kind][2], module.length(kind)
        value = editor.filled(element, fill)
        pointer = editor.type(Op.POINTER, Storage.WORKGROUP, element)
        end = editor.uint(count)
        for first in range(0, count, invocations):
            place = editor.compute(Op.MODULO, uint, editor.compute(Op.ADD, uint, index, editor.uint(first)), end)
            editor.run(Op.STORE, editor.compute(Op.ACCESS_CHAIN, pointer, variable, place), value)
    editor.run(Op.BARRIER, *map(editor.uint, (_WORKGROUP_SCOPE, _WORKGROUP_SCOPE, _WORKGROUP_MEMORY)))


def make_storage_writable(module: Module) -> None:
    """Remove NonWritable and NonReadable: wgpu heeds only some of them, and its layout must agree with those."""
    marks = [Decoration.NON_WRITABLE], [Decoration.NON_READABLE]
    module.instructions[:] = (
        each
        for each in module.instructions
        if not ((each[0] == Op.DECORATE and each[2:] in marks) or (each[0] == Op.MEMBER_DECORATE and each[3:] in marks))
    )
