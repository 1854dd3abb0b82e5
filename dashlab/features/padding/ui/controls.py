"""The padding page's requests and settings, and the model that they are put to."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import streamlit as st

from dashlab.features.padding.analysis.buckets import parse_boundaries
from dashlab.features.padding.analysis.comparison import FedModel, PolicyComparison, compare, feed_model, usual_settings
from dashlab.features.padding.analysis.policies import PolicySettings
from dashlab.features.padding.analysis.policy_streams import LARGEST_BATCH, flops_job, padded_columns
from dashlab.records.errors import InputError
from dashlab.records.lengths import LONGEST, USUAL_PER_SECOND, LengthLog
from dashlab.records.shapes import ShapeStream, is_log
from dashlab.records.specs import Record
from dashlab.ui.links.kept import kept
from dashlab.ui.session.current import current_model
from dashlab.ui.session.lasting import lasting
from dashlab.ui.session.waiting import RUN_ON, wait_for
from dashlab.ui.sidebar.log import OpenLog, current_log, forget_log, has_log, log_path_input, log_uploader
from dashlab.ui.sidebar.log_columns import length_input
from dashlab.ui.sidebar.shapes import own_stream, stream_from_log
from dashlab.ui.text import escape, for_page
from dashlab.workloads import BUILT_IN, SUGGESTED_SHAPES

MOST_BUCKETS = 64
_MOST_MULTIPLES = 16


@dataclass(frozen=True)
class PaddingChoice(PolicyComparison):
    is_log: bool
    cut_at: float | None
    predictable: bool


def padding_state(name: str) -> dict[str, Any]:
    return kept(f"padding:{name}")


def padding_controls() -> PaddingChoice | None:
    """None while the user has yet to say which column of their log holds the lengths."""
    upload, column, count, batch, more = st.columns([2, 2.5, 3.2, 1.2, 1.3], vertical_alignment="bottom")
    status = st.container(gap="xsmall")
    with upload.container(key="padding_upload"):
        log_uploader("page", "Your log of lengths")
    popover = more.popover("More", icon=":material/tune:", width="stretch")
    with status:
        run = current_model()
        run, log = replace(run, stream=own_stream(run.stream)), None
        if (opened := _or_error(current_log)) and not (log := _log(opened, run.stream, column)):
            st.button("Remove log", on_click=forget_log, size="small")
            return None
        if log and not any(map(is_log, run.stream.dimensions.values())):  # the sidebar's order is for other shapes
            run = replace(run, stream=replace(run.stream, order="given"))
        model = _model(run, log, popover if log else column)
        if not (log or model):
            st.caption(f"This shows the built-in {BUILT_IN[0]} instead.")
            shapes = SUGGESTED_SHAPES[BUILT_IN[0]]
            model = feed_model(Record(BUILT_IN[0], ShapeStream(shapes)), dict.fromkeys(shapes), None)
        cost = wait_for("flops", flops_job(model.run, model.feed)) if model else None

    usual = usual_settings(log, model)
    rows, unbatched = min(LARGEST_BATCH, usual.batch), bool(model and not model.feed.batch)
    given: dict[str, Any] = {
        "count": count.slider("Buckets (K)", 1, MOST_BUCKETS, usual.count, **padding_state("count")),
        "batch": batch.number_input(
            "Batch size", 1, LARGEST_BATCH, rows, disabled=unbatched, **padding_state(f"batch:{rows}")
        ),
    }
    images = log.is_images if log else bool(model and len(model.feed.lengths) == 2)
    with popover:
        left, right = st.columns(2)
        given |= _more_settings(usual, (left, right), images=images, has_cost=bool(cost), status=status)
        longest, per_second = _cut_and_rate(opened, usual.unit, (left, right))
        log_path_input("page")

    st.session_state.comparison = comparison = compare(
        log,
        model,
        cost,
        given,
        longest=longest,
        per_second=per_second,
        earlier=st.session_state.get("comparison"),  # so that a change of one setting recomputes only what it touches
        planned_ahead=MOST_BUCKETS // 2,
    )
    predictable = cost is None or cost.predictable
    return PaddingChoice(**vars(comparison), is_log=log is not None, cut_at=longest, predictable=predictable)


def log_actions(choice: PaddingChoice) -> None:
    if choice.is_log and choice.model:
        log, feed = choice.traffic.log, choice.model.feed
        columns = dict(zip(feed.lengths, log.columns, strict=True))
        sets = f"Makes this log the sidebar's {escape(' and '.join(columns))}."
        longer = choice.traffic.distinct[0][-1] * log.frames_per_size > 2 * feed.largest[feed.lengths[0]]
        if predict := bool(longer and choice.predictable and choice.model.run.device == "cpu"):
            sets += " Its requests are much longer than the present ones, so runs will be predicted."

        def use() -> None:
            stream_from_log(columns, choice.cut_at, log.per_second)
            if predict:
                st.session_state[RUN_ON] = "predicted"

        st.button("Use on every page", help=sets, on_click=use, size="small")
    if has_log():
        st.button("Remove log", on_click=forget_log, size="small")


def _or_error(make: Callable[[], Any], place: Any = st) -> Any:
    try:
        return make()
    except InputError as error:
        place.error(for_page(error))
        return None


def _log(opened: OpenLog, stream: ShapeStream, place: Any) -> LengthLog | None:
    """The column starts as the sidebar's, if that takes its shapes from the log, and else as the likeliest."""
    names, likely = opened.file.layout.numeric, tuple(opened.file.layout.likely())
    prefix = f"@{opened.file.name}:"
    in_sidebar = {name: text.removeprefix(prefix) for name, text in stream.dimensions.items() if is_log(text)}
    usual = tuple(padded_columns(in_sidebar)) or likely
    choices: list[tuple[str, ...]] = [(name,) for name in names]
    if len(names) <= 8:
        choices += [(first, second) for i, first in enumerate(names) for second in names[i + 1 :]]
    if usual:
        choices = [usual, *(choice for choice in choices if set(choice) != set(usual))]
    chosen = place.selectbox(
        "Column",
        choices,
        0 if usual else None,
        " × ".join,
        help="A pair of columns is the two sides of images.",
        placeholder="Choose one",
        **padding_state(f"column:{opened.key}:{usual}") | {"bind": None},  # a link holds nothing of the user's files
    )
    if not chosen:
        st.info(escape(opened.file.which_column()))
        return None
    # Left to make the same choice itself, the reader also says that it was a guess.
    log: LengthLog | None = _or_error(lambda: opened.read(() if chosen == likely and not in_sidebar else chosen))
    return log


def _model(run: Record, log: LengthLog | None, place: Any) -> FedModel | None:
    info = wait_for("dimensions", run.description)
    defaults = info.dimensions if info else dict.fromkeys(run.stream.dimensions)
    # The sidebar names every dimension, where a command names only those that the user has set.
    changed = {name: text for name, text in run.stream.dimensions.items() if text != str(defaults.get(name) or 1)}
    run = replace(run, stream=replace(run.stream, dimensions=changed))
    try:
        model = feed_model(run, defaults, log)
    except InputError as error:
        st.info(for_page(error) + " Choose another in the sidebar for FLOPs, memory and time.")
        return None
    if log and log.is_images:
        return model
    choices = list(dict.fromkeys([tuple(model.feed.lengths), *((name,) for name in defaults)]))
    label = "Dimension that the log feeds" if log else "Dimension to pad"
    chosen = place.selectbox(
        label, choices, format_func=" × ".join, **padding_state(f"dimension:{','.join(map('×'.join, choices))}")
    )
    return model if len(chosen) == 2 else feed_model(run, defaults, log, chosen[0])


def _cut_and_rate(opened: OpenLog | None, unit: str, places: Any) -> tuple[float | None, int | None]:
    """They describe one log, and would otherwise apply unseen to the next."""
    left, right = places
    cut, context = "Cut requests at", "Such as the model's longest context."
    state = lasting(f"{opened.key}:padding:cut:{unit}") if opened else padding_state(cut)
    longest = length_input(right, cut, unit, help=context, placeholder="no limit", **state)
    if not (opened and unit):
        return longest, None
    rate = "How many of the model's frames or samples a second is. It sets the FLOPs, the memory and the time."
    state = lasting(f"{opened.key}:padding:rate")
    return longest, left.number_input(
        "Frames a second", 1, LONGEST, None, help=rate, placeholder=str(USUAL_PER_SECOND), **state
    )


def _number(place: Any, label: str, usual: int | None, help_text: str) -> Any:
    return place.number_input(label, 1, LONGEST, usual, help=help_text, **padding_state(label))


def _more_settings(usual: PolicySettings, places: Any, *, images: bool, has_cost: bool, status: Any) -> dict[str, Any]:
    """Sizes for durations are kept apart from those for counts, since neither suits the other."""
    left, right = places
    in_unit = f", in {usual.unit}" if usual.unit else ""

    def length(place: Any, label: str, start: int | None, help_text: str, empty: str | None = None) -> Any:
        state = padding_state(label + in_unit)
        return length_input(place, label, usual.unit, start, help=help_text, placeholder=empty, **state)

    def lengths(place: Any, label: str, start: tuple[float, ...], help_text: str) -> tuple[float, ...]:
        label, example = label + in_unit, "2.5, 5, 10" if usual.unit else "128, 512, 2048"
        text = ", ".join(map(str, start))
        text = place.text_input(label, text, help=help_text, placeholder=example, **padding_state(label))
        return _or_error(lambda: parse_boundaries(text, bool(usual.unit)), status) or ()

    given: dict[str, Any] = {}
    rounding = "The longest in a batch is rounded up to each in turn."
    given["multiples"] = lengths(left, "Multiples to compare", usual.multiples, rounding)
    if len(given["multiples"]) > _MOST_MULTIPLES:
        status.error(f"This page has room for {_MOST_MULTIPLES} multiples.")
        given["multiples"] = ()
    if images:
        given["long_side"] = _number(right, "Long side", usual.long_side, "What images are resized to.")
    else:
        given["boundaries"] = lengths(right, "Your own buckets", (), "A list of boundaries, to compare with the rest.")
    given["window"] = _number(
        left, "Sorting window", usual.window, "How many requests are sorted together. 1 for none."
    )
    given["budget"] = length(right, "Budget per batch", None, "Rows × padded size.", "an average batch")
    given["multiple_of"] = length(left, "Best buckets on multiples of", 1, "Such as a model's patch or page size.")
    flops = "Long requests cost more for each token, so this puts more boundaries among them."
    by_flops = st.toggle("Plan for the model's FLOPs", help=flops, disabled=not has_cost, **padding_state("by_flops"))
    mixing = "Batches then form on arrival, and are padded to the bucket of their longest request."
    mixed = not images and st.toggle("No queue for each bucket", help=mixing, **padding_state("mixed"))
    return given | {"by_flops": by_flops and has_cost, "mixed": mixed}
