"""Timing contenders in turn, with their time to the first batch and their peak memory."""

import ctypes
import gc
import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil


class Contender(NamedTuple):
    """`start` builds the loader. `role` is "tfpipe", "usual", "peer" or "limit".

    `second_pass` times a whole pass that follows another, as all epochs but the first do.
    """

    role: str
    name: str
    start: Callable[[], Iterable[Any]]
    second_pass: bool = False


@dataclass
class Scenario:
    """`check` raises unless a first batch is the work asked for. A limit need not do all of it.

    With `whole_pass`, that many batches are timed from the start, set-up included, so that reading
    ahead flatters nobody. Otherwise batches after the first are timed for `seconds`.
    """

    title: str
    batch_size: int
    contenders: list[Contender]
    check: Callable[[Any], None]
    whole_pass: int | None = None
    seconds: float = 1.5


class _MemoryWatch(threading.Thread):
    """The peak of private memory above its start, child processes included. Page cache is not."""

    def __init__(self) -> None:
        super().__init__()
        self._done = threading.Event()
        self._process = psutil.Process()
        self._others = set(self._process.children())
        self._start = self._peak = self._own()

    def _own(self) -> int:
        info = self._process.memory_info()
        return info.rss - info.shared

    def run(self) -> None:
        while not self._done.wait(0.05):
            self._peak = max(self._peak, self._own())

    def finish(self) -> int:
        self._done.set()
        self.join()
        workers = sum(
            child.memory_full_info().uss for child in set(self._process.children()) - self._others
        )
        return max(self._peak, self._own()) - self._start + workers


def load_page_cache(folder: Path) -> None:
    """A virtual machine may evict idle pages within seconds, at the cost of whoever reads next."""
    buffer = bytearray(2**20)
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def _run_once(scenario: Scenario, contender: Contender, folder: Path) -> tuple[float, float, int]:
    import tensorflow as tf

    for _ in range(2):
        gc.collect()
        tf.constant(np.zeros(1))  # lets TensorFlow release the last contender's arrays
    ctypes.CDLL(None).malloc_trim(0)
    load_page_cache(folder)
    watch = _MemoryWatch()
    watch.start()
    started = time.perf_counter()
    batches = iter(contender.start())
    first_batch = next(batches)
    waited = time.perf_counter() - started
    if contender.second_pass:
        deque(islice(batches, scenario.whole_pass), maxlen=0)
    first = time.perf_counter()
    # A slow contender is not made to finish its pass; the rate so far stands for it.
    patience = math.inf if contender.role == "tfpipe" else 6
    deadline = first + (patience if scenario.whole_pass else scenario.seconds)
    count = 0
    for _ in islice(batches, scenario.whole_pass - 1 if scenario.whole_pass else None):
        count += 1
        if time.perf_counter() > deadline:
            break
    ended = time.perf_counter()
    memory = watch.finish()
    if contender.role != "limit":
        scenario.check(first_batch)
    if scenario.whole_pass:
        rest = (ended - first) * (scenario.whole_pass - 1) / max(count, 1)
        seconds = rest if contender.second_pass else waited + rest
        return scenario.whole_pass * scenario.batch_size / seconds, waited, memory
    return count * scenario.batch_size / (ended - first), waited, memory


def measure(scenario: Scenario, rounds: int, folder: Path) -> list[dict[str, Any]]:
    """Run the contenders alternately on the files in `folder`; return a row of medians for each."""
    runs = [
        [_run_once(scenario, contender, folder) for contender in scenario.contenders]
        for _ in range(rounds)
    ]
    rows = []
    for contender, results in zip(scenario.contenders, zip(*runs, strict=True), strict=True):
        rates, firsts, memories = zip(*results, strict=True)
        rows.append(
            {
                "scenario": scenario.title,
                "role": contender.role,
                "name": contender.name,
                "rate": statistics.median(rates),
                "lowest": min(rates),
                "highest": max(rates),
                "first": statistics.median(firsts),
                "memory": statistics.median(memories),
            }
        )
    return rows


def expect(array: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """Return a batch's array in NumPy, if it has this shape and type."""
    array = np.asarray(array)
    assert (array.shape, array.dtype) == (shape, dtype), (array.shape, array.dtype)
    return array


def synthetic_rows(rows: int, columns: int = 64) -> Any:
    """Random float32 rows. A million distinct ones repeat, which keeps the set-up short."""
    values = np.random.default_rng(0).standard_normal((min(rows, 10**6), columns), np.float32)
    return np.resize(values, (rows, columns))


def free_indices(rows: int, batch_size: int) -> Callable[[], Iterable[Any]]:
    """Random batches of row numbers that cost nothing to get."""
    indices = np.random.default_rng(0).integers(
        rows, size=(max(8, 2**22 // batch_size), batch_size)
    )
    return lambda: cycle(indices)
