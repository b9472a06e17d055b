"""Runs the Python snippets of the README and docs/, and holds the reference to the ABI."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def snippets(page):
    text = page.read_text()
    for match in re.finditer(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE):
        line = text.count("\n", 0, match.start(1))
        # A snippet that asks whether there is a GPU runs either way.
        needs_gpu = '"cuda"' in match[1] and "is_available" not in match[1]
        needs_gpu |= "import cupy" in match[1]
        yield pytest.param(
            page,
            "\n" * line + match[1],
            id=f"{page.stem}:{line}",
            marks=[pytest.mark.gpu] * needs_gpu,
        )


@pytest.mark.parametrize(("page", "source"), [case for page in PAGES for case in snippets(page)])
def test_snippet(page, source):
    if "import cupy" in source:
        pytest.importorskip("cupy")
    exec(compile(source, page, "exec"), {})


def test_reference_lists_every_function():
    listing = (ROOT / "bindings/abi.txt").read_text()
    functions = re.findall(r"^function fastattn_(\w+)", listing, flags=re.MULTILINE)
    expected = {re.sub("_(workspace_size|kernel_name)$", "", name) for name in functions}
    assert "attention_forward" in expected
    assert expected - set(re.findall(r"`(\w+)`", (ROOT / "docs/reference/functions.md").read_text())) == set()
