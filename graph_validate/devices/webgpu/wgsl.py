"""Read a WGSL shader's declarations. wgpu has checked the text by then, so that patterns are enough."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from graph_validate.core.errors import TargetError, UnsupportedError
from graph_validate.devices.signature import Parameter
from graph_validate.devices.webgpu.gpu import Gpu
from graph_validate.devices.webgpu.interface import (
    Binding,
    Interface,
    Settings,
    Shader,
    Space,
    constant_value,
    in_order,
    no_such_constant,
    sequence,
)

_ATTRIBUTES = r"(?P<attributes>(?:@\s*\w+\s*(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))?\s*)*)"
_DECLARATION = re.compile(
    _ATTRIBUTES + r"\b(?P<kind>var|fn|struct|alias|override|const)\b\s*(?:<(?P<space>[^>]*)>)?\s*(?P<name>\w+)"
)
_MEMBER = re.compile(_ATTRIBUTES + r"(?P<name>\w+)\s*:\s*(?P<type>.*)", re.DOTALL)
_SCALARS = {"f": "real", "h": "real", "i": "whole", "u": "whole", "b": "whole"}
_SPACES: dict[str, Space] = {"storage": "storage", "uniform": "uniform", "immediate": "push", "push_constant": "push"}


def _without_comments(text: str) -> str:
    """Spaces take their place. Those of several lines may nest."""
    kept, depth = "", 0
    for token in re.findall(r"//|/\*|\*/|\n|.", text):
        opens = (token == "/*" and depth >= 0) or (token == "//" and not depth)
        depth = -1 if opens and token == "//" else depth + opens  # -1 is for the rest of a line
        kept += " " * len(token) if depth and token != "\n" else token
        depth = 0 if depth < 0 and token == "\n" else depth - (depth > 0 and token == "*/")
    return kept


def _split(text: str) -> list[str]:
    """At the commas outside all brackets. A shift is no bracket."""
    parts, depth, rounds = [""], 0, 0
    for token in re.findall(r"(?s)<<|.", text):
        rounds += (token == "(") - (token == ")")
        depth += 0 if rounds else (token == "<") - (token == ">")
        if token == "," and not rounds and depth <= 0:
            parts, depth = [*parts, ""], 0
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def _attribute(declaration: re.Match[str], name: str) -> list[str]:
    found = re.search(rf"(?s)@\s*{name}\s*\(([^@]*)\)", declaration["attributes"])
    return _split(found[1]) if found else []


def _members(text: str) -> list[re.Match[str]]:
    return [found for part in _split(text) if (found := _MEMBER.fullmatch(part))]


class _Module:
    def __init__(self, gpu: Gpu, text: str) -> None:
        self._gpu, self.text, at = gpu, text, 0
        self.declared: dict[str, re.Match[str]] = {}
        self.rest: dict[str, str] = {}  # of each declaration, from its name to its end
        while found := _DECLARATION.search(text, at):
            depth = 0
            for mark in re.compile("[{};]").finditer(text, found.end()):
                if not (depth := depth + (mark[0] == "{") - (mark[0] == "}")):
                    break
            self.declared[found["name"]], self.rest[found["name"]], at = (
                found,
                text[found.end() : mark.start()],
                mark.end(),
            )
        self.number = cache(self._number)

    def _number(self, expression: str) -> int:
        """The device works out any but a literal, since it may use all of WGSL."""
        if literal := re.fullmatch(r"(\d+)[iu]?", expression):
            return int(literal[1])
        named = (name for name, each in self.declared.items() if each["kind"] in ("const", "alias", "struct"))
        known = "".join(
            f"{self.declared[name][0]}{self.rest[name]}{'}' if '{' in self.rest[name] else ';'}\n" for name in named
        )
        probe = "@group(0) @binding(0) var<storage, read_write> gv_number: u32; @compute @workgroup_size(1) fn main()"
        code = "\n".join(
            (*re.findall(r"\benable\b[^;]*;", self.text), known, f"{probe} {{ gv_number = u32({expression}); }}")
        )
        binding = Binding((0, 0), "", "storage", Parameter("", "whole", 4), True, False)
        buffer = self._gpu.buffer(np.zeros(4, np.uint8))
        self._gpu.launch(Interface(code, "main", (binding,), (1, 1, 1), 0), {binding: {"buffer": buffer}}, (1, 1, 1))
        return int(self._gpu.read(buffer).view(np.uint32)[0])

    def parts(self, spelled: str) -> tuple[str, list[str]]:
        """A type's name and its arguments."""
        name, _, arguments = map(str.strip, spelled.lstrip(":= \n\t").partition("<"))
        if name in self.declared and self.declared[name]["kind"] == "alias":
            return self.parts(self.rest[name])
        if short := re.fullmatch(r"(vec\d|mat\dx\d)([fhiu])", name):
            return short[1], ["f16" if short[2] == "h" else f"{short[2]}32"]
        return name, _split(arguments.removesuffix(">"))

    def members(self, struct: str) -> list[re.Match[str]]:
        return _members(self.rest[struct].partition("{")[2]) if struct in self.rest else []

    def layout(self, spelled: str) -> tuple[Parameter, int]:
        """With its alignment, by the rules of WGSL's section on memory layout."""
        name, arguments = self.parts(spelled)
        if name in self.rest:
            members, size, widest = [], 0, 1
            for each in self.members(name):
                member, alignment = self.layout(each["type"])
                alignment = next(map(self.number, _attribute(each, "align")), alignment)
                members.append((size := size + -size % alignment, member._replace(name=each["name"])))
                size, widest = (
                    size + next(map(self.number, _attribute(each, "size")), member.size),
                    max(widest, alignment),
                )
            return Parameter("", "struct", size + -size % widest, name, members=tuple(members)), widest
        if not arguments:
            size = 4 if name == "bool" else int(name[1:]) // 8
            return Parameter("", _SCALARS[name[0]], size, name, signed=name[0] != "u"), size
        element, alignment = self.layout(f"vec{name[-1]}<{arguments[0]}>" if name.startswith("mat") else arguments[0])
        if name == "atomic":
            return element, alignment
        count = next(map(self.number, arguments[1:]), 0) if name == "array" else int(name[3])
        whole = sequence(element, count, element.size + -element.size % alignment, f"{name}<{', '.join(arguments)}>")
        return whole, alignment * (count + count % 2) if name.startswith("vec") else alignment

    def zeroing(self, place: str, spelled: str, depth: int, first: str = "0u", step: int = 1) -> str:
        name, arguments = self.parts(spelled)
        if name == "array":
            at, count = f"gv_{depth}", self.number(arguments[1])
            inner = self.zeroing(f"{place}[{at}]", arguments[0], depth + 1)
            return f"for (var {at} = {first}; {at} < {count}u; {at} += {step}u) {{ {inner} }}"
        if name in self.rest:
            return " ".join(
                self.zeroing(f"{place}.{each['name']}", each["type"], depth, first, step) for each in self.members(name)
            )
        statement = f"atomicStore(&{place}, 0);" if name == "atomic" else f"{place} = {spelled.lstrip(': ')}();"
        return f"if {first} == 0u {{ {statement} }}"

    def used_by(self, entry: str) -> list[str]:
        reached = [entry]
        for name in reached:
            words = re.findall(r"(?<![.\w])\w+", self.rest[name]) if self.declared[name]["kind"] == "fn" else []
            reached += (word for word in dict.fromkeys(words) if word in self.declared and word not in reached)
        return reached

    def variables(self, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Each with its address space and its access."""
        return (
            (name, _split(self.declared[name]["space"] or "")) for name in names if self.declared[name]["kind"] == "var"
        )


def _with_constants(module: _Module, settings: Settings) -> str:
    """Each override becomes a const."""
    overrides = {name: each for name, each in module.declared.items() if each["kind"] == "override"}
    names = {
        key: name
        for name, each in overrides.items()
        for key in (name, *map(str, map(module.number, _attribute(each, "id"))))
    }
    sizes = zip(_attribute(module.declared[settings.entry], "workgroup_size"), settings.local_size or (), strict=False)
    values: dict[str, float] = {name: size for name, size in sizes if name in overrides}
    for key, value in settings.constants:
        if key not in names:
            raise no_such_constant(key, names)
        values[names[key]] = value
    text = module.text
    for name, each in reversed(overrides.items()):
        own, _, default = module.rest[name].partition("=")
        if name in values:
            kind = module.parts(own)[0] or (
                "f32"
                if "." in default
                else "u32"
                if "u" in default
                else "bool"
                if default.strip() in ("true", "false")
                else "i32"
            )
            default = f"{kind}({constant_value(name, values[name], _SCALARS[kind[0]])})"
        elif not default:
            raise TargetError(f"The override {name} has no value. Add const:{name}=EXPR to --kernel-args.")
        text = f"{text[: each.start()]}const {name}{own} = {default}{text[each.end() + len(module.rest[name]) :]}"
    return text


def _with_zeroed_workgroup(module: _Module, entry: str, variables: Sequence[str], invocations: int) -> str:
    """WGSL promises that workgroup memory starts as zeros, but wgpu's C interface leaves that out."""
    text, start = module.text, module.declared[entry].end()
    opening, body = text.index("(", start) + 1, text.index("{", start) + 1
    parameters = _members(text[opening : text.rindex(")", opening, body)])
    named = [(each["name"], each) for each in parameters]
    named += [
        (f"{outer['name']}.{each['name']}", each)
        for outer in parameters
        for each in module.members(module.parts(outer["type"])[0])
    ]
    index = next((name for name, each in named if _attribute(each, "builtin") == ["local_invocation_index"]), None)
    added = "" if index else "@builtin(local_invocation_index) gv_index: u32, "
    statements = " ".join(module.zeroing(name, module.rest[name], 0, "gv_index", invocations) for name in variables)
    return (
        f"{text[:opening]}{added}{text[opening:body]} gv_zero({index or 'gv_index'}); workgroupBarrier();{text[body:]}"
        f"\nfn gv_zero(gv_index: u32) {{ {statements} }}"
    )


class WgslShader(Shader):
    def __init__(self, gpu: Gpu, text: str) -> None:
        super().__init__()
        # wgpu has subgroups wherever the device does, and refuses the line that asks for them.
        text = re.sub(
            r"\benable\s+subgroups\s*;|(?<=[\s,])subgroups\s*,|,\s*subgroups(?=\s*;)", "", _without_comments(text)
        )
        gpu.module(text)
        self._gpu, self._module = gpu, _Module(gpu, text)
        self.entries = [name for name, each in self._module.declared.items() if re.search(r"@\s*compute", each[0])]

    def interface(self, settings: Settings) -> Interface:
        return super().interface(settings._replace(fill=0))

    def _specialised(self, settings: Settings) -> Interface:
        module, entry = _Module(self._gpu, _with_constants(self._module, settings)), settings.entry
        used, bindings = module.used_by(entry), []
        # An adapter gives each of several entry points only what it uses.
        for name, (space, *access) in (
            (name, each or [""])
            for name, each in module.variables(used if len(self.entries) > 1 else list(module.declared))
        ):
            if not space:
                raise UnsupportedError(f"{name} is a texture or a sampler. Only buffers can be bound.")
            if space in _SPACES:
                group, number = (
                    next(map(module.number, _attribute(module.declared[name], each)), 0)
                    for each in ("group", "binding")
                )
                is_measured = bool(re.search(rf"\barrayLength\s*\((\s*&[\s(]*{name}\b|\s*(&[\s(]*\*|\w))", module.text))
                layout = module.layout(module.rest[name])[0]
                bindings.append(
                    Binding((group, number), name, _SPACES[space], layout, access == ["read_write"], is_measured)
                )
        workgroup = (*map(module.number, _attribute(module.declared[entry], "workgroup_size")), 1, 1)[:3]
        shared = [name for name, space in module.variables(used) if space == ["workgroup"]]
        code = _with_zeroed_workgroup(module, entry, shared, math.prod(workgroup)) if shared else module.text
        size = sum(module.layout(module.rest[name])[0].size for name in shared)
        return Interface(code, entry, in_order(bindings), workgroup, size)
