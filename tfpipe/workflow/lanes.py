"""How many branches run side by side, and on how many threads."""

from typing import NamedTuple

from tfpipe.base.resources import usable_cores, usable_memory
from tfpipe.recipes.job import Demands

# TensorFlow's import, which forked folds share, and what each adds with the batches it reads ahead.
_SHARED_BYTES = 700 * 2**20
_FOLD_BYTES = 400 * 2**20

# A file's decoded row groups, and more readers than this would only crowd a shared file system.
_FILE_BYTES = 2**30
_MOST_READERS = 16


class Lanes(NamedTuple):
    """`width` folds at a time. With `overlap`, there is memory for the last few to start early."""

    width: int
    overlap: bool = False


def lanes_for_files() -> int:
    return max(1, min(usable_cores(), usable_memory() // _FILE_BYTES, _MOST_READERS))


def lanes_for_folds(demands: Demands, replicas: int, memory_budget: int) -> Lanes:
    """A fold for each core, as far as they fit the memory, and their data one `memory_budget`."""
    each = _FOLD_BYTES + demands.data_bytes + demands.model_bytes
    fitting = min((usable_memory() - _SHARED_BYTES) // each, memory_budget // demands.data_bytes)
    count = max(1, min(usable_cores() // max(1, replicas), fitting))
    return Lanes(count, overlap=fitting >= 2 * count - 1)
