"""The random calls, the fuzzer and the thread tests draw from a catalogue of every operation."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_operation_has_an_entry():
    listing = (ROOT / "bindings/abi.txt").read_text()
    operations = set(re.findall(r"^function fastattn_(\w+) .*_args\*\)$", listing, re.MULTILINE))
    assert "attention_forward" in operations
    sources = "".join(path.read_text() for path in (ROOT / "tests/calls").glob("*.cpp"))
    entries = set(re.findall(r'\{"(\w+)",', sources))
    patterns = re.findall(r"FASTATTN_PATTERN\((\w+)", sources)
    assert operations - entries - {f"blocksparse_pattern_{name}" for name in patterns} == set()
