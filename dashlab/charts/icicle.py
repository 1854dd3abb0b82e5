"""A tree of holders as an icicle: each column divides the one before it."""

import heapq
from itertools import count

import plotly.graph_objects as go

from dashlab.analysis.answers.tree import Branch
from dashlab.charts import style
from dashlab.records.sizes import format_size
from dashlab.records.trace import Category

_MOST_BOXES, _LEAST_SHARE = 400, 0.001
_COLUMNS_SHOWN, _LONGEST_LINE = 6, 24
_INNER, _TEXT = "rgb(218,221,227)", "rgb(30,33,40)"  # opaque, so that the text is legible in both themes


def icicle(root: Branch, height: int = 380) -> go.Figure:
    """Of very many branches it keeps the largest. A click on one opens it."""
    boxes = _largest(root)
    is_leaf = [not branch.children and branch is not root for branch, _ in boxes]
    trace = {
        "type": "icicle",
        "ids": [str(number) for number in range(len(boxes))],
        "parents": [parent for _, parent in boxes],
        "labels": [_label(branch) for branch, _ in boxes],
        "values": [branch.bytes for branch, _ in boxes],
        "branchvalues": "total",
        "text": [format_size(branch.bytes) for branch, _ in boxes],
        "textinfo": "label+text",
        "hoverinfo": "text",
        "hovertext": [_tooltip(branch, root.bytes) for branch, _ in boxes],
        "marker": {
            "colors": [_colour(branch) if leaf else _INNER for (branch, _), leaf in zip(boxes, is_leaf, strict=True)],
            "line": {"width": 1, "color": style.NEUTRAL},
        },
        "textfont": {"color": ["white" if branch.name == Category.WEIGHTS.label else _TEXT for branch, _ in boxes]},
        "leaf": {"opacity": 1},
        "maxdepth": _COLUMNS_SHOWN,
        "level": str(_first_fork(boxes)),
    }
    return style.figure(
        [trace], {"margin": {"l": 0, "r": 0, "t": 26, "b": 4}, "uniformtext": {"minsize": 11, "mode": "hide"}}, height
    )


def _largest(root: Branch) -> list[tuple[Branch, str]]:
    """Each with its parent's number."""
    boxes: list[tuple[Branch, str]] = []
    order = count()
    waiting = [(-root.bytes, next(order), root, "")]
    while waiting and len(boxes) < _MOST_BOXES:
        _, _, branch, parent = heapq.heappop(waiting)
        for child in branch.children.values():
            if child.bytes >= _LEAST_SHARE * root.bytes:
                heapq.heappush(waiting, (-child.bytes, next(order), child, str(len(boxes))))
        boxes.append((branch, parent))
    return boxes


def _first_fork(boxes: list[tuple[Branch, str]]) -> int:
    """Callers that all the memory shares would fill the columns, so they go into the bar above."""
    number = 0
    while len(children := boxes[number][0].children) == 1 and next(iter(children.values())).children:
        number += 1
    return number


def _label(branch: Branch) -> str:
    name = f"{branch.name} ×{len(branch.layers)}" if len(branch.layers) > 1 else branch.name
    return "<br>".join(style.as_text(part, _LONGEST_LINE) for part in name.split("  ", 1))


def _colour(leaf: Branch) -> str:
    return style.colour(next(iter(leaf.bytes_by_category)))


def _tooltip(branch: Branch, total_bytes: int) -> str:
    parts = [
        f"{format_size(held)} of {category.label}"
        for category, held in branch.bytes_by_category.most_common()
        if branch.children and category != Category.UNKNOWN
    ]
    return style.tooltip(
        [branch.name, f"{format_size(branch.bytes)}, {branch.bytes / max(1, total_bytes):.0%}", *parts]
    )
