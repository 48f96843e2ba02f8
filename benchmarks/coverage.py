"""Whether `Fit` is unbiased and its intervals cover, with new events and a new training each time.

Each experiment simulates three synthetic processes, and draws collisions from the same densities
with other yields. It then trains a classifier, and fits its score in a region for each class.
"""

import argparse
import json
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import luigi
import numpy as np
import pandas as pd
from tfpipe.tasks import Fit

from tfpipe.base import runtime

MEANS = {"sig": [1.2, 0.6, 0], "near": [0, 0, 0], "far": [0, 1, 1.5]}
YIELDS = {"sig": 150, "near": 2000, "far": 1000}
SIMULATED = {"sig": 4000, "near": 12_000, "far": 6000}
TRUTH = {"mu": 1.5, "near_norm": 1.2, "far_norm": 0.8}
FACTORS = dict(zip(MEANS, TRUTH.values(), strict=True))
EFFICIENCY = 1.05
FORK = multiprocessing.get_context("fork")

CONFIG = {
    "data": {
        "processes": [
            *({"name": name, "files": f"{name}.parquet"} for name in MEANS),
            {"name": "data", "files": "data.parquet", "role": "data"},
        ],
        "features": ["x", "y", "z"],
        "weight": "w",
        "event_id": "event",
    },
    "model": {"layers": [32]},
    "training": {"folds": 2, "epochs": 4, "batch_size": 128, "learning_rate": 0.01},
    "analysis": {
        "signal": "sig",
        "blind": False,
        "regions": {
            "sr": {"selection": 'node == "sig"', "bins": 6},
            "near": {"selection": 'node == "near"', "bins": 3},
            "far": {"selection": 'node == "far"', "bins": 3},
        },
        "systematics": {
            "efficiency": {"norm": EFFICIENCY, "processes": "sig"},
            "near_norm": {"norm": "free", "processes": "near"},
            "far_norm": {"norm": "free", "processes": "far"},
        },
    },
    "plots": {"inputs": False},
}


def write_experiment(seed: int) -> None:
    rng = np.random.default_rng(seed)

    def events(name: str, count: int) -> pd.DataFrame:
        table = pd.DataFrame(rng.normal(MEANS[name], 1, (count, 3)), columns=["x", "y", "z"])
        return table.assign(event=rng.integers(2**62, size=count))

    collisions = []
    for name, expected in YIELDS.items():
        simulated = events(name, rng.poisson(SIMULATED[name]))
        simulated.assign(w=expected / SIMULATED[name]).to_parquet(f"{name}.parquet")
        efficiency = EFFICIENCY ** rng.normal() if name == "sig" else 1
        collisions.append(events(name, rng.poisson(expected * FACTORS[name] * efficiency)))
    pd.concat(collisions).to_parquet("data.parquet")
    training = CONFIG["training"] | {"seed": seed}
    Path("tfpipe.yaml").write_text(json.dumps(CONFIG | {"training": training}))


def run_tasks(seed: int, folder: str) -> None:
    """The figures are left out, since they would take longer than all the rest."""
    os.chdir(folder)
    os.environ["TFPIPE_STORE"] = "store"
    write_experiment(seed)
    no_page = mock.patch("tfpipe.events.statistics.fit.write_fit_page")
    with open("log", "w") as log, no_page, redirect_stdout(log), redirect_stderr(log):
        luigi.build([Fit(version="v1")], local_scheduler=True)


def experiment(seed: int) -> dict:
    """Each has a process of its own, in which TensorFlow starts anew."""
    with tempfile.TemporaryDirectory() as folder:
        process = FORK.Process(target=run_tasks, args=(seed, folder))
        process.start()
        process.join()
        result = Path(folder, "store/v1/Fit/fit.json")
        if not result.exists():
            raise RuntimeError(f"Experiment {seed} failed:\n{Path(folder, 'log').read_text()}")
        return json.loads(result.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("--experiments", type=int, default=300)
    count = parser.parse_args().experiments
    runtime.import_tensorflow("tfpipe.training.fold", "tfpipe.events.statistics.fit")
    fits = []
    with ProcessPoolExecutor(mp_context=FORK) as pool:
        for fit in pool.map(experiment, range(count)):
            fits.append(fit)
            print(f"{len(fits)} of {count}", end="\r", file=sys.stderr)
    print("| Parameter | True | Mean | Spread | Mean error | Intervals that cover |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, truth in TRUTH.items():
        values, errors = np.transpose([list(fit["parameters"][name].values()) for fit in fits])
        lows = values - errors
        highs = values + errors
        if name == "mu":
            lows, highs = np.transpose([fit["interval"] for fit in fits])
        share = np.mean((lows <= truth) & (truth <= highs))
        print(
            f"| `{name}` | {truth} | {values.mean():.3f} ± {values.std() / count**0.5:.3f} "
            f"| {values.std():.3f} | {errors.mean():.3f} "
            f"| {100 * share:.1f}% ± {100 * (share * (1 - share) / count) ** 0.5:.1f}% |"
        )


if __name__ == "__main__":
    main()
