"""The declarations of a WGSL module. wgpu has checked the text by then, so regular expressions are enough."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from graph_validate.devices.signature import Parameter
from graph_validate.devices.webgpu.gpu import Gpu
from graph_validate.devices.webgpu.interface import Binding, Interface, sequence

_ATTRIBUTES = r"(?P<attributes>(?:@\s*\w+\s*(?:\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))?\s*)*)"
_DECLARATION = re.compile(
    _ATTRIBUTES + r"\b(?P<kind>var|fn|struct|alias|override|const)\b\s*(?:<(?P<space>[^>]*)>)?\s*(?P<name>\w+)"
)
_MEMBER = re.compile(_ATTRIBUTES + r"(?P<name>\w+)\s*:\s*(?P<type>.*)", re.DOTALL)
SCALARS = {"f": "real", "h": "real", "i": "whole", "u": "whole", "b": "whole"}


def _split(text: str) -> list[str]:
    """Split the text at the commas outside all brackets. A left shift is no bracket."""
    parts, depth, parentheses = [""], 0, 0
    for token in re.findall(r"(?s)<<|.", text):
        parentheses += (token == "(") - (token == ")")
        depth += 0 if parentheses else (token == "<") - (token == ">")
        if token == "," and not parentheses and depth <= 0:
            parts, depth = [*parts, ""], 0
        else:
            parts[-1] += token
    return [part.strip() for part in parts if part.strip()]


def attribute(declaration: re.Match[str], name: str) -> list[str]:
    found = re.search(rf"(?s)@\s*{name}\s*\(([^@]*)\)", declaration["attributes"])
    return _split(found[1]) if found else []


def members_in(text: str) -> list[re.Match[str]]:
    return [found for part in _split(text) if (found := _MEMBER.fullmatch(part))]


class Module:
    def __init__(self, gpu: Gpu, text: str) -> None:
        self._gpu, self.text, at = gpu, text, 0
        self.declared: dict[str, re.Match[str]] = {}
        self.rest: dict[str, str] = {}  # the text of each declaration, from after its name to its end
        while found := _DECLARATION.search(text, at):
            depth = 0
            for mark in re.compile("[{};]").finditer(text, found.end()):
                if not (depth := depth + (mark[0] == "{") - (mark[0] == "}")):
                    break
            self.declared[found["name"]] = found
            self.rest[found["name"]] = text[found.end() : mark.start()]
            at = mark.end()
        self.number = cache(self._number)

    def _number(self, expression: str) -> int:
        """Evaluate a constant expression. Unless it is a literal, the device does so, as it may use all of WGSL."""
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
        """Return a type's name and its arguments, with aliases resolved."""
        name, _, arguments = map(str.strip, spelled.lstrip(":= \n\t").partition("<"))
        if name in self.declared and self.declared[name]["kind"] == "alias":
            return self.parts(self.rest[name])
        if short := re.fullmatch(r"(vec\d|mat\dx\d)([fhiu])", name):
            return short[1], ["f16" if short[2] == "h" else f"{short[2]}32"]
        return name, _split(arguments.removesuffix(">"))

    def members(self, struct: str) -> list[re.Match[str]]:
        return members_in(self.rest[struct].partition("{")[2]) if struct in self.rest else []

    def layout(self, spelled: str) -> tuple[Parameter, int]:
        """Return a type's layout and its alignment, by the rules of WGSL's section on memory layout."""
        name, arguments = self.parts(spelled)
        if name in self.rest:
            members, size, widest = [], 0, 1
            for each in self.members(name):
                member, alignment = self.layout(each["type"])
                alignment = next(map(self.number, attribute(each, "align")), alignment)
                members.append((size := size + -size % alignment, member._replace(name=each["name"])))
                size += next(map(self.number, attribute(each, "size")), member.size)
                widest = max(widest, alignment)
            return Parameter("", "struct", size + -size % widest, name, members=tuple(members)), widest
        if not arguments:
            size = 4 if name == "bool" else int(name[1:]) // 8
            return Parameter("", SCALARS[name[0]], size, name, signed=name[0] != "u"), size
        element, alignment = self.layout(f"vec{name[-1]}<{arguments[0]}>" if name.startswith("mat") else arguments[0])
        if name == "atomic":
            return element, alignment
        count = next(map(self.number, arguments[1:]), 0) if name == "array" else int(name[3])
        whole = sequence(element, count, element.size + -element.size % alignment, f"{name}<{', '.join(arguments)}>")
        return whole, alignment * (count + count % 2) if name.startswith("vec") else alignment

    def used_by(self, entry: str) -> list[str]:
        reached = [entry]
        for name in reached:
            words = re.findall(r"(?<![.\w])\w+", self.rest[name]) if self.declared[name]["kind"] == "fn" else []
            reached += (word for word in dict.fromkeys(words) if word in self.declared and word not in reached)
        return reached

    def variables(self, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Yield the variables among `names`, each with its address space and its access mode."""
        return (
            (name, _split(self.declared[name]["space"] or "")) for name in names if self.declared[name]["kind"] == "var"
        )
