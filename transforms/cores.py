"""The threads that share out decoding, hashing, encoding and compression, without the GIL."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import repeat
from typing import TypeVar

T = TypeVar("T")

_MOST = 8  # One MySQL connection cannot keep more than these busy.


@cache
def usable_cores() -> int:
    """Returns the number of cores over which one batch's work is spread."""
    return min(os.cpu_count() or 1, _MOST)


@cache
def compute_pool() -> ThreadPoolExecutor:
    """Returns this process's pool. Its tasks must not wait for anything."""
    return ThreadPoolExecutor(usable_cores(), "beam-cdc-compute")


def in_shares(work: Callable[[int, int], T], rows: int, most: int) -> list[T]:
    """Divides rows into at most `most` shares, one for each core. Returns their results in order.

    Args:
      work: Takes the start and the length of a share. The last one may reach past the rows.
    """
    step = max(-(-rows // min(max(most, 1), usable_cores())), 1)
    return list(compute_pool().map(work, range(0, max(rows, 1), step), repeat(step)))


os.register_at_fork(after_in_child=compute_pool.cache_clear)
