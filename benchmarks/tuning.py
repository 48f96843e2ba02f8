"""How much a search flatters the held-out figures, on small synthetic samples of known origin."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import sem
from sklearn.metrics import roc_auc_score

import tfpipe
from benchmarks.command import law
from benchmarks.versions import write_columns

FRESH_EVENTS = 50_000
CLASSES = {"background": 0, "signal": 1}


def drawn(random: np.random.Generator, count: int, is_signal: int, first: int) -> dict[str, Any]:
    x = random.normal(size=(count, 10))
    x[:, 0] += 0.7 * is_signal
    x[:, 1] *= 1 + 0.4 * is_signal
    x[:, 2] += 0.4 * is_signal * x[:, 3]
    return {"x": x, "event": first + 2 * np.arange(count) + is_signal}


def run(task: str, folder: Path, *options: str) -> None:
    done = subprocess.run(
        [sys.executable, *law(task), *options], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def aucs(version: Path, fresh: dict[str, dict[str, Any]]) -> tuple[float, float]:
    """The held-out AUC that a version reports, and that of the same models on new events."""
    scores = pd.read_parquet(version / "EvaluateModel/scores.parquet")
    loaded = tfpipe.load(version)
    new = np.concatenate([loaded.predict(fresh[name]).score_signal for name in CLASSES])
    return (
        roc_auc_score(scores.process == "signal", scores.score_signal),
        roc_auc_score(np.repeat(list(CLASSES.values()), FRESH_EVENTS), new),
    )


def experiment(folder: Path, seed: int, events: int, trials: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    processes = [
        {
            "name": name,
            "files": write_columns(folder / f"{name}.h5", drawn(random, events // 2, k, 0)),
        }
        for name, k in CLASSES.items()
    ]
    config = {
        "data": {"processes": processes, "features": "x", "event_id": "event"},
        "training": {"seed": seed},
        "tune": {"trials": trials},
    }
    (folder / "tfpipe.yaml").write_text(json.dumps(config))
    os.environ["TFPIPE_STORE"] = str(store := folder / "store")
    run("Tune", folder)
    run("EvaluateModel", folder)
    run("EvaluateModel", folder, "--version", "best", "--config", str(store / "v1/Tune/best.yaml"))
    fresh = {name: drawn(random, FRESH_EVENTS, k, 10**9) for name, k in CLASSES.items()}
    (plain, plain_fresh), (tuned, tuned_fresh) = (aucs(store / v, fresh) for v in ("v1", "best"))
    search = json.loads((store / "v1/Tune/tune.json").read_text())
    losses = [trial["loss"] for trial in search["trials"]]
    return {
        "gain in validation loss, in the search": losses[0] - losses[search["best"]],
        "the same in the repeats": search["gain"],
        "called a gain": float(search["beats_the_config"]),
        "gain in AUC, held out": tuned - plain,
        "gain in AUC, on new events": tuned_fresh - plain_fresh,
        "bias of the held-out AUC": (tuned - plain) - (tuned_fresh - plain_fresh),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--experiments", type=int, default=8)
    parser.add_argument("--events", type=int, default=1000)
    parser.add_argument("--trials", type=int, default=20)
    arguments = parser.parse_args()
    rows = []
    for seed in range(arguments.experiments):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(experiment(Path(folder), seed, arguments.events, arguments.trials))
        print(seed, *(f"{value:.4f}" for value in rows[-1].values()), flush=True)
    for name, values in pd.DataFrame(rows).items():
        print(f"{name}: {values.mean():.4f} ± {sem(values):.4f}")


if __name__ == "__main__":
    main()
