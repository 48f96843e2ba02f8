"""The distribution strategy of a task, and agreement between its workers."""

import os
from functools import cache
from typing import Any

import tensorflow as tf

from tfpipe.errors import ConfigError
from tfpipe.runtime import muted_stderr
from tfpipe.training import cluster


@cache
def make_strategy(replicas: int) -> Any:
    """Mirror over all GPUs, else the CPU, on each worker. `replicas` above 0 sets their number."""
    with muted_stderr():
        if cluster.has_workers():
            os.environ["TF_CONFIG"] = cluster.tf_config()
            return tf.distribute.MultiWorkerMirroredStrategy()
        gpus = tf.config.list_logical_devices("GPU")
        devices = gpus or tf.config.list_logical_devices("CPU")
    if replicas > len(devices):
        cause = "GPUs are visible" if gpus else "CPU devices were made when TensorFlow started"
        raise ConfigError(f"replicas is {replicas}, but only {len(devices)} {cause}.")
    count = replicas or len(gpus) or 1
    return tf.distribute.MirroredStrategy([device.name for device in devices[:count]])


def _spans_workers(strategy: Any) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def describe(strategy: Any) -> str:
    devices = [tf.DeviceSpec.from_string(name) for name in strategy.extended.worker_devices]
    names = ", ".join(f"{device.device_type}:{device.device_index}" for device in devices)
    count = strategy.num_replicas_in_sync
    name = "MultiWorkerMirroredStrategy" if _spans_workers(strategy) else "MirroredStrategy"
    return f"{name} with {count} replica{'s' * (count > 1)} (here: {names})"


def collect(strategy: Any, value: int) -> list[int]:
    """Wait for all workers, and return the value that each replica was given."""
    if not _spans_workers(strategy):
        return [value]
    return _gather_function(strategy)(tf.constant([value], tf.int64)).numpy().tolist()


@cache
def _gather_function(strategy: Any) -> Any:
    return tf.function(
        lambda own: strategy.gather(strategy.run(tf.identity, (own,)), 0), autograph=False
    )
