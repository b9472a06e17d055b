"""The C interface as the emitters see it. Layouts are those of a 64-bit platform."""

from dataclasses import dataclass, field

POINTER_SIZE = 8
SCALAR_SIZES = {
    "int8_t": 1,
    "uint8_t": 1,
    "int16_t": 2,
    "uint16_t": 2,
    "int32_t": 4,
    "uint32_t": 4,
    "int64_t": 8,
    "uint64_t": 8,
    "float": 4,
    "double": 8,
}


@dataclass(frozen=True)
class Type:
    name: str
    pointers: int = 0
    const: bool = False

    def __str__(self) -> str:
        return f"{'const ' if self.const else ''}{self.name}{'*' * self.pointers}"


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    count: int | None  # an array's extent
    offset: int
    size: int
    written: bool = False  # marked FASTATTN_OUT
    comment: str = ""  # the one beside the field
    heading: str = ""  # the one above the field's paragraph


@dataclass(frozen=True)
class Struct:
    name: str
    fields: tuple[Field, ...]
    size: int
    alignment: int

    @property
    def grows(self) -> bool:
        """Whether later releases may append fields; the other structs are frozen."""
        return self.fields[0].name == "struct_size"


@dataclass(frozen=True)
class Enum:
    name: str
    scalar: str
    values: dict[str, int]


@dataclass(frozen=True)
class Function:
    name: str
    result: Type
    parameters: dict[str, Type]
    header: str  # the name of the file that declares it


@dataclass
class Interface:
    """Every declaration, in the order of the headers."""

    constants: dict[str, int] = field(default_factory=dict)
    enums: dict[str, Enum] = field(default_factory=dict)
    handles: list[str] = field(default_factory=list)
    structs: dict[str, Struct] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # second names of structs
    functions: dict[str, Function] = field(default_factory=dict)

    def scalar(self, name: str) -> str | None:
        """The fixed-width type behind a name, or None if it is not a number."""
        if name in self.enums:
            return self.enums[name].scalar
        return name if name in SCALAR_SIZES else None
