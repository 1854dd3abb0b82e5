"""Small traces written by hand, and random ones."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from dashlab.allocators.replay import ALLOCATORS, replay
from dashlab.records.placement import AllocatorChoice
from dashlab.records.run import Run, Source
from dashlab.records.sizes import MIB
from dashlab.records.trace import Category, Interned, Trace, ints

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def trace_of(events):
    """Events are ("alloc", id, size[, stream[, pool]]), ("free", id), ("empty_cache",) and ("step", shape)."""
    rows, row_of, flushes, shapes, moment = [], {}, [], [], 0
    for kind, *arguments in events:
        if kind == "step":
            shapes.append(arguments[0])
            continue
        moment += 1
        if kind == "alloc":
            name, size, stream, pool = [*arguments, 0, 0][:4]
            row_of[name] = len(rows)
            rows.append([size, moment, 0, stream, pool, len(shapes) - 1])
        elif kind == "free":
            rows[row_of.pop(arguments[0])][2] = moment
        else:
            flushes.append(moment)
    size, birth, death, stream, pool, step = np.array(rows, dtype=np.int64).reshape(-1, 6).T
    death = np.where(death == 0, moment + 1, death)
    blank = Interned.of([""] * len(rows))
    return Trace(
        events=moment,
        size=size,
        birth=birth,
        release=death,
        death=death,
        stream=stream,
        pool=pool,
        step=step,
        category=ints([Category.ACTIVATIONS] * len(rows)),
        phase=blank,
        operator=blank,
        module=blank,
        stack=Interned.of([()] * len(rows)),
        tensor=Interned.of([None] * len(rows)),
        shapes=shapes,
        empty_cache=ints(flushes),
    )


def run_of(events, choice=None, **fields):
    trace = trace_of(events)
    return Run(Source("by hand", "measured on CPU"), trace, replay(trace, choice or AllocatorChoice(**fields)))


def one_a_step(sizes_mib):
    return [
        event for size in sizes_mib for event in (("step", {"size": size}), ("alloc", size, size * MIB), ("free", size))
    ]


@st.composite
def random_events(draw):
    sizes = st.integers(1, 4096) | st.integers(1, 2 * MIB) | st.integers(1, 70).map(lambda n: n * MIB)
    sizes |= st.integers(MIB, 70 * MIB)
    events, live = [], []
    for name in range(draw(st.integers(1, 50))):
        kind = draw(st.sampled_from(["alloc"] * 5 + ["free"] * 4 + ["empty_cache"]))
        if kind == "empty_cache":
            events.append(("empty_cache",))
        elif kind == "free" and live:
            events.append(("free", live.pop(draw(st.integers(0, len(live) - 1)))))
        else:
            live.append(name)
            stream, pool = draw(st.sampled_from([(0, 0)] * 6 + [(1, 0), (0, 1)]))
            events.append(("alloc", name, draw(sizes), stream, pool))
    return events


caching_choices = st.builds(
    AllocatorChoice,
    alloc_conf=st.sampled_from(
        [
            "",
            "expandable_segments:True",
            "expandable_segments:True,large_segment_size_mb:12,max_split_size_mb:32",
            "max_split_size_mb:24",
            "roundup_power2_divisions:2",
            "garbage_collection_threshold:0.5,per_process_memory_fraction:0.8",
        ]
    ),
    capacity_bytes=st.sampled_from([None, 100 * MIB, 300 * MIB]),
    torch_version=st.sampled_from(["2.11", "2.13"]),
)
random_choices = caching_choices | st.builds(
    AllocatorChoice, allocator=st.sampled_from(list(ALLOCATORS)), capacity_bytes=st.sampled_from([None, 100 * MIB])
)
