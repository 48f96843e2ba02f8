"""A hundred kills at seeded random points of all tasks, against an undisturbed run."""

import json
import os
import signal
import subprocess
import time

import keras
import numpy as np
import pandas as pd
import pytest
from analyses import finish, law, outputs, start_law, write_analysis

KILLS = {
    "Preprocess": 10,
    "TrainModel": 30,
    "EvaluateModel": 12,
    "Histograms": 8,
    "Sensitivity": 6,
    "Report": 10,
    "ExportModel": 12,
    "Predict": 12,
}


def results(version):
    def path(task, name):
        return outputs(task, version) / name

    models = (path("TrainModel", "fold_1/model.keras"), path("ExportModel", "model.keras"))
    return {
        "weights": [
            w.tolist() for one in models for w in keras.models.load_model(one).get_weights()
        ],
        "history": path("TrainModel", "fold_0/history.json").read_text(),
        "scores": pd.read_parquet(path("EvaluateModel", "scores.parquet")).to_json(
            double_precision=15
        ),
        "predictions": pd.read_parquet(path("Predict", "signal.parquet")).to_json(
            double_precision=15
        ),
        "limit": json.loads(path("Sensitivity", "sensitivity.json").read_text())["limit"],
        "plots": {plot.name: plot.read_bytes() for plot in path("Report", "plots").glob("*.png")},
    }


def kill_after(task, seconds, number):
    """Whether the task was still running. One that has finished starts over."""
    process = start_law(task, start_new_session=True)
    try:
        process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, number)  # its own session
        process.communicate()
        return True
    assert process.returncode == 0, finish(process)
    law(task, "--remove-output", "0,a")
    return False


@pytest.mark.soak
def test_a_hundred_kills_change_no_output(project, monkeypatch):
    training = {"epochs": 4, "steps_per_epoch": 400, "checkpoint_every": 100}
    config = write_analysis(project, model={"layers": [8], "dropout": 0.2}, training=training)
    config.write_text(config.read_text() + "analysis: {signal: signal}\n")
    rng, seconds = np.random.default_rng(0), {}
    for task in KILLS:
        started = time.monotonic()
        law(task)
        seconds[task] = time.monotonic() - started
    calm = results("v1")

    monkeypatch.setenv("TFPIPE_STORE", str(project / "troubled"))
    for task, left in KILLS.items():
        while left:
            number = rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
            left -= kill_after(task, rng.uniform(0.3, 1) * seconds[task], number)
        law(task)
    assert results("v1") == calm
