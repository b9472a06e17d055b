"""What the C declarations mean to a typed binding: each family's calls, and their fields' roles.

A call writes the tensors, and the pointers to structs of tensors, that are marked FASTATTN_OUT.
Rust's safety rests on that: a tensor taken for an input may be a view of immutable memory.
A tensor passed straight to a call is taken to be written.
"""

import re
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from .model import Field, Function, Interface, Struct, Type
from .parse import HeaderError

TENSOR = "fastattn_tensor"


class Role(Enum):
    VALUE = auto()  # a number or an enum
    FLAG = auto()  # an integer that is 0 or 1
    OPTION = auto()  # has_x, then the numbers x or x_* that it enables
    LIST = auto()  # an array of numbers x, of which x_count are given
    TENSOR = auto()
    MEMORY = auto()  # void* x, then x_bytes
    NUMBER_ON_DEVICE = auto()
    EMBEDDED = auto()  # a frozen struct
    POINTER = auto()  # to another struct


@dataclass(frozen=True)
class Member:
    """One field of a binding's struct, and the C fields that it fills."""

    name: str
    role: Role
    fields: tuple[Field, ...]
    written: bool = False

    @property
    def type(self) -> Type:
        return self.fields[0].type


@dataclass(frozen=True)
class Call:
    name: str  # without the family's prefix
    function: Function
    inputs: dict[str, Type]
    result: Type | None  # what the last parameter points to, if the call answers through it

    def takes(self, name: str) -> bool:
        return any(declared.name == name for declared in self.inputs.values())

    @property
    def writes(self) -> bool:
        return self.result is None


@dataclass
class Family:
    name: str
    structs: dict[str, list[Member]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    calls: list[Call] = field(default_factory=list)

    def short(self, name: str) -> str:
        return name.removeprefix(f"fastattn_{self.name}_")


def camel(name: str) -> str:
    return name.removeprefix("fastattn_").title().replace("_", "")


def shared_structs(interface: Interface) -> dict[str, list[Member]]:
    """The structs that every family may embed, apart from the tensor."""
    frozen = [struct for struct in interface.structs.values() if not struct.grows]
    return {item.name: _members(item, interface) for item in frozen if item.name != TENSOR}


def families(interface: Interface) -> list[Family]:
    """Everything outside core.h, whose handles and memory each binding wraps by hand."""
    creators = (re.fullmatch(r"fastattn_(\w+)_plan_create", name) for name in interface.functions)
    found = [Family(match[1]) for match in creators if match]

    def owner(name: str) -> Family | None:
        owners = [family for family in found if family.short(name) != name]
        return max(owners, key=lambda family: len(family.name), default=None)

    for name, struct in interface.structs.items():
        if struct.grows and (family := owner(name)):
            family.structs[name] = _members(struct, interface)
    for alias, target in interface.aliases.items():
        if family := owner(alias):
            family.aliases[alias] = target
    for name, function in interface.functions.items():
        if family := owner(name):
            family.calls.append(_call(family, function, interface))
        elif function.header != "core.h":
            raise HeaderError(f"{name} starts with no family that has a _plan_create")
    return found


def _call(family: Family, function: Function, interface: Interface) -> Call:
    inputs, result = dict(function.parameters), None
    name, last = list(inputs.items())[-1]
    if last.pointers > last.const:
        del inputs[name]
        result = replace(last, pointers=last.pointers - 1)
    call = Call(family.short(function.name), function, inputs, result)

    for name, declared in inputs.items():
        by_value = declared.name in interface.handles or interface.scalar(declared.name)
        by_pointer = declared.const and declared.name in (*family.structs, TENSOR)
        if not (by_pointer if declared.pointers else by_value):
            raise HeaderError(f"{function.name}: no binding knows how to pass {declared} {name}")
        members = family.structs.get(declared.name)
        if members is None or not call.writes:
            continue
        if not any(member.written and member.role is not Role.MEMORY for member in members):
            raise HeaderError(f"no field of {declared.name} is marked FASTATTN_OUT")
    return call


def _members(struct: Struct, interface: Interface) -> list[Member]:
    fields = struct.fields[struct.grows :]
    named = {item.name: item for item in fields}
    members: list[Member] = []
    grouped: set[Field] = set()
    for item in fields:
        if item.name.startswith("has_"):
            name = item.name.removeprefix("has_")
            parts = [part for part in fields if re.fullmatch(rf"{name}(_\w+)?", part.name)]
            if not parts or any(_role(part, interface) is not Role.VALUE for part in parts):
                raise HeaderError(f"{struct.name}.{item.name} must enable numbers named {name}")
            members.append(Member(name, Role.OPTION, (item, *parts)))
            grouped.update(parts)
        elif item.type == Type("void", 1) and (size := named.get(f"{item.name}_bytes")):
            members.append(Member(item.name, Role.MEMORY, (item, size), written=True))
            grouped.add(size)
        elif item.count and (count := named.get(f"{item.name}_count")):
            if not interface.scalar(item.type.name) or count.type != Type("int64_t", 0):
                raise HeaderError(f"{struct.name}.{item.name} must be numbers, counted in int64_t")
            members.append(Member(item.name, Role.LIST, (item, count)))
            grouped.add(count)
        elif not item.name.startswith("reserved"):
            if not (role := _role(item, interface)):
                raise HeaderError(f"no binding knows how to fill {struct.name}.{item.name}")
            if item.written and role not in (Role.TENSOR, Role.POINTER):
                raise HeaderError(f"{struct.name}.{item.name} is FASTATTN_OUT, but holds no tensor")
            members.append(Member(item.name, role, (item,), item.written))
    return [member for member in members if member.fields[0] not in grouped]


def _role(item: Field, interface: Interface) -> Role | None:
    declared = item.type
    if item.count or declared.pointers > declared.const:
        return None
    if interface.scalar(declared.name):
        if declared.pointers:
            return Role.NUMBER_ON_DEVICE if declared.name == "uint64_t" else None
        return Role.FLAG if _is_flag(item, interface) else Role.VALUE
    if declared.name == TENSOR:
        return None if declared.pointers else Role.TENSOR
    if declared.name in interface.structs:
        return Role.POINTER if declared.pointers else Role.EMBEDDED
    return None


def _is_flag(item: Field, interface: Interface) -> bool:
    """A field with no comment takes the meaning of its namesakes."""
    everywhere = (other for struct in interface.structs.values() for other in struct.fields)
    sources = [item] if item.comment else [other for other in everywhere if other.name == item.name]
    return item.type.name == "int32_t" and any(
        re.match(r"0 or 1\b|1:", source.comment or source.heading) for source in sources
    )
