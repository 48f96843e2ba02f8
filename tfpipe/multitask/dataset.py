"""`MultiTaskDataset`."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfpipe.arrays import Array, Columns
from tfpipe.errors import ConfigError, DataError, blaming, check_integer, check_number, listing
from tfpipe.multitask.cloze import check_labels, is_cloze, select_answer
from tfpipe.multitask.weights import by_temperature, by_unimax
from tfpipe.order.hashing import derive_key, resolve_seed
from tfpipe.order.mixing import Concatenation, ExactShares, Mixer
from tfpipe.order.schedule import Schedule, Span
from tfpipe.order.shares import plan_exact
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.pipeline.streams import MixedStream, Picked, SourceStream, split_budget
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET, Source
from tfpipe.sources.combined import common_schema, widened
from tfpipe.sources.memory import ArraySource
from tfpipe.sources.opening import open_source
from tfpipe.sources.schema import ColumnType
from tfpipe.summary import Summary


class MultiTaskDataset(StreamDataset):
    """A `tf.data.Dataset` of dicts that mixes tasks, with each row's `task` index added.

    Shares hold over time, even below one row per batch. Within a task, rows come without
    replacement and in a new order each pass. Cloze items go through `select_answer`.

        train = MultiTaskDataset(["copa", "rte"], [copa, rte], 32, temperature=0.8)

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
        kind, seed, start_step, shard, memory_budget, on_error: as for `tfpipe.to_dataset`.

    Attributes:
        weights: the probability of each task.
        sizes: the rows of each task.
    """

    def __init__(
        self,
        tasks: Sequence[str],
        datasets: Sequence[Any],
        batch_size: int,
        *,
        reweight: bool = True,
        temperature: float = 0.8,
        max_limit: int | None = 200000,
        weights: Mapping[str, float] | Sequence[float] | None = None,
        unimax: tuple[float, float] | None = None,
        kind: str = "train",
        seed: int | None = 0,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        on_error: str = "raise",
    ) -> None:
        self.tasks, datasets = list(tasks), list(datasets)
        if isinstance(tasks, str) or not 0 < len(datasets) == len(self.tasks) == len(
            set(self.tasks)
        ):
            raise ConfigError(
                f"tasks must name each of the {len(datasets)} datasets once, got {tasks!r}."
            )
        sources = [_as_source(*pair) for pair in zip(self.tasks, datasets, strict=True)]
        self.sizes = [len(source) for source in sources]
        if (weights is not None) + (unimax is not None) + (not reweight) > 1:
            raise ConfigError("Choose one of weights, unimax and reweight=False.")
        self.weights = self._shares(reweight, temperature, max_limit, weights, unimax)

        seed, training = resolve_seed(seed), kind == "train"
        schedule = Schedule.checked(sum(self.sizes), batch_size, kind, start_step, shard)
        outputs = {
            f"task {name!r}": _output_schema(name, source)
            for name, source in zip(self.tasks, sources, strict=True)
        }
        schema = common_schema(outputs, widen=True)
        budgets = split_budget(sources, memory_budget)
        parts = [
            SourceStream(
                sources[index],
                derive_key(seed, "task", name) if training else None,
                partial(_finish, name, index, schema),
                budgets[index],
            )
            for index, name in enumerate(self.tasks)
        ]
        mixer: Mixer = Concatenation(self.sizes)
        if training:
            mixer = ExactShares(self.weights.tolist() if reweight else self.sizes)
        super().__init__(
            MixedStream(parts, mixer), schedule, rows=sum(self.sizes), seed=seed, on_error=on_error
        )

    def row(self, index: int) -> dict[str, Any]:
        """Row `index` of the whole stream, whatever `start_step` and `shard` are."""
        last = sum(self.sizes) - 1 if self.kind == "valid" else 2**62
        index = check_integer("index", index, 0, last)
        table = self._stream.read(Span(range(index, index + 1), range(1), 1))
        return {name: column[0] for name, column in table.items()}

    def summary(self) -> Summary:
        """A table of each task's size, share and repeats."""
        title = f"{self.kind}: batches of {self.batch_size:,}, {self.steps_per_epoch:,} per epoch"
        steps = self.steps_per_epoch if self.kind == "train" else None
        plan = plan_exact(self.weights.tolist(), self.batch_size)
        return plan.summary(title, "task", self.tasks, self.sizes, steps)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def _shares(
        self, reweight: bool, temperature: float, max_limit: int | None, weights: Any, unimax: Any
    ) -> Array:
        if not reweight:
            return by_temperature(self.sizes, 1, None)
        if weights is not None:
            named = (
                weights
                if isinstance(weights, Mapping)
                else dict(zip(self.tasks, weights, strict=False))
            )
            if len(weights) != len(self.tasks) or set(named) != set(self.tasks):
                raise ConfigError(
                    f"weights needs one entry for each of {listing(self.tasks)}, got {weights!r}."
                )
            values = np.array(
                [check_number(f"The weight of task {name!r}", named[name]) for name in self.tasks]
            )
            return values / values.sum()
        if unimax is not None:
            if not isinstance(unimax, tuple | list) or len(unimax) != 2:
                raise ConfigError(f"unimax must be a pair (budget, max_epochs), got {unimax!r}.")
            budget, epochs = (check_number("unimax", value) for value in unimax)
            if budget > epochs * sum(self.sizes):
                message = f"A budget of {budget:g} rows exceeds {epochs:g} epochs of all tasks."
                warnings.warn(f"{message} Shares follow the sizes.", stacklevel=3)
            return by_unimax(self.sizes, budget, epochs)
        limit = None if max_limit is None else check_integer("max_limit", max_limit, 1)
        shares = by_temperature(
            self.sizes, check_number("temperature", temperature, zero=True), limit
        )
        if not shares.all():
            raise ConfigError(
                f"temperature {temperature} leaves {self.tasks[shares.argmin()]!r} no share."
            )
        return shares


def _as_source(name: str, data: Any) -> Source:
    with blaming(f"Task {name!r}"):
        if hasattr(data, "__len__") and not len(data):
            raise DataError("it is empty.")
        is_items = (
            not isinstance(data, Source | Mapping | str)
            and not hasattr(data, "columns")
            and hasattr(data, "__getitem__")
        )
        source = (
            _from_items(data) if is_items and isinstance(data[0], Mapping) else open_source(data)
        )
        if not len(source):
            raise DataError("it is empty.")
        if "task" in source.schema:
            raise DataError(
                "it has a column 'task', which the task's index would replace. Rename it."
            )
        if is_cloze(source.schema) and source.in_memory and source.schema["target"].shape:
            for _, table in source.scan():
                check_labels(np.asarray(table["label"]), source.schema["target"].shape[0])
    return source


def _from_items(data: Any) -> Source:
    items = [data[index] for index in range(len(data))]
    for index, item in enumerate(items):
        if item.keys() != items[0].keys():
            raise DataError(
                f"item {index} has the fields {listing(item)}, but item 0 has {listing(items[0])}."
            )
    return ArraySource({key: [item[key] for item in items] for key in items[0]}, "its items")


def _rows(name: str, table: Columns) -> Columns:
    with blaming(f"Task {name!r}"):
        return select_answer(table) if is_cloze(table) else table


def _output_schema(name: str, source: Source) -> dict[str, ColumnType]:
    # Cloze items that are stored as lists show their shape only in a real row.
    sample = source.read(0, 1) if is_cloze(source.schema) else source.blank()
    return {key: ColumnType.of(column) for key, column in _rows(name, sample).items()}


def _finish(name: str, index: int, schema: dict[str, ColumnType], picked: Picked) -> Columns:
    table = {key: type_.blank() for key, type_ in schema.items()}
    if len(picked.positions):
        table = widened(_rows(name, picked.columns), schema, f"Task {name!r}")
    return table | {"task": np.full(len(picked.positions), index, np.int32)}
