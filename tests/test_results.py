"""One trained version, and all that follows from it: scores, predictions and the sensitivity."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
import uproot
import yaml
from analyses import law, outputs, preprocessed
from untrained import result_of

import tfpipe
from tfpipe.events.objectives.classification import checks, performance
from tfpipe.events.objectives.classification.plots import Scored
from tfpipe.events.report.sample import draw_sample
from tfpipe.events.results import prediction
from tfpipe.events.results.held_out import HeldOut
from tfpipe.events.results.scoring import FoldModels
from tfpipe.workflow.deriving import derive, is_derived

# All tests share one training, and so one process.
pytestmark = pytest.mark.xdist_group("results")

SYSTEMATICS = {
    "lumi": 1.05,
    "sf": {
        "up": "nominal_weight * (1 + abs(y) / 10)",
        "down": "w * (1 - abs(y) / 10)",
        "processes": "background",
    },
    "scale": {"up": {"x": "x + 0.1"}, "down": {"x": "x - 0.1"}},
    "model": {"files": {"up": "other.parquet"}, "processes": "tt"},
}


def write_events(path, count, mean, seed, simulated=True):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(mean, 1, count), "y": rng.normal(size=count)})
    if simulated:
        table = table.assign(w=rng.choice([-1.0, 1, 1, 2, 2, 3], count), truth=mean)
    Path(path).parent.mkdir(exist_ok=True)
    table.to_parquet(path)


def write_config(**sections):
    processes = [
        {"name": "signal", "files": "signal.parquet", "xsec": 8},
        {"name": "tt", "class": "background", "files": "*/tt.parquet", "xsec": 300},
        {"name": "data", "files": "data.parquet", "role": "data"},
    ]
    data = {"processes": processes, "features": ["twice", "y"], "define": {"twice": "2 * x"}}
    data |= {"selection": "twice > -2", "weight": "w", "spectators": ["truth"]}
    training = {"batch_size": 128, "epochs": 2, "folds": 2, "learning_rate": 0.02}
    config = {"data": data, "model": {"layers": [8]}, "training": training}
    config = {key: config.get(key, {}) | sections.get(key, {}) for key in config | sections}
    Path("tfpipe.yaml").write_text(yaml.safe_dump(config))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TFPIPE_STORE", str(folder / "the store"))
        for seed, name in enumerate(["2017/tt", "2018/tt", "other"]):
            write_events(f"{name}.parquet", 2000, 0, seed)
        write_events("signal.parquet", 2000, 2, 3)
        write_events("data.parquet", 300, 0, 4, simulated=False)
        write_config()
        law("EvaluateModel")
    return folder


@pytest.fixture
def version(trained, monkeypatch):
    monkeypatch.chdir(trained)
    monkeypatch.setenv("TFPIPE_STORE", str(trained / "the store"))
    write_config()
    return pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")


def derived(task):
    version = preprocessed()
    if task == "EvaluateModel":
        derive(version, task, task, 1)
    else:
        result_of(version, task)
    version.keep()
    return outputs(task)


def assert_like_the_scores(found, scores, name):
    scores = scores[scores.file == name]
    assert np.flatnonzero(found["selected"]).tolist() == scores.row.tolist()
    assert found["fold"][scores.row].tolist() == scores.fold.tolist()
    np.testing.assert_allclose(found["score_signal"][scores.row], scores.score_signal, atol=1e-6)
    assert (found["score_signal"][~found["selected"]] == -1).all()


def test_predict_writes_every_row_of_each_file(version):
    law("Predict")
    assert len(list(outputs("Predict").glob("*.parquet"))) == 4
    for name in ("signal.parquet", "data.parquet"):
        found = pd.read_parquet(outputs("Predict") / name)
        assert len(found) == len(pd.read_parquet(name))
        assert_like_the_scores(found, version, name)
    assert version[version.process == "data"].truth.isna().all()
    written = (outputs("Predict") / "data.parquet").stat().st_mtime_ns
    os.truncate(outputs("Predict") / "signal.parquet", 100)
    assert law("Predict").count("rows selected") == 1
    assert (outputs("Predict") / "data.parquet").stat().st_mtime_ns == written

    write_config(training={"epochs": 7})  # for another version
    law("Predict", "--files", "2018/*.parquet", "--format", "root")
    with uproot.open(outputs("Predict") / "tt.root") as file:
        assert file.classnames() == {"Predict;1": "TTree"}
        assert_like_the_scores(file["Predict"].arrays(library="np"), version, "2018/tt.parquet")


@pytest.mark.slow
def test_a_copied_version_predicts_files_and_arrays(version, tmp_path, monkeypatch):
    shutil.copytree(outputs(""), tmp_path / "copy")
    shutil.copy("2017/tt.parquet", tmp_path / "renamed.parquet")
    table = pd.read_parquet("data.parquet")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prediction, "_ROWS_PER_TABLE", 700)
    loaded = tfpipe.load("copy", data_dir=tmp_path)
    assert_like_the_scores(loaded.predict("renamed.parquet"), version, "2017/tt.parquet")
    found = loaded.predict(table[::-1])
    assert (found.selected == (table.x > -1)[::-1]).all()
    for fold in (0, 1):
        rows, path = found.fold == fold, f"copy/TrainModel/fold_{fold}/model.keras"
        expected = keras.models.load_model(path)((table[::-1][rows] * [2, 1]).to_numpy())
        np.testing.assert_allclose(found[rows].score_signal, expected[:, 0], atol=1e-6)
    with pytest.raises(tfpipe.DataError, match="no column 'y'"):
        loaded.predict({"x": [1.0]})


def test_events_have_the_users_names_and_physics_weights(version):
    events, signal = tfpipe.load("v1").events(), pd.read_parquet("signal.parquet")
    found, expected = events[events.process == "signal"], signal[signal.x > -1]
    np.testing.assert_allclose(found.twice, 2 * expected.x, rtol=1e-6)
    np.testing.assert_allclose(found.weight, 8 * expected.w / signal.w.sum())
    assert events.fold.tolist() == version.fold.tolist()


def test_what_the_model_does_not_depend_on_makes_only_the_results_again(version):
    os.truncate(outputs("EvaluateModel") / "scores.parquet", 1000)
    assert not is_derived(preprocessed(), "EvaluateModel", "EvaluateModel")
    write_config(data={"lumi": 3, "spectators": ["truth", "w"]})
    assert "Training" not in law("EvaluateModel")
    again = pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")
    np.testing.assert_allclose(again.weight, version.weight * np.where(again.w.isna(), 1, 3))
    assert again.score_signal.tolist() == version.score_signal.tolist()
    write_config()
    derived("EvaluateModel")


def test_systematics_and_the_files_for_combine(version):
    write_config(analysis={"signal": "signal", "systematics": SYSTEMATICS})
    folder = derived("Sensitivity")
    result, loaded = json.loads((folder / "sensitivity.json").read_text()), tfpipe.load("v1")
    edges, tt = result["bin_edges"], version[version.process == "tt"]
    raw = {name: pd.read_parquet(name) for name in ("2017/tt.parquet", "2018/tt.parquet")}
    scale = 300 / sum(table.w.sum() for table in raw.values())
    y = np.concatenate([table.y[table.x > -1] for table in raw.values()])

    def counts(scores, weights):
        return np.histogram(np.float64(scores), edges, weights=weights)[0]

    shifted, other = 0, pd.read_parquet("other.parquet")
    for name, table in raw.items():
        # The same rows under the same name, and so in the same folds.
        (copy := Path("shifted") / name).parent.mkdir(parents=True, exist_ok=True)
        table.assign(x=table.x - 0.1).to_parquet(copy)
        shifted += counts(loaded.predict(copy).score_signal, scale * table.w)
    nominal = counts(tt.score_signal, tt.weight)
    replaced = counts(loaded.predict("other.parquet").score_signal, 300 * other.w / other.w.sum())
    expected = {
        "tt": nominal,
        "data_obs": nominal,
        "tt__sfUp": counts(tt.score_signal, tt.weight * (1 + abs(y) / 10)),
        "tt__scaleDown": shifted,
        "tt__modelUp": replaced,
        "tt__modelDown": np.maximum(2 * nominal - replaced, 0),
    }
    with uproot.open(folder / "shapes.root") as file:
        for name, values in expected.items():
            np.testing.assert_allclose(file[f"signal_region/{name}"].values(), values, rtol=1e-9)
        squares = counts(tt.score_signal, tt.weight**2)
        np.testing.assert_allclose(file["signal_region/tt"].variances(), squares)
        assert "signal_region/signal__sfUp" not in file
    card = [line.split() for line in (folder / "datacard.txt").read_text().splitlines()]
    lines = "imax 1|jmax 1|kmax 4|process 0 1|lumi lnN 1.05 1.05|sf shape - 1|scale shape 1 1"
    assert all(line.split() in card for line in lines.split("|"))
    assert card[-1] == ["signal_region", "autoMCStats", "0", "0", "1"]
    np.testing.assert_allclose(result["yields"]["tt"], nominal)
    assert 0 < result["significance"] < result["significance_stat_only"]
    assert list(result["impacts"]) == ["lumi", "scale", "model", "sf", "mc_stat"]
    assert all(impact["limit_change"] >= -1e-4 for impact in result["impacts"].values())


def test_no_output_of_a_blind_analysis_depends_on_the_hidden_data(version):
    def published():
        derived("EvaluateModel")
        files = [*derived("Sensitivity").glob("*.*"), *derived("Fit").glob("*.*")]
        files.append(derived("Report") / "report.html")
        return {
            path.name: path.read_bytes()
            for path in files
            if path.suffix in (".json", ".txt", ".png", ".html")
        }

    write_config(analysis={"signal": "signal"})
    before, original = published(), pd.read_parquet("data.parquet")
    result = json.loads(before["sensitivity.json"])
    assert result["data"][0] > 0
    assert result["data"][-1] is None
    assert "observed_limit" not in result
    excess = pd.DataFrame({"x": np.linspace(3, 4, 30), "y": 0.1})
    pd.concat([original, excess], ignore_index=True).to_parquet("data.parquet")
    try:
        assert published() == before
        write_config(analysis={"signal": "signal", "blind": False})
        result = json.loads((derived("Sensitivity") / "sensitivity.json").read_text())
    finally:
        original.to_parquet("data.parquet")
        write_config()
        derived("EvaluateModel")
    assert sum(result["data"]) == (original.x > -1).sum() + 30
    assert result["observed_significance"] > 5
    assert result["observed_limit"] > result["signal_strength"] > 2


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ({"signal": "signl"}, "Did you mean 'signal'"),
        ({"signal": "data"}, "no simulated process or class is named 'data'"),
        ({"signal": "signal", "systematics": {"lumi": 0.05}}, "1.05 for 5%"),
        ({"signal": "signal", "systematics": {"a b": 1.1}}, "letters, digits"),
        (
            {"signal": "signal", "systematics": {"s": {"up": {"z": "z + 1"}}}},
            "reads the shifted 'z'",
        ),
        ({"signal": "signal", "bins": [0, 0.99999, 1]}, "from 0.99999 to 1 is not positive"),
    ],
)
def test_mistakes_in_the_analysis(version, analysis, message):
    write_config(analysis=analysis)
    with pytest.raises(ValueError, match=message):
        derived("Sensitivity")


@pytest.mark.parametrize(("lead", "rejected"), [(0, (0, 0.04)), (0.5, (0.9, 1))])
def test_the_overtraining_test_keeps_its_level_with_signed_weights(lead, rejected):
    p_values, truth = [], np.arange(3000) % 2
    for rng in map(np.random.default_rng, range(200)):
        weights, noise = rng.choice([-1, 1, 1, 1, 4], 3000), rng.normal(size=3000)
        training, held_out = (
            Scored(truth, weights, np.outer(noise + (1 + shift) * truth, [-1, 1]))
            for shift in (lead * 1.5, 0)
        )
        sample = SimpleNamespace(fold=np.zeros(3000), chance=rng.random(3000))
        p_values.append(checks.overtraining(training, truth >= 0, held_out, sample)[0].p_value)
    assert rejected[0] <= np.mean(np.array(p_values) < 0.01) <= rejected[1]


def test_trees_that_cannot_afford_all_folds_get_all_events_in_a_few(version, monkeypatch):
    trained = version.query("process != 'data'")
    monkeypatch.setattr("tfpipe.events.report.trees._WORK", 2 * len(trained))  # of two inputs
    opened = preprocessed()
    analysis = opened.recipe.analysis(opened.prepared())
    sample = draw_sample(analysis, HeldOut(analysis, outputs("EvaluateModel")))
    models = FoldModels(opened.record.fold_folders, opened.record.settings)
    tables = []
    page = SimpleNamespace(table=tables.append, finding=print, warning=print)
    performance._add_baseline(page, analysis, sample, models)
    assert f"with 1 of the same folds of all {len(trained):,} events" in tables[0].title
    first = trained.query("fold == 0")
    signal, background = (first[first.process == name] for name in ("signal", "tt"))
    wins = signal.score_signal.to_numpy()[:, None] > background.score_signal.to_numpy()
    expected = signal.weight.to_numpy() @ wins @ background.weight.to_numpy()
    expected /= signal.weight.sum() * background.weight.sum()
    ours, trees = (float(tables[0].rows[0][k].split()[0]) for k in ("this model", "boosted trees"))
    assert ours == pytest.approx(expected, abs=2e-3)
    assert 0.75 < trees < expected + 0.02
