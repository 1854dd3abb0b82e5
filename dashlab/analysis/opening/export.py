"""A run as a PyTorch memory snapshot, for torch's own viewer and other tools that read one."""

import pickle

import numpy as np

from dashlab.allocators.settings import NO_LIMIT, parse_alloc_conf
from dashlab.analysis.analysed_run import AnalysedRun
from dashlab.analysis.opening.provenance import provenance_of
from dashlab.formats.snapshot import Raw
from dashlab.records.placement import Action
from dashlab.records.trace import Frame

_REPLAY_BASE = 0x7F0000000000  # replayed addresses count down from 0, and real ones are positive


def snapshot_bytes(analysed: AnalysedRun) -> bytes:
    snapshot = as_snapshot(analysed) | provenance_of(analysed.run)
    return pickle.dumps(snapshot, protocol=4)  # the newest that PyTorch's viewer reads


def as_snapshot(analysed: AnalysedRun) -> Raw:
    """Steps and phases become annotations. Times are event numbers, since a run holds no clock."""
    exporter = _Exporter(analysed)
    choice = analysed.placement.choice
    settings = parse_alloc_conf(choice.alloc_conf)
    return {
        "segments": exporter.segments(),
        "device_traces": [*([] for _ in range(exporter.device)), exporter.events()],
        "external_annotations": exporter.annotations(),
        "allocator_settings": {
            "PYTORCH_CUDA_ALLOC_CONF": choice.alloc_conf,
            "max_split_size": -1 if settings.max_split_bytes == NO_LIMIT else settings.max_split_bytes,
            "garbage_collection_threshold": float(settings.garbage_collection_threshold),
            "expandable_segments": settings.expandable_segments,
            "roundup_power2_divisions": {str(2**band): d for band, d in enumerate(settings.roundup_divisions)},
        },
    }


class _Exporter:
    def __init__(self, analysed: AnalysedRun) -> None:
        self.analysed, self.trace, self.placement = analysed, analysed.trace, analysed.placement
        self.device = analysed.run.source.device_index or 0
        self._base = _REPLAY_BASE if self.placement.address.min(initial=0) < 0 else 0
        frames: dict[Frame, Raw] = {}
        self._stacks = [
            [frames.setdefault(f, {"filename": f.file, "line": f.line, "name": f.function}) for f in stack]
            for stack in self.trace.stack.values
        ]

    def _address(self, address: int) -> int:
        return (int(address) + self._base) % 2**64

    def _frames(self, row: int) -> list[Raw]:
        return self._stacks[self.trace.stack.codes[row]]

    def segments(self) -> list[Raw]:
        trace, state = self.trace, self.analysed.state(self.trace.events)
        blocks: list[list[Raw]] = [[] for _ in state.segments.size]
        for row, segment in zip(state.rows.tolist(), state.row_segment, strict=True):
            status = "active_allocated" if trace.release[row] > trace.events else "active_pending_free"
            sizes = {"size": int(self.placement.block_size[row]), "requested_size": int(trace.size[row])}
            address = self._address(self.placement.address[row])
            blocks[segment].append({"address": address, **sizes, "state": status, "frames": self._frames(row)})
        for address, size, segment in zip(
            state.holes.address, state.holes.size.tolist(), state.holes.segment, strict=True
        ):
            hole = {"address": self._address(address), "size": size, "requested_size": 0}
            blocks[segment].append(hole | {"state": "inactive", "frames": []})
        return [
            {
                "device": self.device,
                "address": self._address(address),
                "total_size": int(size),
                "allocated_size": sum(block["size"] for block in own if block["state"] == "active_allocated"),
                "active_size": sum(block["size"] for block in own if block["state"] != "inactive"),
                "requested_size": sum(block["requested_size"] for block in own),
                "stream": int(stream),
                "segment_type": "small" if small else "large",
                "segment_pool_id": (0, int(pool)),
                "is_expandable": bool(page_bytes),
                "frames": [],
                "blocks": sorted(own, key=lambda block: block["address"]),
            }
            for own, address, size, stream, pool, small, page_bytes in zip(blocks, *state.segments, strict=True)
        ]

    def events(self) -> list[Raw]:
        trace, placement = self.trace, self.placement
        events: list[Raw] = []

        def add(moment: int, action: str, size: int, stream: int, pool: int, frames: list[Raw], **more: int) -> None:
            fields = {"action": action, "size": size, "stream": stream, "pool_id": (0, pool), "frames": frames}
            if 0 < moment <= trace.events or action == "oom":
                events.append(fields | more | {"time_us": moment})

        flushes = set(trace.empty_cache.tolist())
        flush_frame = {"filename": "torch/cuda/memory.py", "line": 0, "name": "empty_cache"}
        for call in placement.driver.calls():
            row = int(np.searchsorted(trace.birth, call.moment))
            if row < len(trace) and trace.birth[row] == call.moment:
                frames = self._frames(row)
            elif call.moment in flushes:
                frames = [flush_frame]
            else:
                frames = []
            name, address = Action(call.action).name.lower(), self._address(call.address)
            add(call.moment, name, size=call.size, stream=call.stream, pool=call.pool, frames=frames, addr=address)
        driver_events, events = events, []

        caught = set(trace.caught.tolist())
        free_bytes = iter(self.analysed.run.device_free_bytes if placement.origin == "recorded" else ())
        columns = (trace.birth, trace.release, trace.death, trace.size, trace.stream, trace.pool)
        for row, (birth, release, death, *request) in enumerate(zip(*(c.tolist() for c in columns), strict=True)):
            size, stream, pool = request
            frames = self._frames(row)
            if placement.block_size[row]:
                address = self._address(placement.address[row])
                for moment, action in ((birth, "alloc"), (release, "free_requested"), (death, "free_completed")):
                    add(moment, action, size=size, stream=stream, pool=pool, frames=frames, addr=address)
            else:
                room = (placement.choice.capacity_bytes or 0) - int(self.analysed.usage.reserved[birth])
                failure = {"device_free": next(free_bytes, max(0, room)), "caught": int(birth in caught)}
                if placement.origin == "replayed":
                    failure["until_us"] = death
                add(birth, "oom", size=size, stream=stream, pool=pool, frames=frames, **failure)
        # At one moment, the driver is called before an allocation and after a free.
        freeing = set(trace.death.tolist())
        late = [event for event in driver_events if event["time_us"] in freeing]
        early = [event for event in driver_events if event["time_us"] not in freeing]
        return sorted(early + events + late, key=lambda event: event["time_us"])

    def annotations(self) -> list[Raw]:
        trace = self.trace
        bounds = trace.step_bounds.tolist()
        spans = [(f"ProfilerStep#{step}", bounds[step], bounds[step + 1]) for step in range(len(trace.shapes))]
        changes = np.flatnonzero(np.diff(trace.phase.codes, prepend=-1))
        starts = [*trace.birth[changes].tolist(), trace.events + 1]
        spans += [
            (trace.phase[row], starts[i], starts[i + 1]) for i, row in enumerate(changes.tolist()) if trace.phase[row]
        ]
        marks: list[Raw] = [
            {"stage": stage, "name": name, "device": self.device, "time_us": time_us}
            for name, start, end in spans
            for stage, time_us in (("START", start), ("END", end))
        ]
        return sorted(marks, key=lambda mark: mark["time_us"])
