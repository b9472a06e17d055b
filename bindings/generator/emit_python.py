"""The raw ctypes layer. Names lose their fastattn_ prefix."""

from collections.abc import Iterator

from .model import Field, Interface, Struct, Type

# The ctypes class and the code of the struct module.
_SCALARS = {
    "int8_t": ("c_int8", "b"),
    "uint8_t": ("c_uint8", "B"),
    "int16_t": ("c_int16", "h"),
    "uint16_t": ("c_uint16", "H"),
    "int32_t": ("c_int32", "i"),
    "uint32_t": ("c_uint32", "I"),
    "int64_t": ("c_int64", "q"),
    "uint64_t": ("c_uint64", "Q"),
    "float": ("c_float", "f"),
    "double": ("c_double", "d"),
}

_PREAMBLE = '''\
"""The raw C interface. Written by bindings/generate.py: do not edit.

A pack_ function fills a struct in one step, several times faster than ctypes does field by field.
It takes pointers as integers, and embedded structs and arrays as bytes. What is not given is zero.
"""

import ctypes
import struct
from typing import Any
'''


def emit(interface: Interface) -> str:
    return "\n".join(_lines(interface)) + "\n"


def _short(name: str) -> str:
    return name.removeprefix("fastattn_").removeprefix("FASTATTN_")


def _class_name(name: str) -> str:
    return _short(name).title().replace("_", "")


def _ctype(declared: Type, interface: Interface) -> str:
    pointers = declared.pointers
    if declared.name in ("void", "char"):
        result, pointers = f"ctypes.c_{declared.name}_p", pointers - 1
    elif scalar := interface.scalar(declared.name):
        result = f"ctypes.{_SCALARS[scalar][0]}"
    elif declared.name in interface.handles:
        result = "ctypes.c_void_p"
    else:
        result = _class_name(declared.name)
    return "ctypes.POINTER(" * pointers + result + ")" * pointers


def _packing(field: Field, interface: Interface) -> tuple[str, str]:
    """A field's code in the struct module, and its parameter's type and default."""
    if field.count or (field.type.name in interface.structs and not field.type.pointers):
        return f"{field.size}s", 'bytes = b""'
    scalar = interface.scalar(field.type.name)
    code = _SCALARS[scalar][1] if scalar and not field.type.pointers else "Q"
    return code, "float = 0.0" if code in "fd" else "int = 0"


def _structure(struct: Struct, interface: Interface) -> Iterator[str]:
    yield f"class {_class_name(struct.name)}(ctypes.Structure):"
    yield "    _fields_ = ("
    for field in struct.fields:
        extent = f" * {field.count}" if field.count else ""
        yield f'        ("{field.name}", {_ctype(field.type, interface)}{extent}),'
    yield "    )"


def _packer(struct: Struct, interface: Interface) -> Iterator[str]:
    name, layout = _class_name(struct.name), f"_{_short(struct.name).upper()}"
    packings = {field.name: _packing(field, interface) for field in struct.fields}
    yield f"{layout} = struct.Struct("
    yield '    "="'
    for field_name, (code, _) in packings.items():
        yield f'    "{code}"  # {field_name}'
    yield ")"
    yield "\n"
    yield f"def pack_{_short(struct.name)}("
    yield "    *,"
    for field in struct.fields[struct.grows :]:
        yield f"    {field.name}: {packings[field.name][1]},"
    yield f") -> {name if struct.grows else 'bytes'}:"
    yield f"    packed = {layout}.pack("
    for field in struct.fields:
        yield f"        {struct.size if field.name == 'struct_size' else field.name},"
    yield "    )"
    yield f"    return {name}.from_buffer_copy(packed)" if struct.grows else "    return packed"


def _lines(interface: Interface) -> Iterator[str]:
    yield _PREAMBLE
    for group in (interface.constants, *(enum.values for enum in interface.enums.values())):
        for name, value in group.items():
            yield f"{_short(name)} = {value}"
        yield ""
    for struct in interface.structs.values():
        yield ""
        yield from _structure(struct, interface)
        yield "\n"
        yield from _packer(struct, interface)
        yield ""
    yield ""
    for alias, target in interface.aliases.items():
        yield f"{_class_name(alias)} = {_class_name(target)}"
        yield f"pack_{_short(alias)} = pack_{_short(target)}"
    yield ""
    yield "PROTOTYPES: dict[str, tuple[Any, ...]] = {"
    for function in interface.functions.values():
        yield f'    "{function.name}": ('
        yield f"        {_ctype(function.result, interface)},  # the result"
        for name, declared in function.parameters.items():
            yield f"        {_ctype(declared, interface)},  # {name}"
        yield "    ),"
    yield "}"
