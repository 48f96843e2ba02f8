"""Training one fold of any kind of data, and writing its model."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.atomic import write_json
from tfpipe.base.errors import ConfigError
from tfpipe.order.hashing import derive_key
from tfpipe.pipeline.tensorflow_private import keeping_tensorflow_seed
from tfpipe.recipes.job import Job
from tfpipe.recipes.record import Record
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.settings import TrainingSettings
from tfpipe.recipes.user_code import load_model
from tfpipe.training import cluster, components, devices, loop
from tfpipe.training.averaging import WeightAverage
from tfpipe.training.checkpointer import Checkpointer
from tfpipe.training.keras_private import keeping_keras_seed
from tfpipe.training.strategy import collect
from tfpipe.training.tensorboard import ScalarLog


class Place(NamedTuple):
    """Where a fold keeps its checkpoints, under which key, and its TensorBoard logs."""

    fold: int
    checkpoints: Path
    key: str
    logs: Path


class Trained(NamedTuple):
    """The weights of the epoch that is `kept`, as plain arrays that belong to no strategy."""

    weights: list[Array]
    history: loop.History
    kept: int


@keeping_tensorflow_seed()
@keeping_keras_seed()
def train_fold(
    job: Job,
    settings: TrainingSettings,
    strategy: tf.distribute.Strategy,
    place: Place,
    progress: keras.callbacks.Callback,
    earlier: Record | None,
) -> Trained:
    """Train from the newest checkpoint, else from the `earlier` version, else from the start."""
    fold = place.fold
    callbacks = components.make_callbacks(settings, place.fold)
    checkpointer = Checkpointer(place.checkpoints, place.key, settings.checkpoint_every, callbacks)
    _require_workers_to_agree(strategy, place, checkpointer.step)
    if settings.batch_size < strategy.num_replicas_in_sync:
        raise ConfigError(
            f"training.batch_size is {settings.batch_size}, below one row per replica."
        )
    train = job.training_data(checkpointer.step)
    steps = settings.steps_per_epoch or job.steps_per_epoch(train)
    keras.utils.set_random_seed(derive_key(settings.seed, "model", fold) % 2**31)
    with strategy.scope():
        model = _compiled_model(job, settings, steps * settings.epochs)
    if earlier:
        _start_from(model, earlier, fold)
    average = WeightAverage(model, settings.average_weights)
    checkpointer.averages = average.variables
    stopping = next(one for one in callbacks if isinstance(one, keras.callbacks.EarlyStopping))
    hooks = [*callbacks, *job.callbacks(), progress]
    if settings.tensorboard and cluster.is_chief():
        hooks.append(ScalarLog(place.logs))
    compiles_step = devices.compiles_step(settings, job.suits_xla, strategy)
    plan = loop.Plan(settings.epochs, steps, compiles_step, loop.watches_batches(callbacks))
    history = loop.fit(model, job, train, checkpointer, average, plan, hooks)
    restored = stopping.restore_best_weights and stopping.best_weights is not None
    kept = stopping.best_epoch if restored else len(history["loss"]) - 1
    return Trained(model.get_weights(), history, kept)


def _require_workers_to_agree(strategy: tf.distribute.Strategy, place: Place, step: int) -> None:
    own = derive_key(place.key, place.fold, step) >> 1  # which then fits an int64
    if len(set(collect(strategy, own))) > 1:
        raise ConfigError(
            "The workers differ in their config, fold or checkpoint. Start all with the same "
            "command, and with one TFPIPE_STORE that they share."
        )


def _compiled_model(job: Job, settings: TrainingSettings, total_steps: int) -> keras.Model:
    model = job.build_training_model()
    if settings.mixed_precision:
        devices.lower_precision(model)
    model.compile(
        components.make_optimizer(settings, total_steps),
        components.make_loss(settings, job.loss(), lambda: job.loss_shape(model)),
        weighted_metrics=components.make_metrics(settings, job.loss()) or None,
        jit_compile=False,
    )
    return model


def _start_from(model: keras.Model, earlier: Record, fold: int) -> None:
    """Give the model the weights of the matching fold of an earlier version."""
    folder = earlier.fold_folders[fold % len(earlier.fold_folders)]
    with earlier.training.code.imported():
        weights = load_model(folder / "model.keras", earlier.settings).get_weights()
    theirs = [array.shape for array in weights]
    ours = [tuple(weight.shape) for weight in model.weights]
    if theirs != ours:
        raise ConfigError(
            f"--from-version: the model of {earlier.name} has weights of the shapes {theirs}, "
            f"but this one {ours}. Keep its inputs, classes and layers."
        )
    model.set_weights(weights)


def check_saving(job: Job, settings: RunSettings) -> None:
    """Raise now if a user's model would not load and run again after its training."""
    model = job.final_model(job.build_model())
    with tempfile.TemporaryDirectory() as folder:
        try:
            path = Path(folder, "model.keras")
            model.save(path)
            loaded = load_model(path, settings)
            rows = [_ones_like(tensor) for tensor in model.inputs]
            loaded(keras.tree.pack_sequence_as(model.input, rows))
        except Exception as error:  # the user's code may raise anything
            lines = [line for line in str(error).splitlines() if line.strip()]
            raise ConfigError(
                f"model: {settings.training_code()['model']} cannot be saved and loaded again: "
                f"{' '.join(lines[:2])[:300]} Define each custom layer at the top level of that "
                "module, with get_config if it has arguments, and use one in place of a Lambda."
            ) from None


def _ones_like(tensor: keras.KerasTensor) -> Array:
    """An input to try a model on, with 2 for each size that is open."""
    return np.ones([size or 2 for size in tensor.shape], tensor.dtype)


def write_fold(job: Job, trained: Trained, folder: Path) -> None:
    """Write the model, its history and its metrics into a new folder."""
    folder.mkdir()
    model = job.build_model()
    model.set_weights(trained.weights)
    job.final_model(model).save(folder / "model.keras")
    write_json(folder / "history.json", trained.history)
    validated = {
        name: values[trained.kept]
        for name, values in trained.history.items()
        if name.startswith("val_")
    }
    write_json(folder / "metrics.json", {"best_epoch": trained.kept + 1, **validated})
    job.write_beside_model(model, folder)
