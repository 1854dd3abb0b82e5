"""The scale that block maps share when they are compared."""

from typing import NamedTuple

from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.captions import segment_label
from dashlab.analysis.pieces import cut_into_pieces
from dashlab.analysis.state import State
from dashlab.charts import style
from dashlab.charts.block_layout import BlockLayout, lay_out

TOP_MARGIN, _LEGEND_ROW_PIXELS = 50, 24


class MapScale(NamedTuple):
    """The least that a map's axes and margins take. Equally large maps that share it give a byte the same area."""

    row_bytes: float = 0
    rows: int = 5
    left_margin: int = 8
    top_margin: int = TOP_MARGIN
    peak_reserved_bytes: int = 0  # the height of the strip that shows the whole run

    def holding(self, state: State, layout: BlockLayout) -> "MapScale":
        margin = style.label_margin(row_labels(state, layout)) if layout.row_each else 0
        return self._replace(rows=max(self.rows, layout.rows), left_margin=max(self.left_margin, margin))


def shared_scale(moments: list[tuple[AnalysedRun, State]]) -> MapScale:
    """The smallest scale that holds each of these maps. A lone map keeps its own."""
    cut = [(state, cut_into_pieces(analysed.run, state, None)) for analysed, state in moments]
    drawn = [(state, pieces) for state, pieces in cut if len(pieces.size)]
    if len(drawn) < 2:
        return MapScale()
    # A legend that outgrew its margin would squeeze the rows. At half the page's width it has two entries to a row.
    legend_rows = max(len(set(pieces.kind.tolist())) for _, pieces in drawn) // 2 + 1
    scale = MapScale(
        row_bytes=max(lay_out(pieces).row_bytes for _, pieces in drawn),
        top_margin=TOP_MARGIN + _LEGEND_ROW_PIXELS * (legend_rows - 1),
        peak_reserved_bytes=max(analysed.summary.peak_reserved_bytes for analysed, _ in moments),
    )
    for state, pieces in drawn:
        scale = scale.holding(state, lay_out(pieces, scale.row_bytes))
    return scale


def row_labels(state: State, layout: BlockLayout) -> list[str]:
    return [segment_label(state.segments, index) for index in layout.pieces.segment[layout.segment_first]]
