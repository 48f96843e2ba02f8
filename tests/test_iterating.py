"""Overrides, bases, Keras's components, starting from a version, and comparing versions."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from analyses import law, outputs, write_analysis

from tfpipe import ConfigError
from tfpipe.cli import main
from tfpipe.recipes.settings import TrainingSettings
from tfpipe.training import components
from tfpipe.workflow.config import Config, load_recipe
from tfpipe.workflow.overrides import parse_overrides

LOGITS = keras.losses.CategoricalCrossentropy(from_logits=True)


def test_overrides(project):
    text = "training.learning_rate=1e-2,model.layers=[3, 4],data.selection=max(x, y) >= 2,"
    text += "data.processes.signal.xsec=2*3,data.processes[1].label='a,b=c',training.epochs="
    settings = Config(write_analysis(project), parse_overrides(text)).settings
    assert (settings.training.learning_rate, settings.training.epochs) == (0.01, 20)
    assert (settings.model.layers, settings.data.selection) == ([3, 4], ["max(x, y) >= 2"])
    signal, background = settings.data.processes
    assert (signal.xsec, background.label) == (6, "a,b=c")


def test_set_may_be_given_twice(project, capsys):
    write_analysis(project)
    options = "--set", "training.epoch=3", "--set", "training.folds=2"
    assert "Did you mean 'epochs'" in law("Preprocess", *options, succeeds=False)
    assert main(["check", *options]) == 1
    assert "Did you mean 'epochs'" in capsys.readouterr().err


def test_an_override_keeps_the_type_of_the_model(project):
    (project / "c.yaml").write_text("training: {folds: 2}")
    model = Config(project / "c.yaml", {"model.dropout": "0"}).settings.model
    assert (model.type, model.dropout) == ("ensemble", 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("training.epoch=3", "--set training.epoch: .*Did you mean 'epochs'"),
        ("data.lumi=2,data.spectators=[x]", "--set data.lumi or data.spectators: .*also an input"),
        ("training.epochs", "needs key=value"),
        ("data.processes.signl.xsec=1", "no entry 'signl'. Did you mean 'signal'"),
        ("training.epochs.x=1", "is a value"),
    ],
)
def test_mistakes_in_overrides(project, text, message):
    with pytest.raises(ConfigError, match=message):
        Config(write_analysis(project), parse_overrides(text))


def test_a_config_extends_another_whose_files_stay_beside_it(project):
    write_analysis(project)
    (config := project / "scans/wide.yaml").parent.mkdir()
    config.write_text("extends: ../tfpipe.yaml\nmodel: {type: ensemble}\ntraining: {epochs: 9}")
    recipe = load_recipe(config)
    assert (recipe.settings.training.epochs, recipe.settings.training.batch_size) == (9, 64)
    assert recipe.settings.model.layers == [64, 64]
    assert recipe.parts()[0].files[0].path.samefile(project / "signal.h5")
    (project / "tfpipe.yaml").write_text("\ntraining: {seed: -1}")
    with pytest.raises(ConfigError, match="tfpipe.yaml, line 2: training.seed"):
        load_recipe(config)
    (project / "tfpipe.yaml").write_text("extends: scans/wide.yaml")
    with pytest.raises(ConfigError, match="circle"):
        load_recipe(config)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [0.1, 0.1, 0.1]),
        ("cosine", [0.02, 0.1, 0.05 + 0.05 * np.cos(np.pi * 45 / 95)]),
        (
            {"name": "ExponentialDecay", "decay_rate": "1e-2"},
            0.1 * 0.01 ** np.array([0, 0.05, 0.5]),
        ),
    ],
)
def test_schedules(schedule, expected):
    settings = TrainingSettings(
        learning_rate=0.1, schedule=schedule, optimizer={"sgd": {"momentum": 0.5}}
    )
    optimizer, found = components.make_optimizer(settings, 100), []
    for step in (0, 5, 50):
        optimizer.iterations.assign(step)
        found.append(float(optimizer.learning_rate))
    assert (type(optimizer), optimizer.momentum) == (keras.optimizers.SGD, 0.5)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("categorical_crossentropy", -np.log(0.75)),
        ("mse", 0.25**2),
        ("KLDivergence", -np.log(0.75)),
    ],
)
def test_losses_get_probabilities_or_know_that_they_get_logits(loss, expected):
    made = components.make_loss(TrainingSettings(loss=loss), LOGITS, lambda: (None, 2))
    found = made(tf.constant([[1.0, 0]]), tf.math.log([[6.0, 2.0]]))
    assert float(tf.reduce_mean(found)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"optimizer": "adamv"}, "Keras has no 'adamv'. Did you mean 'Adam"),
        ({"optimizer": {"name": "adam", "beta": 1}}, "adam cannot be made"),
        ({"schedule": "cosin"}, "Did you mean 'cosine'"),
        ({"schedule": "cosine", "callbacks": "ReduceLROnPlateau"}, "schedule to constant"),
    ],
)
def test_mistakes_in_components(training, message):
    with pytest.raises(ConfigError, match=message):
        components.make_optimizer(settings := TrainingSettings(**training), 10)
        components.make_callbacks(settings, 0)


HOOKS = """
import keras

def squared(target, scores):
    return keras.ops.sum(keras.ops.square(target - scores), -1)

def note(fold):
    return keras.callbacks.LambdaCallback(on_train_end=lambda logs: print("fold", fold, "ended"))
"""


@pytest.mark.slow
def test_a_day_of_iterating(project, capsys):
    (project / "hooks.py").write_text(HOOKS)
    training = {"metrics": ["accuracy", "AUC", "hooks:squared"], "loss": "hooks:squared"}
    training |= {"callbacks": ["hooks:note", {"name": "CSVLogger", "filename": "log_{fold}.csv"}]}
    write_analysis(project, model={"type": "ensemble", "layers": [8]}, training=training)
    output = law("TrainModel", "--set", "training.epochs=6,training.tensorboard=true")
    assert "fold 1 ended" in output
    assert len(output.splitlines()) < 20
    history = json.loads((outputs() / "fold_1/history.json").read_text())
    assert len(history["val_auc"]) == len((project / "log_1.csv").read_text().splitlines()) - 1 == 6
    assert history["val_loss"] == pytest.approx(history["val_squared"], rel=1e-5)
    assert min(history[name][-1] for name in ("val_auc", "val_keras_auc", "val_accuracy")) > 0.65
    (events,) = (outputs() / "tensorboard/fold_1").iterdir()
    logged = [
        tf.compat.v1.Event.FromString(r.numpy()) for r in tf.data.TFRecordDataset(str(events))
    ]
    values = [v.tensor for event in logged for v in event.summary.value if v.tag == "val_auc"]
    assert list(map(tf.make_ndarray, values)) == pytest.approx(history["val_auc"])

    assert "no 'adamv'" in law(
        "TrainModel", "--version", "v2", "--set", "training.optimizer=adamv", succeeds=False
    )
    output = law("TrainModel")
    assert "--set training.epochs=6" in output
    assert "Nothing to do" in output
    law(
        "TrainModel",
        "--version",
        "v2",
        "--from-version",
        "v1",
        "--set",
        "training.learning_rate=1e-9",
    )
    before, after = (
        keras.models.load_model(outputs(version=name) / "fold_1/model.keras").get_weights()
        for name in ("v1", "v2")
    )
    np.testing.assert_allclose(after[-2], before[-2], atol=1e-6)

    assert main(["compare", "v1", "v2"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "training.learning_rate 0.02 1e-09" in text
    assert "batch_size" not in text
    auc = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())["auc"]["signal"]
    assert f"AUC signal {auc:.3f} ± 0.01" in text

    (project / "hooks.py").write_text(HOOKS + "\nEDITED = True")
    assert "hooks: the code of this module has changed" in law("TrainModel", succeeds=False)
