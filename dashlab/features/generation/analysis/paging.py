"""Computes what a paged cache would hold: each request takes whole blocks of tokens from one pool."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from dashlab.features.generation.records import PagedCache
from dashlab.records.trace import Ints


class GrowingPart(NamedTuple):
    """The layers of a cache that have the same window."""

    bytes_per_token: int
    most_tokens: int | None  # that a sliding window keeps


def exact_bytes(parts: list[GrowingPart], tokens: Ints) -> Ints:
    """With no blocks, for requests that have cached that many tokens."""
    return sum((part.bytes_per_token * _kept(part, tokens) for part in parts), np.zeros_like(tokens))


def paged_bytes(parts: list[GrowingPart], tokens: Ints, block_tokens: int) -> Ints:
    total = np.zeros_like(tokens)
    for part in parts:
        blocks = -(-tokens // block_tokens)
        if part.most_tokens is not None:  # a window that slides begins in the middle of a block
            blocks = np.minimum(blocks, -(-part.most_tokens // block_tokens) + 1)
        total += blocks * block_tokens * part.bytes_per_token
    return total


def paged_cache(
    parts: list[GrowingPart], tokens: Ints, fixed_bytes: Ints, block_tokens: int, pool_bytes: int
) -> PagedCache:
    """`fixed_bytes` is what each request holds besides, such as a recurrent state or an encoder's keys and values."""
    needs = paged_bytes(parts, tokens, block_tokens) + fixed_bytes
    pool_bytes, total = max(0, pool_bytes), int(needs.sum())
    return PagedCache(
        block_tokens=block_tokens,
        bytes_per_token=sum(part.bytes_per_token for part in parts),
        requests=len(needs),
        mean_request_bytes=total // len(needs),
        largest_request_bytes=int(needs.max()),
        unused_share=1 - int((exact_bytes(parts, tokens) + fixed_bytes).sum()) / total,
        pool_bytes=pool_bytes,
        at_once=most_in_a_row(needs, pool_bytes),
        at_once_if_largest=pool_bytes // int(needs.max()),
        at_once_on_average=pool_bytes * len(needs) // total,
    )


def most_in_a_row(needs: Ints, pool_bytes: int) -> int:
    """The largest count for which any that many requests in a row fit. After its last, the log begins again."""
    rounds, left_bytes = divmod(pool_bytes, int(needs.sum()))
    so_far = np.append(0, np.tile(needs, 2).cumsum())

    def overflows(count: int) -> bool:
        return bool((so_far[count : count + len(needs)] - so_far[: len(needs)]).max() > left_bytes)

    return rounds * len(needs) + bisect_left(range(len(needs)), True, key=overflows) - 1


def _kept(part: GrowingPart, tokens: Ints) -> Ints:
    return tokens if part.most_tokens is None else np.minimum(tokens, part.most_tokens)
