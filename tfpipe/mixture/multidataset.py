"""`MultiDataset`: batches filled from several processes by weight."""

import logging
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import DType
from tfpipe.base.errors import (
    ConfigError,
    DataError,
    check_choice,
    check_integer,
    check_number,
    suggest,
)
from tfpipe.mixture.dataset import MixtureDataset
from tfpipe.mixture.process_data import (
    Layout,
    ProcessData,
    layout_columns,
    map_layout,
    read_process,
)
from tfpipe.mixture.stream import Member, Mixture, split_budget
from tfpipe.order.mixing import Concatenation
from tfpipe.order.shares import BatchPlan, parse_correction, plan_exact, plan_rounded
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.pipeline.gather import copied
from tfpipe.pipeline.options import StreamOptions, describe_shared_words
from tfpipe.pipeline.replicas import several_replicas_possible
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET
from tfpipe.sources.combined import common_schema
from tfpipe.sources.located import LazyColumns
from tfpipe.sources.schema import ColumnType

# A name, or an `order.Process`.
ProcessKey: TypeAlias = Any

logger = logging.getLogger("tfpipe.multidataset")


@describe_shared_words
class MultiDataset(MixtureDataset):
    """A `tf.data.Dataset` of `(features, target, weights)` that mixes processes by weight.

    Every training batch holds the same number of rows of each process. Each process yields each of
    its rows once per pass, and starts over while the others go on. Batch `k` depends only on the
    seed and `k`.

    Args:
        data: for each process, a name or an `order.Process`, its `features`, `target` and
            `train_weights`, as attributes, keys, or columns of a source. Arrays are not copied.
        batch_size: the rows in a global batch, or a mapping of process to rows.
        correct_batch_size: when the sum of whole-number weights does not divide `batch_size`,
            `"down"` and `"up"` (or `True`) move it to a multiple, and `False` leaves it.
        kind: `"train"`, or `"valid"` for every event once, in order, with its weight scaled so
            that each process counts as much as in a training batch. Where a process has
            `validation_weights`, they are taken instead, as they are.
        buffersize: 0 keeps the given order; anything above shuffles each process completely.
        weights: `{name: weight}`, in place of `process.x.ml_process_weight`, else
            `process.x.sub_process_class_factor`, else 1.
        shuffle: whether to shuffle, whatever `buffersize` says.
        interleave: whether to spread each process over the batch, so that every replica sees all.
            By default, whenever several replicas may consume it.
        exact_shares: give each process its exact share over time, even below one row per batch.
            Batches are then always interleaved, and `batch_sizes` are averages.
        memory_budget: bytes for the decoded chunks of all sources together.
        {shared words}

    Example:
        train = MultiDataset({"signal": signal, "top": top}, 1024, shuffle=True, seed=0)
        valid = MultiDataset(held_out, 1024, kind="valid")
        model.fit(train, steps_per_epoch=train.steps_per_epoch, validation_data=valid)
    """

    _noun = "process"

    def __init__(
        self,
        data: Mapping[ProcessKey, Any],
        batch_size: int | Mapping[ProcessKey, int] = 128,
        correct_batch_size: str | bool = "down",
        kind: str = "train",
        seed: int | None = None,
        buffersize: int = 0,
        *,
        weights: Mapping[ProcessKey, float] | None = None,
        shuffle: bool | None = None,
        interleave: bool | None = None,
        start_step: int = 0,
        shard: tuple[int, int] = (0, 1),
        exact_shares: bool = False,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        on_error: str = "raise",
    ) -> None:
        options = StreamOptions.checked(kind, seed, start_step, shard, memory_budget, on_error)
        names = _process_names(data)
        self.processes = list(data)
        self.n_datasets = len(names)
        self.weights = _process_weights(self.processes, names, weights or {})
        plan = _plan(names, self.weights, batch_size, correct_batch_size, exact_shares)
        self.batch_sizes = list(plan.sizes)

        processes = [
            read_process(name, arrays, validating=not options.training)
            for name, arrays in zip(names, data.values(), strict=True)
        ]
        self._schema = _shared_schema(names, processes)
        self._members = [
            Member(name, process.source, process.with_weights)
            for name, process in zip(names, processes, strict=True)
        ]
        self.counts = [len(process.source) for process in processes]
        passes = plan.steps_per_pass(self.counts)

        shuffle = _shuffles(shuffle, buffersize)
        interleave = _interleaves(interleave, options)

        members = self._members
        if not options.training:
            members = _for_validation(members, processes, plan, self._schema["train_weights"].dtype)
        super().__init__(
            members,
            self._schema,
            plan,
            plan.mixer(),
            replace(options, interleave=interleave),
            shuffle=shuffle,
            structure=partial(_arrange, processes[0].layout),
        )
        self.max_iter_valid = max(passes) if options.training else self.steps_per_epoch
        self.iter_smallest_process = min(passes)
        if options.training:
            self.steps_per_epoch = self.iter_smallest_process
        logger.info("%s", self.summary())

    @cached_property
    def datasets(self) -> list[tf.data.Dataset]:
        """Each process's rows, one at a time and in the given order."""
        budgets = split_budget(
            [member.source for member in self._members], self.stream_options.memory_budget
        )
        return list(map(self._rows_of, self._members, budgets))

    def _rows_of(self, member: Member, memory_budget: int) -> tf.data.Dataset:
        count = len(member.source)
        stream = Mixture([member], [None], Concatenation([count]), self._schema, memory_budget)
        batches = StreamDataset(
            stream,
            StreamOptions("valid", self.seed),
            rows=count,
            batch_size=1024,
            structure=self._arrange,
        )
        return batches.unbatch().apply(tf.data.experimental.assert_cardinality(count))


def _shuffles(shuffle: bool | None, buffersize: int) -> bool:
    """Whether to shuffle: as `shuffle` says, or else for any `buffersize` above 0."""
    check_choice("shuffle", shuffle, (None, True, False))
    has_buffer = check_number("buffersize", buffersize, zero=True) > 0
    return has_buffer if shuffle is None else bool(shuffle)


def _interleaves(interleave: bool | None, options: StreamOptions) -> bool | None:
    """The user's choice, or else `True` if shards or replicas may split a batch."""
    check_choice("interleave", interleave, (None, True, False))
    if interleave is None and (options.shard[1] > 1 or several_replicas_possible()):
        return True
    return interleave


def _for_validation(
    members: list[Member], processes: list[ProcessData], plan: BatchPlan, dtype: DType
) -> list[Member]:
    """Scale the weights of each member without validation weights to its share of a batch."""
    rows = sum(len(member.source) for member in members)
    scaled = [process.weights == "train_weights" for process in processes]
    if any(scaled) and not all(scaled):
        warnings.warn(
            f"Process {members[scaled.index(True)].name!r} has no validation_weights, unlike "
            "others. Its train_weights are scaled to its share instead.",
            stacklevel=3,
        )
    validating = []
    for member, share, is_scaled in zip(members, plan.shares, scaled, strict=True):
        if is_scaled:
            factor = share * rows / len(member.source)
            member = member._replace(view=partial(_scale_weights, factor, dtype))
        validating.append(member)
    return validating


def _scale_weights(factor: float, dtype: DType, columns: LazyColumns) -> LazyColumns:
    weights = np.asanyarray(copied(columns["train_weights"])).astype(dtype, copy=False)
    return columns | {"train_weights": (weights.astype(np.float64) * factor).astype(dtype)}


def _arrange(layout: Layout, columns: dict[str, tf.Tensor]) -> Batch:
    return map_layout(columns.__getitem__, layout)


def _name(process: ProcessKey) -> str:
    # Equal `order.Process` objects hash differently after a copy, so all look-ups go by name.
    return str(getattr(process, "name", process))


def _process_names(data: object) -> list[str]:
    if not isinstance(data, Mapping) or not data:
        raise DataError(f"data must map at least one process to its arrays, got {data!r:.80}.")
    names = [_name(process) for process in data]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise DataError(f"{count} processes are named {name!r}. Give each its own name.")
    return names


def _by_name(setting: str, values: object, names: Sequence[str]) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise ConfigError(f"{setting} must map process names to numbers, got {values!r}.")
    named = {_name(process): value for process, value in values.items()}
    if unknown := sorted(named.keys() - set(names)):
        name = unknown[0]
        raise ConfigError(f"{setting} names the unknown process {name!r}. {suggest(name, names)}")
    return named


def _process_weights(
    processes: list[ProcessKey], names: list[str], overrides: object
) -> list[float]:
    given = _by_name("weights", overrides, names)
    weights = []
    for process, name in zip(processes, names, strict=True):
        aux = getattr(process, "x", None)
        default = getattr(aux, "ml_process_weight", getattr(aux, "sub_process_class_factor", 1))
        weights.append(given.get(name, default))
        check_number(f"The weight of process {name!r}", weights[-1])
    return weights


def _plan(
    names: list[str], weights: list[float], batch_size: Any, correct: object, exact: bool
) -> BatchPlan:
    parse_correction(correct)
    if isinstance(batch_size, Mapping):
        given = _by_name("batch_size", batch_size, names)
        sizes = [
            check_integer(f"batch_size of process {name!r}", given.get(name), 1) for name in names
        ]
        return BatchPlan(sum(sizes), sizes)
    exact_weights = [float(weight) for weight in weights]
    if check_choice("exact_shares", exact, (True, False)):
        return plan_exact(exact_weights, batch_size)
    return plan_rounded(dict(zip(names, exact_weights, strict=True)), batch_size, correct)


def _shared_schema(names: list[str], data: list[ProcessData]) -> dict[str, ColumnType]:
    """The column types that hold the rows of all processes, which must have one layout."""
    for name, process in zip(names, data, strict=True):
        if process.layout != data[0].layout:
            raise DataError(
                f"Process {name!r} has the arrays {process.layout}, but {names[0]!r} has "
                f"{data[0].layout}. All processes need the same structure."
            )
    schemas = {
        f"process {name!r}": {
            key: process.source.schema[process.weights if key == "train_weights" else key]
            for key in layout_columns(process.layout)
        }
        for name, process in zip(names, data, strict=True)
    }
    schema = common_schema(schemas, widen=True)
    weights = schema["train_weights"]
    if weights.varies:
        raise DataError(f"Process {names[0]!r}: train_weights must be numbers, got {weights}.")
    # Validation scales the weights, which integers and half precision could not hold.
    schema["train_weights"] = replace(weights, dtype=np.promote_types(weights.dtype, np.float32))
    return schema
