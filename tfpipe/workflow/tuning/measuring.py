"""One training of a search, and the losses that it is judged by."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import keras
import tensorflow as tf

from tfpipe.pipeline.dataset import Batch
from tfpipe.recipes.job import Job
from tfpipe.recipes.record import Record
from tfpipe.recipes.settings import TrainingSettings
from tfpipe.training.fold import Place, train_fold
from tfpipe.training.loop import Stepper

# The validation rows are dealt into so many parts, whose scatter gives the noise of their mean.
PARTS = 16


class Measured(NamedTuple):
    """The outcome of one training of a search.

    Attributes:
        model: still compiled, and with the weights of the epoch that gave `loss`.
        loss: the validation loss of the epoch that was kept.
        curve: the validation loss after each epoch.
        was_stopped: whether it was ended early as hopeless.
    """

    model: keras.Model
    loss: float
    curve: list[float]
    was_stopped: bool


class _Watcher(keras.callbacks.Callback):
    """Stops a training once it is hopeless, and notes that it has."""

    def __init__(self, is_hopeless: Callable[[float, float], bool]) -> None:
        super().__init__()
        self._is_hopeless = is_hopeless
        self.has_stopped = False

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        earlier_losses = self.model.history.history.get("val_loss", [])
        lowest = min([*earlier_losses, logs["val_loss"]])
        progress = (epoch + 1) / self.params["epochs"]
        if not self.model.stop_training and self._is_hopeless(lowest, progress):
            self.has_stopped = True
            self.model.stop_training = True


def measure(
    job: Job,
    training: TrainingSettings,
    strategy: tf.distribute.Strategy,
    checkpoints: Path,
    key: str,
    earlier: Record | None,
    is_hopeless: Callable[[float, float], bool],
) -> Measured:
    """Train a job, and return its model and validation losses.

    `is_hopeless` is asked after each epoch, with the lowest loss and the part that is done.
    """
    watcher = _Watcher(is_hopeless)
    training = training.model_copy(update={"tensorboard": False})
    place = Place(0, checkpoints, key, checkpoints)
    trained = train_fold(job, training, strategy, place, watcher, earlier)
    curve = [loss for loss in trained.history["val_loss"] if loss is not None]
    return Measured(watcher.model, curve[trained.kept], curve, watcher.has_stopped)


def losses_by_part(model: keras.Model, job: Job) -> list[float]:
    """The loss of every sixteenth row of the job's validation batches, for each first row.

    A part without rows is left out.
    """
    first_row = tf.Variable(0)
    strategy = model.distribute_strategy
    batches = job.validation_data()
    with strategy.scope():
        rows_seen = keras.metrics.Sum()

    def step(batch: Batch) -> None:
        part = tf.nest.map_structure(lambda column: column[first_row::PARTS], batch)
        rows = tf.shape(tf.nest.flatten(part)[0])[0]
        rows_seen.update_state(rows)

        def add_loss() -> None:
            model.test_step(job.keras_batch(part))

        tf.cond(rows > 0, add_loss, lambda: None)

    stepper = Stepper(strategy, batches, step)
    losses = []
    for first in range(PARTS):
        first_row.assign(first)
        model.reset_metrics()
        rows_seen.reset_state()
        with closing(stepper):
            stepper.run(batches.steps_per_epoch)
        if rows_seen.result():
            losses.append(float(model.get_metrics_result()["loss"]))
    return losses
