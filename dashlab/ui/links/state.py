"""The values that the sidebar's controls need to describe a given experiment."""

from dashlab.records.cards import parse_capacity
from dashlab.records.models.info import ModelInfo
from dashlab.records.models.spans import usual_spans
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Record
from dashlab.ui.links.query import option_value
from dashlab.ui.session.waiting import RUN_ON
from dashlab.ui.sidebar.allocator import CAPACITY, capacity_text, control_keys
from dashlab.ui.sidebar.model import option_key
from dashlab.ui.sidebar.run_options import options_state
from dashlab.ui.sidebar.shapes import stream_state
from dashlab.workloads import SUGGESTED_SHAPES


def sidebar_state(run: Record, choice: AllocatorChoice, info: ModelInfo) -> dict[str, object]:
    own = AllocatorChoice(capacity_bytes=parse_capacity(run.target))
    options = {
        option_key(run.model, option): option_value(option, run.options.get(option.name, str(option.default)))
        for option in info.options
    }
    keys = control_keys("sidebar", own)
    return {
        **options,
        **options_state(run),
        **stream_state(run, usual_spans(info, SUGGESTED_SHAPES[run.model])),
        "source": run.model,
        RUN_ON: "predicted" if run.predict else run.device,
        "target": run.target or None,
        "sidebar:replay": choice != own,
        keys["allocator"]: choice.allocator,
        keys["alloc_conf"]: choice.alloc_conf or None,
        keys["torch_version"]: choice.torch_version,
        keys["empty_cache_every"]: choice.empty_cache_every,
        keys["memory_fraction"]: choice.memory_fraction,
        CAPACITY: None if choice.capacity_bytes == own.capacity_bytes else capacity_text(choice.capacity_bytes, run),
    }
