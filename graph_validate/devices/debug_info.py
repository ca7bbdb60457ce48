"""Read a C or C++ function's signature, and a shared library's name, from an ELF file."""

import math
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.elffile import ELFFile

from graph_validate.devices.signature import Parameter, Signature

_BOOLEAN, _FLOAT, _UNSIGNED = 2, 4, (2, 7, 8)  # DW_ATE encodings
_CLASSES = "DW_TAG_structure_type", "DW_TAG_class_type"
_POINTER_DEPTH, _LONGEST_ARRAY = 2, 256
_ALIASES = "DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_restrict_type"
_POINTERS = "DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type"
_ASSEMBLY = 0x8001  # DW_LANG_Mips_Assembler, which every assembler writes


def soname(path: str) -> str | None:
    with open(path, "rb") as file, suppress(ELFError):
        sections = ELFFile(file).iter_sections("SHT_DYNAMIC")
        return next((str(tag.soname) for section in sections for tag in section.iter_tags("DT_SONAME")), None)  # type: ignore[attr-defined]
    return None


def _value(entry: Any, attribute: str) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found and (found.value.decode(errors="replace") if isinstance(found.value, bytes) else found.value)


def _type_of(entry: Any) -> Any:
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def _members(kind: Any, depth: int) -> tuple[tuple[int, Parameter], ...]:
    """Return a struct's or an array's members with their offsets; none if it has a union, bit field or base class."""
    children = list(kind.iter_children())
    if kind.tag == "DW_TAG_array_type":
        count = math.prod(_value(each, "count") or (_value(each, "upper_bound") or 0) + 1 for each in children)
        element = _described(kind, depth)
        if not element.size or count > _LONGEST_ARRAY:
            return ()
        return tuple((at * element.size, element) for at in range(count))
    fields = [each for each in children if each.tag == "DW_TAG_member" and not _value(each, "declaration")]
    plain = kind.tag in _CLASSES and not any(
        each.tag == "DW_TAG_inheritance" or _value(each, "bit_size") for each in children
    )
    if not plain:
        return ()
    members = tuple((_value(each, "data_member_location") or 0, _described(each, depth)) for each in fields)
    return () if any(each.kind == "struct" and not each.members for _, each in members) else members


def _described(entry: Any, depth: int = _POINTER_DEPTH) -> Parameter:
    """Describe an entry's type. `depth` limits how many pointers are followed, since a struct may point to itself."""
    name, kind, spelled = _value(entry, "name") or ("this" if _value(entry, "artificial") else ""), _type_of(entry), ""
    while kind and kind.tag in _ALIASES:
        spelled, kind = spelled or _value(kind, "name") or "", _type_of(kind)
    if kind is None:
        return Parameter(name, "void")
    size, encoding, spelled = _value(kind, "byte_size"), _value(kind, "encoding"), spelled or _value(kind, "name") or ""
    if kind.tag in _POINTERS:
        target = _described(kind, depth - 1) if depth else Parameter("", "void")
        return Parameter(
            name,
            "pointer",
            entry.cu["address_size"],
            spelled or f"{target.spelled or 'void'}*",
            signed=False,
            target=target,
        )
    if kind.tag not in ("DW_TAG_base_type", "DW_TAG_enumeration_type") or not size or size > 8:
        members = _members(kind, depth)
        size = size or sum(each.size for _, each in members)
        return Parameter(name, "struct", size, spelled or "struct", members=members)
    spelled = "bool" if encoding == _BOOLEAN else spelled
    return Parameter(name, "real" if encoding == _FLOAT else "whole", size, spelled, signed=encoding not in _UNSIGNED)


def _functions(scope: Any) -> Iterator[Any]:
    for entry in scope.iter_children():
        if entry.tag in ("DW_TAG_namespace", *_CLASSES):
            yield from _functions(entry)
        elif entry.tag == "DW_TAG_subprogram":
            yield entry


def _signature(function: Any) -> Signature:
    tags = {entry: entry.tag for entry in function.iter_children()}
    parameters = tuple(_described(entry) for entry, tag in tags.items() if tag == "DW_TAG_formal_parameter")
    return Signature(None if "DW_TAG_unspecified_parameters" in tags.values() else parameters, _described(function, 0))


def signatures_in(path: str, wanted: Container[str]) -> dict[str, Signature]:
    """Return the signatures by linker name.

    A file built with -g1 names its functions but has no types, and is skipped.
    """
    found = {}
    with open(path, "rb") as file, suppress(ELFError, DWARFError):
        elf = ELFFile(file)
        for unit in elf.get_dwarf_info().iter_CUs() if elf.has_dwarf_info(strict=True) else ():
            top = unit.get_top_DIE()
            if _value(top, "language") == _ASSEMBLY or not any(
                "_type" in str(each.tag) for each in top.iter_children()
            ):
                continue
            for function in (each for each in _functions(top) if _value(each, "external")):
                name = _value(function, "linkage_name") or _value(function, "name")
                if name in wanted and (name not in found or not _value(function, "declaration")):
                    found[name] = _signature(function)
    return found
