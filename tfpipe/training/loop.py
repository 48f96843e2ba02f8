"""The training loop: the model's own steps and Keras callbacks, under any strategy.

Keras's `fit` fails under `MultiWorkerMirroredStrategy`, and cannot run several steps per call under
`MirroredStrategy`. This one loop serves a laptop and a cluster alike.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfpipe.errors import ConfigError
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.pipeline.replicas import distribute

# Enough to hide the cost of a call, and few enough to answer SIGTERM soon.
_STEPS_PER_CALL = 25


def fit(
    model: Any,
    train: StreamDataset,
    valid: StreamDataset,
    *,
    epochs: range,
    steps_per_epoch: int,
    pause_every: int,
    callbacks: Sequence[Any],
    start_step: int = 0,
) -> dict[str, list[float]]:
    """Train a compiled model and return its history. Callbacks run at least every `pause_every`."""
    strategy = model.distribute_strategy
    with strategy.scope():
        model.optimizer.build(model.trainable_variables)
    training, validation = iter(_feed(train, strategy)), _feed(valid, strategy)
    run_training = _step_runner(strategy, model.train_step)
    run_validation = _step_runner(strategy, model.test_step)
    hooks = keras.callbacks.CallbackList(
        list(callbacks), add_history=True, model=model, epochs=epochs.stop, steps=steps_per_epoch
    )
    model.stop_training, model.train_function = False, None
    hooks.on_train_begin()
    step = start_step
    for epoch in epochs:
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        end = (epoch + 1) * steps_per_epoch
        # A checkpoint restores itself in the first call of this function, and then unsets it.
        while model.train_function is not None:
            model.train_function(training)
        logs = {} if step == epoch * steps_per_epoch else _finite_logs(model, step)
        while step < end:
            count = min(_STEPS_PER_CALL, end - step, pause_every - step % pause_every)
            run_training(training, tf.constant(count))
            step += count
            logs = _finite_logs(model, step)
            hooks.on_train_batch_end(step - 1 - epoch * steps_per_epoch, logs)
        model.reset_metrics()
        run_validation(iter(validation), tf.constant(valid.steps_per_epoch))
        logs |= {f"val_{name}": value for name, value in _finite_logs(model, step).items()}
        hooks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    hooks.on_train_end()
    return {name: [float(v) for v in values] for name, values in model.history.history.items()}


def _feed(dataset: StreamDataset, strategy: Any) -> Any:
    """One replica on the CPU takes the batches as they are, without a change of thread."""
    devices = strategy.extended.worker_devices
    is_local = strategy.num_replicas_in_sync == 1 and "CPU" in devices[0]
    return dataset if is_local else distribute(dataset, strategy)


def _step_runner(strategy: Any, step: Callable[[Any], Any]) -> Callable[[Any, Any], None]:
    @tf.function(autograph=False, reduce_retracing=True)
    def one(batch: Any) -> None:
        strategy.run(step, (batch,))

    @tf.function(autograph=False)
    def many(iterator: Any, count: Any) -> None:
        def body(done: Any) -> Any:
            one(next(iterator))
            return (done + 1,)

        tf.while_loop(lambda done: done < count, body, (0,), parallel_iterations=1)

    def run(iterator: Any, count: Any) -> None:
        with strategy.scope():  # the first step creates the variables of the metrics
            many(iterator, count)

    return run


def _finite_logs(model: Any, step: int) -> dict[str, float]:
    logs = {name: float(value) for name, value in model.get_metrics_result().items()}
    if not math.isfinite(logs["loss"]):
        raise ConfigError(
            f"The loss became {logs['loss']} by step {step}. Lower training.learning_rate, and "
            "look for extreme inputs or weights with `tfpipe check`."
        )
    return logs
