"""Training a version with `law run`, for the benchmarks that judge what it has learnt."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import pandas as pd

import tfpipe
from benchmarks.command import law


class Evaluated(NamedTuple):
    """`events` has the held-out outputs beside the `inputs`, and also the events without any."""

    events: pd.DataFrame
    inputs: list[str]
    seconds: float


def write_columns(path: Path, columns: Mapping[str, Any]) -> str:
    with h5py.File(path, "w") as file:
        file.update(columns)
    return path.name


def evaluated(folder: Path, overrides: str = "") -> Evaluated:
    """Of the `tfpipe.yaml` in a folder."""
    store = Path(tempfile.mkdtemp(dir=folder))
    os.environ["TFPIPE_STORE"] = str(store)
    command = [sys.executable, *law("EvaluateModel"), *(["--set", overrides] if overrides else [])]
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    seconds = time.perf_counter() - started
    inputs = json.loads((store / "v1/TrainModel/fold_0/inputs.json").read_text())["inputs"]
    events = tfpipe.load(store / "v1").events()
    scores = pd.read_parquet(store / "v1/EvaluateModel/scores.parquet")
    keys = ["process", "event_id"]
    outputs = scores[[*keys, *scores.columns.difference(events.columns)]]
    return Evaluated(events.merge(outputs, how="left", on=keys), inputs, seconds)


def chosen_cases(
    program: str, description: str | None, cases: Mapping[str, Callable[[Path], Any]]
) -> Iterator[tuple[str, Path, str]]:
    """Yield the name, a folder with the config, and the overrides of each that the user names."""
    parser = argparse.ArgumentParser(prog=f"python -m {program}", description=description)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(cases)}")
    parser.add_argument("--set", default="", help="settings to replace, as for law run")
    arguments = parser.parse_args()
    for name in arguments.names or cases:
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place)
            (folder / "tfpipe.yaml").write_text(json.dumps(cases[name](folder)))
            yield name, folder, arguments.set
