"""`data.target`, on synthetic events whose quantiles are known."""

import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
import yaml
from analyses import law, outputs, preprocessed
from hypothesis import given
from hypothesis import strategies as st
from untrained import histograms_of

import tfpipe
from tfpipe import ConfigError, DataError
from tfpipe.events.models.stretch import Stretch
from tfpipe.events.objectives.regression.head import Pinball
from tfpipe.events.reading.prepared import PreparedFile
from tfpipe.workflow.config import Config

pytestmark = pytest.mark.xdist_group("regression")

WIDTH = 0.3


def events(count, seed, shift=0):
    """`energy` spans four decades, and is log-normal about a known median."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-1, 1, (2, count))
    energy = np.exp(5 + 4.5 * x + WIDTH * rng.normal(size=count) + shift)
    angle = 1000 + z + 0.1 * rng.normal(size=count)
    ids = seed * 10**6 + np.arange(count)
    return pd.DataFrame({"x": x, "z": z, "energy": energy, "angle": angle, "w": 1.0, "event": ids})


def write_config(folder, training=None, **data):
    common = {"processes": [{"name": "all", "files": "all.parquet"}], "features": ["x", "z"]}
    config = {
        "data": common | {"target": "energy", "weight": "w", "event_id": "event"} | data,
        "training": {"folds": 2} | (training or {}),
        "analysis": {"regions": {"high": {"selection": "prediction_energy_low > 100"}}},
    }
    (folder / "tfpipe.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    """A third of the events are off, and as many with negative weights cancel them."""
    folder = tmp_path_factory.mktemp("regression")
    table = [events(8000, 0), events(2000, 1, 0.3), events(2000, 2, 0.3).assign(w=-1.0)]
    pd.concat(table).eval("same_x = x").to_parquet(folder / "all.parquet")
    targets = {"energy": "energy", "turn": "angle / 2"}
    write_config(
        folder, {"epochs": 10, "steps_per_epoch": 50}, target=targets, spectators=["same_x"]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TFPIPE_STORE", str(folder / "store"))
        law("ExportModel")
        yield folder


@pytest.fixture
def scores(version, monkeypatch):
    monkeypatch.chdir(version)
    monkeypatch.setenv("TFPIPE_STORE", str(version / "store"))
    return pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")


def test_the_outputs_are_the_quantiles_of_the_signed_sample(scores):
    inner = scores.rename(columns={"same_x": "x"}).query("abs(x) < 0.9")
    for suffix, expected in (("", 0), ("_low", -1), ("_high", 1)):
        pulls = (np.log(inner[f"prediction_energy{suffix}"]) - 5 - 4.5 * inner.x) / WIDTH
        # Without the negative weights, all would lie 0.2 higher.
        assert pulls.mean() == pytest.approx(expected, abs=0.12)
        assert pulls.std() < 0.3
    assert (scores.prediction_energy_low <= scores.prediction_energy).all()
    assert (scores.prediction_energy <= scores.prediction_energy_high).all()
    half_width = (scores.prediction_turn_high - scores.prediction_turn_low) / 2
    assert half_width.median() == pytest.approx(0.05, rel=0.15)


def test_the_figures_are_those_of_the_scores(scores):
    table = pd.read_parquet("all.parquet")
    np.testing.assert_array_equal(scores.target_turn, table.angle / 2)
    found = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())["targets"]
    for name in ("energy", "turn"):
        truth, median = scores[f"target_{name}"], scores[f"prediction_{name}"]
        inside = truth.between(scores[f"prediction_{name}_low"], scores[f"prediction_{name}_high"])
        coverage = np.average(inside, weights=table.w)
        assert found[name]["coverage"] == pytest.approx(coverage, abs=1e-3)
        assert coverage == pytest.approx(0.68, abs=0.06)
        residuals = median - truth
        assert found[name]["mae"] == pytest.approx(np.average(residuals.abs(), weights=table.w))
        below = np.average(residuals <= found[name]["bias"], weights=table.w)
        assert below == pytest.approx(0.5, abs=0.002)


def test_files_without_a_target_are_predicted_as_the_export_does(scores):
    table = pd.read_parquet("all.parquet")
    table[["x", "z", "event"]].to_parquet("new.parquet")
    columns = json.loads((outputs("ExportModel") / "model.json").read_text())["columns"]
    assert columns[:3] == ["prediction_energy", "prediction_energy_low", "prediction_energy_high"]
    predicted = tfpipe.load("v1").predict("new.parquet")
    np.testing.assert_allclose(predicted[columns], scores[columns], rtol=1e-5)
    session = onnxruntime.InferenceSession(outputs("ExportModel") / "model.onnx")
    inputs = {"features": table[["x", "z"]].to_numpy("float32"), "event_id": table.event.to_numpy()}
    np.testing.assert_allclose(session.run(["scores"], inputs)[0], scores[columns], rtol=1e-4)


def test_a_region_may_cut_on_an_output(scores):
    table = histograms_of(preprocessed()).query("variable == 'yield' and variation == 'nominal'")
    expected = scores.weight[scores.prediction_energy_low > 100].sum()
    assert table.sum_weights.item() == pytest.approx([expected])


@pytest.mark.slow
def test_the_report_compares_with_trees(scores):
    law("Report")
    page = (outputs("Report") / "report.html").read_text()
    assert "times that of trees" in page
    plots = set(os.listdir(outputs("Report") / "plots"))
    assert plots >= {
        f"by_{n}.png" for n in ("truth_turn", "prediction_turn", "spectator_energy_same_x")
    }


def test_the_loss_is_the_sum_of_three_pinball_losses():
    rng = np.random.default_rng(0)
    truth, values = rng.normal(size=(7, 2)), rng.normal(size=(7, 4, 6))
    median, below, above = np.moveaxis(values.reshape(7, 4, 2, 3), 3, 0)
    ends = {
        0.5: median,
        0.16: median - np.logaddexp(0, below),
        0.84: median + np.logaddexp(0, above),
    }
    misses = {level: truth[:, None] - end for level, end in ends.items()}
    expected = sum(np.maximum(q * miss, (q - 1) * miss) for q, miss in misses.items()).mean((1, 2))
    found = Pinball().call(tf.constant(truth, tf.float32), tf.constant(values, tf.float32))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


@given(st.integers(0, 99), st.floats(-20, 20), st.floats(1, 4), st.sampled_from([-1, 1]))
def test_a_stretch_evens_out_decades_in_any_unit(seed, log_unit, width, sign):
    logarithms = log_unit + width * np.random.default_rng(seed).normal(size=2000)
    values = sign * np.exp(logarithms)
    stretched = Stretch.fitting(values).apply(values)
    assert sign * np.corrcoef(stretched, logarithms)[0, 1] > 0.99


@pytest.mark.parametrize(
    ("target", "names"),
    [
        ("energy", ["energy"]),
        (["energy", "log(angle)"], ["energy", "log_angle"]),
        ({"e": "x"}, ["e"]),
    ],
)
def test_the_forms_of_a_target(project, target, names):
    write_config(project, target=target)
    assert list(Config(project / "tfpipe.yaml").settings.data.target) == names


@pytest.mark.parametrize(
    ("target", "kept"),
    [
        ("angle / z", [0, 2, 3]),
        ("pts[0] / z", [0, 1, 3]),
        ("pts[place]", [0, 1]),
        ("where(angle == -9, 0, angle / z)", [0, 1, 2, 3]),
        ("where(z < 9, angle / z, 0)", [0, 2, 3]),
        ("matched / z", [0, 1, 2]),
        ("where(matched == -7, 1, matched / z)", [0, 1, 2, 3]),
    ],
)
def test_a_target_has_no_value_where_it_is_computed_from_a_missing_one(project, target, kept):
    columns = {"angle": [1, -9, 1, 1], "pts": [[2.0], [3], [-9], [4]], "place": [0, 0, 0, -1]}
    events(4, 0).assign(**columns).to_parquet("all.parquet")
    missing = {"angle": [-9], "pts": [-9], "place": [-1], "matched": [-7]}
    missing = {name: values for name, values in missing.items() if name in target}
    define = {"matched": "where(event < 3, 5, -7)"}
    processes = [{"name": "all", "files": "all.parquet", "define": define}]
    data = {"processes": processes, "missing": missing, "nonfinite": "drop"}
    write_config(project, target={"energy": target}, **data)
    (path,) = preprocessed().prepared().paths
    assert next(iter(PreparedFile(path))).event_id.tolist() == kept


def test_a_pattern_skips_the_column_behind_a_target(project):
    events(50, 0).to_parquet("all.parquet")
    write_config(project, features=["*"], target={"energy": "log(energy)"})
    version = preprocessed()
    inputs = version.recipe.analysis(version.prepared()).layout.inputs
    assert [each.name for each in inputs] == ["angle", "x", "z"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"features": ["x", "energy"]}, "'energy' is among the inputs"),
        ({"features": ["x", "log(energy)"]}, "'energy' is among the inputs"),
        ({"target": {"energy": "x * z"}}, "is among the inputs"),
        ({"target": {"energy": "enrgy"}}, "Did you mean 'energy'"),
        (
            {"target": {"energy": "log(angle - 1000)"}},
            "is not finite, or has a `missing` value, in row",
        ),
        ({"target": {"energy": "energy", "energy_low": "angle"}}, "two targets would write"),
        ({"reweight": {"from": "all", "to": "all"}}, "two jobs"),
        ({"training": {"loss": "mse"}}, "training.loss is for classifiers"),
    ],
)
def test_mistakes(project, data, message):
    events(50, 0).to_parquet("all.parquet")
    write_config(Path(), **data)
    with pytest.raises((ConfigError, DataError), match=message):
        preprocessed()


@pytest.mark.slow
def test_a_regression_does_not_start_from_a_classifier(project):
    events(400, 0).to_parquet("all.parquet")
    halves = [
        {"name": name, "files": "all.parquet", "selection": cut}
        for name, cut in {"left": "z < 0", "right": "z >= 0"}.items()
    ]
    short = {"folds": 1, "epochs": 1, "steps_per_epoch": 1}
    config = {"data": {"processes": halves, "features": ["x"]}, "training": short}
    Path("tfpipe.yaml").write_text(yaml.safe_dump(config))
    law("TrainModel")
    arguments = "--version", "v2", "--from-version", "v1", "--set", "data.target=energy"
    assert "v1 is a classif" in law("TrainModel", *arguments, succeeds=False)


@pytest.mark.slow
def test_a_training_on_several_threads_repeats_to_the_bit(project):
    events(5000, 0).to_parquet("all.parquet")
    write_config(project, {"folds": 1, "epochs": 1, "steps_per_epoch": 400, "batch_size": 512})
    histories = []
    for name in ("one", "other"):
        law("TrainModel", "--version", name)
        histories.append((outputs("TrainModel", name) / "fold_0/history.json").read_text())
    assert histories[0] == histories[1]
