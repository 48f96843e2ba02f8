"""How close a reweighting comes on events that nothing has trained on, beside GBReweighter.

Held-out folds would not do: together, they reward a weight that repeats the sample's fluctuations.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from hep_ml.metrics_utils import ks_2samp_weighted
from hep_ml.reweight import GBReweighter
from scipy.optimize import brentq
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.models import PUBLIC
from benchmarks.versions import Evaluated, chosen_cases, evaluated, write_columns

KINEMATICS = ["npv", "njets", "pt_1", "pt_2", "eta_1", "eta_2", "pt_met", "m_vis"]
NEW_EVENTS = 100_000
# Its defaults, and the settings of its tutorial.
RIVALS = {
    "GBReweighter": {},
    "GBReweighter, as in its tutorial": {
        "n_estimators": 50,
        "learning_rate": 0.1,
        "min_samples_leaf": 1000,
        "gb_args": {"subsample": 0.4, "random_state": 0},
    },
}


def _config(processes: list[Any], trained: str, **data: Any) -> dict[str, Any]:
    data["training_selection"] = trained
    reweight = {"from": "from", "to": "to"}
    return {"data": {"processes": processes, "reweight": reweight, **data}}


def tautau(features: list[str], folder: Path) -> dict[str, Any]:
    """From the simulated backgrounds to real collisions."""
    files = PUBLIC / "tautau"
    simulated = [str(files / name) for name in ("DY*.root", "W?Jets*.root", "TT*.root")]
    processes = [
        {"name": "from", "files": simulated},
        {"name": "to", "files": str(files / "Run2012*.root"), "role": "data"},
    ]
    cuts = "iso_1 < 0.1 and q_1 * q_2 < 0"
    half = "sin(1e4 * phi_1) > 0"
    return _config(
        processes, half, features=features, group="Events", weight="weight", selection=cuts
    )


def higgs(folder: Path) -> dict[str, Any]:
    """From one process to another, in 17 variables."""
    path = str(PUBLIC / "higgs/Higgs_data.root")
    trees = {"from": "bkg_tree", "to": "sig_tree"}
    processes = [{"name": name, "files": path, "group": tree} for name, tree in trees.items()]
    features = ["lepton_*", "missing_*", "jet?_pt", "jet?_eta", "jet?_btag"]
    return _config(processes, "sin(1e4 * jet1_phi) > 0", features=features)


def known(count: int, folder: Path) -> dict[str, Any]:
    """Synthetic: ten normal variables, of which `to` shifts, narrows and correlates some."""
    random = np.random.default_rng(0)
    mixing = np.eye(10)
    mixing[[0, 1, 3], [0, 1, 3]] = 0.9
    mixing[2, 3] = 0.25
    shift = np.array([0.3, -0.2, 0, 0, 0.15, 0, 0, 0, 0, 0])
    processes = []
    for name in ("from", "to"):
        x = random.normal(size=(count + NEW_EVENTS, 10))
        x = x @ mixing + shift if name == "to" else x
        unmixed = (x - shift) @ np.linalg.inv(mixing)
        ratio = np.exp(((x**2).sum(1) - (unmixed**2).sum(1)) / 2) / np.linalg.det(mixing)
        columns = {"x": x, "ratio": ratio, "place": np.arange(len(x))}
        files = write_columns(folder / f"{name}.h5", columns)
        processes.append({"name": name, "files": files})
    return _config(processes, f"place < {count}", features="x", spectators="ratio")


CASES = {
    "npv": partial(tautau, ["npv"]),
    "tautau": partial(tautau, KINEMATICS),
    "higgs": higgs,
    **{f"known_{n}": partial(known, n) for n in (5000, 100_000)},
}


def effective_events(weights: Any) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


def tempered(weights: Any, factors: Any, wanted: float) -> Any:
    """The power of the factors that leaves so many effective events."""
    return factors ** brentq(
        lambda power: effective_events(weights * factors**power) - wanted, 0, 1
    )


def fresh_auc(source: Any, goal: Any, source_weights: Any, goal_weights: Any) -> float:
    features = np.concatenate([source, goal])
    is_goal = np.arange(len(features)) >= len(source)
    weights = np.concatenate([each / each.sum() for each in (source_weights, goal_weights)])
    thirds = np.random.default_rng(0).integers(3, size=len(features))
    aucs = []
    for rows in (thirds == third for third in range(3)):
        trees = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
        trees.fit(features[~rows], is_goal[~rows], weights[~rows] / weights.mean())
        scores = trees.decision_function(features[rows])
        aucs.append(roc_auc_score(is_goal[rows], scores, sample_weight=weights[rows]))
    return float(np.mean(aucs))


def judged(source: pd.DataFrame, goal: pd.DataFrame, inputs: list[str], factors: Any) -> str:
    factors = factors / np.average(factors, weights=source.weight)
    weights = source.weight.to_numpy() * factors
    wanted = goal.weight.to_numpy()
    distances = [ks_2samp_weighted(source[name], goal[name], weights, wanted) for name in inputs]
    auc = fresh_auc(source[inputs], goal[inputs], weights, wanted)
    line = f"mean KS {np.mean(distances):.4f}, fresh AUC {auc:.4f}"
    line += f", effective events {effective_events(weights):,.0f}"
    if "ratio" in source:
        line += f", mean distance from the true weight {np.abs(factors - source.ratio).mean():.3f}"
    return line


def compare(found: Evaluated, with_rivals: bool) -> None:
    events = found.events
    inputs = found.inputs
    (one, other), (source, goal) = (
        [events[rows & (events.process == name)] for name in ("from", "to")]
        for rows in (events.in_training_selection, ~events.in_training_selection)
    )
    judge = partial(judged, source, goal, inputs)
    weights = source.weight.to_numpy()
    ours = source.reweight.to_numpy(float)
    print(f"  ours: {judge(ours)}, in {found.seconds:.0f} s", flush=True)
    if not with_rivals:
        return
    print(f"  before: {judge(np.ones(len(source)))}")
    if "ratio" in source:
        print(f"  the true weight: {judge(source.ratio.to_numpy())}")
    for name, options in RIVALS.items():
        started = time.perf_counter()
        rival = GBReweighter(**options)
        rival.fit(one[inputs], other[inputs], one.weight.to_numpy(), other.weight.to_numpy())
        factors = rival.predict_weights(source[inputs])
        print(f"  {name}: {judge(factors)}, in {time.perf_counter() - started:.0f} s", flush=True)
        kept = effective_events(weights * factors)
        if effective_events(weights * ours) < kept < effective_events(weights):
            print(f"    ours, tempered to as many: {judge(tempered(weights, ours, kept))}")


def main() -> None:
    for name, folder, overrides in chosen_cases("benchmarks.reweighting", __doc__, CASES):
        print(name)
        compare(evaluated(folder, overrides), with_rivals=not overrides)


if __name__ == "__main__":
    main()
