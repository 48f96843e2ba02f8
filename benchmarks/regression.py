"""The held-out mean absolute error of a regression, beside CatBoost on the same folds."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from catboost import CatBoostRegressor

from benchmarks.models import PUBLIC, example
from benchmarks.versions import Evaluated, chosen_cases, evaluated, write_columns


def higgs(folder: Path) -> dict[str, Any]:
    """An invariant mass from the momenta of all objects."""
    path = str(PUBLIC / "higgs/Higgs_data.root")
    processes = [{"name": name, "files": path, "group": f"{name}_tree"} for name in ("sig", "bkg")]
    features = ["lepton_*", "missing_*", "jet*"]
    return {"data": {"processes": processes, "features": features, "target": "m_wwbb"}}


def tautau(folder: Path) -> dict[str, Any]:
    """The missing momentum of real collisions from the rest of the event, which is mostly noise."""
    files = str(PUBLIC / "tautau/Run2012*.root")
    features = ["njets", "npv", "pt_1", "pt_2", "eta_*", "iso_*", "j*_1", "j*_2", "m_vis", "pt_vis"]
    processes = [{"name": "collisions", "files": files, "group": "Events"}]
    data = {"processes": processes, "features": features, "target": "pt_met", "missing": -999}
    return {"data": data}


def four_leptons(folder: Path) -> dict[str, Any]:
    """The momentum of a pair of Z bosons from the masses, momenta and angles of the two."""
    processes = [{"name": "zz", "files": str(PUBLIC / "four_leptons/ZZ*.root"), "group": "Events"}]
    features = ["Z*", "theta*", "Phi*"]
    return {"data": {"processes": processes, "features": features, "target": "Higgs_pt"}}


def calorimeter(count: int, folder: Path) -> dict[str, Any]:
    """Synthetic: an energy over three decades, from six layers with gaps, leakage and noise."""
    random = np.random.default_rng(0)
    energy = 10 ** random.uniform(0, 3, count)
    eta = random.uniform(-2.5, 2.5, count)
    phi = random.uniform(-np.pi, np.pi, count)
    depth = random.gamma(3, 0.4, count) + 0.25 * np.log(energy)
    profile = np.exp(-0.5 * ((np.arange(8) - depth[:, None]) / 1.1) ** 2)
    gaps = 1 - 0.3 * np.exp(-(((np.abs(eta) - 1.4) / 0.1) ** 2)) - 0.1 * np.cos(4 * phi) ** 8
    deposits = (energy * gaps)[:, None] * (profile / profile.sum(1, keepdims=True))[:, :6]
    layers = deposits + random.normal(size=deposits.shape) * np.sqrt(0.02 * deposits + 0.01)
    columns = {"layers": layers, "eta": eta, "phi": phi, "energy": energy}
    processes = [{"name": "all", "files": write_columns(folder / "all.h5", columns)}]
    data = {"processes": processes, "features": ["layers", "eta", "phi"], "target": "energy"}
    return {"data": data, "training": {"folds": 5 if count < 10**5 else 1}}


def known(folder: Path) -> dict[str, Any]:
    """Synthetic: log-normal about a known median, with a width that depends on an input."""
    random = np.random.default_rng(0)
    x = random.normal(size=(50_000, 5))
    log_median = 1.5 * x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * (x[:, 2] > 0.5)
    width = 0.1 + 0.3 / (1 + np.exp(-2 * x[:, 3]))
    columns = {
        "x": x,
        "y": np.exp(log_median + width * random.normal(size=len(x))),
        "log_median": log_median,
        "width": width,
    }
    processes = [{"name": "all", "files": write_columns(folder / "all.h5", columns)}]
    spectators = ["log_median", "width"]
    return {
        "data": {"processes": processes, "features": "x", "target": "y", "spectators": spectators}
    }


CASES = {
    "showers": partial(example, "showers", "showers"),
    "higgs": higgs,
    "tautau": tautau,
    "four_leptons": four_leptons,
    "known": known,
    **{f"calorimeter_{n}": partial(calorimeter, n) for n in (5000, 1_000_000)},
}


def catboost(found: Evaluated, target: str, loss: str) -> tuple[float, float]:
    events = found.events
    started = time.perf_counter()
    features = events[found.inputs].to_numpy()
    truth = events[f"target_{target}"].to_numpy()
    errors = []
    for fold in range(events.fold.max() + 1):
        held_out = (events.fold == fold).to_numpy()
        trees = CatBoostRegressor(loss_function=loss, verbose=False, allow_writing_files=False)
        trees.fit(features[~held_out], truth[~held_out])
        errors.append(np.abs(trees.predict(features[held_out]) - truth[held_out]))
    return float(np.concatenate(errors).mean()), time.perf_counter() - started


def ours(found: Evaluated, target: str) -> str:
    events = found.events.query("fold >= 0")
    truth = events[f"target_{target}"]
    median, low, high = (events[f"prediction_{target}{end}"] for end in ("", "_low", "_high"))
    line = f"ours {(median - truth).abs().mean():.4g} in {found.seconds:.0f} s"
    line += f", coverage {truth.between(low, high).mean():.3f}"
    if "log_median" in events:
        best = (np.exp(events.log_median) - truth).abs().mean()
        pulls = [(np.log(each) - events.log_median) / events.width for each in (low, median, high)]
        found_at = ", ".join(f"{each.mean():.2f} ± {each.std():.2f}" for each in pulls)
        line += f", the true median {best:.4g}, quantiles at {found_at} standard deviations"
    return line


def main() -> None:
    for name, folder, overrides in chosen_cases("benchmarks.regression", __doc__, CASES):
        found = evaluated(folder, overrides)
        target = next(c for c in found.events if c.startswith("target_")).removeprefix("target_")
        print(f"{name}, {len(found.events):,} events: {ours(found, target)}", flush=True)
        for loss in () if overrides else ("RMSE", "MAE"):
            error, seconds = catboost(found, target, loss)
            print(f"  CatBoost with {loss}: {error:.4g} in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
