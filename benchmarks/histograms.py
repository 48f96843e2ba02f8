"""`law run Histograms` with 30 shifts of an input, against filling the same histograms by hand."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import uproot

from benchmarks.command import ROOT, Command, law

FLAT = [f"x{index}" for index in range(12)]
EVENTS_PER_FILE = 250_000
SYSTEMATICS = 15


def write_events(path: Path, seed: int, count: int, shift: float) -> None:
    """Synthetic events, with a list of jets each."""
    rng = np.random.default_rng(seed)
    with uproot.recreate(path) as file:
        for first in range(0, count, 50_000):
            size = min(50_000, count - first)
            jets = rng.poisson(3, size)
            block = {name: rng.normal(shift, 1, size).astype(np.float32) for name in FLAT}
            block |= {
                "met": rng.exponential(80 + 100 * shift, size).astype(np.float32),
                "Jet_pt": ak.unflatten(20 + rng.exponential(50, jets.sum()).astype("f4"), jets),
                "weight": rng.uniform(0.5, 1.5, size).astype(np.float32),
                "event": seed * count + first + np.arange(size),
            }
            if not first:
                file.mktree("Events", {name: ak.Array(v).type.content for name, v in block.items()})
            file["Events"].extend(block)


def write_study(folder: Path, scale: int) -> None:
    for seed, name in enumerate(("signal_0", "background_0", "background_1", "background_2")):
        write_events(folder / f"{name}.root", seed, EVENTS_PER_FILE * scale, 0.3 * (seed == 0))
    sizes = {f"met{k}": 0.01 * (k + 1) for k in range(SYSTEMATICS)}
    sides = {"Up": 1, "Down": -1}
    factors = {
        name + side: 1 + sign * sizes[name] for name in sizes for side, sign in sides.items()
    }
    systematics = {
        name: {side.lower(): {"met": f"met * {factors[name + side]}"} for side in sides}
        for name in sizes
    }
    config = {
        "data": {
            "processes": [{"name": n, "files": f"{n}_*.root"} for n in ("signal", "background")],
            "define": {"ht": "sum(Jet_pt[Jet_pt > 30])", "jets": "count(Jet_pt > 30)"},
            "selection": "met > 20",
            "features": ["met", "ht", "jets", *FLAT],
            "weight": "weight",
            "event_id": "event",
        },
        "training": {"epochs": 1, "steps_per_epoch": 100},
        "analysis": {"signal": "signal", "systematics": systematics},
    }
    (folder / "tfpipe.yaml").write_text(json.dumps(config))
    (folder / "factors.json").write_text(json.dumps(factors))


def shifts(folder: Path, scale: int) -> Iterator[tuple[str, list[Command]]]:
    """All start from a trained version. The way by hand is also given the export and the bins."""
    write_study(folder, scale)

    def prepare(task: str) -> None:
        environment = os.environ | {"TFPIPE_STORE": "store"}
        line = [sys.executable, *law(task)]
        subprocess.run(line, cwd=folder, env=environment, check=True, capture_output=True)

    prepare("TrainModel")
    shutil.copytree(folder / "store", folder / "trained")
    prepare("Binning")
    prepare("ExportModel")
    (folder / "store/v1/ExportModel").rename(folder / "export")
    axes = json.loads((folder / "store/v1/Binning/binning.json").read_text())["axes"]
    bins = [(axis["variable"], axis["edges"]) for axis in axes if axis["use"] != "yield"]
    (folder / "bins.json").write_text(json.dumps(bins))
    ours: dict[tuple[int, str, str], np.ndarray] = {}

    def keep(store: Path) -> None:
        table = pd.read_parquet(store / "v1/Histograms/histograms.parquet").query("use != 'yield'")
        for (process, variation), rows in table.groupby(["process", "variation"]):
            ours.update({(i, process, variation): v for i, v in enumerate(rows.sum_weights)})
        assert len(ours) == len(bins) * 2 * (2 * SYSTEMATICS + 1)

    def check(store: Path) -> None:
        """A few events lie so near to an edge that rounding moves them."""
        filled = pickle.loads((store / "histograms.pickle").read_bytes())
        assert filled.keys() == ours.keys()
        for key, histogram in filled.items():
            below, *values, above = histogram.values(flow=True)
            values = np.array(values)
            values[[0, -1]] += below, above
            np.testing.assert_allclose(values, ours[key], atol=15 * scale, err_msg=str(key))

    script = [str(ROOT / "benchmarks/histograms_by_hand.py"), "export"]
    yield (
        f"{scale}M events, {2 * SYSTEMATICS} shifts",
        [
            Command("law run Histograms", law("Histograms"), keep, starts_from="trained"),
            Command("awkward, model.onnx and hist, by hand", script, check),
        ],
    )
