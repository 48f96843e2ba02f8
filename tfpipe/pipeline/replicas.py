"""Feeding a dataset to the replicas of a strategy, on one machine or several."""

from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfpipe.errors import ConfigError
from tfpipe.order.schedule import Schedule
from tfpipe.pipeline.dataset import StreamDataset, without_tuning


def several_replicas_possible() -> bool:
    """Whether a strategy is in scope, or the devices for one exist."""
    if tf.distribute.has_strategy():
        return True
    types = [device.device_type for device in tf.config.list_logical_devices()]
    return len(set(types)) < len(types)


def distribute(dataset: StreamDataset, strategy: Any) -> Any:
    """Split every batch of a tfpipe dataset over all replicas of a strategy.

    Each worker reads only its own slice, and all get the same number of steps. Give every worker
    the same seed.

        for batch in distribute(train, strategy):
            strategy.run(model.train_step, (batch,))
    """
    if not isinstance(dataset, StreamDataset):
        raise ConfigError(
            f"distribute needs a tfpipe dataset, got {type(dataset).__name__}. Apply .map and "
            "the like inside the step function."
        )

    def for_worker(context: Any) -> Any:
        workers = context.num_input_pipelines
        replicas = context.num_replicas_in_sync // workers

        def own_slice(schedule: Schedule) -> Schedule:
            # A dataset that is sharded by hand already holds this worker's rows.
            if schedule.shard == (0, 1):
                schedule = schedule.sharded((context.input_pipeline_id, workers))
            if schedule.spread is None and workers * replicas > 1:
                schedule = replace(schedule, spread=True)
            return schedule

        batches = dataset._rescheduled(own_slice)
        return without_tuning(batches if replicas == 1 else _split_batches(batches, replicas))

    return strategy.distribute_datasets_from_function(for_worker)


def _split_batches(batches: Any, replicas: int) -> Any:
    """One element per replica, even if that leaves some empty, so that none misses a step."""

    @tf.autograph.experimental.do_not_convert
    def split(*parts: Any) -> Any:
        batch = parts if isinstance(batches.element_spec, tuple) else parts[0]
        rows = tf.shape(tf.nest.flatten(batch)[0], tf.int64)[0]

        @tf.autograph.experimental.do_not_convert
        def piece(index: Any) -> Any:
            start, stop = (-(-rows * edge // replicas) for edge in (index, index + 1))
            return tf.nest.map_structure(lambda column: column[start:stop], batch)

        return tf.data.Dataset.range(replicas).map(piece)

    return batches.flat_map(split).prefetch(2 * replicas)
