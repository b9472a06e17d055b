"""MkDocs' hook, which makes a site of the pages as they are written for the repository.

The site has the repository's folders, so no link needs changing. The README is its first page, and
the order of the README's links is that of its menu.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / "bindings/python"
# By their folders, of which "python" is only in the site.
SECTIONS = {
    "docs/guide": "Tasks",
    "docs/ops": "Operations",
    "docs/reference": "Reference",
    "python": "Python reference",
    "docs/internals": "Internals",
}
_IMAGES = (".png", ".svg")


def _linked(page: Path) -> Iterator[Path]:
    """The repository's files that a page links to. MkDocs reports the links that have none."""
    for target in re.findall(r"\]\(([^)#\s:]+)[)#]", page.read_text()):
        path = (page.parent / target).resolve()
        if path.is_file() and path.is_relative_to(ROOT):
            yield path


def _pages() -> list[Path]:
    return [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def _public_modules() -> list[str]:
    paths = (path.relative_to(PYTHON).with_suffix("") for path in PYTHON.glob("fastattn/**/*.py"))
    names = [".".join(path.parts).removesuffix(".__init__") for path in paths]
    # The modules that stand in for other libraries come last.
    return sorted((x for x in names if "._" not in x), key=lambda x: (".compat" in x, x))


def _uri(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()


def on_config(config: MkDocsConfig) -> None:
    # The last link to a page counts, which is the one in the table of pages.
    places = {page: place for place, page in enumerate(_linked(ROOT / "README.md"))}
    pages = sorted(_pages(), key=lambda page: places.get(page, math.inf))
    entries: dict[str, list[object]] = {folder: [] for folder in SECTIONS}
    for page in pages:
        if page.parent != ROOT:
            entries[_uri(page.parent)].append(_uri(page))
    entries["python"] = [{name: f"python/{name}.md"} for name in _public_modules()]
    others = [page.name for page in pages if page.parent == ROOT and page.stem != "README"]
    sections = [{title: entries[folder]} for folder, title in SECTIONS.items()]
    config.nav = [{"Overview": "README.md"}, *sections, *others]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    site = Files(file for file in files if file.src_dir != config.docs_dir)  # the theme's
    for path in sorted({x for page in _pages() for x in (page, *_linked(page))}):
        # A browser shows source code by this name, where it would download it by its own.
        shown = None if path.suffix in (".md", *_IMAGES) else f"{_uri(path)}.txt"
        site.append(
            File(_uri(path), str(ROOT), config.site_dir, config.use_directory_urls, dest_uri=shown)
        )
    for name in _public_modules():
        site.append(File.generated(config, f"python/{name}.md", content=f"::: {name}\n"))
    return site


def on_page_markdown(markdown: str, **context: object) -> str:
    """Drops rustdoc's attributes, as in "rust,ignore". With them a fence is not taken for one."""
    return re.sub(r"^(```\w+),.*", r"\1", markdown, flags=re.MULTILINE)
