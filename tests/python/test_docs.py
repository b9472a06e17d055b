"""Runs the docs' Python snippets, follows their links, and holds the reference to the ABI."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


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
    if "import jax" in source:
        pytest.importorskip("jax")
    exec(compile(source, page, "exec"), {})


def test_reference_lists_every_function():
    listing = (ROOT / "bindings/abi.txt").read_text()
    functions = re.findall(r"^function fastattn_(\w+)", listing, flags=re.MULTILINE)
    expected = {re.sub("_(workspace_size|kernel_name)$", "", name) for name in functions}
    assert "attention_forward" in expected
    reference = (ROOT / "docs/reference/functions.md").read_text()
    assert expected - set(re.findall(r"`(\w+)`", reference)) == set()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """As GitHub makes them from headings. A repeated heading is numbered."""
    found = set()
    for heading in re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE):
        anchor = stem = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        found.add(anchor)
    return found


def relative_links(page):
    """Each link's text, the file that it names, and its anchor."""
    for link in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if not re.match(r"\w+:", link):
            path, _, anchor = link.partition("#")
            yield link, (page.parent / path if path else page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        link
        for link, target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_readme_links_every_page():
    linked = {target for _, target, _ in relative_links(ROOT / "README.md")}
    assert {page.resolve() for page in (ROOT / "docs").rglob("*.md")} - linked == set()
