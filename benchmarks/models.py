"""What the models achieve: each through `law run`, beside boosted trees on the same folds."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import tfpipe
from benchmarks.command import ROOT, law, write_job

PUBLIC = Path(os.environ.get("TFPIPE_DATA", "")).absolute()


def write_classes(
    folder: Path, events: int, draw: Callable[..., tuple[Any, dict[str, Any]]]
) -> Any:
    """`draw(rng, count)` gives each event's log-odds of being signal, and its columns."""
    rng = np.random.default_rng(0)
    pieces = []
    for start in range(0, events, 10**6):
        odds, columns = draw(rng, min(10**6, events - start))
        pieces.append({"signal": rng.logistic(size=len(odds)) < odds, **columns})
    is_signal = np.concatenate([piece.pop("signal") for piece in pieces])
    for name, rows in (("signal", is_signal), ("background", ~is_signal)):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            for key in pieces[0]:
                file[key] = np.concatenate([piece[key] for piece in pieces], dtype="f4")[rows]
    return [{"name": name, "files": f"{name}.h5"} for name in ("signal", "background")]


def _objects(rng: np.random.Generator, count: int, slots: int) -> dict[str, Any]:
    shape = (count, slots)
    angles = {"eta": rng.normal(0, 1.2, shape), "phi": rng.uniform(-np.pi, np.pi, shape)}
    return {"pt": 20 + rng.exponential(40, shape), **angles}


def synthetic(events: int, folder: Path) -> dict[str, Any]:
    """Four objects, with a resonance in two of them, a threshold and an angular correlation."""

    def draw(rng: np.random.Generator, count: int) -> tuple[Any, dict[str, Any]]:
        columns = _objects(rng, count, 4)
        pt, eta, phi = (values.T for values in columns.values())
        mass = np.sqrt(2 * pt[0] * pt[1] * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))
        odds = 3 / (1 + ((mass - 91) / 15) ** 2) + (pt[2] > 70) + np.cos(phi[2] - phi[3]) - 1.2
        return odds, columns

    data = {"processes": write_classes(folder, events, draw), "features": ["pt", "eta", "phi"]}
    return {"data": data, "training": {"folds": 5 if events < 10**5 else 1}}


def pairs(folder: Path) -> dict[str, Any]:
    """Eight objects in no order. A signal has a pair that is close in eta and phi."""

    def draw(rng: np.random.Generator, count: int) -> tuple[Any, dict[str, Any]]:
        columns = _objects(rng, count, 8)
        one, other = np.triu_indices(8, 1)
        eta, phi = (columns[name][:, one] - columns[name][:, other] for name in ("eta", "phi"))
        return 20 * (0.45 - np.hypot(eta, np.arccos(np.cos(phi))).min(axis=1)), columns

    objects = {"jets": {"fields": ["pt", "eta", "phi"], "max": 8}}
    data = {"processes": write_classes(folder, 40_000, draw), "objects": objects}
    return {"data": data, "training": {"folds": 2}}


def higgs(folder: Path) -> dict[str, Any]:
    path = str(PUBLIC / "higgs/Higgs_data.root")
    processes = [{"name": name, "files": path, "group": f"{name}_tree"} for name in ("sig", "bkg")]
    return {"data": {"processes": processes, "features": ["*"]}}


def dalitz(folder: Path) -> dict[str, Any]:
    path = str(PUBLIC / "dalitz/dalitzdata.root")
    processes = [{"name": f"c{k}", "files": path, "selection": f"labels == {k}"} for k in (1, 0)]
    return {"data": {"processes": processes, "features": ["Y1", "Y2", "Y3"]}}


def million(folder: Path) -> dict[str, Any]:
    """The events of the benchmark `job`: four classes that a plane separates best."""
    write_job(folder, 1)
    return {"data": json.loads((folder / "tfpipe.yaml").read_text())["data"]}


def example(name: str, files: str, folder: Path, **settings: Any) -> dict[str, Any]:
    for path in (PUBLIC / files).iterdir():
        (folder / path.name).symlink_to(path)
    (folder / "base.yaml").write_text((ROOT / f"examples/{name}.yaml").read_text())
    return {"extends": "base.yaml", **settings}


WITHOUT_MASS = {"features": ["Higgs_pt", "Z*", "theta*", "Phi*"]}
CASES = {
    "higgs": higgs,
    "four_leptons": partial(example, "four_leptons", "four_leptons", data=WITHOUT_MASS),
    "atlas": partial(example, "atlas_dark_matter", "atlas_dark_matter"),
    "cms": partial(example, "cms_tutorial", "cms_tutorial"),
    "dalitz": dalitz,
    "pairs": pairs,
    "million": million,
    **{f"synthetic_{n}": partial(synthetic, n) for n in (2000, 200_000, 20_000_000)},
}
WITH_OBJECTS = ("cms", "pairs")
# CatBoost would take hours on these.
LARGE = ("million", "synthetic_20000000")


def mix_weights(events: pd.DataFrame, weights: pd.Series) -> Any:
    """Equal classes, and equal processes within each."""
    totals = weights.groupby(events.process).transform("sum")
    return (weights / totals / events.groupby("class").process.transform("nunique")).to_numpy()


def mean_auc(events: pd.DataFrame, scores: dict[str, Any]) -> float:
    """scikit-learn takes no negative weight, so those count as 0 for every contender."""
    weights = mix_weights(events, events.weight.clip(lower=0))
    aucs = [
        roc_auc_score(events["class"] == k, v, sample_weight=weights) for k, v in scores.items()
    ]
    return float(np.mean(aucs))


def seconds_of(arguments: list[str], folder: Path) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def network(folder: Path, type_: str) -> tuple[float, float]:
    command = [*law("EvaluateModel"), "--version", type_, "--set", f"model.type={type_}"]
    seconds = seconds_of(command, folder)
    results = folder / "store" / type_ / "EvaluateModel"
    classes = json.loads((results / "metrics.json").read_text())["classes"]
    events = pd.read_parquet(results / "scores.parquet", filters=[("class", "in", classes)])
    return mean_auc(events, {name: events[f"score_{name}"] for name in classes}), seconds


def trees(folder: Path, library: str) -> tuple[float, float]:
    """They are handed the ensemble's inputs, weights and folds, as arrays in one file."""
    version = tfpipe.load(folder / "store/ensemble")
    inputs = json.loads((version.folder / "TrainModel/fold_0/inputs.json").read_text())["inputs"]
    events = version.events().query("process != 'data'")
    truth, classes = events["class"].factorize()
    np.savez(
        folder / "events.npz",
        features=events[inputs].to_numpy(),
        truth=truth,
        weights=mix_weights(events, events.weight.clip(lower=0)),
        folds=events.fold.to_numpy(),
    )
    script = str(ROOT / "benchmarks/trees.py")
    seconds = seconds_of([script, library, "events.npz", "scores.npy"], folder)
    held_out = (events.fold >= 0).to_numpy()
    scores = np.load(folder / "scores.npy")[held_out]
    return mean_auc(events[held_out], dict(zip(classes, scores.T, strict=True))), seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(CASES)}")
    for name in parser.parse_args().names or CASES:
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place)
            os.environ["TFPIPE_STORE"] = str(folder / "store")
            (folder / "tfpipe.yaml").write_text(json.dumps(CASES[name](folder=folder)))
            types = ("ensemble", "attention") if name in WITH_OBJECTS else ("ensemble",)
            results = {type_: network(folder, type_) for type_ in types}
            libraries = ("lightgbm",) if name in LARGE else ("catboost", "lightgbm")
            results |= {library: trees(folder, library) for library in libraries}
        figures = (f"{who} {auc:.4f} in {seconds:.1f} s" for who, (auc, seconds) in results.items())
        print(f"{name}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
