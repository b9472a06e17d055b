"""The fastattn-sys crate: the C declarations under their own names."""

from collections.abc import Iterator

from .model import Interface, Struct, Type
from .text import NOTICE, indented, listed

_KEYWORDS = {"as", "box", "fn", "gen", "in", "loop", "match", "mod", "move", "ref", "type", "use"}


def emit(interface: Interface) -> str:
    return "\n".join(_lines(interface)) + "\n"


def identifier(name: str) -> str:
    return f"r#{name}" if name in _KEYWORDS else name


def base_type(name: str) -> str:
    if name.startswith("fastattn_"):
        return name
    if name.endswith("_t"):
        return name.removesuffix("_t").replace("uint", "u").replace("int", "i")
    return {"float": "f32", "double": "f64", "void": "c_void", "char": "c_char"}[name]


def _type(declared: Type) -> str:
    if not declared.pointers:
        return base_type(declared.name)
    inner = "*const " if declared.const else "*mut "
    return "*mut " * (declared.pointers - 1) + inner + base_type(declared.name)


def _structure(struct: Struct) -> Iterator[str]:
    yield "#[repr(C)]"
    yield "#[derive(Clone, Copy, Debug)]"
    yield f"pub struct {struct.name} {{"
    for field in struct.fields:
        declared = f"[{_type(field.type)}; {field.count}]" if field.count else _type(field.type)
        yield f"    pub {identifier(field.name)}: {declared},"
    yield "}"
    sized = ", struct_size" * struct.grows
    yield f"zero_default!({struct.name}, {struct.size}{sized});"


def _lines(interface: Interface) -> Iterator[str]:
    yield f"// {NOTICE}"
    yield ""
    yield "use core::ffi::{c_char, c_void};"
    yield ""
    for name, value in interface.constants.items():
        yield f"pub const {name}: i32 = {value};"
    for enum in interface.enums.values():
        yield ""
        yield f"pub type {enum.name} = {base_type(enum.scalar)};"
        for name, value in enum.values.items():
            yield f"pub const {name}: {enum.name} = {value};"
    for handle in interface.handles:
        yield ""
        yield "#[repr(C)]"
        yield "#[derive(Debug)]"
        yield f"pub struct {handle}_opaque([u8; 0]);"
        yield f"pub type {handle} = *mut {handle}_opaque;"
    for struct in interface.structs.values():
        yield ""
        yield from _structure(struct)
    yield ""
    for alias, target in interface.aliases.items():
        yield f"pub type {alias} = {target};"
    yield ""
    yield "functions! {"
    for function in interface.functions.values():
        items = [f"{identifier(name)}: {_type(item)}" for name, item in function.parameters.items()]
        closing = f") -> {_type(function.result)};"
        yield from indented(listed(f"pub fn {function.name}(", items, closing))
    yield "}"
