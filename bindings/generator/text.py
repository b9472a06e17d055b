"""Lays out generated source within the project's line length."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from .families import Member, Role

NOTICE = "Written by bindings/generate.py: do not edit."
# Leaves room for the indentation that a caller adds.
_WIDTH = 84


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" if line else "" for line in lines)


def listed(opening: str, items: Sequence[str], closing: str) -> Iterator[str]:
    """The items on one line if they fit, or else one to a line."""
    if len(line := opening + ", ".join(items) + closing) <= _WIDTH or not items:
        yield line
    else:
        yield opening.rstrip()
        yield from indented(f"{item}," for item in items)
        yield closing.lstrip()


def description(member: Member, marker: str) -> list[str]:
    """What the header says of a member, as comment lines."""
    first = member.fields[0]
    text = first.comment or first.heading
    if member.role is Role.OPTION:
        parts = [": ".join(filter(None, (item.name, item.comment))) for item in member.fields[1:]]
        default = f" If absent, {text.removeprefix('0: ')}." if text.startswith("0: ") else ""
        text = "; ".join(parts) + "." + default
    if first.written and "output" not in text.lower():
        text = ": ".join(filter(None, ("output", text)))
    return textwrap.wrap(text, _WIDTH, initial_indent=marker, subsequent_indent=marker)
