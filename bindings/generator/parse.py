"""Parses the small subset of C that the public headers use, and refuses anything else."""

import re
from dataclasses import replace
from pathlib import Path

from .model import POINTER_SIZE, SCALAR_SIZES, Enum, Field, Function, Interface, Struct, Type


class HeaderError(Exception):
    """A header breaks a rule of the ABI, or uses C that the parser does not know."""


def parse_headers(umbrella: Path) -> Interface:
    """Parses a header and those that it includes by quotes."""
    interface = Interface()
    _parse_file(umbrella, interface, set())
    return interface


def _parse_file(path: Path, interface: Interface, seen: set[Path]) -> None:
    if path in seen:
        return
    seen.add(path)
    source = path.read_text()
    text = re.sub(r"/\*.*?\*/", " ", source, flags=re.DOTALL)
    for name in re.findall(r'^#include "(.+)"', text, flags=re.MULTILINE):
        _parse_file(path.parent / name, interface, seen)
    try:
        _parse_declarations(_preprocess(text, interface), path.name, interface)
    except HeaderError as error:
        raise HeaderError(f"{path}: {error}") from None
    for name, body in re.findall(r"^typedef struct (\w+) \{(.*?)\} \1;", source, flags=re.S | re.M):
        interface.structs[name] = _with_comments(interface.structs[name], body)


def _with_comments(struct: Struct, body: str) -> Struct:
    """A comment on lines of its own heads the fields up to the next such one or blank line."""
    comment = r"/\*((?:(?!\*/).)*)\*/"
    fields, heading = {field.name: field for field in struct.fields}, ""
    pattern = rf"{comment}|(\w+)(?:\[\w+\])?;(?: *{comment})?|\n\n"
    for above, name, beside in re.findall(pattern, body, flags=re.DOTALL):
        if name:
            fields[name] = replace(fields[name], comment=_unwrap(beside), heading=heading)
        else:
            heading = _unwrap(above)
    return replace(struct, fields=tuple(fields.values()))


def _unwrap(comment: str) -> str:
    return " ".join(re.sub(r"\n *\*", " ", comment).split())


def _preprocess(text: str, interface: Interface) -> str:
    """Records the constants, and returns the declarations on one line."""
    for name, value in re.findall(r"^#define (\w+) +(\S.*)", text, flags=re.MULTILINE):
        if name != "FASTATTN_API":
            interface.constants[name] = _integer(value.strip(), interface)
    text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.DOTALL)
    return " ".join(re.sub(r"^#.*", "", text, flags=re.MULTILINE).split())


def _parse_declarations(text: str, header: str, interface: Interface) -> None:
    while text:
        if match := re.match(r"typedef (\w+) (\w+); enum \{(.*?)\};", text):
            interface.enums[match[2]] = _enum(match[2], match[1], match[3], interface)
        elif match := re.match(r"typedef struct (\w+)_opaque\* \1;", text):
            interface.handles.append(match[1])
        elif match := re.match(r"typedef struct (\w+) \{([^{}]*)\} \1;", text):
            interface.structs[match[1]] = _struct(match[1], match[2], interface)
        elif match := re.match(r"typedef (\w+) (\w+);", text):
            if match[1] not in interface.structs:
                raise HeaderError(f"{match[2]} must be an alias of a struct declared earlier")
            interface.aliases[match[2]] = match[1]
        elif match := re.match(r"FASTATTN_API ([^();]+)\(([^()]*)\);", text):
            name, result = _declaration(match[1], interface)
            parameters = [] if match[2] == "void" else _split(match[2], ",")
            interface.functions[name] = Function(
                name, result, dict(_declaration(item, interface) for item in parameters), header
            )
        else:
            raise HeaderError(f"cannot parse '{text[:60]}'")
        text = text[match.end() :].lstrip()


def _split(text: str, separator: str) -> list[str]:
    return [item.strip() for item in text.split(separator) if item.strip()]


def _integer(text: str, interface: Interface) -> int:
    if text in interface.constants:
        return interface.constants[text]
    try:
        return int(text, 0)
    except ValueError:
        raise HeaderError(f"'{text}' is not an integer") from None


def _declaration(text: str, interface: Interface) -> tuple[str, Type]:
    match = re.fullmatch(r"(const )?(\w+)(\**) (\w+)", text)
    if not match:
        raise HeaderError(f"cannot parse '{text}'")
    declared = Type(interface.aliases.get(match[2], match[2]), len(match[3]), bool(match[1]))
    if not (
        interface.scalar(declared.name)
        or declared.name in (*interface.handles, *interface.structs)
        or (declared.name in ("void", "char") and declared.pointers)
    ):
        raise HeaderError(f"'{text}' has neither a fixed-width type nor one declared earlier")
    return match[4], declared


def _enum(name: str, scalar: str, body: str, interface: Interface) -> Enum:
    if scalar not in SCALAR_SIZES:
        raise HeaderError(f"{name} is {scalar}, which is not a fixed-width type")
    values = {}
    for item in _split(body, ","):
        key, equals, value = item.partition(" = ")
        if not equals:
            raise HeaderError(f"{key} has no explicit value")
        values[key] = _integer(value, interface)
    return Enum(name, scalar, values)


def _size_and_alignment(declared: Type, interface: Interface) -> tuple[int, int]:
    if declared.pointers or declared.name in interface.handles:
        return POINTER_SIZE, POINTER_SIZE
    if scalar := interface.scalar(declared.name):
        return SCALAR_SIZES[scalar], SCALAR_SIZES[scalar]
    struct = interface.structs[declared.name]
    if struct.grows:
        raise HeaderError(f"{struct.name} may grow, so it cannot be embedded by value")
    return struct.size, struct.alignment


def _struct(name: str, body: str, interface: Interface) -> Struct:
    fields, offset, widest = [], 0, 1
    for item in _split(body, ";"):
        unmarked = item.removeprefix("FASTATTN_OUT ")
        declaration, bracket, extent = unmarked.removesuffix("]").partition("[")
        field_name, declared = _declaration(declaration, interface)
        count = _integer(extent, interface) if bracket else None
        size, alignment = _size_and_alignment(declared, interface)
        if offset % alignment:
            raise HeaderError(f"{name} has implicit padding before {field_name}")
        fields.append(
            Field(field_name, declared, count, offset, size * (count or 1), unmarked != item)
        )
        offset += fields[-1].size
        widest = max(widest, alignment)
    if offset % widest:
        raise HeaderError(f"{name} has implicit padding at its end")
    return Struct(name, tuple(fields), offset, widest)
