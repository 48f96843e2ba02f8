"""Small synthetic analyses, and the commands that users run on them."""

import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import yaml

from tfpipe.workflow.opening import open_configured

ROOT = Path(__file__).parent.parent


def write_analysis(folder, data=None, model=None, training=None, separation=1.5, rows=(600, 300)):
    """Two processes that differ in the mean of x. Returns the path of the config."""
    for index, (name, count) in enumerate(zip(("signal", "background"), rows, strict=True)):
        rng = np.random.default_rng(index)
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["x"] = 100 + 5 * rng.normal(index * separation, 1, count)
            file["y"] = rng.normal(size=(count, 3)).astype(np.float32)
            file["w"] = np.where(rng.random(count) < 0.1, -1, 1) * rng.uniform(1, 3, count)
            file["event"] = index * 10**6 + np.arange(count)
    processes = [{"name": name, "files": f"{name}.h5"} for name in ("signal", "background")]
    config = {
        "kind": "events",
        "data": {"features": ["x", "y"], "weight": "w", "event_id": "event", "processes": processes}
        | (data or {}),
        "model": model or {"layers": [8]},
        "training": {"batch_size": 64, "epochs": 3, "folds": 2, "learning_rate": 0.02}
        | (training or {}),
    }
    (folder / "tfpipe.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return folder / "tfpipe.yaml"


def preprocessed(config="tfpipe.yaml", version="v1", data_dir=None, overrides=None):
    """The version of a config, with all its files preprocessed in this process."""
    opened = open_configured(version, Path(config).absolute(), data_dir, overrides)
    for part in opened.parts:
        opened.shared.make(part)
    return opened


def start_law(task, *arguments, env=None, python=sys.executable, **options):
    task = task if "." in task else f"tfpipe.tasks.{task}"
    command = [python, "-m", "law", "run", task, "--version", "v1"]
    return subprocess.Popen(
        [*command, *map(str, arguments)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, succeeds=True, timeout=600):
    try:
        output = process.communicate(timeout=timeout)[0]
    finally:
        process.kill()
    assert (process.returncode == 0) == succeeds, output
    return output


def law(task, *arguments, succeeds=True, **options):
    return finish(start_law(task, *arguments, **options), succeeds)


def wait_for(condition, process=None, timeout=240):
    deadline = time.monotonic() + timeout
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.002)


def outputs(task="TrainModel", version="v1"):
    return Path(os.environ["TFPIPE_STORE"]) / version / task


def command(*arguments, succeeds=True):
    """`tfpipe ...`"""
    line = [Path(sys.executable).with_name("tfpipe"), *map(str, arguments)]
    process = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return finish(process, succeeds)
