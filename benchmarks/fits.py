"""`law run Sensitivity` with many processes, and `law run Fit` against cabinetry."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.command import Command, law, unpacked_release

RELEASE = "624a475"
# cabinetry would take hours to rank all parameters, so it is given this many.
RANKED_BY_CABINETRY = 3

BY_CABINETRY = f"""
import json, cabinetry
model, data = cabinetry.model_utils.model_and_data(json.load(open("workspace.json")))
best = cabinetry.fit.fit(model, data)
mu = model.config.poi_index
impacts = {{}}
for name in [f"tilt{{k}}" for k in range({RANKED_BY_CABINETRY})]:
    place = best.labels.index(name)
    fixed = model.config.suggested_fixed()
    fixed[place] = True
    impacts[name] = []
    for step in (-1, 1, -best.uncertainty[place], best.uncertainty[place]):
        start = model.config.suggested_init()
        start[place] = best.bestfit[place] + step
        held = cabinetry.fit.fit(model, data, init_pars=start, fix_pars=fixed)
        impacts[name].append(held.bestfit[mu] - best.bestfit[mu])
found = {{"value": best.bestfit[mu], "error": best.uncertainty[mu], "impacts": impacts}}
json.dump(found, open("store/cabinetry.json", "w"))
"""


def write_study(folder: Path, processes: int, systematics: int, **analysis: object) -> None:
    """Synthetic processes, each of whose weights every systematic tilts in its own way."""
    listed = []
    for index in range(processes):
        rng = np.random.default_rng(index)
        table = pd.DataFrame(rng.normal(0.7 * (index == 0), 1, (5000, 2)), columns=["x", "y"])
        table["region"] = rng.integers(10, size=len(table))
        table["w"] = 0.1 if index == 0 else 4 / processes
        table["event"] = index * len(table) + table.index
        for number in range(systematics):
            along = rng.normal(0, 0.02, 4)
            table[f"tilt{number}"] = np.exp(
                along[0] + table[["x", "y"]] @ along[1:3] + along[3] * np.cos(number * table.region)
            )
        table.to_parquet(folder / f"p{index}.parquet")
        class_ = "background" if index else "signal"
        listed.append({"name": f"p{index}", "files": f"p{index}.parquet", "class": class_})
    tilts = {
        f"tilt{number}": {"up": f"w * tilt{number}", "down": f"w / tilt{number}"}
        for number in range(systematics)
    }
    config = {
        "data": {"processes": listed, "features": ["x", "y"], "weight": "w", "event_id": "event"},
        "model": {"layers": [8]},
        "training": {"epochs": 1, "folds": 2},
        "analysis": {"signal": "signal", "systematics": tilts, **analysis},
    }
    (folder / "tfpipe.yaml").write_text(json.dumps(config))


def _prepare(folder: Path, task: str, environment: dict[str, str]) -> None:
    line = [sys.executable, *law(task)]
    environment = os.environ | {"TFPIPE_STORE": "store"} | environment
    subprocess.run(line, cwd=folder, env=environment, check=True, capture_output=True)


def sensitivity(folder: Path, scale: int) -> Iterator[tuple[str, list[Command]]]:
    """Both start from a version that the release has trained and evaluated."""
    release = unpacked_release(RELEASE, folder)
    if scale > 1 or release is None:
        print(f"Skipped: it has one size, and needs {RELEASE}", file=sys.stderr)
        return
    write_study(folder, processes=50, systematics=30)
    _prepare(folder, "EvaluateModel", {"PYTHONPATH": str(release)})
    shutil.copytree(folder / "store", folder / "evaluated")
    found = []

    def check(store: Path) -> None:
        result = json.loads((store / "v1/Sensitivity/sensitivity.json").read_text())
        assert len(result["impacts"]) == 31
        found.append([result["significance"], result["limit"]["expected"]])
        np.testing.assert_allclose(found[-1], found[0], rtol=1e-3)

    ours = Command("law run Sensitivity", law("Sensitivity"), check, starts_from="evaluated")
    released = ours._replace(
        name=f"the same at {RELEASE}", environment=(("PYTHONPATH", str(release)),)
    )
    yield "50 processes, 30 systematics", [ours, released]


def ranking(folder: Path, scale: int) -> Iterator[tuple[str, list[Command]]]:
    """`Fit` starts from the histograms, and cabinetry from the workspace."""
    regions = {
        f"r{index}": {"selection": f"region == {index}", "variable": "x", "bins": 4 * scale}
        for index in range(10)
    }
    write_study(folder, processes=5, systematics=50, regions=regions, blind=False)
    simulated = pd.concat(pd.read_parquet(folder / f"p{index}.parquet") for index in range(5))
    is_drawn = np.random.default_rng(0).random(len(simulated)) < simulated.w
    simulated[is_drawn].to_parquet(folder / "data.parquet")
    config = json.loads((folder / "tfpipe.yaml").read_text())
    config["data"]["processes"].append({"name": "data", "files": "data.parquet", "role": "data"})
    (folder / "tfpipe.yaml").write_text(json.dumps(config))
    _prepare(folder, "Sensitivity", {})
    shutil.copyfile(folder / "store/v1/Sensitivity/workspace.json", folder / "workspace.json")
    shutil.copytree(folder / "store", folder / "filled")
    ours = {}

    def keep(store: Path) -> None:
        ours.update(json.loads((store / "v1/Fit/fit.json").read_text()))
        assert len(ours["ranking"]) == 70

    def check(store: Path) -> None:
        theirs = json.loads((store / "cabinetry.json").read_text())
        strength = ours["parameters"]["mu"]
        tolerance = 0.05 * strength["error"]
        for key in strength:
            np.testing.assert_allclose(theirs[key], strength[key], atol=tolerance)
        impacts = {each["name"]: each["before"] + each["after"] for each in ours["ranking"]}
        for name, shifts in theirs["impacts"].items():
            np.testing.assert_allclose(shifts, impacts[name], atol=tolerance, err_msg=name)

    name = f"cabinetry's fit, and only {RANKED_BY_CABINETRY} parameters of its ranking"
    yield (
        "10 regions, 50 systematics",
        [
            Command("law run Fit", law("Fit"), keep, starts_from="filled"),
            Command(name, ["-c", BY_CABINETRY], check, starts_from="filled"),
        ],
    )
