"""A tensor's grid above its flat storage. A value has one colour and one number wherever it appears."""

from collections import defaultdict
from typing import NamedTuple

import plotly.graph_objects as go

from dashlab.charts.style import NEUTRAL, Spec, figure, tooltip
from dashlab.features.strides.analysis.sentences import address_formula
from dashlab.features.strides.analysis.window import extent, indices, place
from dashlab.features.strides.records.chains import LinkResult, Sizes, Window

_TITLE_ROWS, _ADDRESS_ROWS = 1.1, 0.6
_FEWEST_COLUMNS = 22  # or a small tensor's cells would be wide slabs
_HEIGHT, _CELL_HEIGHTS = 310, (22, 32)  # in pixels
_INK = {"dark": "rgb(20,20,20)", "light": "white"}


class Cell(NamedTuple):
    x: float
    y: float
    address: int
    is_read: bool
    lines: list[str]  # of its tooltip


class Caption(NamedTuple):
    x: float
    y: float
    text: str


def grid_cells(link: LinkResult, top: float = 0) -> list[Cell]:
    window, cells = link.window, []
    for index in indices(window):
        x, y = place(_within(window, index), window.counts, window.columns)
        cells.append(Cell(x, top + y, link.layout.address(index), True, [address_formula(link.layout, index)]))
    return cells


def storage_cells(link: LinkResult, top: float = 0) -> tuple[list[Cell], list[Caption]]:
    """And a mark for each stretch that is left out."""
    window, readers = link.window, defaultdict(list)
    for index in indices(window):
        readers[link.layout.address(index)].append(str(list(index)))
    unread = "Not used by this tensor" if window.counts == link.layout.shape else "Not read by the part that is drawn"
    slots: list[int | None] = []
    for before, address in zip([-1, *window.addresses], [*window.addresses, _stored(link)], strict=True):
        if address > before + 1:
            slots.append(None)
        slots.append(address)
    cells, gaps = [], []
    for slot, at in enumerate(slots[:-1]):
        x, y = slot % window.columns, top + slot // window.columns * (1 + _ADDRESS_ROWS)
        if at is None:
            gaps.append(Caption(x + 0.5, y + 0.5, "· · ·"))
        else:
            read = f"Read by {', '.join(readers[at])}" if readers[at] else unread
            cells.append(Cell(x, y, at, bool(readers[at]), [f"Address {at}", read]))
    return cells, gaps


def stride_map(link: LinkResult, x_elements: int) -> go.Figure:
    window = link.window
    has_blocks = len(window.counts) > 2 and link.layout.elements > 0
    grid_top = _TITLE_ROWS + (0.6 if has_blocks else 0.0)
    grid = grid_cells(link, grid_top)
    storage_top = grid_top + (extent(window.counts, window.columns)[1] if grid else 0) + 0.3 + _TITLE_ROWS
    stored, gaps = storage_cells(link, storage_top)
    cells = grid + stored
    titles = [
        Caption(0, _TITLE_ROWS / 2, _grid_title(link)),
        Caption(0, storage_top - _TITLE_ROWS / 2, _storage_title(link)),
    ]
    headings = [
        Caption(cell.x, cell.y - 0.35, str(list(index[:-2])))
        for cell, index in zip(grid, indices(window), strict=True)
        if has_blocks and _within(window, index)[-2:] == (0, 0)
    ]
    addresses = [Caption(cell.x + 0.5, cell.y + 1.27, str(cell.address)) for cell in stored]
    traces = [
        *_cell_traces(cells, window, x_elements),
        _text(titles, {"size": 14}, "middle right"),
        _text(headings, {"size": 12, "color": NEUTRAL}, "middle right"),
        _text(addresses + gaps, {"size": 11, "color": NEUTRAL}),
    ]
    marks: list[Cell | Caption] = [*cells, *gaps]
    rows = max((mark.y for mark in marks), default=storage_top) + 1 + _ADDRESS_ROWS
    columns = max([min(_FEWEST_COLUMNS, window.columns), *(mark.x + 1 for mark in marks)])
    hidden = {"visible": False, "fixedrange": True}
    layout = {
        "xaxis": hidden | {"range": [-0.05, columns]},
        "yaxis": hidden | {"range": [rows, 0]},
        "margin": dict.fromkeys("lrtb", 0),
        "showlegend": False,
        "hovermode": "closest",
    }
    return figure(traces, layout, round(rows * min(max(_HEIGHT / rows, _CELL_HEIGHTS[0]), _CELL_HEIGHTS[1])))


def _cell_traces(cells: list[Cell], window: Window, x_elements: int) -> list[Spec]:
    held = dict(zip(window.addresses, window.held or window.addresses, strict=True))
    # Where all of x is drawn, a value keeps its colour from link to link. A window spreads the scale over its own.
    shows_all_of_x = window.held and window.values is None and x_elements <= 3 * window.columns
    scale = range(x_elements) if shows_all_of_x else sorted(set(held.values()))
    shade_of = {value: rank / max(1, len(scale) - 1) for rank, value in enumerate(scale)}
    shades = [shade_of[held[cell.address]] for cell in cells]
    bars = {
        "type": "bar",
        "x": [cell.x + 0.5 for cell in cells],
        "base": [cell.y + 0.04 for cell in cells],
        "y": [0.92] * len(cells),
        "width": 0.94,
        "customdata": [cell.address for cell in cells],
        "hovertext": [tooltip(cell.lines) for cell in cells],
        "hoverinfo": "text",
        "marker": {
            "color": shades,
            "colorscale": "Viridis",
            "cmin": 0,
            "cmax": 1,
            "opacity": [1 if cell.is_read else 0.14 for cell in cells],
            "line": {"width": 0},
        },
    }
    inks = [
        _INK["dark" if shade > 0.55 else "light"] if cell.is_read else NEUTRAL
        for cell, shade in zip(cells, shades, strict=True)
    ]
    texts = dict(zip(window.addresses, window.values or map(str, held.values()), strict=True))
    numbers = [Caption(cell.x + 0.5, cell.y + 0.5, texts[cell.address]) for cell in cells]
    return [bars, _text(numbers, {"size": 13 if window.columns > 30 else 12, "color": inks})]


def _text(labels: list[Caption], font: Spec, position: str = "middle center") -> Spec:
    columns = {name: [getattr(label, name) for label in labels] for name in Caption._fields}
    return columns | {
        "type": "scatter",
        "mode": "text",
        "textfont": font,
        "textposition": position,
        "hoverinfo": "skip",
    }


def _grid_title(link: LinkResult) -> str:
    window, shape = link.window, link.layout.shape
    if not link.layout.elements:
        return f"<b>The tensor</b> of shape {shape} has no elements"
    if window.counts == shape:
        return f"<b>The tensor</b> of shape {shape}"
    part = ", ".join(f"{at}:{at + count}" for at, count in zip(window.corner, window.counts, strict=True))
    return f"<b>The tensor</b> of shape {shape}, of which [{part}] is drawn"


def _storage_title(link: LinkResult) -> str:
    numbers = "its address" if link.window.held is None else "where its value lay in x, and under it is its address"
    storage = "new storage" if link.copied else "storage"
    if link.window.values is not None:
        return (
            f"<b>Its {storage}</b>, {_stored(link):,} elements. A cell shows its value, where x held 0, 1, 2 and so on"
        )
    return f"<b>Its {storage}</b>, {_stored(link):,} elements. A cell's number is {numbers}"


def _stored(link: LinkResult) -> int:
    return link.storage_bytes // link.layout.element_bytes


def _within(window: Window, index: Sizes) -> Sizes:
    return tuple(at - start for at, start in zip(index, window.corner, strict=True))
