"""Every link in the manual, and every page that the source names, leads to a file and a heading."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCE_FOLDERS = ["labctl", "calibration", "drivers", "benchmarks", "config", "examples"]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link that stays within the repository."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


def anchors(page):
    """The anchors of a page's headings, spelt as GitHub spells them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in links(page):
        if not file.exists() or (anchor and anchor not in anchors(file)):
            broken.append(f"{file}#{anchor}")
    assert not broken


def test_the_index_lists_every_page():
    index = ROOT / "docs" / "README.md"
    listed = {file for file, _ in links(index)}
    assert not [page for page in ROOT.glob("docs/**/*.md") if page != index and page.resolve() not in listed]


def test_the_pages_that_the_source_names_exist():
    named = set()
    for folder in SOURCE_FOLDERS:
        for file in (ROOT / folder).rglob("*"):
            if file.suffix in (".py", ".toml", ".js", ".html", ".ipynb"):
                named.update(re.findall(r"docs/[\w/-]+\.md", file.read_text("utf-8")))
    assert named
    assert not [page for page in named if not (ROOT / page).exists()]
