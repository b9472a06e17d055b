#!/usr/bin/env python3
"""Look at the GPU kernels of a built library or object file. It needs cuobjdump, and no GPU."""

import argparse
import collections
import difflib
import hashlib
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

LISTING = Path(__file__).with_name("kernels.txt")
USAGE = re.compile(r"Function (\S+):\n\s*REG:(\d+) STACK:(\d+)")
INFO = re.compile(r"^\.nv\.info\.(\S+)\n(.*?)(?=^\.|\Z)", re.MULTILINE | re.DOTALL)
NOISE = re.compile(r"^void |fastattn::|\(anonymous namespace\)::|(?<=[< ])\([\w:]+\)(?=\d)")


class Kernel(NamedTuple):
    name: str
    architecture: str
    registers: int
    stack: int  # bytes
    spills: int  # instructions that spill or refill
    code: bytes


def output_of(*command: str | Path, folder: str | None = None, given: str | None = None) -> str:
    try:
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True, text=True)
    except FileNotFoundError:
        raise SystemExit(f"{command[0]} is not on the PATH") from None
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def sections(elf: bytes) -> dict[str, bytes]:
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count, names = struct.unpack_from("<3H", elf, 0x3A)
    headers = [struct.unpack_from("<I20xQQ", elf, table + index * size) for index in range(count)]
    strings = elf[headers[names][1] :]
    return {
        strings[name : strings.index(0, name)].decode(): elf[offset : offset + length]
        for name, offset, length in headers
    }


def readable(symbols: list[str]) -> list[str]:
    """Without the parameters where template arguments already tell the kernels apart."""
    names = output_of("c++filt", given="\n".join(symbols)).splitlines()
    short = (NOISE.sub("", name).replace(" >", ">") for name in names)
    return [re.sub(r">\(.*\)$", ">", name).replace("attention::", "") for name in short]


def kernels_of(binary: Path) -> Iterator[Kernel]:
    with tempfile.TemporaryDirectory() as folder:
        output_of("cuobjdump", "--extract-elf", "all", binary.resolve(), folder=folder)
        for cubin in sorted(Path(folder).glob("*.cubin")):
            code, usage = sections(cubin.read_bytes()), output_of("cuobjdump", "-res-usage", cubin)
            found = USAGE.findall(usage)
            has_stack = any(int(stack) > 0 for _, _, stack in found)
            info = dict(INFO.findall(output_of("cuobjdump", "-elf", cubin))) if has_stack else {}
            names = readable([symbol for symbol, _, _ in found])
            for name, (symbol, registers, stack) in zip(names, found, strict=True):
                spills, architecture = info.get(symbol, "").count("SpillRefill"), cubin.suffixes[-2]
                resources = int(registers), int(stack), spills
                yield Kernel(name, architecture[1:], *resources, code[f".text.{symbol}"])


def compiler_of(binary: Path) -> str:
    with tempfile.TemporaryDirectory() as folder:
        output_of("cuobjdump", "--extract-elf", "all", binary.resolve(), folder=folder)
        cubins = b"".join(cubin.read_bytes() for cubin in sorted(Path(folder).glob("*.cubin"))[:1])
    version = re.search(rb"Cuda compilation tools, release [\d.]+, V([\d.]+)", cubins)
    return version[1].decode() if version else "unknown"


def listing(binary: Path) -> list[str]:
    rows = (
        f"{kernel.architecture:6} {kernel.registers:9} {kernel.stack:5} {kernel.spills:6}  "
        f"{kernel.name}\n"
        for kernel in sorted(kernels_of(binary))
    )
    title = f"# Written by tools/kernels.py, from the code of nvcc {compiler_of(binary)}.\n"
    return [title, "# card registers stack spills  kernel\n", *rows]


def resources(args: argparse.Namespace) -> int:
    lines = listing(args.binary)
    if args.write:
        LISTING.write_text("".join(lines))
    elif not args.check:
        sys.stdout.writelines(lines)
    elif (stored := LISTING.read_text().splitlines(keepends=True))[0] != lines[0]:
        print(f"{LISTING.name} is for another compiler, and was not checked")
    elif stored != lines:
        sys.stdout.writelines(difflib.unified_diff(stored, lines, "committed", "built", n=0))
        print("If that is meant, commit what --write gives.")
        return 1
    return 0


def compare(args: argparse.Namespace) -> int:
    def identity(kernel: Kernel) -> tuple[str, bytes]:
        return kernel.architecture, hashlib.sha256(kernel.code).digest()

    old, new = sorted(kernels_of(args.old)), sorted(kernels_of(args.new))
    same = collections.Counter(map(identity, old)) & collections.Counter(map(identity, new))
    for sign, kernels in (("-", old), ("+", new)):
        unmatched = same.copy()
        for kernel in kernels:
            unmatched[identity(kernel)] -= 1
            if unmatched[identity(kernel)] < 0:
                print(f"{sign} {kernel.architecture:6} {len(kernel.code):7} bytes  {kernel.name}")
    print(f"{same.total()} kernels are the same, of {len(old)} before and {len(new)} now")
    return 0 if same.total() == len(old) == len(new) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    first = commands.add_parser("resources", help="list each kernel's registers, stack and spills")
    first.add_argument("binary", type=Path)
    mode = first.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help=f"to {LISTING.name}")
    mode.add_argument("--check", action="store_true", help=f"fail unless {LISTING.name} is that")
    first.set_defaults(run=resources)
    second = commands.add_parser(
        "compare", help="compare machine code, whatever the kernels' names"
    )
    second.add_argument("old", type=Path)
    second.add_argument("new", type=Path)
    second.set_defaults(run=compare)
    args = parser.parse_args()
    return int(args.run(args))


if __name__ == "__main__":
    sys.exit(main())
