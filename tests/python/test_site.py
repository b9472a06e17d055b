"""The site shows what the pages and the docstrings say, which a strict build alone cannot tell."""

import html
import importlib
import inspect
import re
import subprocess
import sys

import pytest

from test_docs import PAGES, ROOT


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("mkdocstrings")
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    return folder


def text_of(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def test_no_fence_is_shown_as_text(site):
    pages = list(site.rglob("*.html"))
    assert len(pages) > len(PAGES)
    assert [page.name for page in pages if "``" in page.read_text()] == []


def test_a_link_to_source_code_leads_to_it(site):
    assert 'href="../../examples/serve.c.txt"' in (site / "docs/guide/serve.html").read_text()
    assert (site / "examples/serve.c.txt").read_text() == (ROOT / "examples/serve.c").read_text()


@pytest.mark.parametrize("suffix", ["", ".blocksparse", ".rwkv", ".torch", ".compat.fla"])
def test_the_reference_has_every_word_of_every_docstring(site, suffix):
    module = importlib.import_module(f"fastattn{suffix}")
    markup = (site / f"python/{module.__name__}.html").read_text()
    entries = dict(re.findall(r'<h2 id="([\w.]+)"(.*?)(?=<h2|</article)', markup, flags=re.DOTALL))
    for name in module.__all__:
        if not inspect.ismodule(member := getattr(module, name)):
            shown = set(re.findall(r"\w+", text_of(entries[f"{module.__name__}.{name}"])))
            assert set(re.findall(r"\w+", member.__doc__ or "")) - shown <= {"Args"}, name
