"""An allocator's whole state, which every function takes first, and how those functions are compiled."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba
from numba.core import cgutils
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Without reference counts and checks of division, the code needs nothing of numba or Python when it runs."""
    options: dict[str, Any] = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))


@intrinsic
def move(_typing: Any, array: Any, target: Any, source: Any, count: Any) -> Any:
    """Moves `count` integers within an array by C's memmove. With thousands of free blocks, a loop is far slower."""

    def generate(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        start, target, source, count = values
        cgutils.raw_memmove(builder, builder.gep(start, [target]), builder.gep(start, [source]), count, 8)
        return context.get_dummy_value()

    return numba.void(array, numba.int64, numba.int64, numba.int64), generate


class Heap(NamedTuple):
    state: Any  # a layout.STATE
    blocks: Any  # of layout.BLOCK. The first is live, so that it never merges, and has no address or size
    private_pools: Any  # of layout.PRIVATE_POOL
    free: Any  # the free blocks of all pools, sorted by pool, size, segment rank and address
    unmapped: Any  # the unmapped blocks of all pools, in no order
    chosen: Any  # a copy of part of `free`, for work that changes it
    calls: Any  # rows of the fields of DriverCall
