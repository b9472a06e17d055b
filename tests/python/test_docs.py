"""Runs each Python snippet of docs/python.md."""

import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/python.md"


def snippets():
    text = PAGE.read_text()
    for match in re.finditer(r"^```python\n(.*?)^```", text, flags=re.DOTALL | re.MULTILINE):
        line = text.count("\n", 0, match.start(1))
        # A snippet that asks whether there is a GPU runs either way.
        needs_gpu = '"cuda"' in match[1] and "is_available" not in match[1]
        yield pytest.param(
            "\n" * line + match[1], id=f"line{line}", marks=[pytest.mark.gpu] * needs_gpu
        )


@pytest.mark.parametrize("source", list(snippets()))
def test_snippet(source):
    exec(compile(source, PAGE, "exec"), {})
