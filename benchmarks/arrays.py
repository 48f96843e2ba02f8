"""`MultiDataset` on 2M rows of 64 float32 in six processes, alone and under `fit`."""

import itertools
import queue
import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfpipe
from benchmarks.harness import Contender, Scenario, expect, free_indices, synthetic_rows

COUNTS = (900_000, 500_000, 300_000, 200_000, 80_000, 20_000)
WEIGHTS = (4, 4, 2, 2, 2, 2)
FIELDS = ("features", "target", "train_weights")


class Processes:
    def __init__(self, scale: int) -> None:
        counts = [count * scale for count in COUNTS]
        target = np.repeat(np.eye(6, dtype=np.float32), counts, axis=0)
        self.columns = (synthetic_rows(sum(counts)), target, np.ones(sum(counts), np.float32))
        self.edges = np.cumsum([0, *counts]).tolist()
        self.parts = [
            tuple(column[a:b] for column in self.columns) for a, b in itertools.pairwise(self.edges)
        ]

    def sizes(self, batch_size: int) -> list[int]:
        return [batch_size * weight // sum(WEIGHTS) for weight in WEIGHTS]

    def check(self, batch_size: int, batch: Any) -> None:
        expect(batch[0], (batch_size, 64), np.float32)
        assert expect(batch[1], (batch_size, 6), np.float32).sum(axis=0).tolist() == self.sizes(
            batch_size
        )

    def ours(self, batch_size: int, exact_shares: bool = True, start_step: int = 0) -> Any:
        data = {
            index: dict(zip(FIELDS, part, strict=True)) for index, part in enumerate(self.parts)
        }
        return tfpipe.MultiDataset(
            data,
            batch_size,
            weights=dict(enumerate(WEIGHTS)),
            shuffle=True,
            exact_shares=exact_shares,
            start_step=start_step,
        )

    def per_row(self, batch_size: int) -> Iterator[Any]:
        # The shuffle buffers keep their usual size at ten times the data, or they would not fit.
        streams = [
            tf.data.Dataset.from_tensor_slices(part).shuffle(buffer).repeat().batch(size)
            for part, buffer, size in zip(self.parts, COUNTS, self.sizes(batch_size), strict=True)
        ]
        for parts in zip(*streams, strict=True):
            yield tuple(tf.concat(column, 0) for column in zip(*parts, strict=True))

    def index_shuffle(self, batch_size: int) -> Any:
        tables = [tf.Variable(column) for column in self.columns]
        sizes = self.sizes(batch_size)

        def gather(step: Any) -> Any:
            rows = []
            for (start, stop), size in zip(itertools.pairwise(self.edges), sizes, strict=True):
                count = stop - start
                positions = step * size + tf.range(size, dtype=tf.int64)
                seed = tf.stack([step * size // count, start])
                rows.append(
                    start
                    + tf.random.experimental.index_shuffle(
                        positions % count, seed, tf.constant(count - 1, tf.int64)
                    )
                )
            return tuple(tf.gather(table, tf.concat(rows, 0)) for table in tables)

        steps = tf.data.Dataset.counter()
        return steps.map(gather, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)

    def constant(self, batch_size: int) -> Any:
        return tf.data.Dataset.from_tensors(
            tuple(column[:batch_size] for column in self.columns)
        ).repeat()

    def grain(self, batch_size: int) -> Any:
        import grain

        ranges = [
            grain.MapDataset.range(*edges).shuffle(seed=0).repeat()
            for edges in itertools.pairwise(self.edges)
        ]
        batches = grain.MapDataset.mix(ranges, WEIGHTS).batch(batch_size)
        rows = batches.map(lambda rows: tuple(column.take(rows, 0) for column in self.columns))
        return rows.to_iter_dataset(grain.ReadOptions(num_threads=0))  # as advised for memory


def multidataset(folder: Path, scale: int) -> Iterator[Scenario]:
    data = Processes(scale)
    for size in (4096, 128):
        indices = free_indices(data.edges[-1], size)

        def take(columns: Any, indices: Any = indices) -> Any:
            return ([column.take(rows, 0) for column in columns] for rows in indices())

        contenders = [
            Contender("tfpipe", "exact shares, interleaved", partial(data.ours, size)),
            Contender("tfpipe", "grouped", partial(data.ours, size, exact_shares=False)),
            Contender("usual", "per-row tf.data for each process", partial(data.per_row, size)),
            Contender(
                "peer", "tf.data: index_shuffle and gather", partial(data.index_shuffle, size)
            ),
            Contender("peer", "Grain: mix, then take", partial(data.grain, size)),
            Contender("limit", "np.take of the three arrays", partial(take, data.columns)),
            Contender("limit", "np.take of the features alone", partial(take, data.columns[:1])),
        ]
        if size == 128:
            contenders.append(
                Contender("limit", "a constant tf.data batch", partial(data.constant, size))
            )
        if size == 4096:
            contenders.insert(
                2, Contender("tfpipe", "from step 1e9", partial(data.ours, size, start_step=10**9))
            )
        yield Scenario(f"Six processes, batch {size}", size, contenders, partial(data.check, size))


def fit(folder: Path, scale: int) -> Iterator[Scenario]:
    data = Processes(scale)
    size = 4096
    steps = 25

    def train(make_batches: Any) -> Iterator[Any]:
        layers = [keras.layers.Dense(64, "relu") for _ in range(3)]
        model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(6)])
        model.compile("adam", tfpipe.CumulatedCrossentropy(True, form="per_class"))
        # One long call, because ending a generator's `fit` takes seconds that are no training.
        reports: queue.Queue[float] = queue.Queue()

        def report(batch: int, logs: Any) -> None:
            if batch % steps == 0:
                reports.put(float(logs["loss"]))

        options = {"steps_per_epoch": 10**6, "shuffle": False, "verbose": 0}
        options["callbacks"] = [keras.callbacks.LambdaCallback(on_train_batch_end=report)]
        fitting = threading.Thread(target=model.fit, args=(make_batches(),), kwargs=options)
        fitting.start()
        try:
            while True:
                yield reports.get(timeout=300)
        finally:
            model.stop_training = True
            fitting.join()

    def check(loss: float) -> None:
        assert 1 < loss < 3

    ours = partial(data.ours, size)
    contenders = [
        Contender("tfpipe", "MultiDataset", partial(train, ours)),
        Contender(
            "usual",
            "per-row tf.data for each process",
            partial(train, partial(data.per_row, size)),
        ),
        Contender("limit", "one constant batch", partial(train, partial(data.constant, size))),
    ]
    yield Scenario(
        "Keras fit, 3 x 64 units, batch 4096", size * steps, contenders, check, seconds=3
    )
