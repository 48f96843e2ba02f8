"""How many branches run side by side, and on how many threads."""

from typing import NamedTuple

from tfpipe.base import runtime
from tfpipe.base.resources import scheduled_cores, usable_cores, usable_memory
from tfpipe.recipes.job import Demands, Jobs
from tfpipe.training import gpus

# TensorFlow's import, which forked folds share, and what each adds with the batches it reads ahead.
_SHARED_BYTES = 700 * 2**20
_FOLD_BYTES = 400 * 2**20

# A file's decoded row groups, and more readers than this would only crowd a shared file system.
_FILE_BYTES = 2**30
_MOST_READERS = 16


class Lanes(NamedTuple):
    """How many folds train side by side.

    Attributes:
        width: the number of folds at a time.
        overlap: whether there is memory for the last few to start early.
    """

    width: int
    overlap: bool = False


def lanes_for_files() -> int:
    return max(1, min(usable_cores(), usable_memory() // _FILE_BYTES, _MOST_READERS))


def lanes_for_folds(demands: Demands, replicas: int, memory_budget: int) -> Lanes:
    """A fold for each core, as far as they fit the memory, and their data one `memory_budget`."""
    bytes_per_fold = _FOLD_BYTES + demands.data_bytes + demands.model_bytes
    by_memory = (usable_memory() - _SHARED_BYTES) // bytes_per_fold
    by_budget = memory_budget // demands.data_bytes
    by_cores = usable_cores() // max(1, replicas)
    fitting = min(by_memory, by_budget)
    count = max(1, min(by_cores, fitting))
    return Lanes(count, overlap=fitting >= 2 * count - 1)


def lanes_for_training(jobs: Jobs, replicas: int, workers: int | None) -> Lanes:
    if workers or gpus.visible_gpus():
        return Lanes(workers or 1)
    return lanes_for_folds(jobs.demands, replicas, jobs.training.memory_budget)


def share_threads(demands: Demands, replicas: int, side_by_side: int) -> None:
    """Set the threads of a forked training, before its TensorFlow starts."""
    if gpus.visible_gpus():
        return
    cores = usable_cores()
    all_granted = 0 if cores == scheduled_cores() else cores
    # Operations give the same bits in any order, so this pool may follow the neighbours.
    shared = all_granted if replicas > 1 else max(1, cores // side_by_side)
    runtime.set_threads(1 if demands.one_thread else all_granted, shared)
