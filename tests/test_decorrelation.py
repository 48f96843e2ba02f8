"""`training.decorrelate`, on a synthetic peak over a falling mass that is itself an input."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import yaml
from analyses import law, outputs, preprocessed
from scipy.spatial.distance import jensenshannon
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from tfpipe import ConfigError, DataError
from tfpipe.events.models.survey import Survey
from tfpipe.events.objectives.classification import sculpting
from tfpipe.events.objectives.classification.flatness import Flatness, ValidationPenalty
from tfpipe.events.objectives.classification.performance import inverted_folds

SEPARATION = 1.5


def write_study(folder, rows=10_000, width=6, **decorrelate):
    """`x` follows the mass. What is left of it, `free`, is the best score that is flat."""
    rng = np.random.default_rng(0)
    for name, is_signal in (("signal", True), ("background", False)):
        mass = rng.normal(80, width, rows) if is_signal else 40 + rng.exponential(50, rows)
        free = rng.normal(SEPARATION * is_signal, 1, rows)
        weights = rng.choice([-1.0, 1, 1, 1, 1, 1, 2, 2], rows)
        columns = {"mass": mass, "x": free + 2 * np.log(mass / 80), "free": free, "w": weights}
        pd.DataFrame(columns).to_parquet(folder / f"{name}.parquet")
    processes = [{"name": name, "files": f"{name}.parquet"} for name in ("signal", "background")]
    config = {
        "data": {"processes": processes, "features": ["x", "mass"], "weight": "w"},
        "training": {
            "folds": 2,
            "decorrelate": {"variables": ["mass"], "class": "background"} | decorrelate,
        },
    }
    (folder / "tfpipe.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.slow
@pytest.mark.parametrize(("replicas", "width"), [(1, 1), (2, 6)])
def test_the_default_strength_removes_the_peak_and_keeps_the_rest(project, replicas, width):
    write_study(project, 30_000, width)
    law("Report" if replicas == 1 else "EvaluateModel", "--replicas", replicas)
    scores = pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")
    background = scores[scores.process == "background"]
    passed = background.score_signal > background.score_signal.quantile(0.9)
    in_peak = background.decorrelate_mass.between(80 - 1.5 * width, 80 + 1.5 * width)
    assert passed[in_peak].mean() == pytest.approx(0.1, abs=0.035)  # a plain classifier has 0.45
    auc = roc_auc_score(scores.process == "signal", scores.score_signal)
    assert auc == pytest.approx(ndtr(SEPARATION / 2**0.5), abs=0.025)
    found = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())["sculpting"]
    assert max(each["spread"] for each in found) < 0.25
    if replicas == 1:
        page = (outputs("Report") / "report.html").read_text()
        cost = float(re.search(r"Decorrelation costs ([\d.]+)", page)[1])
        assert cost == pytest.approx(0.99 - auc, abs=0.02)  # so narrow a peak tells nearly all


@pytest.mark.slow
def test_a_plain_network_does_not_end_upside_down(project):
    write_study(project, 4000)
    law("EvaluateModel", "--set", "model.type=mlp", "--set", "training.folds=6")
    found = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())
    assert min(fold["signal"] for fold in found["auc_by_fold"]) > 0.8
    assert not inverted_folds(found)
    found["auc_by_fold"][4]["signal"] = 0.3
    assert "In fold 4, the AUC of signal is 0.300" in inverted_folds(found)[0]


def test_the_penalty_is_zero_for_a_flat_score_in_batches_of_any_size(project):
    write_study(project)
    version = preprocessed()
    survey = Survey(version.recipe.analysis(version.prepared()))
    flatness = Flatness(survey, 0)
    table, rows = pd.read_parquet("background.parquet"), np.arange(10_000)
    assert not flatness.columns(survey.processes[0], rows, table.w.to_numpy()).any()
    columns = flatness.columns(survey.processes[1], rows, table.w.to_numpy())

    def logits(score):
        return np.column_stack([score, 0 * rows]).astype(np.float32)

    def in_batches(score, size):
        # The other half of a batch is signal.
        parts = (np.split(each, 10_000 // size) for each in (columns, logits(score)))
        padded = (
            [np.pad(each, ((0, size), (0, 0))) for each in pair]
            for pair in zip(*parts, strict=True)
        )
        return np.mean([flatness.penalty(*map(tf.constant, pair)) for pair in padded])

    def validated(score):
        monitor = ValidationPenalty(flatness, 2)
        monitor.update_state(np.hstack([np.zeros((10_000, 2), "f4"), columns]), logits(score), None)
        return monitor.result()

    sculpted = in_batches(table.x, 10_000)
    assert validated(table.x) == pytest.approx(sculpted, rel=0.05)
    assert in_batches(table.x * 10, 10_000) == pytest.approx(sculpted, rel=0.05)
    spread = np.average(
        abs(table.x - np.average(table.x, weights=abs(table.w))), weights=abs(table.w)
    )
    assert in_batches(table.x / spread / 10, 10_000) == pytest.approx(sculpted / 10, rel=0.05)
    assert in_batches(table.x, 200) == pytest.approx(sculpted, rel=0.15)
    # With the pairs of an event with itself, this would be about as large as `sculpted`.
    assert abs(in_batches(table.free, 100)) < 0.1 * sculpted
    for flat in (in_batches(table.free, 10_000), validated(table.free)):
        assert abs(flat) < 0.02 * sculpted


def test_the_sculpting_is_the_spread_of_the_efficiency_over_equal_cells():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"m": rng.normal(size=16_000), "w": rng.choice([-1, 2, 3], 16_000)})
    table["score"] = 0.3 * table.m + rng.normal(size=16_000)
    peaks = {("s", "m"): (1, 1.5)}
    flat = sculpting.Flat(
        {"m": table.m.to_numpy()}, {"s": table.score.to_numpy()}, table.w.to_numpy(), peaks
    )
    for found in sculpting.measure(flat):
        ordered = table.sort_values("score", ascending=False)
        passed = ordered.w.cumsum() <= found["kept"] * table.w.sum()
        cells = pd.qcut(table.m, 16, labels=False)
        totals, passing = table.w.groupby(cells).sum(), (table.w * passed).groupby(cells).sum()
        variance = np.average((passing / totals - found["kept"]) ** 2, weights=totals)
        assert found["spread"] == pytest.approx(variance**0.5 / found["kept"], rel=0.02)
        divergence = jensenshannon(passing, totals - passing, base=2) ** 2
        assert found["jsd"] == pytest.approx(divergence, rel=0.03)
        peak = table.m.between(1, 1.5)
        under = np.average(passed[peak.index[peak]], weights=table.w[peak]) / found["kept"]
        assert found["under_peak"] == pytest.approx(under, rel=0.02)


def test_by_chance_is_the_spread_of_a_flat_score():
    found = []
    for rng in map(np.random.default_rng, range(40)):
        mass, score = rng.normal(size=(2, 4000))
        found.append(
            sculpting.measure(sculpting.Flat({"m": mass}, {"s": score}, rng.random(4000), {}))[1]
        )
    spread, by_chance = np.square([[each["spread"], each["spread_by_chance"]] for each in found]).T
    assert spread.mean() == pytest.approx(by_chance.mean(), rel=0.15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"class": "backgrund"}, "Did you mean 'background'"),
        ({"variables": "mas"}, "Did you mean 'mass'"),
        ({"variables": "0 * mass"}, "is 0 for all training events"),
        ({"variables": [f"mass + {n}" for n in range(9)]}, "at most 8"),
    ],
)
def test_mistakes(project, changes, message):
    write_study(project, 200, **changes)
    with pytest.raises((ConfigError, DataError), match=message):
        version = preprocessed()
        version.recipe.job(version.prepared(), 0)
