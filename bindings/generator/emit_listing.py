"""The ABI listing. Each line is one fact, so a compatible release only adds lines, apart from
raising the size of a struct that grows."""

from collections.abc import Iterator

from .model import Interface


def emit(interface: Interface) -> str:
    return "\n".join(_lines(interface)) + "\n"


def _lines(interface: Interface) -> Iterator[str]:
    yield "# The ABI of libfastattn.so.1. Written by bindings/generate.py: do not edit."
    yield ""
    for name, value in interface.constants.items():
        if not name.startswith("FASTATTN_VERSION_"):
            yield f"constant {name} {value}"
    for enum in interface.enums.values():
        yield ""
        yield f"enum {enum.name} {enum.scalar}"
        for name, value in enum.values.items():
            yield f"value {name} {value}"
    yield ""
    for handle in interface.handles:
        yield f"handle {handle}"
    for struct in interface.structs.values():
        yield ""
        yield f"struct {struct.name} size {struct.size} {'grows' if struct.grows else 'frozen'}"
        for field in struct.fields:
            extent = f"[{field.count}]" if field.count else ""
            place = f"offset {field.offset} size {field.size}"
            yield f"field {struct.name}.{field.name} {place} {field.type}{extent}"
    yield ""
    for alias, target in interface.aliases.items():
        yield f"alias {alias} {target}"
    yield ""
    for name, function in sorted(interface.functions.items()):
        parameters = ", ".join(map(str, function.parameters.values())) or "void"
        yield f"function {name} {function.result} ({parameters})"
