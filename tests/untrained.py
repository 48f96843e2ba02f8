"""tfpipe's real steps in this process, with a fixed function in place of training a model."""

import os
import tempfile
import zipfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import tensorflow as tf
from analyses import outputs, preprocessed
from reference.analysis import fixed_model

from tfpipe.events.models.interface import read_interface, write_interface
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings.processes import event_classes
from tfpipe.workflow import record_files
from tfpipe.workflow.branches import train_folds
from tfpipe.workflow.deriving import derive, is_derived, is_trained
from tfpipe.workflow.gathering import gather, make_pieces, pieces_of
from tfpipe.workflow.opening import open_configured
from tfpipe.workflow.trainer import Trainer


def _write_fold(trainer, fold, _):
    version = trainer._version
    folder = version.folder.fold(fold)
    folder.mkdir()
    zipfile.ZipFile(folder / "model.keras", "w").close()
    for name in ("history.json", "metrics.json", "loss.png"):
        (folder / name).write_text("{}")
    write_interface(folder, version.recipe.analysis(version.prepared()))
    record_files.write_fold_record(trainer._record, folder)


def _load_models(models, folders, settings):
    classes = len(event_classes(settings.data))
    inputs = len(read_interface(folders[0]).inputs)
    models.models = [SimpleNamespace(input_shape=(None, inputs), output_shape=(None, classes))]

    def scores(fold, features):
        return SimpleNamespace(numpy=partial(fixed_model, features, fold, classes))

    models._functions = [partial(scores, fold) for fold in range(len(folders))]


@contextmanager
def fixed_models():
    tf.constant(0)  # once TensorFlow has started, nothing forks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "_train", _write_fold)
        patch.setattr(FoldModels, "__init__", _load_models)
        patch.setattr(os, "fsync", lambda _: None)
        yield


@contextmanager
def new_project():
    """An empty working directory with its own store, for each example of a property."""
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TFPIPE_STORE", str(Path(folder, "the store")))
        with fixed_models():
            yield Path(folder)


def trained(config="tfpipe.yaml", name="v1", overrides=None, data_dir=None):
    version = preprocessed(config, name, data_dir, overrides)
    train_folds(version, range(version.recipe.folds), 0, None, 0)
    version.refuse_changes()
    return version


def scores_of(version):
    derive(version, "EvaluateModel", "EvaluateModel", None)
    return pd.read_parquet(outputs("EvaluateModel", version.record.name) / "scores.parquet")


def gathered(version, task):
    make_pieces(version, task, range(len(pieces_of(version, task).names)), 1)
    assert gather(version, task, task)
    return outputs(task, version.record.name)


def histograms_of(version):
    """The table, with whatever models the version has."""
    if is_trained(version) and not is_derived(version, "EvaluateModel", "EvaluateModel"):
        scores_of(version)
    version.recipe.results()["Histograms"].rehearse()
    gathered(version, "Binning")
    return pd.read_parquet(gathered(version, "Histograms") / "histograms.parquet")


def opened(name="v1", **overrides):
    return open_configured(name, Path("tfpipe.yaml").absolute(), given=overrides)


def result_of(version, task):
    """The folder of a task that reads the table."""
    histograms_of(version)
    derive(version, task, task, 1)
    return outputs(task, version.record.name)
