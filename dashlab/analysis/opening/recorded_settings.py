"""The allocator settings under which a snapshot was recorded."""

from dashlab.allocators.settings import BANDS, NO_LIMIT, AllocatorSettings, parse_alloc_conf, split_alloc_conf
from dashlab.formats.snapshot import Raw
from dashlab.records.errors import InputError
from dashlab.records.sizes import MIB

EXPANDABLE_IGNORED = "expandable_segments:True was set, but no segment is expandable: this build of torch ignored it."


def recorded_alloc_conf(snapshot: Raw, saw_expandable: bool | None) -> tuple[str, list[str]]:
    """The settings as a string, and any warnings.

    The snapshot's own string is only the last one applied, and torch ignores expandable segments where it cannot
    provide them, so the separate fields and the segments themselves overrule it.
    """
    fields = snapshot.get("allocator_settings") or {}
    text, warnings = str(fields.get("PYTORCH_CUDA_ALLOC_CONF") or ""), []
    try:
        stated = parse_alloc_conf(text)
    except InputError as error:
        warnings.append(f"The recorded allocator settings {text[:200]!r} were left out of the replay. {error}")
        text, stated = "", AllocatorSettings()

    entries = dict(split_alloc_conf(text))
    expandable = bool(fields.get("expandable_segments")) if saw_expandable is None else saw_expandable
    if expandable != stated.expandable_segments:
        entries["expandable_segments"] = str(expandable)
        if stated.expandable_segments:
            warnings.append(EXPANDABLE_IGNORED)
    split_bytes = fields.get("max_split_size", -1)
    if stated.max_split_bytes == NO_LIMIT and 0 < split_bytes < 2**62:
        entries["max_split_size_mb"] = str(split_bytes // MIB)
    if not stated.garbage_collection_threshold and (threshold := fields.get("garbage_collection_threshold")):
        entries["garbage_collection_threshold"] = str(threshold)
    divisions = fields.get("roundup_power2_divisions") or {}
    if not any(stated.roundup_divisions) and any(divisions.values()):
        bands = ",".join(f"{2**band}:{divisions.get(str(2**band), 0)}" for band in range(BANDS))
        entries["roundup_power2_divisions"] = f"[{bands}]"
    return ",".join(f"{key}:{value}" for key, value in entries.items()), warnings
