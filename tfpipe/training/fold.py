"""Training one fold of any kind of data, and writing its model."""

import logging
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import keras
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.order.hashing import derive_key
from tfpipe.recipes.job import Job
from tfpipe.recipes.settings import TrainingSettings
from tfpipe.training import cluster, loop
from tfpipe.training.checkpointer import Checkpointer
from tfpipe.training.plots import learning_curves, plot_style
from tfpipe.training.progress import ProgressDisplay
from tfpipe.training.strategy import collect, describe

logger = logging.getLogger(__name__)


class Trained(NamedTuple):
    """The best weights, as plain arrays that belong to no strategy."""

    weights: list[Array]
    history: dict[str, list[float]]


def train_fold(
    job: Job,
    settings: TrainingSettings,
    strategy: tf.distribute.Strategy,
    *,
    fold: int,
    checkpoints: Path,
    key: str,
    show_bar: bool,
) -> Trained:
    """Train from the newest checkpoint of `key`, or from the start."""
    stopping = keras.callbacks.EarlyStopping(
        patience=settings.early_stopping_patience, restore_best_weights=True, mode="min"
    )
    slowing = keras.callbacks.ReduceLROnPlateau(
        factor=settings.reduce_lr_factor, patience=settings.reduce_lr_patience, mode="min"
    )
    checkpointer = Checkpointer(checkpoints, key, settings.checkpoint_every, [stopping, slowing])
    if len(set(collect(strategy, derive_key(key, fold, checkpointer.step) >> 1))) > 1:
        raise ConfigError(
            "The workers differ in their config, fold or checkpoint. Start all with the same "
            "command, and with one TFPIPE_STORE that they share."
        )
    if settings.batch_size < strategy.num_replicas_in_sync:
        raise ConfigError(
            f"training.batch_size is {settings.batch_size}, below one row per replica."
        )
    logger.info("Fold %d trains under %s", fold, describe(strategy))

    keras.utils.set_random_seed(derive_key(settings.seed, "model", fold) % 2**31)
    with strategy.scope():
        model = job.build_training_model()
        optimizer = keras.optimizers.Adam(
            settings.learning_rate, weight_decay=settings.weight_decay or None
        )
        model.compile(optimizer, job.loss(), jit_compile=False)
    with closing(ProgressDisplay(f"fold {fold}", show_bar and cluster.is_chief())) as display:
        history = loop.fit(
            model,
            job,
            checkpointer,
            epochs=settings.epochs,
            steps_per_epoch=settings.steps_per_epoch,
            callbacks=[stopping, slowing, display],
        )
    return Trained(model.get_weights(), history)


def write_fold(job: Job, trained: Trained, folder: Path) -> Json:
    """Write the model, its history, plot and metrics into a new folder, and return the metrics."""
    folder.mkdir()
    model = job.build_model()
    model.set_weights(trained.weights)
    job.final_model(model).save(folder / "model.keras")
    write_json(folder / "history.json", trained.history)
    with plot_style():
        learning_curves({"": trained.history}).savefig(folder / "loss.png")
    losses = trained.history["val_loss"]
    metrics = {"best_epoch": losses.index(min(losses)) + 1, "val_loss": min(losses)}
    metrics |= job.finish(model, folder)
    write_json(folder / "metrics.json", metrics)
    return metrics
