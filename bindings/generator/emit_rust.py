"""The safe crate's enums, and a module for each family with its structs, plan and calls."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from .emit_rust_sys import base_type, identifier
from .families import TENSOR, Call, Family, Member, Role, camel, families, shared_structs
from .model import Enum, Interface, Type
from .text import NOTICE, description, indented, listed

_OWNED = (Role.VALUE, Role.FLAG, Role.OPTION)


def emit(interface: Interface) -> str:
    return "\n".join(_Emitter(interface).lines()) + "\n"


def _enum(enum: Enum) -> Iterator[str]:
    words = zip(*(name.split("_")[:-1] for name in enum.values), strict=False)
    prefix = "".join(f"{same[0]}_" for same in takewhile(lambda w: len(set(w)) == 1, words))
    yield "open_enum! {"
    yield f"    {camel(enum.name)}({enum.name}) {{"
    for name in enum.values:
        yield f"        {name.removeprefix(prefix).removeprefix('ERROR_')} = {name},"
    yield "    }"
    yield "}"


class _Emitter:
    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.families = families(interface)
        self.shared = shared_structs(interface)
        self.structs = dict(self.shared)
        for family in self.families:
            self.structs |= family.structs
        self.family: Family | None = None  # whose module is being written

    def lines(self) -> Iterator[str]:
        yield f"// {NOTICE}"
        yield ""
        yield "use crate::call::{Call, Lower, open_enum, static_text};"
        yield "use crate::error::check;"
        yield "use crate::handles::Handle;"
        yield "use crate::{Context, Result, Stream, Tensor, TensorMut, sys};"
        for enum in self.interface.enums.values():
            yield ""
            yield from _enum(enum)
        for name, members in self.shared.items():
            yield from self.structure(name, members)
        for family in self.families:
            self.family = family
            yield ""
            yield f"/// The operations of `{family.calls[0].function.header}`."
            yield f"pub mod {family.name} {{"
            yield from indented(self.module(family))
            yield "}"

    def module(self, family: Family) -> Iterator[str]:
        yield "use super::*;"
        everything = [member for members in self.structs.values() for member in members]
        outputs = {member.type.name for member in everything if member.written}
        for name, members in family.structs.items():
            yield from self.structure(name, members)
            if name in outputs:
                written = [replace(member, written=True) for member in members]
                yield from self.structure(name, written, mutable=True)
        for alias, target in family.aliases.items():
            name, lifetime = camel(family.short(alias)), "<'a>" * self.borrows(target)
            yield ""
            yield f"pub type {name}{lifetime} = {self.name(target)}{lifetime};"
        yield ""
        yield "/// A validated, immutable configuration."
        yield "#[derive(Debug)]"
        yield "pub struct Plan(Handle<sys::fastattn_plan_opaque>);"
        yield ""
        yield "impl Plan {"
        yield "    /// The C handle, which lives as long as `self`."
        yield "    pub fn as_raw(&self) -> sys::fastattn_plan {"
        yield "        self.0.raw"
        yield "    }"
        methods = [c for c in family.calls if c.takes("fastattn_plan") or c.name == "plan_create"]
        for call in methods:
            yield from indented(self.function(call))
        yield "}"
        for call in family.calls:
            if call not in methods:
                yield from self.function(call)

    def borrows(self, struct: str) -> bool:
        return any(
            self.borrows(member.type.name)
            if member.role is Role.EMBEDDED
            else member.role not in _OWNED
            for member in self.structs[struct]
        )

    def name(self, name: str) -> str:
        """The Rust type of a number, an enum or a struct, without its lifetime."""
        for family in self.families:
            if name in family.structs:
                path = "" if family is self.family else f"{family.name}::"
                return path + camel(family.short(name))
        return camel(name) if name.startswith("fastattn_") else base_type(name)

    def member_type(self, member: Member) -> str:
        name = self.name(member.type.name)
        match member.role:
            case Role.VALUE:
                return name
            case Role.FLAG:
                return "bool"
            case Role.OPTION:
                parts = ", ".join(self.name(item.type.name) for item in member.fields[1:])
                return f"Option<({parts})>" if len(member.fields) > 2 else f"Option<{parts}>"
            case Role.LIST:
                return f"&'a [{name}]"
            case Role.EMBEDDED | Role.POINTER:
                name += "Mut" * member.written + "<'a>" * self.borrows(member.type.name)
                return name if member.role is Role.EMBEDDED else f"Option<&'a {name}>"
            case _:
                mutable = member.written and member.role is not Role.NUMBER_ON_DEVICE
                return "TensorMut<'a>" if mutable else "Tensor<'a>"

    def unwrapped(self, declared: Type, value: str) -> str:
        return value + ".0" * (declared.name in self.interface.enums)

    def lowering(self, member: Member) -> Iterator[str]:
        """Statements that fill the C fields of `raw`."""
        value = f"self.{identifier(member.name)}"
        first, *rest = (f"raw.{identifier(item.name)}" for item in member.fields)
        checked = f'("{member.name}", {value})?;'
        match member.role:
            case Role.VALUE:
                yield f"{first} = {self.unwrapped(member.type, value)};"
            case Role.FLAG:
                yield f"{first} = {value}.into();"
            case Role.OPTION:
                yield f"if let Some(given) = {value} {{"
                yield f"    {first} = 1;"
                for index, item in enumerate(member.fields[1:]):
                    part = f"given.{index}" if len(rest) > 1 else "given"
                    yield f"    {rest[index]} = {self.unwrapped(item.type, part)};"
                yield "}"
            case Role.LIST:  # The library refuses a count that the array cannot hold.
                yield f"for (slot, given) in {first}.iter_mut().zip({value}) {{"
                yield "    *slot = *given;"
                yield "}"
                yield f"{rest[0]} = {value}.len() as i64;"
            case Role.TENSOR:
                yield f"{first} = call.tensor{checked}"
            case Role.MEMORY:
                yield f"({first}, {rest[0]}) ="
                yield f"    call.memory{checked}"
            case Role.NUMBER_ON_DEVICE:
                yield f"{first} = call.number{checked}"
            case Role.EMBEDDED:
                yield f"{first} = {value}.lower(call)?;"
            case Role.POINTER:
                yield f"{first} = call.pointer({value})?;"

    def structure(self, struct: str, members: list[Member], mutable: bool = False) -> Iterator[str]:
        name, borrows = self.name(struct) + "Mut" * mutable, self.borrows(struct)
        yield ""
        yield f"/// `{struct}`{', as an output' * mutable}."
        yield "#[derive(Clone, Copy, Debug, Default)]"
        yield f"pub struct {name}" + "<'a>" * borrows + " {"
        for member in members:
            yield from indented(description(member, "/// "))
            yield f"    pub {identifier(member.name)}: {self.member_type(member)},"
        yield "}"
        yield ""
        yield f"impl Lower for {name}" + "<'_>" * borrows + " {"
        yield f"    type Raw = sys::{struct};"
        yield ""
        yield "    fn lower(&self, call: &mut Call) -> Result<Self::Raw> {"
        yield "        let mut raw = Self::Raw::default();"
        for member in members:
            yield from indented(indented(self.lowering(member)))
        yield "        Ok(raw)"
        yield "    }"
        yield "}"

    def parameter(self, name: str, declared: Type) -> tuple[str, str]:
        """How the caller gives a parameter, and how it is passed on."""
        if declared.name == "fastattn_plan":
            return "&self", "self.as_raw()"
        if declared.name in self.interface.handles:
            return f"{name}: &{camel(declared.name)}", f"{name}.as_raw()"
        if declared.name == TENSOR:
            return f"{name}: TensorMut", f'&call.tensor("{name}", {name})?'
        if declared.pointers:
            return f"{name}: &{self.name(declared.name)}", f"&{name}.lower(&mut call)?"
        return f"{name}: {self.name(declared.name)}", self.unwrapped(declared, name)

    def answer(self, result: Type) -> tuple[str, str, str]:
        """The type of a call's answer, its C value beforehand, and its conversion."""
        if result.name == "fastattn_plan":
            handle = "Handle { raw: answer, destroy: sys::fastattn_plan_destroy }"
            return "Self", "std::ptr::null_mut()", f"Self({handle})"
        if result.name == "char":
            return "&'static str", "std::ptr::null()", "unsafe { static_text(answer) }"
        name = self.name(result.name)
        value = f"{name}(answer)" if result.name in self.interface.enums else "answer"
        return name, "Default::default()", value

    def function(self, call: Call) -> Iterator[str]:
        name = "new" if call.name == "plan_create" else identifier(call.name.removeprefix("plan_"))
        pairs = [self.parameter(identifier(key), item) for key, item in call.inputs.items()]
        parameters, arguments = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        result, initial, value = self.answer(call.result) if call.result else ("()", "", "()")
        yield ""
        yield f"/// `{call.function.name}`."
        yield from listed(f"pub fn {name}(", parameters, f") -> Result<{result}> {{")
        if any(declared.pointers for declared in call.inputs.values()):
            stream = "Some(stream)" if call.takes("fastattn_stream") else "None"
            label = '"' + call.function.name.removeprefix("fastattn_") + '"'
            yield from indented(listed("let mut call = Call::new(", [label, stream], ");"))
        if call.result:
            yield f"    let mut answer = {initial};"
            arguments.append("&mut answer")
        yield "    check(unsafe {"
        yield from indented(indented(listed(f"sys::{call.function.name}(", arguments, ")")))
        yield "    })?;"
        yield f"    Ok({value})"
        yield "}"
