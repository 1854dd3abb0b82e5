"""The run that both the command and the page compare the caches on."""

from dataclasses import replace

from dashlab.features.generation.records import CacheKind
from dashlab.records.cards import CARDS, USUAL_CARD
from dashlab.records.errors import Flag, InputError
from dashlab.records.placement import AllocatorChoice
from dashlab.records.specs import Record

_EXPANDABLE = "expandable_segments"


def generating(run: Record, choice: AllocatorChoice) -> Record:
    """It takes the usual card while there is no limit."""
    if run.train:
        raise InputError("A KV cache belongs to generation. Leave out training", Flag("--train"), ".")
    if choice.allocator != "caching":
        raise InputError("The caches are compared under PyTorch's own allocator", Flag("--allocator caching"), ".")
    if choice.capacity_bytes is None:
        run = replace(run, target=run.target or USUAL_CARD)
        choice = replace(choice, capacity_bytes=CARDS[run.target].capacity_bytes)
    choice = _with_expandable(choice, False)
    return replace(run, generate=True, cache="growing", predict=True, device="cpu", kernel_caches=True, choice=choice)


def with_kind(run: Record, kind: CacheKind) -> Record:
    return replace(run, cache=kind.cache, choice=_with_expandable(run.placed_under, kind.is_expandable))


def flags_of(run: Record) -> list[str]:
    settings = run.placed_under.alloc_conf
    return ["--generate", "--cache", run.cache, *(["--alloc-conf", settings] if settings else [])]


def _with_expandable(choice: AllocatorChoice, is_on: bool) -> AllocatorChoice:
    others = [part for part in choice.alloc_conf.split(",") if part.strip() and _EXPANDABLE not in part]
    return replace(choice, alloc_conf=",".join([*others, f"{_EXPANDABLE}:True"] if is_on else others))
