"""A report as one HTML file, with its scripts, styles and data inside it."""

import base64
import json
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import jinja2
import pandas as pd
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from dashlab.records.sizes import format_size
from dashlab.tables.csv_file import csv_bytes
from dashlab.tables.figures import match_text
from dashlab.tables.memory import UNITS, Table, size_in

_ROWS_SHOWN = 15  # a table's CSV has them all


@dataclass(frozen=True)
class Section:
    title: str
    lead: str
    charts: dict[str, go.Figure] = field(default_factory=dict)  # by what each shows, for those who cannot see it
    tables: dict[str, Table] = field(default_factory=dict)  # by title
    notes: list[str] = field(default_factory=list)
    code: dict[str, str] = field(default_factory=dict)  # to paste, by title


def sections_page(title: str, headline: str, badges: list[str], warnings: list[str], sections: list[Section]) -> bytes:
    return render_page(
        "sections.html", title=title, headline=headline, badges=badges, warnings=warnings, sections=sections
    )


def render_page(template: str, package: str = "dashlab.documents", **values: Any) -> bytes:
    """The template lies in that package's `templates`, and extends page.html."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("dashlab.documents")])
    page = templates.overlay(loader=loader).get_template(template)
    html = page.render(rows_shown=_ROWS_SHOWN, plotly_js=get_plotlyjs(), **values)
    return html.encode(errors="replace")  # a file's name need not be valid Unicode


def _chart_data(figure: go.Figure) -> dict[str, Any]:
    data: dict[str, Any] = json.loads(figure.to_json(validate=False))
    data["layout"].pop("template", None)  # the report follows its reader's theme
    data["layout"].setdefault("yaxis", {})["automargin"] = True  # the reader's font may be wider than the dashboard's
    return data


def _cell(value: Any, unit: str | None) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, Real):
        return str(value)
    if unit in (None, "%"):
        return f"{value:,.0f}{unit or ''}"
    return size_in(value, unit) if unit in UNITS and abs(float(value)) < 0.05 else f"{value:,.2f} {unit}"


def _csv_address(table: Table) -> str:
    return f"data:text/csv;base64,{base64.b64encode(csv_bytes(*table)).decode()}"


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("dashlab.documents"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    "size": format_size,
    "match_text": match_text,
    "cell": _cell,
    "slug": lambda title: title.lower().replace(" ", "-"),
    "chart_data": _chart_data,
    "csv_address": _csv_address,
}
templates.tests["numeric"] = pd.api.types.is_numeric_dtype
