"""The Julia package's raw layer, and a module for each family with its structs, plan and calls."""

import textwrap
from collections.abc import Iterator

from .families import TENSOR, Call, Family, Member, Role, camel, families, shared_structs
from .model import Interface, Struct, Type
from .text import NOTICE, description, indented, listed

_KEYWORDS = {"begin", "end", "export", "function", "global", "import", "let", "local", "module"}


def emit_raw(interface: Interface) -> str:
    return "\n".join(_raw_lines(interface)) + "\n"


def emit_families(interface: Interface) -> str:
    return "\n".join(_family_lines(interface)) + "\n"


def _identifier(name: str) -> str:
    return f'var"{name}"' if name in _KEYWORDS else name


def _base_type(name: str, interface: Interface) -> str:
    if name in interface.handles:
        return "Ptr{Cvoid}"
    if name.startswith("fastattn_"):
        return camel(name) if name in interface.enums else name
    if name.endswith("_t"):
        return name.removesuffix("_t").replace("uint", "UInt").replace("int", "Int")
    return {"float": "Float32", "double": "Float64", "void": "Cvoid", "char": "UInt8"}[name]


def _type(declared: Type, interface: Interface) -> str:
    depth = declared.pointers
    return "Ptr{" * depth + _base_type(declared.name, interface) + "}" * depth


def _zero(declared: Type, interface: Interface) -> str:
    if declared.pointers or declared.name in interface.handles:
        return "C_NULL"
    if declared.name in interface.enums:
        return f"{camel(declared.name)}(0)"
    return f"{declared.name}()" if declared.name in interface.structs else "0"


def _raw_structure(struct: Struct, interface: Interface) -> Iterator[str]:
    yield f"Base.@kwdef struct {struct.name}"
    for field in struct.fields:
        declared, value = _type(field.type, interface), _zero(field.type, interface)
        if field.count:
            declared = f"NTuple{{{field.count},{declared}}}"
            value = f"ntuple(_ -> {value}, {field.count})"
        elif field.name == "struct_size":
            value = str(struct.size)
        yield f"    {_identifier(field.name)}::{declared} = {value}"
    yield "end"


def _raw_lines(interface: Interface) -> Iterator[str]:
    yield f"# {NOTICE}"
    yield ""
    for name, value in interface.constants.items():
        yield f"const {name} = {value}"
    for enum in interface.enums.values():
        values = {name.removeprefix("FASTATTN_"): value for name, value in enum.values.items()}
        yield ""
        yield f"@enum {camel(enum.name)}::{_base_type(enum.scalar, interface)} begin"
        yield from indented(f"{name} = {value}" for name, value in values.items())
        yield "end"
        names = ", ".join([camel(enum.name), *values])
        yield from textwrap.wrap(f"export {names}", 100, subsequent_indent="    ")
    for struct in interface.structs.values():
        yield ""
        yield from _raw_structure(struct, interface)
    yield ""
    for alias, target in interface.aliases.items():
        yield f"const {alias} = {target}"
    for name, function in interface.functions.items():
        typed = {
            _identifier(key): _type(item, interface) for key, item in function.parameters.items()
        }
        result = _type(function.result, interface)
        yield ""
        yield from listed(f"function {name}(", list(typed), ")")
        items = [f"{key}::{declared}" for key, declared in typed.items()]
        yield "    load()"
        yield from indented(listed(f"@ccall libfastattn.{name}(", items, f")::{result}"))
        yield "end"


def _struct_name(name: str, interface: Interface, family: Family | None) -> str:
    """A struct's name within a family's module."""
    if not interface.structs[name].grows:
        return f"FastAttn.{camel(name)}" if family else camel(name)
    if family and name in family.structs:
        return camel(family.short(name))
    owner = next(other for other in families(interface) if name in other.structs)
    return f"FastAttn.{camel(owner.name)}.{camel(owner.short(name))}"


def _declaration(member: Member, interface: Interface, family: Family | None) -> str:
    """A member's type and default."""
    match member.role:
        case Role.VALUE:
            return f"{_type(member.type, interface)} = {_zero(member.type, interface)}"
        case Role.FLAG:
            return "Bool = false"
        case Role.OPTION:
            declared = ",".join(_type(item.type, interface) for item in member.fields[1:])
            declared = f"Tuple{{{declared}}}" if len(member.fields) > 2 else declared
        case Role.LIST:
            return f"Vector{{{_type(member.type, interface)}}} = []"
        case Role.EMBEDDED:
            declared = _struct_name(member.type.name, interface, family)
            return f"{declared} = {declared}()"
        case Role.POINTER:
            declared = _struct_name(member.type.name, interface, family)
        case _:
            return "Tensor = nothing"
    return f"Union{{Nothing,{declared}}} = nothing"


def _lowering(member: Member) -> dict[str, str]:
    """The values of a member's C fields."""
    value, names = f"args.{_identifier(member.name)}", [item.name for item in member.fields]
    checked = f"(call, :{member.name}, {value})"
    match member.role:
        case Role.OPTION:
            parts = [f"isnothing({value}) ? 0 : {value}[{i}]" for i in range(1, len(names))]
            values = [f"!isnothing({value})", *parts]
        case Role.LIST:  # The library refuses a count that the array cannot hold.
            padded = f"ntuple(i -> get({value}, i, 0), {member.fields[0].count})"
            values = [padded, f"length({value})"]
        case Role.TENSOR:
            values = [f"lower_tensor{checked}"]
        case Role.MEMORY:
            values = [f"lower_memory{checked}", f"byte_count({value})"]
        case Role.NUMBER_ON_DEVICE:
            values = [f"lower_number{checked}"]
        case Role.EMBEDDED:
            values = [f"lower(call, {value})"]
        case Role.POINTER:
            values = [f"lower_pointer(call, {value})"]
        case _:
            values = [value]
    return dict(zip(names, values, strict=True))


def _structure(
    struct: str, members: list[Member], interface: Interface, family: Family | None
) -> Iterator[str]:
    name = _struct_name(struct, interface, family)
    yield ""
    yield f'"`{struct}`, made from keywords."'
    yield f"Base.@kwdef struct {name}"
    for member in members:
        yield from indented(description(member, "# "))
        yield f"    {_identifier(member.name)}::{_declaration(member, interface, family)}"
    yield "end"
    yield ""
    yield f"lower(call::Call, args::{name}) ="
    values = {key: value for member in members for key, value in _lowering(member).items()}
    items = [f"{_identifier(key)} = {value}" for key, value in values.items()]
    yield from indented(listed(f"Raw.{struct}(; ", items, ")"))


def _function(call: Call, interface: Interface, family: Family) -> Iterator[str]:
    creates = call.name == "plan_create"
    name = "Plan" if creates else _identifier(call.name.removeprefix("plan_") + "!" * call.writes)
    parameters, arguments, struct = [], [], None
    for key, declared in call.inputs.items():
        key = _identifier(key)
        if declared.name in interface.handles:
            parameters.append(f"{key}::{camel(declared.name)}")
            arguments.append(key)
        elif declared.name == TENSOR:
            parameters.append(key)
            arguments.append(f"Ref(lower_tensor(call, :{key}, Tensor({key})))")
        elif declared.pointers:
            struct = _struct_name(declared.name, interface, family)
            parameters.append(f"{key}::{struct}")
            arguments.append(f"Ref(lower(call, {key}))")
        else:
            parameters.append(key)
            arguments.append(key)

    value = "nothing"
    yield ""
    yield f'"`{call.function.name}`."'
    yield from listed(f"function {name}(", parameters, ")")
    stream = "stream" if call.takes("fastattn_stream") else "nothing"
    yield f'    call = Call("{call.function.name.removeprefix("fastattn_")}", {stream})'
    if call.result:
        yield f"    answer = Ref{{{_type(call.result, interface)}}}()"
        arguments.append("answer")
        value = "unsafe_string(answer[])" if call.result.name == "char" else "answer[]"
        value = "Plan(Handle(answer[], Raw.fastattn_plan_destroy))" if creates else value
    function = f"Raw.{call.function.name}("
    yield "    status = GC.@preserve call begin"
    yield from indented(indented(listed(function, arguments, ")")))
    yield "    end"
    yield "    check(status)"
    yield f"    return {value}"
    yield "end"
    if struct and parameters[-1].endswith(f"::{struct}"):
        leading = [parameter.partition("::")[0] for parameter in parameters[:-1]]
        yield f"{name}({', '.join(parameters[:-1])}; fields...) ="
        yield from indented(listed(f"{name}(", [*leading, f"{struct}(; fields...)"], ")"))


def _family_lines(interface: Interface) -> Iterator[str]:
    yield f"# {NOTICE}"
    for name, members in shared_structs(interface).items():
        yield from _structure(name, members, interface, None)
        yield f"export {camel(name)}"
    for family in families(interface):
        yield ""
        yield f'"The operations of `{family.calls[0].function.header}`."'
        yield f"module {camel(family.name)}"
        yield ""
        yield "using ..Raw"
        yield "using ..FastAttn: FastAttn, Call, Context, Handle, Stream, Tensor, byte_count"
        yield "using ..FastAttn: check, lower_memory, lower_number, lower_pointer, lower_tensor"
        yield "import ..FastAttn: lower"
        yield ""
        yield "struct Plan <: FastAttn.Owner"
        yield "    handle::Handle"
        yield "end"
        for name, members in family.structs.items():
            yield from _structure(name, members, interface, family)
        for alias, target in family.aliases.items():
            yield ""
            yield f"const {camel(family.short(alias))} = {_struct_name(target, interface, family)}"
        for call in family.calls:
            yield from _function(call, interface, family)
        yield ""
        yield "end"
        yield f"export {camel(family.name)}"
