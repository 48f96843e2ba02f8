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

from tfpipe.events.histograms.templates import add_systematics, nominal_templates
from tfpipe.events.models.interface import read_interface, write_interface
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels
from tfpipe.events.settings.hypotheses import hypotheses
from tfpipe.events.settings.processes import event_classes
from tfpipe.workflow import record_files
from tfpipe.workflow.branches import train_folds
from tfpipe.workflow.deriving import derive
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


def trained(config="tfpipe.yaml", name="v1", overrides=None):
    version = preprocessed(config, name, overrides=overrides)
    train_folds(version, range(version.recipe.folds), 0, None, 0)
    version.refuse_changes()
    return version


def scores_of(version):
    derive(version, "EvaluateModel", "EvaluateModel", None)
    return pd.read_parquet(outputs("EvaluateModel", version.record.name) / "scores.parquet")


def templates_of(version):
    """The histograms for each signal, from the scores."""
    varied = version.recipe.catalogue.varied_parts
    for part in varied:
        version.shared.make(part)
    prepared = version.prepared(varied)
    analysis = version.recipe.analysis(prepared)
    events = HeldOut(analysis, version.folder.path / "EvaluateModel")
    tests = [nominal_templates(analysis, events, each) for each in hypotheses(analysis.settings)]
    models = partial(FoldModels, version.record.fold_folders, analysis.settings)
    add_systematics(analysis, prepared.further, models, tests)
    return tests
