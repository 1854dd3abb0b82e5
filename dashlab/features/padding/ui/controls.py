"""The padding page's requests and settings, and the model that they are put to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import streamlit as st

from dashlab.analysis.logged_stream import truncated
from dashlab.features.padding.analysis.buckets import parse_boundaries
from dashlab.features.padding.analysis.policies import Policy, PolicySettings
from dashlab.features.padding.analysis.policy_streams import Feed, find_feed, flops_job, stream_requests
from dashlab.features.padding.analysis.traffic import Traffic
from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST, LengthLog
from dashlab.records.shapes import ShapeStream
from dashlab.records.specs import Record
from dashlab.ui.links.kept import kept
from dashlab.ui.session.current import current_model
from dashlab.ui.session.waiting import RUN_ON, wait_for
from dashlab.ui.sidebar.log import current_log, forget_log, has_log, log_path_input, log_uploader
from dashlab.ui.sidebar.shapes import own_stream, stream_from_log
from dashlab.ui.text import escape
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES

MOST_BUCKETS = 64
_USUAL = PolicySettings()


@dataclass(frozen=True)
class PaddingChoice:
    traffic: Traffic
    settings: PolicySettings
    policies: list[Policy]
    run: Record
    feed: Feed | None  # None if the model cannot take these requests
    is_log: bool
    cut_at: int | None
    predictable: bool


def padding_state(name: str) -> dict[str, Any]:
    return kept(f"padding:{name}")


def padding_controls() -> PaddingChoice:
    upload, column, count, batch, more = st.columns([2, 2.5, 3.2, 1.2, 1.3], vertical_alignment="bottom")
    status = st.container(gap="xsmall")
    with upload.container(key="padding_upload"):
        log_uploader("page", "Your log of lengths")
    popover = more.popover("More", icon=":material/tune:", width="stretch")
    with status:
        run = current_model()
        run = replace(run, stream=own_stream(run.stream))
        log = _or_error(lambda: _log(column))
        feed = _feed(run, log, popover if log else column)
        if not (log or feed):
            run = Record(BUILT_IN[0], ShapeStream(SUGGESTED_SHAPES[BUILT_IN[0]]))
            feed = find_feed(run.stream)
            st.caption(f"This shows the built-in {run.model} instead.")
        cost = wait_for("flops", flops_job(run, feed)) if feed else None

    unbatched = bool(feed and not feed.batch)
    usual = min(2**16, feed.usual_batch) if feed else _USUAL.batch
    settings = PolicySettings(
        count=count.slider("Buckets (K)", 1, MOST_BUCKETS, _USUAL.count, **padding_state("count")),
        batch=batch.number_input("Batch size", 1, 2**16, usual, disabled=unbatched, **padding_state(f"batch:{usual}")),
    )
    images = log.is_images if log else bool(feed and len(feed.lengths) == 2)
    with popover:
        settings, longest = _more_settings(settings, images, bool(cost), status)
        log_path_input("page")

    # Keeping the traffic keeps its plans and figures, so that a change of one setting recomputes only what it touches.
    version = (log or (run.stream, feed)), longest, cost
    if st.session_state.get("traffic", [None])[0] != version:
        requests = stream_requests(run.stream, feed) if feed and not log else log
        st.session_state.traffic = version, Traffic(truncated(requests, longest), cost, MOST_BUCKETS // 2)
    traffic: Traffic = st.session_state.traffic[1]
    return PaddingChoice(
        traffic=traffic,
        settings=settings,
        policies=traffic.policies(settings),
        run=run,
        feed=feed,
        is_log=log is not None,
        cut_at=longest,
        predictable=cost is None or cost.predictable,
    )


def log_actions(choice: PaddingChoice) -> None:
    if choice.is_log and choice.feed:
        columns = dict(zip(choice.feed.lengths, choice.traffic.log.columns, strict=True))
        sets = f"Makes this log the sidebar's {escape(' and '.join(columns))}."
        longer = choice.traffic.distinct[0][-1] > 2 * choice.feed.largest[choice.feed.lengths[0]]
        if predict := bool(longer and choice.predictable and choice.run.device == "cpu"):
            sets += " Its requests are much longer than the present ones, so runs will be predicted."

        def use() -> None:
            stream_from_log(columns, choice.cut_at)
            if predict:
                st.session_state[RUN_ON] = "predicted"

        st.button("Use on every page", help=sets, on_click=use, size="small")
    if has_log():
        st.button("Remove log", on_click=forget_log, size="small")


def _or_error(make: Callable[[], Any], place: Any = st) -> Any:
    try:
        return make()
    except InputError as error:
        place.error(escape(str(error)))
        return None


def _log(place: Any) -> LengthLog | None:
    if not (opened := current_log()):
        return None
    names, likely = opened.file.layout.numeric, opened.file.layout.likely()
    choices: list[tuple[str, ...]] = [(name,) for name in names]
    if len(names) <= 8:
        choices += [(first, second) for i, first in enumerate(names) for second in names[i + 1 :]]
    usual = tuple(likely or names[:1])
    choices = [usual, *(choice for choice in choices if set(choice) != set(usual))]
    pairs = "A pair of columns is the two sides of images."
    state = padding_state(f"column:{opened.key}") | {"bind": None}  # a link holds nothing of the user's files
    chosen = place.selectbox("Column", choices, format_func=" × ".join, help=pairs, **state)
    return opened.read(chosen)


def _feed(run: Record, log: LengthLog | None, place: Any) -> Feed | None:
    try:
        feed = find_feed(run.stream, log.columns if log else None)
    except InputError as error:
        st.info(escape(str(error)) + " Choose another in the sidebar for FLOPs, memory and time.")
        return None
    if log and log.is_images:
        return feed
    choices = list(dict.fromkeys([tuple(feed.lengths), *((name,) for name in run.stream.dimensions)]))
    label = "Dimension that the log feeds" if log else "Dimension to pad"
    chosen = place.selectbox(
        label, choices, format_func=" × ".join, **padding_state(f"dimension:{','.join(map('×'.join, choices))}")
    )
    return feed if len(chosen) == 2 else find_feed(run.stream, wanted=chosen[0])


def _more_settings(
    settings: PolicySettings, images: bool, has_cost: bool, status: Any
) -> tuple[PolicySettings, int | None]:
    left, right = st.columns(2)

    def number(place: Any, label: str, usual: int | None, help_text: str, empty: str | None = None) -> Any:
        return place.number_input(label, 1, LONGEST, usual, help=help_text, placeholder=empty, **padding_state(label))

    def sizes(place: Any, label: str, usual: str, help_text: str) -> tuple[int, ...]:
        text = place.text_input(label, usual, help=help_text, placeholder="128, 512, 2048", **padding_state(label))
        return _or_error(lambda: parse_boundaries(text), status) or ()

    multiples = sizes(left, "Multiples to compare", "8, 64", "The longest in a batch is rounded up to each in turn.")
    if images:
        side = number(right, "Long side", _USUAL.long_side, "What images are resized to.")
        settings = replace(settings, long_side=side)
    else:
        own = sizes(right, "Your own buckets", "", "A list of boundaries, to compare with the rest.")
        settings = replace(settings, boundaries=own)
    settings = replace(
        settings,
        multiples=multiples[:8],
        window=number(left, "Sorting window", _USUAL.window, "How many requests are sorted together. 1 for none."),
        budget=number(right, "Budget per batch", None, "Rows × padded size.", "an average batch") or 0,
        multiple_of=number(left, "Best buckets on multiples of", 1, "Such as 8, or a model's patch or page size."),
    )
    longest = number(right, "Cut requests at", None, "Such as the model's longest context.", "no limit")
    flops = "Long requests cost more for each token, so this puts more boundaries among them."
    by_flops = st.toggle("Plan for the model's FLOPs", help=flops, disabled=not has_cost, **padding_state("by_flops"))
    mixing = "Batches then form on arrival, and are padded to the bucket of their longest request."
    mixed = not images and st.toggle("No queue for each bucket", help=mixing, **padding_state("mixed"))
    return replace(settings, by_flops=by_flops and has_cost, mixed=mixed), longest
