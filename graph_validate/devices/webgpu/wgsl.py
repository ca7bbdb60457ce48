"""Read what a WGSL shader takes."""

import math
import re

from graph_validate.core.errors import UnsupportedError
from graph_validate.devices.webgpu.gpu import Gpu
from graph_validate.devices.webgpu.interface import Binding, Interface, Settings, Shader, Space, in_order
from graph_validate.devices.webgpu.wgsl_edits import (
    with_constants,
    with_zeroed_workgroup,
    without_comments,
    without_subgroups_directive,
)
from graph_validate.devices.webgpu.wgsl_module import Module, attribute

_SPACES: dict[str, Space] = {"storage": "storage", "uniform": "uniform", "immediate": "push", "push_constant": "push"}


def _is_measured(name: str, code: str) -> bool:
    """Whether the code asks for this buffer's length, by its name or through a pointer to it."""
    names = [name]
    for each in names:
        pointers = re.findall(rf"\blet\s+(\w+)[^=;]*=[\s&(*]*{each}\b[\w\s.)]*;", code)
        names += (pointer for pointer in pointers if pointer not in names)
    return bool(re.search(rf"\barrayLength\s*\([\s&(*]*({'|'.join(names)})\b", code))


class WgslShader(Shader):
    def __init__(self, gpu: Gpu, text: str) -> None:
        super().__init__()
        text = without_subgroups_directive(without_comments(text))
        gpu.module(text)
        self._gpu, self._module = gpu, Module(gpu, text)
        self.entries = [name for name, each in self._module.declared.items() if re.search(r"@\s*compute", each[0])]

    def interface(self, settings: Settings) -> Interface:
        return super().interface(settings._replace(fill=0))

    def _specialised(self, settings: Settings) -> Interface:
        module, entry = Module(self._gpu, with_constants(self._module, settings)), settings.entry
        used, bindings = module.used_by(entry), []
        code_in_use = " ".join(module.rest[name] for name in used)
        # An adapter gives each of several entry points only what it uses.
        for name, qualifiers in module.variables(used if len(self.entries) > 1 else list(module.declared)):
            if not qualifiers:
                raise UnsupportedError(f"{name} is a texture or a sampler. Only buffers can be bound.")
            space, *access = qualifiers
            if space in _SPACES:
                group, number = (
                    next(map(module.number, attribute(module.declared[name], each)), 0) for each in ("group", "binding")
                )
                is_measured = _is_measured(name, code_in_use)
                layout = module.layout(module.rest[name])[0]
                bindings.append(
                    Binding((group, number), name, _SPACES[space], layout, access == ["read_write"], is_measured)
                )
        workgroup = (*map(module.number, attribute(module.declared[entry], "workgroup_size")), 1, 1)[:3]
        shared = [name for name, space in module.variables(used) if space == ["workgroup"]]
        code = with_zeroed_workgroup(module, entry, shared, math.prod(workgroup)) if shared else module.text
        size = sum(module.layout(module.rest[name])[0].size for name in shared)
        return Interface(code, entry, in_order(bindings), workgroup, size)
