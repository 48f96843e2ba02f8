"""Decoding on several threads. No thread outlives its call, so forking stays safe."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tfpipe.base.resources import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_THREADS = 8
_PREFIX = "tfpipe-decode"


def in_decoding_thread() -> bool:
    """Whether the caller is one of several threads already, so that more would only compete."""
    return threading.current_thread().name.startswith(_PREFIX)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to each item and keep the order. A nested call stays on its thread."""
    threads = min(len(items), usable_cores(), _MAX_THREADS)
    if threads > 1 and not in_decoding_thread():
        with ThreadPoolExecutor(threads, _PREFIX) as pool:
            try:
                results = pool.map(function, items)
            except RuntimeError:  # Python is exiting and starts no more threads
                pass
            else:
                return list(results)
    return [function(item) for item in items]


def read_ahead(items: Iterator[Result]) -> Iterator[Result]:
    """Make the next item on another thread while this one is in use. No item may be `None`."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = pool.submit(next, items, None)
            yield item
