"""The comparison of KV caches. The results' fields are keys of the command line's JSON."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from dashlab.records.specs import Study
from dashlab.records.trace import Shape

USUAL_BLOCK_TOKENS = 16


class CacheKind(NamedTuple):
    name: str
    cache: Literal["growing", "static"]
    is_expandable: bool


GROWING = CacheKind("growing", "growing", is_expandable=False)
EXPANDABLE = CacheKind("growing, expandable segments", "growing", is_expandable=True)
STATIC = CacheKind("static", "static", is_expandable=False)
KINDS = (GROWING, EXPANDABLE, STATIC)


@dataclass(frozen=True)
class TokenCurve:
    """The most memory during some of the new tokens, which are counted from 1 through all the requests."""

    tokens: list[int]
    allocated_bytes: list[int]
    reserved_bytes: list[int]


@dataclass(frozen=True)
class CacheOutcome:
    name: str
    flags: list[str]  # that give these figures under `run`, beside the same arguments
    fits: bool
    needs_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    retries: int  # how often the allocator had to give back its cache to serve a request
    curve: TokenCurve


@dataclass(frozen=True)
class CacheComparison:
    model: str
    traits: list[str]
    target: str
    capacity_bytes: int
    caches: list[CacheOutcome]  # in the order of `KINDS`
    warnings: list[str]


@dataclass(frozen=True)
class PagedCache:
    """Computed, and not traced. A request is counted at its full length."""

    block_tokens: int
    bytes_per_token: int  # while no sliding window is full
    requests: int  # in the log or stream
    mean_request_bytes: int
    largest_request_bytes: int
    unused_share: float  # of the blocks' bytes, since a request's last block is not full
    pool_bytes: int  # what is left of the card for blocks
    at_once: int  # the most for which any that many in a row fit
    at_once_if_largest: int
    at_once_on_average: int


@dataclass(frozen=True)
class RequestsAtOnce:
    padded_to: Shape  # of a batch under `generate()`
    batches: dict[str, int]  # the largest that fits, by the name of each kind of cache
    paged: PagedCache | None
    why_no_paged: str
    assumptions: list[str]


@dataclass(frozen=True)
class CompareCaches(Study[CacheComparison]):
    done_by = "dashlab.features.generation.engine.comparing:compare_caches"


@dataclass(frozen=True)
class CountRequests(Study[RequestsAtOnce]):
    done_by = "dashlab.features.generation.engine.counting:count_requests"
    block_tokens: int = USUAL_BLOCK_TOKENS
