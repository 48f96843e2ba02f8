"""`data.reweight`, on synthetic samples whose ratio is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from analyses import law, outputs, preprocessed
from scipy import stats
from untrained import histograms_of

import tfpipe
from tfpipe import ConfigError, DataError
from tfpipe.events.objectives.reweighting.closure import Compared

pytestmark = pytest.mark.xdist_group("reweighting")

SHIFT = 0.6


def sample(count, mean, seed, weight=1.0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(mean, 1, count), "y": rng.random(count), "w": weight})


def write_study(folder, rows=6000, training=None, analysis=None, data=None, **reweight):
    """Without what cancels, `sim` is normal about 0, and the collisions are about `SHIFT`."""
    cancelling = [sample(rows // 3, -1, 1, 0.5), sample(rows // 3, -1, 2, -0.5)]
    pd.concat([sample(rows, 0, 0, 0.5), *cancelling]).to_parquet(folder / "sim.parquet")
    sample(rows, -1, 3, 0.25).to_parquet(folder / "other.parquet")
    collisions = pd.concat([sample(rows, SHIFT, 4), sample(rows // 4, -1, 5)])
    collisions.drop(columns="w").to_parquet(folder / "data.parquet")
    processes = [{"name": name, "files": f"{name}.parquet"} for name in ("sim", "other", "data")]
    processes[2]["role"] = "data"
    common = {"processes": processes, "features": ["x"], "weight": "w", "spectators": ["y"]}
    config = {
        "data": common
        | {"reweight": {"from": "sim", "to": ["data", "-other"]} | reweight}
        | (data or {}),
        "training": {"folds": 2, "epochs": 8, "steps_per_epoch": 50} | (training or {}),
        "analysis": analysis or {"blind": False, "regions": {"right": {"selection": "x > 1"}}},
    }
    (folder / "tfpipe.yaml").write_text(yaml.safe_dump(config))


def held_out():
    scores = pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")
    return scores, scores[scores.process == "sim"].assign(x=pd.read_parquet("sim.parquet").x.values)


def test_the_weight_is_the_bounded_ratio_keeps_the_yield_and_reaches_the_histograms(project):
    write_study(project, max_weight=4, apply=True)
    law("ExportModel")
    scores, sim = held_out()
    core = sim[sim.x.between(-0.5, 1.5)]
    deviations = core.reweight / np.exp(SHIFT * core.x - SHIFT**2 / 2) - 1
    assert deviations.abs().mean() < 0.12
    assert scores.reweight.min() > 0 and scores.reweight.max() <= 4
    for _, fold in sim.groupby("fold"):
        assert fold.weight @ fold.reweight == pytest.approx(fold.weight.sum(), rel=1e-5)
    after = sim.weight * sim.reweight
    assert np.average(sim.x, weights=after) == pytest.approx(SHIFT, abs=0.12)

    found = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())
    assert found["to"]["yield"] == pytest.approx(7500 - 1500)
    effective = after.sum() ** 2 / (after**2).sum()
    assert found["reweighted"]["effective_events"] == pytest.approx(effective, rel=1e-5)

    table = histograms_of(preprocessed()).query("variable == 'yield' and variation == 'nominal'")
    yields = {row.process: row.sum_weights[0] for row in table.itertuples()}
    other = pd.read_parquet("other.parquet").query("x > 1").w.sum()
    expected = {"sim": after[sim.x > 1].sum(), "other": other}
    assert {name: yields[name] for name in expected} == pytest.approx(expected, rel=1e-5)
    predicted = tfpipe.load("v1").predict("sim.parquet")
    np.testing.assert_allclose(predicted.reweight, sim.reweight, rtol=1e-5)

    config = Path("tfpipe.yaml").read_text()
    Path("tfpipe.yaml").write_text(config.replace("blind: false", "blind: x > 1"))
    assert "that analysis.blind hides" in law("Report", succeeds=False)
    assert not outputs("Report").exists()


@pytest.mark.slow
def test_normalised_to_the_goal_on_two_replicas_and_the_report(project):
    write_study(project, normalise="to")
    law("Report", "--replicas", 2)
    _, sim = held_out()
    assert sim.weight @ sim.reweight == pytest.approx(6000, rel=1e-4)
    assert "can hardly tell the two apart" in (outputs("Report") / "report.html").read_text()
    for name in ("input_x", "spectator_y"):
        assert (outputs("Report") / f"plots/reweighted_{name}.png").is_file()


def test_the_distance_is_that_of_kolmogorov_and_smirnov():
    values = np.random.default_rng(0).normal(size=500).round(1)
    is_to, counts = np.arange(500) < 200, 1 + np.arange(500) % 3
    compared = Compared(values, is_to, counts * 1.0, counts * 1.0)
    sides = (np.repeat(values[rows], counts[rows]) for rows in (is_to, ~is_to))
    assert compared.distance(compared.before) == pytest.approx(stats.ks_2samp(*sides).statistic)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"to": "dta"}, "Did you mean 'data'"),
        ({"to": "data - other"}, "Write a difference as a list"),
        ({"to": ["data", "-sim"]}, "names the process 'sim' twice"),
        ({"to": ["other", "-data"]}, "data.reweight.to: the physics weights sum to -"),
        ({"max_weight": 1}, "greater than 1"),
        ({"training": {"folds": 1}}, "two folds or more"),
        ({"data": {"negative_weights": "abs"}}, "other samples than yours"),
        ({"analysis": {"signal": "other"}}, "analysis.blind: true hides some"),
        ({"analysis": {"signal": "other", "blind": "x > 1"}}, "that analysis.blind hides"),
        ({"analysis": {"blind": "reweight > 2"}}, "which they are without the model"),
        ({"from": ["data", "-other"], "to": "sim", "apply": True}, "cannot weigh the collisions"),
    ],
)
def test_mistakes(project, changes, message):
    write_study(Path(), 300, **changes)
    with pytest.raises((ConfigError, DataError), match=message):
        version = preprocessed()
        version.recipe.job(version.prepared(), 0)
