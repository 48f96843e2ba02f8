"""`MultiTaskDataset`, which mixes the rows of several tasks in exact shares."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, blaming, check_integer, check_number, listing
from tfpipe.mixture.dataset import MixtureDataset
from tfpipe.multitask.mapping import Map
from tfpipe.multitask.members import task_members
from tfpipe.multitask.weights import by_temperature, by_unimax
from tfpipe.order.mixing import ExactShares
from tfpipe.order.schedule import Span
from tfpipe.order.shares import plan_exact
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET, Source
from tfpipe.sources.combined import common_schema
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.opening import Tabular, open_source
from tfpipe.sources.schema import ColumnType


@describe_shared_words
class MultiTaskDataset(MixtureDataset):
    """A `tf.data.Dataset` of dicts that mixes tasks, with each row's `task` index added.

    Shares hold over time, even below one row per batch. Within a task, rows come without
    replacement and in a new order each pass. Cloze items go through `select_answer`.

    Args:
        tasks: the names of the tasks.
        datasets: for each, a source, a dict of arrays, or a sequence of dicts.
        batch_size: the rows in a global batch.
        reweight: `False` gives the plain concatenation: every row once per pass.
        temperature: the exponent in `min(size, max_limit) ** temperature`, as in GLM. That is the
            inverse of T5's temperature: 0 is uniform, and 1 proportional to size.
        max_limit: caps the size that counts for the weight, not the rows that can be reached.
        weights: explicit weights, by name or in order, in place of the temperature.
        unimax: `(budget, max_epochs)`: spread a budget of rows as evenly as that cap allows.
        map: a function for each task, by name or in order, or one for all. It takes a dict with
            many rows of the task's columns, and returns a dict with the mixture's. One with a
            second argument also gets a NumPy `Generator`, whose draws are new each pass.
        pad: `{column: length}`, or `(length, value)`, for columns of lists after any map. Each is
            cut or padded, by default with zeros, and gets a `{column}_mask`.
        {shared words}

    Attributes:
        weights: the probability of each task.
        sizes: the rows of each task.

    Example:
        train = MultiTaskDataset(["copa", "rte"], [copa, rte], 32, temperature=0.8)
    """

    _noun = "task"

    def __init__(
        self,
        tasks: Sequence[str],
        datasets: Sequence[Tabular | Sequence[Mapping[str, object]]],
        batch_size: int,
        *,
        reweight: bool = True,
        temperature: float = 0.8,
        max_limit: int | None = 200000,
        weights: Mapping[str, float] | Sequence[float] | None = None,
        unimax: tuple[float, float] | None = None,
        map: Map | Mapping[str, Map | None] | Sequence[Map | None] | None = None,
        pad: Mapping[str, int | tuple[int, float]] | None = None,
        kind: str = "train",
        seed: int | None = 0,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        on_error: str = "raise",
    ) -> None:
        options = StreamOptions.checked(kind, seed, start_step, shard, memory_budget, on_error)
        self.tasks = list(tasks)
        datasets = list(datasets)
        names_each_once = 0 < len(datasets) == len(self.tasks) == len(set(self.tasks))
        if isinstance(tasks, str) or not names_each_once:
            raise ConfigError(
                f"tasks must name each of the {len(datasets)} datasets once, got {tasks!r}."
            )
        sources = {
            name: _as_source(name, data) for name, data in zip(self.tasks, datasets, strict=True)
        }
        self.sizes = [len(source) for source in sources.values()]
        rules_chosen = [weights is not None, unimax is not None, not reweight]
        if sum(rules_chosen) > 1:
            raise ConfigError("Choose one of weights, unimax and reweight=False.")
        if not reweight:
            self.weights = by_temperature(self.sizes, 1, None)
        elif weights is not None:
            self.weights = self._shares_by_weights(weights)
        elif unimax is not None:
            self.weights = self._shares_by_unimax(unimax)
        else:
            self.weights = self._shares_by_temperature(temperature, max_limit)

        members, schemas = task_members(sources, map, pad, options)
        super().__init__(
            members,
            common_schema(schemas, widen=True) | {"task": ColumnType(np.dtype(np.int32))},
            plan_exact(self.weights.tolist(), batch_size),
            ExactShares(self.weights.tolist() if reweight else self.sizes),
            options,
            shuffle=True,
        )

    def row(self, index: int) -> dict[str, object]:
        """Row `index` of the whole stream, whatever `start_step` and `shard` are."""
        last = sum(self.sizes) - 1 if self.kind == "valid" else 2**62
        index = check_integer("index", index, 0, last)
        table = self._stream.read(Span(range(index, index + 1), range(1), 1))
        return {name: column[0] for name, column in table.items()}

    def _shares_by_weights(self, weights: Mapping[str, float] | Sequence[float]) -> Array:
        if isinstance(weights, Mapping):
            named = weights
        else:
            named = dict(zip(self.tasks, weights, strict=False))
        if len(weights) != len(self.tasks) or set(named) != set(self.tasks):
            raise ConfigError(
                f"weights needs one entry for each of {listing(self.tasks)}, got {weights!r}."
            )
        values = np.array(
            [check_number(f"The weight of task {name!r}", named[name]) for name in self.tasks]
        )
        return values / values.sum()

    def _shares_by_unimax(self, unimax: tuple[float, float]) -> Array:
        if not isinstance(unimax, tuple | list) or len(unimax) != 2:
            raise ConfigError(f"unimax must be a pair (budget, max_epochs), got {unimax!r}.")
        budget = check_number("unimax", unimax[0])
        epochs = check_number("unimax", unimax[1])
        if budget > epochs * sum(self.sizes):
            message = f"A budget of {budget:g} rows exceeds {epochs:g} epochs of all tasks."
            warnings.warn(f"{message} Shares follow the sizes.", stacklevel=3)
        return by_unimax(self.sizes, budget, epochs)

    def _shares_by_temperature(self, temperature: float, max_limit: int | None) -> Array:
        limit = None if max_limit is None else check_integer("max_limit", max_limit, 1)
        exponent = check_number("temperature", temperature, zero=True)
        shares = by_temperature(self.sizes, exponent, limit)
        if not shares.all():
            raise ConfigError(
                f"temperature {temperature} leaves {self.tasks[shares.argmin()]!r} no share."
            )
        return shares


def _as_source(name: str, data: Any) -> Source:
    with blaming(f"Task {name!r}"):
        if hasattr(data, "__len__") and not len(data):
            raise DataError("it is empty.")
        source = _from_items(data) if _is_sequence_of_dicts(data) else open_source(data)
        if not len(source):
            raise DataError("it is empty.")
    return source


def _is_sequence_of_dicts(data: Any) -> bool:
    if isinstance(data, Source | Mapping | str) or hasattr(data, "columns"):
        return False
    return hasattr(data, "__getitem__") and isinstance(data[0], Mapping)


def _from_items(data: Any) -> Source:
    items = [data[index] for index in range(len(data))]
    for index, item in enumerate(items):
        if item.keys() != items[0].keys():
            raise DataError(
                f"item {index} has the fields {listing(item)}, but item 0 has {listing(items[0])}."
            )
    return ArraySource({key: [item[key] for item in items] for key in items[0]}, "its items")
