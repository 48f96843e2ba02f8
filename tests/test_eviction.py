"""Killing real `law run` processes."""

import json
import os
import resource
import signal
import socket
from pathlib import Path

import keras
import numpy as np
import pytest
from analyses import finish, law, outputs, start_law, wait_for, write_analysis

LONG = {
    "folds": 1,
    "epochs": 6,
    "steps_per_epoch": 330,
    "checkpoint_every": 100,
    "reduce_lr_patience": 1,
}
NOISY_MODEL = {"layers": [16], "dropout": 0.2, "batch_norm": True}


def result(version="v1"):
    folder = outputs(version=version) / "fold_0"
    weights = keras.models.load_model(folder / "model.keras").get_weights()
    return json.loads((folder / "history.json").read_text()), np.concatenate(
        [own.ravel() for own in weights]
    )


def checkpointed(step=1):
    return lambda: any(
        int(path.stem[-15:]) >= step for path in outputs().glob("*.checkpoints/[!.]*.npz")
    )


def drafts(pattern):
    return lambda: list(Path(os.environ["TFPIPE_STORE"]).glob(pattern))


def interrupt(task, condition, *arguments, number=signal.SIGKILL):
    process = start_law(task, *arguments, start_new_session=True)
    try:
        wait_for(condition, process)
    finally:
        os.killpg(process.pid, number)  # its own session: the task and law's helper process
    return finish(process, succeeds=False)


def assert_same(one, other):
    assert one[0] == other[0]
    np.testing.assert_array_equal(one[1], other[1])


@pytest.mark.slow
def test_training_that_is_killed_twice_ends_like_an_undisturbed_one(project):
    model = {"type": "ensemble", "layers": [16], "members": 2}
    write_analysis(project, model=model, training=LONG)
    law("TrainModel", "--version", "calm")
    interrupt("TrainModel", checkpointed(400))
    assert not (outputs() / "fold_0").exists()
    saved = (
        interrupt("TrainModel", checkpointed(1100), number=signal.SIGTERM)
        .split("saved step ")[1]
        .split()[0]
    )
    assert f"Resuming at step {saved}" in law("TrainModel")
    assert_same(result(), result("calm"))
    assert not list(outputs().glob("*.checkpoints"))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["proteins", "fields", "embeddings", "multitask"])
def test_every_kind_trains_out_of_the_box_and_resumes(project, kind):
    (project / "tfpipe.yaml").write_text(
        f"kind: {kind}\ntraining: {{epochs: 3, steps_per_epoch: 50, checkpoint_every: 20}}"
    )
    law("TrainModel", "--version", "calm")
    interrupt("TrainModel", checkpointed(60))
    assert "Resuming at step" in law("TrainModel")
    assert_same(result(), result("calm"))
    assert result()[0]["val_loss"][-1] < result()[0]["val_loss"][0]


@pytest.mark.slow
def test_checkpoints_serve_other_replicas_but_no_other_config(project):
    config = write_analysis(project, training=LONG)
    interrupt("TrainModel", checkpointed())
    law("TrainModel", "--remove-output", "0,a")
    assert not checkpointed()()
    interrupt("TrainModel", checkpointed(400))
    assert "Resuming" in interrupt("TrainModel", checkpointed(800), "--replicas", 2)
    config.write_text(config.read_text().replace("epochs: 6", "epochs: 1"))
    assert "Resuming" not in law("TrainModel")


@pytest.mark.slow
def test_no_partial_output_counts_as_complete(project):
    write_analysis(
        project, training={"folds": 1, "epochs": 1, "steps_per_epoch": 5}, rows=(2_000_000, 300)
    )
    for task, pattern, final in [
        ("Preprocess", "shared/Preprocess/.signal*.draft-*", "shared/Preprocess/signal*"),
        ("TrainModel", "v1/TrainModel/.fold_0.draft-*", "v1/TrainModel/fold_0"),
        ("TrainModel", "v1/TrainModel/.fold_0.draft-*/history.json", "v1/TrainModel/fold_0"),
        ("ExportModel", "v1/.ExportModel.draft-*/model.keras", "v1/ExportModel"),
        ("ExportModel", "v1/.ExportModel.draft-*/saved_model", "v1/ExportModel"),
    ]:
        interrupt(task, drafts(pattern))
        assert not drafts(final)()
    assert "reproduces the held-out scores" in law("ExportModel")
    assert not drafts("**/*.draft-*")()


@pytest.mark.parametrize(
    ("task", "pattern"),
    [
        ("Preprocess", "shared/Preprocess/signal*"),
        pytest.param("TrainModel", "v1/TrainModel/fold_0", marks=pytest.mark.slow),
    ],
)
def test_a_failing_write_leaves_nothing(project, task, pattern):
    write_analysis(project, model={"layers": [200, 200]}, training={"folds": 1, "epochs": 1})
    limit = 2**14 if task == "Preprocess" else 2**17
    law(
        task,
        succeeds=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert not drafts(pattern)()
    law(task)
    assert drafts(pattern)()


@pytest.mark.slow
def test_two_runs_of_one_version_train_once(project):
    write_analysis(project, training=LONG)
    logs = [finish(process) for process in [start_law("TrainModel"), start_law("TrainModel")]]
    assert "".join(logs).count("epoch 1/6") == 1
    assert len(result()[0]["loss"]) == 6


def start_workers():
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        cluster = {"worker": [f"127.0.0.1:{own.getsockname()[1]}" for own in (one, other)]}
    configs = (
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        for index in range(2)
    )
    return [
        start_law("TrainModel", env={"TF_CONFIG": config}, start_new_session=True)
        for config in configs
    ]


@pytest.mark.slow
def test_two_workers_match_one_process_and_survive_the_death_of_one(project):
    write_analysis(project, training=LONG | {"epochs": 3, "learning_rate": 0.002})
    law("TrainModel", "--version", "alone")
    chief, other = start_workers()
    try:
        wait_for(checkpointed(200), chief)
    finally:
        os.killpg(other.pid, signal.SIGKILL)
    finish(other, succeeds=False)
    finish(chief, succeeds=False, timeout=300)
    assert not (outputs() / "fold_0").exists()
    logs = [finish(process) for process in start_workers()]
    assert all(
        "Resuming" in log and "MultiWorkerMirroredStrategy with 2 replicas" in log for log in logs
    )
    assert ["best_epoch" in log for log in logs] == [True, False]
    np.testing.assert_allclose(result()[1], result("alone")[1], atol=1e-5)
    for name, values in result("alone")[0].items():
        assert result()[0][name] == pytest.approx(values, abs=1e-5)


@pytest.mark.slow
def test_the_demo_trains_on_two_workers_as_on_one(project):
    training = "{epochs: 2, steps_per_epoch: 30, folds: 2}"
    (project / "tfpipe.yaml").write_text(
        f"model: {{type: ensemble, dropout: 0}}\ntraining: {training}"
    )
    law("TrainModel", "--version", "alone")
    for process in start_workers():
        finish(process)
    for fold in ("fold_0", "fold_1"):
        found, expected = (
            json.loads((outputs(version=name) / fold / "history.json").read_text())
            for name in ("v1", "alone")
        )
        assert found["val_loss"] == pytest.approx(expected["val_loss"], rel=0.02)
        assert found["val_auc"][-1] > 0.9
