"""The manual stays short, its links lead somewhere, and its reference is that of the code."""

import re

import pytest

from manual import DOCS, REFERENCE, ROOT, written_pages
from manual.reference import reference_text
from manual.screenshots import IMAGES, PICTURES

MOST_WORDS = 16_000


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in written_pages()) <= MOST_WORDS


def test_the_reference_is_current():
    assert REFERENCE.read_text() == reference_text(), "run `make docs ONLY=reference`"


@pytest.mark.parametrize("page", [*written_pages(), REFERENCE], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_leads_to_every_page():
    assert {ROOT / link for link in links(ROOT / "README.md")} >= set(DOCS.rglob("*.md"))


def test_every_picture_is_taken_by_the_script_and_shown_and_small():
    shown = {
        (page.parent / link).resolve() for page in written_pages() for link in links(page) if link.endswith(".png")
    }
    assert shown == set(DOCS.rglob("*.png")) == {IMAGES / f"{name}.png" for name in PICTURES}
    assert max(picture.stat().st_size for picture in shown) < 100_000


def test_the_code_names_only_pages_that_exist():
    tops = ("dashlab", "pages", "benchmarks", "manual", "tests")
    files = [ROOT / ".streamlit" / "config.toml", *(file for top in tops for file in (ROOT / top).rglob("*.py"))]
    named = {(file, name) for file in files for name in re.findall(r"\bdocs/[\w-]+\.md", file.read_text())}
    assert named
    assert [(file, name) for file, name in named if not (ROOT / name).exists()] == []


def test_the_readmes_claims_are_those_of_the_accuracy_page():
    claims = (ROOT / "README.md").read_text().partition("## How far to trust it")[2].partition("\n## ")[0]
    figures = re.findall(r"[\d.]+%|\d+ (?:workloads|published)", claims)
    accuracy = " ".join((DOCS / "accuracy.md").read_text().split())
    assert len(figures) >= 5
    assert [figure for figure in figures if f" {figure}" not in accuracy] == []
