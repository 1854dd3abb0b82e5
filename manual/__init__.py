"""Writes the parts of the manual that come from the code: its outputs, its reference and its screenshots."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
REFERENCE = DOCS / "reference.md"


def written_pages() -> list[Path]:
    """The README and every page but the generated reference."""
    return [ROOT / "README.md", *sorted(set(DOCS.rglob("*.md")) - {REFERENCE})]
