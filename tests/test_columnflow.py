"""columnflow's own tasks, from synthetic reduced events to cf.MLTraining and cf.MLEvaluation."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import awkward as ak
import keras
import numpy as np
import pytest
import yaml
from analyses import ROOT
from sklearn.metrics import roc_auc_score

FOLDS = 3
EMPTY = -99999


@pytest.fixture
def analysis(project, monkeypatch):
    if not os.environ.get("CI") and not find_spec("columnflow"):
        pytest.skip("needs columnflow")
    shutil.copytree(ROOT / "tests/columnflow_analysis", project, dirs_exist_ok=True)
    for name in ("BASE", "REPO_BASE", "STORE_LOCAL", "SOFTWARE_BASE", "VENV_BASE", "CONDA_BASE"):
        monkeypatch.setenv(f"CF_{name}", str(project))
    monkeypatch.setenv("LAW_CONFIG_FILE", str(project / "law.cfg"))
    monkeypatch.setenv("LAW_HOME", str(project / ".law"))
    monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


def run(*arguments, succeeds=True):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


def evaluate(dataset, *further, succeeds=True):
    options = "--version", "v1", "--ml-model", "dnn", "--dataset", dataset, *further
    return run("-m", "law", "run", "columnflow.tasks.ml.MLEvaluation", *options, succeeds=succeeds)


def write_reduced(dataset, count, process_ids, shift=0):
    rng = np.random.default_rng(count)
    lengths = rng.poisson(2.5, count)
    jets = {"pt": rng.exponential(40, lengths.sum()), "eta": rng.normal(size=lengths.sum())}
    events = ak.Array(
        {
            "MET": ak.zip({"pt": rng.normal(30 + shift, 15, count).astype(np.float32)}),
            "Jet": ak.unflatten(ak.zip(jets), lengths),
            "channel": rng.integers(1, 4, count).astype(np.uint8),
            "process_id": rng.choice(process_ids, count),
            "deterministic_seed": rng.integers(0, 2**64, count, np.uint64),
        }
    )
    if dataset != "collisions":
        events["normalization_weight"] = rng.choice([1.0, 2.0, 2.0, -0.2], count)
        events["GenMET"] = ak.zip({"pt": np.ones(count)})
    steps = "nominal/calib__none/sel__empty/red__cf_default/v1"
    folder = Path("synthetic/cf.ReduceEvents/year", dataset, steps)
    folder.mkdir(parents=True)
    ak.to_parquet(events, folder / "events_0.parquet")
    return events


def scores_of(dataset):
    (path,) = Path("synthetic/cf.MLEvaluation/year", dataset).rglob("*.parquet")
    return ak.from_parquet(path).dnn


def by_plain_keras(events, folder):
    second = ak.pad_none(events.Jet, 2)[:, 1]
    inputs = [events.MET.pt, second.pt, second.eta, ak.sum(events.Jet.pt, axis=1), events.channel]
    features = np.column_stack([ak.fill_none(each, EMPTY).to_numpy() for each in inputs])
    models = map(keras.models.load_model, sorted(folder.glob("*.model.keras")))
    of_each = np.array([model(features.astype(np.float32)) for model in models])
    folds = [seed % FOLDS for seed in events.deterministic_seed.to_list()]
    scores = of_each[folds, np.arange(len(events))]
    return np.where(events.MET.pt.to_numpy()[:, None] > 5, scores, EMPTY)


@pytest.mark.slow
def test_each_event_is_scored_by_the_model_that_was_trained_without_its_fold(analysis):
    signal = write_reduced("signal", 1500, [10], shift=25)
    background = write_reduced("background", 3000, [20, 21, 22])
    collisions = write_reduced("collisions", 300, [30])
    log = evaluate("signal")
    assert "warning:" not in log
    (folder,) = Path("synthetic/cf.MLTraining").rglob("v1")
    for fold in range(FOLDS):
        trained = json.loads((folder / f"fold_{fold}_of_3.run.json").read_text())["inputs"]
        others = set(range(FOLDS)) - {fold}
        assert {int(re.search(r"fold(\d)", name)[1]) for name in trained} == others
        settings = yaml.safe_load((folder / f"fold_{fold}_of_3.config.yaml").read_text())
        assert settings["model"]["type"] == "ensemble"
        assert settings["data"]["weight"] == "`normalization_weight`"
    # Of the selected events outside a fold, a tenth validates.
    table = re.search(r"heavy +([\d,]+) +([\d.]+)", log)
    is_heavy = (background.process_id == 22) & (background.MET.pt > 5)
    assert int(table[1].replace(",", "")) == pytest.approx(0.6 * ak.sum(is_heavy), rel=0.08)
    assert float(table[2]) == pytest.approx(0.4)

    evaluate("collisions")
    for name, events in (("signal", signal), ("collisions", collisions)):
        found = scores_of(name)
        assert sorted(found.fields) == ["score_rest", "score_signal"]
        found = np.column_stack([found.score_signal, found.score_rest])
        np.testing.assert_allclose(found, by_plain_keras(events, folder), atol=1e-5)
    scores = np.concatenate([scores_of(name).score_signal for name in ("signal", "collisions")])
    is_signal = np.arange(len(scores)) < len(signal)
    assert roc_auc_score(is_signal, scores) == pytest.approx(
        0.88, abs=0.04
    )  # Phi(25 / 15 / sqrt 2)

    models = Path("models.py")
    models.write_text(models.read_text().replace("MET.pt > 5", "MET.pt > 6"))
    assert "was trained with other settings" in evaluate("background", succeeds=False)


WITHOUT_NUMPY = """
import sys

class Lacking:
    def find_spec(self, name, *_):
        if name in ("numpy", "awkward", "uproot", "pyarrow", "pydantic", "tensorflow"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Lacking())
import columnflow
from analysis import analysis, config
from models import dnn

def model(**attributes):
    try:
        return dnn.derive("other", cls_dict=attributes)(analysis, configs=[config])
    except ValueError as error:
        print(error)

print(sorted(map(str, model().uses(config))))
print(sorted(each.name for each in model(processes=["light"]).datasets(config)))
model(processes=["signal", "lihgt"])
model(processes=["background", "light"])
model(settings={"training": {"folds": 2}})
model(settings={"analysis": {}})
model(folds=1)
model(settings={"data": {"reweight": {}}})
try:
    dnn(analysis, parameters={"training.epochs": 5}, configs=[config])
except ValueError as error:
    print(error)
print("tfpipe.tasks" in sys.modules)
"""


def test_a_sandbox_without_numpy_can_schedule_a_model_and_finds_its_mistakes(analysis):
    used, datasets, *errors, has_tasks = run("-c", WITHOUT_NUMPY).splitlines()
    assert used == str(
        [
            *("GenMET.pt", "Jet.eta", "Jet.pt", "MET.pt", "channel"),
            *("deterministic_seed", "normalization_weight", "process_id"),
        ]
    )
    assert (datasets, has_tasks) == ("['background']", "False")
    expected = "mean 'light'", "share a process", "folds cannot", "'analysis'", "least 2", "reweigh"
    expected += ("--ml-model-settings",)
    assert all(words in error for words, error in zip(expected, errors, strict=True))
