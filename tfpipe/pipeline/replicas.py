"""Feeding a dataset to the replicas of a strategy, on one machine or several."""

from dataclasses import replace

import tensorflow as tf

from tfpipe.base.errors import ConfigError
from tfpipe.pipeline.dataset import Batch, StreamDataset, without_tuning


def several_replicas_possible() -> bool:
    """Whether a strategy is in scope, or the devices for one exist."""
    if tf.distribute.has_strategy():
        return True
    types = [device.device_type for device in tf.config.list_logical_devices()]
    return len(set(types)) < len(types)  # two devices are of one type


def distribute(
    dataset: StreamDataset, strategy: tf.distribute.Strategy
) -> tf.distribute.DistributedDataset:
    """Split every batch of a tfpipe dataset over all replicas of a strategy.

    Each worker reads only its own slice, and all get the same number of steps. Give every worker
    the same seed.

    Args:
        dataset: any tfpipe dataset, as it was made.
        strategy: a `tf.distribute.Strategy`, on one machine or several.

    Example:
        for batch in distribute(train, strategy):
            strategy.run(model.train_step, (batch,))
    """
    if not isinstance(dataset, StreamDataset):
        raise ConfigError(
            f"distribute needs a tfpipe dataset, got {type(dataset).__name__}. Apply .map and "
            "the like inside the step function."
        )

    def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
        workers = context.num_input_pipelines
        replicas = context.num_replicas_in_sync // workers
        options = dataset.stream_options
        if options.shard == (0, 1):  # one that is sharded by hand holds this worker's rows already
            options = replace(options, shard=(context.input_pipeline_id, workers))
        if options.interleave is None and workers * replicas > 1:
            options = replace(options, interleave=True)
        batches = dataset.restreamed(options)
        return without_tuning(batches if replicas == 1 else _split_batches(batches, replicas))

    # The next batches travel to each GPU while it works on this one.
    ahead = tf.distribute.InputOptions(experimental_per_replica_buffer_size=2)
    return strategy.distribute_datasets_from_function(for_worker, ahead)


def _split_batches(batches: tf.data.Dataset, replicas: int) -> tf.data.Dataset:
    """Split each batch into one element per replica.

    Some may be empty, so that no replica misses a step.
    """

    @tf.autograph.experimental.do_not_convert
    def split(*parts: Batch) -> tf.data.Dataset:
        batch = parts if isinstance(batches.element_spec, tuple) else parts[0]
        rows = tf.shape(tf.nest.flatten(batch)[0], tf.int64)[0]

        @tf.autograph.experimental.do_not_convert
        def piece(index: tf.Tensor) -> Batch:
            # Both are rounded up.
            start = -(-rows * index // replicas)
            stop = -(-rows * (index + 1) // replicas)
            return tf.nest.map_structure(lambda column: column[start:stop], batch)

        return tf.data.Dataset.range(replicas).map(piece)

    return batches.flat_map(split).prefetch(2 * replicas)
