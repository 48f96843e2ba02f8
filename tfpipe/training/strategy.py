"""The distribution strategy of a task, and agreement between its workers."""

import os
from collections.abc import Callable
from functools import cache

import tensorflow as tf

from tfpipe.base.errors import ConfigError
from tfpipe.base.runtime import muted_stderr
from tfpipe.training import cluster


@cache
def make_strategy(replicas: int) -> tf.distribute.Strategy:
    """Mirror over all GPUs, else the CPU, on each worker. `replicas` above 0 sets their number."""
    with muted_stderr():
        if cluster.has_workers():
            os.environ["TF_CONFIG"] = cluster.tf_config()
            ways = tf.distribute.experimental.CommunicationImplementation
            way = ways.NCCL if tf.config.list_physical_devices("GPU") else ways.AUTO
            options = tf.distribute.experimental.CommunicationOptions(implementation=way)
            return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        gpus = tf.config.list_logical_devices("GPU")
        devices = gpus or tf.config.list_logical_devices("CPU")
    if replicas > len(devices):
        cause = "GPUs are visible" if gpus else "CPU devices were made when TensorFlow started"
        raise ConfigError(f"replicas is {replicas}, but only {len(devices)} {cause}.")
    count = replicas or len(gpus) or 1
    return tf.distribute.MirroredStrategy([device.name for device in devices[:count]])


def require_gpus(count: int) -> None:
    """Raise if GPUs were asked for and none is found: the job would hold one and use the CPU."""
    with muted_stderr():
        found = len(tf.config.list_physical_devices("GPU"))
    if count and not found:
        raise ConfigError(
            f"--gpus is {count}, but TensorFlow finds no GPU. Install the CUDA libraries with the "
            "gpu extra, and run `tfpipe doctor` on that machine; or leave out --gpus."
        )


def writes_outputs(strategy: tf.distribute.Strategy) -> bool:
    return not _spans_workers(strategy) or strategy.extended.should_checkpoint


def _spans_workers(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def describe(strategy: tf.distribute.Strategy) -> str:
    devices = [tf.DeviceSpec.from_string(name) for name in strategy.extended.worker_devices]
    names = ", ".join(f"{device.device_type}:{device.device_index}" for device in devices)
    count = strategy.num_replicas_in_sync
    name = "MultiWorkerMirroredStrategy" if _spans_workers(strategy) else "MirroredStrategy"
    replicas = "1 replica" if count == 1 else f"{count} replicas"
    return f"{name} with {replicas} (here: {names})"


def collect(strategy: tf.distribute.Strategy, value: int) -> list[int]:
    """Wait for all workers, and return the value that each replica was given."""
    if not _spans_workers(strategy):
        return [value]
    return _gather_function(strategy)(tf.constant([value], tf.int64)).numpy().tolist()


@cache
def _gather_function(strategy: tf.distribute.Strategy) -> Callable[[tf.Tensor], tf.Tensor]:
    return tf.function(
        lambda value: strategy.gather(strategy.run(tf.identity, (value,)), 0), autograph=False
    )
