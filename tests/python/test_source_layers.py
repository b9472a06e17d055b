"""The C++ includes go down the layers and form no cycle, and inline PTX stays in its folder."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src"
BASE = {"core", "cpu", "cuda", "shared"}
# What a folder may include besides its own top folder. The longest match counts.
ALLOWED = {
    "core": set(),
    "cpu": {"core"},
    "cuda": {"core", "cpu"},  # a copy between host and device packs on the host
    "shared": {"core", "cuda"},
    "attention/sparse": BASE | {"blocksparse"},
    "rwkv": BASE | {"recurrence"},
    "": BASE,
}


def read_sources():
    paths = (path for path in SOURCE.rglob("*") if path.suffix in (".h", ".cpp", ".cuh", ".cu"))
    return {path.relative_to(SOURCE).as_posix(): path.read_text() for path in paths}


def includes(text):
    return re.findall(r'^#include "(.+)"', text, flags=re.MULTILINE)


def may_include(file, other):
    folder = max((key for key in ALLOWED if not key or file.startswith(f"{key}/")), key=len)
    return other.partition("/")[0] in {file.partition("/")[0], *ALLOWED[folder]}


def test_no_include_leaves_its_layers():
    pairs = [(file, other) for file, text in read_sources().items() for other in includes(text)]
    assert len(pairs) > 500
    assert [pair for pair in pairs if not may_include(*pair)] == []


def test_there_is_no_cycle():
    graph = {file: includes(text) for file, text in read_sources().items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_inline_ptx_stays_in_its_folder():
    found = [file for file, text in read_sources().items() if re.search(r"\basm\b", text)]
    assert {Path(file).parent.as_posix() for file in found} == {"cuda/ptx"}


@pytest.mark.parametrize(
    ("file", "other"),
    [
        ("core/context.h", "cuda/runtime/gpu.h"),
        ("shared/schedule.h", "attention/problem.h"),
        ("attention/check.cpp", "blocksparse/plan.h"),
        ("blocksparse/check.h", "attention/problem.h"),
        ("recurrence/check.h", "rwkv/problem.h"),
    ],
)
def test_an_include_upwards_or_sideways_is_found(file, other):
    assert not may_include(file, other)
