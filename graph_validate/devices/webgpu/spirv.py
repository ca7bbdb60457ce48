"""Read what a SPIR-V shader takes."""

import math
from collections.abc import Iterator

from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.devices.launch import STRAY_FILLS
from graph_validate.devices.webgpu.interface import (
    Binding,
    Interface,
    Settings,
    Shader,
    Space,
    in_order,
    no_such_constant,
)
from graph_validate.devices.webgpu.spirv_edits import (
    make_storage_writable,
    poison_workgroup_memory,
    with_constants,
    without_non_finite_constants,
)
from graph_validate.devices.webgpu.spirv_module import Decoration, Module, Op, Storage, text_of

_COMPUTE, _WORKGROUP_SIZE, _LOCAL_SIZE, _LOCAL_SIZE_BY_ID = 5, 25, 17, 38  # a model, a built-in and two modes


def _entries(module: Module) -> dict[str, list[int]]:
    return {text_of(each[3:]): each for each in module.all(Op.ENTRY_POINT) if each[1] == _COMPUTE}


def _size_mode(module: Module, entry: str) -> list[int]:
    modes, function = module.all(Op.EXECUTION_MODE, Op.EXECUTION_MODE_ID), _entries(module)[entry][2]
    return next((each for each in modes if each[1] == function and each[2] in (_LOCAL_SIZE, _LOCAL_SIZE_BY_ID)), [])


def _size_constants(module: Module, entry: str) -> list[int]:
    """Return the ids of the constants that give the workgroup's size; none if it is given in literals."""
    mode, built_in = _size_mode(module, entry), module.built_in(_WORKGROUP_SIZE)
    return module.constants[built_in][3:] if built_in else mode[3:] if mode[0] == Op.EXECUTION_MODE_ID else []


def _values(module: Module, settings: Settings) -> dict[int, float]:
    """Return the value of each specialisation constant that the settings set, by its id."""
    settable = {
        own: marks[Decoration.SPEC_ID]
        for own in module.constants
        if Decoration.SPEC_ID in (marks := module.decorations[own])
    }
    known = {name: own for own, number in settable.items() for name in (module.names[own], str(number)) if name}
    sizes = zip(_size_constants(module, settings.entry), settings.local_size or (), strict=False)
    by_number: dict[int, float] = {settable[own]: size for own, size in sizes if own in settable}
    for name, value in settings.constants:
        if name not in known:
            raise no_such_constant(name, known)
        by_number[settable[known[name]]] = value
    return {own: by_number[number] for own, number in settable.items() if number in by_number}  # two may share a number


def _bindings(module: Module) -> Iterator[Binding]:
    if textures := module.variables(Storage.TEXTURE):
        raise UnsupportedError(f"{module.names[textures[0][0]]} is an image or a sampler. Only buffers can be bound.")
    measured = {each[3] for each in module.all(Op.ARRAY_LENGTH)}
    used = measured | {each[3] for each in module.all(Op.ACCESS_CHAIN, Op.LOAD)}
    variables = module.variables(Storage.UNIFORM, Storage.BUFFER, Storage.PUSH_CONSTANT)
    # Of several views of one buffer the last counts, so those in use come last.
    for own, kind, storage in sorted(variables, key=lambda variable: variable[0] in used):
        marks, layout = module.decorations[own], module.layout(kind)
        is_storage = storage == Storage.BUFFER or Decoration.BUFFER_BLOCK in module.decorations[kind]
        space: Space = "storage" if is_storage else "uniform" if storage == Storage.UNIFORM else "push"
        is_read_only = any(Decoration.NON_WRITABLE in each for each in (marks, module.decorations[kind, 0]))
        place = marks.get(Decoration.SET, 0), marks.get(Decoration.BINDING, 0)
        name = module.names[own] or module.names[kind] or f"at binding {place[1]}"
        yield Binding(place, name, space, layout, is_storage and not is_read_only, own in measured)


class SpirvShader(Shader):
    def __init__(self, binary: bytes, path: str) -> None:
        super().__init__()
        try:
            self._binary, self.entries = binary, list(_entries(Module(binary)))
        except (ValueError, IndexError) as error:
            raise TargetError(f"{path} is no SPIR-V module: {error}.") from None

    def _specialised(self, settings: Settings) -> Interface:
        module, entry = Module(self._binary), settings.entry
        module = with_constants(module, _values(module, settings))
        mode, bindings = _size_mode(module, entry), in_order(_bindings(module))
        workgroup = tuple(module.constants[each][3] for each in _size_constants(module, entry)) or tuple(mode[3:])
        # wgpu reads the workgroup's size only in this form.
        mode[:] = Op.EXECUTION_MODE, _entries(module)[entry][2], _LOCAL_SIZE, *workgroup
        size = sum(module.layout(kind).size for _, kind, _ in module.variables(Storage.WORKGROUP))
        module = without_non_finite_constants(module)
        poison_workgroup_memory(module, _entries(module)[entry], math.prod(workgroup), settings.fill)
        make_storage_writable(module)
        return Interface(bytes(module), entry, bindings, workgroup, size)

    def interface(self, settings: Settings) -> Interface:
        """Return the interface. A shader without workgroup memory is built once, whatever the fill."""
        plain = super().interface(settings._replace(fill=STRAY_FILLS[0]))
        return super().interface(settings) if plain.workgroup_bytes else plain
