"""Edits to the text of a WGSL shader before wgpu reads it. None changes what a right shader computes."""

import re
from collections.abc import Sequence

from graph_validate.core.errors import TargetError
from graph_validate.devices.webgpu.interface import Settings, constant_value, no_such_constant
from graph_validate.devices.webgpu.wgsl_module import SCALARS, Module, attribute, members_in

_TYPED_TERMS = {
    "bool": "true|false|bool",
    "u32": r"u32|\d\w*u",
    "i32": r"i32|\d\w*i",
    "f16": r"f16|[\d.][-+.\deE]*h",
    "f32": r"f32|[\d.]*[.eEf][-+\d.eEf]*",
}


def without_comments(text: str) -> str:
    """Replace the comments by spaces. Block comments may nest."""
    kept, depth, in_line_comment = "", 0, False
    for token in re.findall(r"//|/\*|\*/|\n|.", text):
        if token == "\n":
            in_line_comment = False
        elif token == "//" and not depth:
            in_line_comment = True
        elif token == "/*" and not in_line_comment:
            depth += 1
        kept += " " * len(token) if (depth or in_line_comment) and token != "\n" else token
        if token == "*/" and depth:
            depth -= 1
    return kept


def without_subgroups_directive(text: str) -> str:
    """wgpu has subgroups wherever the device does, and refuses the line that asks for them."""

    def others(directive: re.Match[str]) -> str:
        return "".join(f"enable {name};" for name in re.findall(r"\w+", directive[1]) if name != "subgroups")

    return re.sub(r"\benable\s([^;]*);", others, text)


def _type_of(module: Module, name: str) -> str:
    """Return the type of an override or a const. Where it declares none, that of its default's first typed term."""
    declared, _, default = module.rest[name].partition("=")
    if own := module.parts(declared)[0]:
        return own
    for term in re.findall(r"0[xX]\w+|\d*\.?\d+\.?(?:[eE][-+]?\d+)?[iufh]?|\w+", default):
        if term in module.rest:
            return _type_of(module, term)
        for kind, pattern in _TYPED_TERMS.items():
            if re.fullmatch(pattern, term):
                return kind
    return "i32"


def with_constants(module: Module, settings: Settings) -> str:
    """Return the text with each override turned into a const."""
    overrides = {name: each for name, each in module.declared.items() if each["kind"] == "override"}
    names = {
        key: name
        for name, each in overrides.items()
        for key in (name, *map(str, map(module.number, attribute(each, "id"))))
    }
    sizes = zip(attribute(module.declared[settings.entry], "workgroup_size"), settings.local_size or (), strict=False)
    values: dict[str, float] = {name: size for name, size in sizes if name in overrides}
    for key, value in settings.constants:
        if key not in names:
            raise no_such_constant(key, names)
        values[names[key]] = value
    text = module.text
    for name, each in reversed(overrides.items()):
        own, _, default = module.rest[name].partition("=")
        if name in values:
            kind = _type_of(module, name)
            default = f"{kind}({constant_value(name, values[name], SCALARS[kind[0]])})"
        elif not default:
            raise TargetError(f"The override {name} has no value. Add const:{name}=EXPR to --kernel-args.")
        text = f"{text[: each.start()]}const {name}{own} = {default}{text[each.end() + len(module.rest[name]) :]}"
    return text


def _zeroing(module: Module, place: str, spelled: str, depth: int, first: str = "0u", step: int = 1) -> str:
    """Return statements that zero `place`. Invocation `first` of `step` takes its share of an array's elements."""
    name, arguments = module.parts(spelled)
    if name == "array":
        at, count = f"gv_{depth}", module.number(arguments[1])
        inner = _zeroing(module, f"{place}[{at}]", arguments[0], depth + 1)
        return f"for (var {at} = {first}; {at} < {count}u; {at} += {step}u) {{ {inner} }}"
    if name in module.rest:
        return " ".join(
            _zeroing(module, f"{place}.{each['name']}", each["type"], depth, first, step)
            for each in module.members(name)
        )
    statement = f"atomicStore(&{place}, 0);" if name == "atomic" else f"{place} = {spelled.lstrip(': ')}();"
    return f"if {first} == 0u {{ {statement} }}"


def with_zeroed_workgroup(module: Module, entry: str, variables: Sequence[str], invocations: int) -> str:
    """Make the entry point zero its workgroup memory. WGSL promises that, but wgpu's C interface leaves it out."""
    text, start = module.text, module.declared[entry].end()
    opening, body = text.index("(", start) + 1, text.index("{", start) + 1
    parameters = members_in(text[opening : text.rindex(")", opening, body)])
    named = [(each["name"], each) for each in parameters]
    named += [
        (f"{outer['name']}.{each['name']}", each)
        for outer in parameters
        for each in module.members(module.parts(outer["type"])[0])
    ]
    index = next((name for name, each in named if attribute(each, "builtin") == ["local_invocation_index"]), None)
    added = "" if index else "@builtin(local_invocation_index) gv_index: u32, "
    statements = " ".join(_zeroing(module, name, module.rest[name], 0, "gv_index", invocations) for name in variables)
    return (
        f"{text[:opening]}{added}{text[opening:body]} gv_zero({index or 'gv_index'}); workgroupBarrier();{text[body:]}"
        f"\nfn gv_zero(gv_index: u32) {{ {statements} }}"
    )
