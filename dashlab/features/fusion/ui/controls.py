"""What the fusion page's views share: their controls, their jobs and their headings."""

import re
import zlib
from dataclasses import replace
from typing import Any

import streamlit as st

from dashlab.features.fusion.analysis.sentences import breaks_by_cause, place
from dashlab.features.fusion.records.graphs import CaptureFusion, FusionReport, Mode, parse_shape
from dashlab.records.errors import InputError
from dashlab.records.shapes import format_shape
from dashlab.records.specs import Record
from dashlab.records.trace import Shape
from dashlab.ui.links.kept import kept
from dashlab.ui.session.waiting import wait_for
from dashlab.ui.text import escape, for_page, headline_markdown

_OWN = "The sidebar's model"
_MODES = (
    "**static** (`dynamic=False`) compiles a graph for each exact shape. **dynamic** (`dynamic=True`) treats sizes as "
    "symbols from the start. **auto**, torch's default, is static until a size changes, then makes that one a symbol."
)
_PREVIEWED = (
    "Every decision is torch.compile's own. It ran up to and including code generation, and the code was not built, "
    "so no C++ compiler is needed."
)
_SHAPES_OFFERED = 200


class Controls:
    """Draws one row of controls. Each example keeps its own settings, and starts with those that make its point."""

    def __init__(self, view: str, default: CaptureFusion, examples: dict[str, CaptureFusion]) -> None:
        self.heading = st.container()
        self.row = st.container(horizontal=True, vertical_alignment="center", gap="xsmall")
        name = self.row.selectbox(
            "Model or example",
            [_OWN, *examples],
            format_func=lambda name: name if name == _OWN else f"Example: {name}",
            width=190 if st.session_state.get(f"{view}:example", _OWN) == _OWN else 280,
            **_state(f"{view}:example"),
        )
        self.is_example = name != _OWN
        self.start, self._key = examples.get(name, default), f"{view}:{name}"

    def choose(self, label: str, options: list[Any], default: Any, help_text: str | None = None) -> Any:
        key = f"{self._key}:{label}"
        return self.row.segmented_control(label, options, default=default, required=True, help=help_text, **_state(key))

    def mode(self, modes: list[Mode]) -> Mode:
        mode: Mode = self.choose("Compiler mode", modes, self.start.mode, _MODES)
        return mode

    def shape(self, label: str, default: Shape) -> Shape:
        """One of the stream's, or any that is typed."""
        shapes = sorted({tuple(shape.items()) for shape in self.start.run.stream.shapes()[:_SHAPES_OFFERED]})
        options = list(dict.fromkeys(map(format_shape, [*map(dict, shapes), default])))
        if not default:
            return {}
        text = self.row.selectbox(
            label,
            options,
            options.index(format_shape(default)),
            accept_new_options=True,
            width=min(300, 60 + 7 * max(map(len, options))),
            **_state(f"{self._key}:{label}:{zlib.crc32(repr(options).encode()):x}"),
        )
        try:
            return default | parse_shape(text or format_shape(default))
        except InputError as error:
            st.error(for_page(error))
            return default

    def options(self, with_freezing: bool = True, with_limit: bool = False) -> CaptureFusion:
        spec = self.start
        with self.row.popover("Options", icon=":material/tune:"):
            if with_freezing:
                about = "Treats weights as constants, so that a batch norm can be folded into its convolution."
                spec = replace(spec, freezing=self._toggle("Freezing", spec.freezing, about))
            spec = replace(spec, capture_data=capture_data_toggle())
            about = "Slow, and needs a compiler. Off, the code is generated but not built."
            spec = replace(spec, preview=not self._toggle("Build and run the kernels", False, about))
            if with_limit:
                key = f"{self._key}:limit"
                limit = st.number_input("Recompile limit", 1, 256, None, placeholder="torch's own", **kept(key))
                spec = replace(spec, recompile_limit=limit)
        return spec

    def _toggle(self, label: str, default: bool, about: str) -> bool:
        return st.toggle(label, default, help=about, **kept(f"{self._key}:{label}"))

    def show_heading(self, sentence: str, *reports: FusionReport) -> None:
        report = reports[0]
        self.heading.markdown(headline_markdown(sentence), anchors=False)
        made_with = escape(f"torch {report.torch_version}.")
        if report.provenance == "previewed":
            self.row.badge(escape(f"Previewed for {report.device}"), color="blue", help=f"{_PREVIEWED} {made_with}")
        else:
            self.row.badge(escape(f"Compiled for {report.device}"), color="green", help=f"Built and run by {made_with}")
        for warning in dict.fromkeys(warning for each in reports for warning in each.warnings):
            st.warning(for_page(warning))


def capture_data_toggle() -> bool:
    """One setting for every tab."""
    about = "Keeps `.item()` and sizes that depend on data inside the graph, instead of breaking it there."
    return st.toggle("Capture values from data", help=about, **kept("fusion:capture_data"))


def _state(key: str) -> dict[str, Any]:
    return kept(key) | {"label_visibility": "collapsed"}


def capture(slot: str, spec: CaptureFusion) -> FusionReport | None:
    return wait_for(f"fusion:{slot}", spec)


def starting_point(run: Record, mode: Mode) -> CaptureFusion:
    return CaptureFusion(replace(run, compile="off"), mode)


def show_breaks(report: FusionReport) -> None:
    if not report.graph_breaks:
        return
    about = "Dynamo cannot trace through these lines. It ends the graph there, and nothing fuses across the cut."
    st.markdown("**Graph breaks**, the commonest cause first", help=about)
    for found in breaks_by_cause(report)[:20]:
        with st.container(border=True, gap="xsmall"):
            st.markdown(f"**{escape(found.cause)}** at {escape(place(found))}")
            if found.code:
                st.code(found.code)
            st.markdown("\n- ".join(map(_with_code_spans, [found.explanation, *found.hints[:3]])))


def _with_code_spans(text: str) -> str:
    """Torch's messages put code between backticks. They can quote the model, so the rest stays text."""
    parts = re.split(r"`([\w .,:=<>()*+-]+)`", text)
    prose = [_escape_keeping_outer_spaces(part) for part in parts[::2]]
    # Any other backtick could pair with one of these, and let what lies beyond it out as Markdown.
    if "`" in "".join(prose) or "``" in text or ":material" in text:
        return escape(text)
    parts[::2] = prose
    return "`".join(parts)


def _escape_keeping_outer_spaces(text: str) -> str:
    escaped = escape(text)
    if text[:1].isspace():
        escaped = " " + escaped
    if text[-1:].isspace():
        escaped += " "
    return escaped
