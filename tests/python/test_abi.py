"""The generator, and its output against the compiler and the library."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastattn
from fastattn._arrays import NUMPY
from fastattn._runtime import abi
from fastattn._runtime.library import check, library
from generator.parse import HeaderError, parse_headers

ROOT = Path(__file__).parents[2]


def listed(kind):
    lines = (ROOT / "bindings/abi.txt").read_text().splitlines()
    rows = [line.split()[1:] for line in lines if line.startswith(f"{kind} ")]
    assert rows
    return rows


def generate(*arguments):
    command = [sys.executable, ROOT / "bindings/generate.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_generated_files_are_current():
    result = generate("--check")
    assert result.returncode == 0, result.stderr


def test_swapped_fields_are_drift(tmp_path):
    shutil.copytree(ROOT / "include", tmp_path / "include")
    assert generate("--root", tmp_path).returncode == 0
    header = tmp_path / "include/fastattn/core.h"
    before, after = "uint64_t seed;\n  uint64_t offset;", "uint64_t offset;\n  uint64_t seed;"
    header.write_text(header.read_text().replace(before, after))
    for _ in range(2):  # checking repairs nothing
        result = generate("--check", "--root", tmp_path)
        assert result.returncode == 1
        assert "abi.txt does not match" in result.stderr


def test_listing_matches_the_compiler(tmp_path):
    facts = [f"{name} == {value}" for name, value in listed("constant") + listed("value")]
    facts += [f"_Generic(({name})0, {scalar}: 1)" for name, scalar in listed("enum")]
    facts += [f"_Generic(({name}*)0, {target}*: 1)" for name, target in listed("alias")]
    facts += [f"sizeof({name}) == {size}" for name, _, size, _ in listed("struct")]
    for path, _, offset, _, size, *_ in listed("field"):
        struct, field = path.split(".")
        facts.append(f"offsetof({struct}, {field}) == {offset}")
        facts.append(f"sizeof((({struct}*)0)->{field}) == {size}")
    for name, *signature in listed("function"):
        facts.append(f"_Generic(&{name}, {' '.join(signature).replace('(', '(*)(')}: 1)")
    source = tmp_path / "listing.c"
    lines = [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    source.write_text("\n".join(["#include <fastattn/fastattn.h>", *lines]))
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = ["-std=c11", "-fsyntax-only", "-Werror=padded", f"-I{ROOT / 'include'}"]
    result = subprocess.run([*compiler, *flags, source], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_listing_matches_the_exports():
    library()
    mapped = Path("/proc/self/maps").read_text().splitlines()
    path = next(line.split(maxsplit=5)[5] for line in mapped if "libfastattn" in line)
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", path], text=True)
    symbols = [line.split() for line in table.splitlines()]
    exports = {name.partition("@")[0] for _, kind, name in symbols if kind != "A"}
    assert exports == {name for name, *_ in listed("function")}


def test_ctypes_layouts_match_the_listing():
    def structure(name):
        return getattr(abi, name.removeprefix("fastattn_").title().replace("_", ""))

    for name, _, size, _ in listed("struct"):
        assert ctypes.sizeof(structure(name)) == int(size)
        packed = getattr(abi, name.replace("fastattn_", "pack_"))()
        assert len(bytes(packed)) == int(size)
    for path, _, offset, *_ in listed("field"):
        name, field = path.split(".")
        assert getattr(structure(name), field).offset == int(offset)


@pytest.mark.parametrize("rank", range(abi.MAX_RANK + 1))
def test_packed_tensor_matches_the_library(rank):
    array, expected = np.empty(range(2, 2 + rank), np.float16), abi.Tensor()
    shape = (ctypes.c_int64 * rank)(*array.shape)
    place = (array.ctypes.data, abi.DTYPE_FLOAT16, abi.DEVICE_CPU, 0)
    check(library().fastattn_tensor_contiguous(*place, rank, shape, expected))
    assert NUMPY.describe(array) == bytes(expected)


def test_version_matches_the_library():
    number = library().fastattn_version()
    assert fastattn.__version__ == f"{number // 10000}.{number // 100 % 100}.{number % 100}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("typedef struct s { int32_t a; int64_t b; } s;", "implicit padding before b"),
        ("typedef struct s { void* a; int32_t b[3]; } s;", "implicit padding at its end"),
        ("typedef struct s { long a; } s;", "fixed-width"),
        ("typedef struct s { int32_t a : 3; } s;", "cannot parse"),
        ("typedef struct s { uint64_t struct_size; } s; typedef struct t { s a; } t;", "may grow"),
        ("typedef int32_t e; enum { A = 0, B };", "B has no explicit value"),
        ("typedef int32_t a;", "alias of a struct"),
        ("int32_t not_exported(void);", "cannot parse"),
    ],
)
def test_parser_refuses(tmp_path, text, message):
    header = tmp_path / "bad.h"
    header.write_text(text)
    with pytest.raises(HeaderError, match=message):
        parse_headers(header)
