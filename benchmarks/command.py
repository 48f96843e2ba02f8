"""Whole commands as users type them, from the start of Python to the last output."""

import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import psutil

from benchmarks.harness import load_page_cache

ROOT = Path(__file__).parent.parent
COUNTS = (500_000, 300_000, 150_000, 50_000)
_COMPILED = "tfpipe.events.models.job, tfpipe.events.histograms.kernels"
FEATURES = [f"x{index}" for index in range(40)]


class Command(NamedTuple):
    """`check` raises unless the folder `store` holds the work asked for.

    The store is empty at first, or a copy of the folder that the command `starts_from`.
    """

    name: str
    arguments: list[str]
    check: Callable[[Path], None]
    files: int = 1
    environment: tuple[tuple[str, str], ...] = ()
    starts_from: str | None = None


def law(task: str, config: str = "tfpipe.yaml") -> list[str]:
    return ["-m", "law", "run", f"tfpipe.tasks.{task}", "--version", "v1", "--config", config]


def unpacked_release(commit: str, folder: Path) -> Path | None:
    """A folder to put on the `PYTHONPATH`, if the git history has that commit."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    release = folder / "release"
    release.mkdir()
    subprocess.run(["tar", "x"], cwd=release, input=archive.stdout, check=True)
    (release / "tasks").rename(release / "tfpipe/tasks")
    return release


def trained(folds: int, loss_below: float) -> Callable[[Path], None]:
    def check(store: Path) -> None:
        histories = [json.loads(path.read_text()) for path in store.rglob("history.json")]
        assert len(histories) == len(list(store.rglob("model.keras"))) == folds
        assert all(history["loss"][-1] < loss_below for history in histories), histories

    return check


def write_job(folder: Path, scale: int) -> None:
    """Four synthetic processes that differ a little in the mean of each feature."""
    first = 0
    for index, count in enumerate(count * scale for count in COUNTS):
        rng = np.random.default_rng(index)
        with h5py.File(folder / f"p{index}.h5", "w") as file:
            for name, mean in zip(FEATURES, rng.normal(0, 0.2, len(FEATURES)), strict=True):
                file[name] = rng.standard_normal(count, np.float32) + np.float32(mean)
            file["weight"] = rng.uniform(0.5, 1.5, count).astype(np.float32)
            file["event"] = np.arange(first, first := first + count)
    processes = [{"name": f"p{index}", "files": f"p{index}.h5"} for index in range(len(COUNTS))]
    config = {
        "data": {
            "processes": processes,
            "features": FEATURES,
            "weight": "weight",
            "event_id": "event",
        },
        "model": {"layers": [64, 64], "batch_norm": True, "dropout": 0.1},
        "training": {"batch_size": 1024, "epochs": 4, "folds": 3},
    }
    (folder / "tfpipe.yaml").write_text(json.dumps(config))


def job(folder: Path, scale: int) -> Iterator[tuple[str, list[Command]]]:
    write_job(folder, scale)
    by_hand = [str(ROOT / "benchmarks/by_hand.py"), "tfpipe.yaml", "store"]
    check = trained(3, 1)
    yield (
        f"{scale}M events, 3 folds",
        [
            Command("law run TrainModel", law("TrainModel"), check),
            Command("per-process tf.data and fit, by hand", by_hand, check),
        ],
    )


BY_AWKWARD = """
import os, h5py, numpy, uproot
from nanoaod import BRANCHES, calculate
blocks = uproot.iterate("nanoAOD_synthetic.root:Events", BRANCHES, step_size=200_000)
pieces = [calculate(block, numpy.float32) for block in blocks]
os.mkdir("store")
with h5py.File("store/events.h5", "w") as file:
    file.update({name: numpy.concatenate([p[name] for p in pieces]) for name in pieces[0]})
"""


def nanoaod(folder: Path, scale: int) -> Iterator[tuple[str, list[Command]]]:
    """The example on one process, against the calculation that the tests compare it with."""
    sys.path.append(str(ROOT / "tests"))
    from nanoaod import write_nanoaod

    write_nanoaod(folder / "nanoAOD_synthetic.root", 10**6 * scale)
    write_nanoaod(folder / "few.root", 100)
    processes = [{"name": "all", "files": "nanoAOD_*.root"}, {"name": "few", "files": "few.root"}]
    data = {"processes": processes, "weight": "genWeight"}
    config = {"extends": str(ROOT / "examples/nanoaod.yaml"), "data": data}
    (folder / "tfpipe.yaml").write_text(json.dumps(config))
    selected: set[int] = set()

    def check(store: Path) -> None:
        with h5py.File(max(store.rglob("*.h5"), key=os.path.getsize)) as file:
            selected.add(len(file["features"]))
        assert len(selected) == 1, selected

    by_hand = Command("awkward and vector, by hand", ["-c", BY_AWKWARD], check)
    by_hand = by_hand._replace(environment=(("PYTHONPATH", str(ROOT / "tests")),))
    yield (
        f"NanoAOD, {scale}M events",
        [Command("law run Preprocess", law("Preprocess"), check), by_hand],
    )


def many_files(folder: Path, scale: int) -> Iterator[tuple[str, list[Command]]]:
    def command(count: int) -> Command:
        for process in "ab":
            (inputs := folder / f"{process}{count}").mkdir()
            for index in range(count // 2):
                with h5py.File(inputs / f"{index}.h5", "w") as file:
                    file["x"] = np.arange(20.0)
        processes = [{"name": process, "files": f"{process}{count}"} for process in "ab"]
        config = folder / f"{count}.yaml"
        config.write_text(json.dumps({"data": {"processes": processes, "features": ["x"]}}))

        def check(store: Path) -> None:
            assert len(list(store.rglob("*.h5"))) == count

        return Command(f"{count:,} files", law("Preprocess", config.name), check, count)

    yield "law run Preprocess", [command(2000 * scale), command(200)]


def _private_memory(process: psutil.Process) -> int:
    """Of a process and its children, with shared pages counted once and the page cache not."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(OSError, IndexError):
                text = Path(f"/proc/{member.pid}/smaps_rollup").read_text()
                total += int(text.split("Pss_Anon:")[1].split()[0]) * 1024
    return total


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _run_once(command: Command, folder: Path) -> tuple[float, float, int]:
    shutil.rmtree(folder / "store", ignore_errors=True)
    if command.starts_from:
        shutil.copytree(folder / command.starts_from, folder / "store")
    load_page_cache(folder)
    environment = os.environ | {"TFPIPE_STORE": "store"} | dict(command.environment)
    memory = 0
    cpu = _cpu_seconds()
    started = time.perf_counter()
    with (folder / "log.txt").open("w") as log:
        arguments = [sys.executable, *command.arguments]
        process = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=log, stderr=log)
        while process.returncode is None:
            memory = max(memory, _private_memory(psutil.Process(process.pid)))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
    seconds = time.perf_counter() - started
    assert process.returncode == 0, (folder / "log.txt").read_text()
    command.check(folder / "store")
    return seconds, _cpu_seconds() - cpu, memory


def measure(case: tuple[str, list[Command]], rounds: int, folder: Path) -> list[dict[str, Any]]:
    """Run the commands alternately, each in a new store; return a row of medians for each."""
    # Compiling is paid once per install, like Python's own.
    subprocess.run([sys.executable, "-c", f"import {_COMPILED}"], check=True)
    title, commands = case
    runs = [[_run_once(command, folder) for command in commands] for _ in range(rounds)]
    rows = []
    for command, results in zip(commands, zip(*runs, strict=True), strict=True):
        seconds, cpu, memory = zip(*results, strict=True)
        rows.append(
            {
                "scenario": title,
                "name": command.name,
                "seconds": statistics.median(seconds),
                "lowest": min(seconds),
                "highest": max(seconds),
                "cpu": statistics.median(cpu),
                "files": command.files,
                "memory": statistics.median(memory),
            }
        )
    return rows
