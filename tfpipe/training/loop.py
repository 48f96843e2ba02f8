"""The training loop: the model's steps and Keras callbacks, under any strategy.

Keras's `fit` fails under `MultiWorkerMirroredStrategy`, and cannot run several steps per call under
`MirroredStrategy`. This one loop serves a laptop and a cluster alike.
"""

import math
import multiprocessing
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple, TypeAlias

import keras
import tensorflow as tf

from tfpipe.base.errors import ConfigError
from tfpipe.pipeline.dataset import Batch, StreamDataset
from tfpipe.pipeline.replicas import distribute
from tfpipe.recipes.job import Job
from tfpipe.training.averaging import WeightAverage
from tfpipe.training.checkpointer import Checkpointer
from tfpipe.training.termination import TerminationTrap

# Each figure by epoch, or `None` where it has no value.
History: TypeAlias = dict[str, list[float | None]]

# Enough to hide the cost of a call, and few enough to answer SIGTERM soon.
_STEPS_PER_CALL = 25

_BATCH_HOOKS = tuple(
    f"on_{use}batch_{moment}" for use in ("", "train_", "test_") for moment in ("begin", "end")
)


class Plan(NamedTuple):
    """How long a training is, and how its steps run: with XLA, or each in a call of its own."""

    epochs: int
    steps: int
    compiles_step: bool
    runs_single_steps: bool


def watches_batches(callbacks: Sequence[keras.callbacks.Callback]) -> bool:
    """Whether any has a hook for batches, which must then be called for each of them."""
    return any(_overrides(callback, name) for callback in callbacks for name in _BATCH_HOOKS)


def _overrides(callback: keras.callbacks.Callback, name: str) -> bool:
    function = getattr(getattr(callback, name), "__func__", None)
    return function is not getattr(keras.callbacks.Callback, name)


def fit(
    model: keras.Model,
    job: Job,
    train: StreamDataset,
    checkpointer: Checkpointer,
    average: WeightAverage,
    plan: Plan,
    callbacks: Sequence[keras.callbacks.Callback],
) -> History:
    """Train a compiled model from where `checkpointer` and `train` stand."""
    strategy = model.distribute_strategy
    valid = job.validation_data()
    with strategy.scope():
        model.optimizer.build(model.trainable_variables)
    training = Stepper(
        strategy,
        train,
        lambda batch: model.train_step(job.keras_batch(batch)),
        average.update,
        plan.compiles_step,
    )
    validation = Stepper(strategy, valid, lambda batch: model.test_step(job.keras_batch(batch)))
    hooks = keras.callbacks.CallbackList(
        list(callbacks), add_history=True, model=model, epochs=plan.epochs, steps=plan.steps
    )
    model.stop_training = False
    hooks.on_train_begin()
    with TerminationTrap() as trap, closing(training):
        for epoch in range(checkpointer.epoch, plan.epochs):
            model.reset_metrics()
            hooks.on_epoch_begin(epoch)
            if checkpointer.must_restore:
                training.run(0)
                checkpointer.restore(model)
            else:
                checkpointer.begin_epoch(epoch)
            _finish_epoch(model, training, checkpointer, plan, hooks, trap)
            logs = _finite_logs(model, checkpointer.step)
            logs["learning_rate"] = float(keras.ops.convert_to_numpy(model.optimizer.learning_rate))
            with average.applied():
                with closing(validation):
                    batches = valid.steps_per_epoch
                    calls = [1] * batches if plan.runs_single_steps else [batches]
                    logs |= _validate(model, job, validation, calls, hooks, checkpointer.step)
                hooks.on_epoch_end(epoch, logs)
            if model.stop_training:
                break
        average.apply()
        hooks.on_train_end()
    return _history_of(model)


def _finish_epoch(
    model: keras.Model,
    training: "Stepper",
    checkpointer: Checkpointer,
    plan: Plan,
    hooks: keras.callbacks.CallbackList,
    trap: TerminationTrap,
) -> None:
    """Run the training steps that an epoch still lacks, in calls that end at each checkpoint."""
    steps_per_call = 1 if plan.runs_single_steps else _STEPS_PER_CALL
    while checkpointer.done_in_epoch != plan.steps and not model.stop_training:
        left = plan.steps - checkpointer.done_in_epoch
        until_saving = checkpointer.every - checkpointer.step % checkpointer.every
        count = min(steps_per_call, left, until_saving)
        hooks.on_train_batch_begin(checkpointer.done_in_epoch)
        training.run(count)
        logs = _finite_logs(model, checkpointer.step + count)
        hooks.on_train_batch_end(checkpointer.done_in_epoch + count - 1, logs)
        checkpointer.advance(model, count, trap)


def _history_of(model: keras.Model) -> History:
    epochs = len(model.history.epoch)
    history: History = {}
    for name, values in model.history.history.items():
        # A checkpoint of an earlier release lacks the figures that have been added since.
        padded = [math.nan] * (epochs - len(values)) + values
        history[name] = [float(value) if math.isfinite(value) else None for value in padded]
    return history


def _validate(
    model: keras.Model,
    job: Job,
    validation: "Stepper",
    calls: Sequence[int],
    hooks: keras.callbacks.CallbackList,
    step: int,
) -> dict[str, float]:
    """Run the validation batches, as many in each call as `calls` says."""
    model.reset_metrics()
    hooks.on_test_begin()
    done = 0
    for count in calls:
        hooks.on_test_batch_begin(done)
        validation.run(count)
        done += count
        logs = _finite_logs(model, step)
        hooks.on_test_batch_end(done - 1, logs)
    logs = job.validated(logs)
    hooks.on_test_end(logs)
    return {f"val_{name}": value for name, value in logs.items()}


class Stepper:
    """Runs a step on the next batches of a dataset, which starts over after `close`.

    Args:
        strategy: runs the step on each of its replicas.
        dataset: gives the batches.
        step: what each replica does with its part of a batch.
        after_step: called once after all replicas have done a step.
        compiles_step: whether XLA compiles those two.
    """

    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        dataset: StreamDataset,
        step: Callable[[Batch], object],
        after_step: Callable[[], object] | None = None,
        compiles_step: bool = False,
    ) -> None:
        # One replica on the CPU takes the batches as they are, without a change of thread.
        on_cpu = "CPU" in strategy.extended.worker_devices[0]
        self._is_local = on_cpu and strategy.num_replicas_in_sync == 1
        self._batches: Iterable[Batch] = (
            dataset if self._is_local else distribute(dataset, strategy)
        )
        self._strategy = strategy
        # At most one, in a list so that another thread can drop the last reference to it.
        self._iterator: list[tf.data.Iterator] = []

        @tf.function(autograph=False, reduce_retracing=True, jit_compile=compiles_step or None)
        def one(batch: Batch) -> None:
            strategy.run(step, (batch,))
            if after_step:
                after_step()

        @tf.function(autograph=False)
        def many(iterator: tf.data.Iterator, count: tf.Tensor) -> None:
            def body(done: tf.Tensor) -> tuple[tf.Tensor]:
                one(next(iterator))
                return (done + 1,)

            tf.while_loop(lambda done: done < count, body, (0,), parallel_iterations=1)

        self._many = many

    def run(self, count: int) -> None:
        if not self._iterator:
            self._iterator.append(iter(self._batches))
        with self._strategy.scope():  # the first call creates the variables of the metrics
            self._many(self._iterator[0], tf.constant(count))

    def close(self) -> None:
        ended = self._iterator
        self._iterator = []
        if not self._is_local:
            # TensorFlow adds a tuned stage for each device, whose end can take a minute: see
            # `without_tuning`. A forked fold need not wait for it even when it exits.
            is_forked = multiprocessing.parent_process() is not None
            threading.Thread(target=ended.clear, daemon=is_forked).start()


def _finite_logs(model: keras.Model, step: int) -> dict[str, float]:
    """Read the model's metrics, and raise if the loss is no longer finite."""
    logs = {name: float(value) for name, value in model.get_metrics_result().items()}
    if not math.isfinite(logs["loss"]):
        raise ConfigError(
            f"The loss became {logs['loss']} by step {step}. Lower training.learning_rate, and "
            "look for extreme inputs or weights with `tfpipe check`."
        )
    return logs
