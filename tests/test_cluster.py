import json
import os
import shutil
import subprocess
import sys
import threading

import pytest
from analyses import law, outputs, write_analysis
from slurm_cluster import running_slurm

from tfpipe import ConfigError
from tfpipe.training import cluster


@pytest.fixture(scope="module")
def slurm():
    if not os.environ.get("CI") and not (shutil.which("slurmctld") and os.geteuid() == 0):
        pytest.skip("needs root and Debian's slurmctld, slurmd, slurm-client and munge")
    with running_slurm() as environment:
        yield environment


@pytest.mark.slow
def test_the_demo_trains_through_slurm_with_spaces_in_its_paths(project, slurm):
    config = project / "it's $HOME & more.yaml"
    config.write_text("training: {folds: 2, steps_per_epoch: 30}")
    resources = (
        "--partition",
        "short",
        "--memory",
        "3GB",
        "--max-runtime",
        "20min",
        "--poll-interval",
        "2s",
    )
    options = "--workflow", "slurm", "--config", config, *resources
    law("TrainModel", *options, "--set", "training.epochs=2, model.layers=[8, 8]", env=slurm)
    law("Predict", *options, "--files", "z*.h5", env=slurm)
    assert [path.name for path in outputs("Predict").glob("*.parquet")] == ["zh.parquet"]
    assert "epoch 2/2" in (outputs("jobs") / "TrainModel/branch_1.log").read_text()
    assert (outputs() / "fold_1/model.keras").exists()
    command = ["squeue", "--states=all", "--noheader", "--format=%j %T %P %m %l"]
    jobs = subprocess.check_output(command, env=os.environ | slurm, text=True).splitlines()
    assert "tfpipe-TrainModel-1 COMPLETED short 3G 20:00" in jobs
    assert sum(job.startswith("tfpipe-Preprocess") for job in jobs) == 5


@pytest.mark.slow
def test_the_tasks_of_a_slurm_step_train_together(project, slurm):
    write_analysis(project)
    command = [
        "srun",
        "--ntasks=2",
        sys.executable,
        "-m",
        "law",
        "run",
        "tfpipe.tasks.TrainModel",
        "--version",
        "v1",
    ]
    result = subprocess.run(
        command, env=os.environ | slurm, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("MultiWorkerMirroredStrategy with 2 replicas") == 2
    assert (outputs() / "fold_1/model.keras").exists()


# Keeps each job file, and runs its command as a pool with a shared file system would.
CONDOR_SUBMIT = """#!/usr/bin/env bash
file="${@: -1}"
cat "$file" >> "$JOB_FILES"
value() { sed -n "s/^$1 = //p" "$file"; }
cd "$(dirname "$(value transfer_input_files)")"
env -i bash "$(value executable)" $(value arguments) || exit 1
echo "1 job(s) submitted to cluster $$."
"""


def test_htcondor_job_files_hold_the_resources_and_run(project):
    write_analysis(project, training={"folds": 1, "epochs": 1})
    for name, script in (
        ("condor_submit", CONDOR_SUBMIT),
        ("condor_version", "#!/bin/sh\necho '$CondorVersion: 23.0.0 $'"),
    ):
        (project / name).write_text(script)
        (project / name).chmod(0o755)
    environment = {
        "PATH": f"{project}:{os.environ['PATH']}",
        "JOB_FILES": str(project / "jobs.txt"),
    }
    law("Preprocess")
    law(
        "TrainModel",
        "--workflow",
        "htcondor",
        "--no-poll",
        "--gpus",
        1,
        "--cpus",
        3,
        "--memory",
        "2GB",
        "--max-runtime",
        "30min",
        env=environment,
    )
    lines = set((project / "jobs.txt").read_text().splitlines())
    assert {
        "request_gpus = 1",
        "request_cpus = 3",
        "request_memory = 2048",
        "allowed_execute_duration = 1800",
    } < lines
    assert (outputs() / "fold_0/model.keras").exists()


def test_folds_take_turns_on_the_gpus(tmp_path, monkeypatch):
    def claim():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
        return cluster.claim_gpu(tmp_path)

    def third_fold():
        with claim():
            taken.append(os.environ["CUDA_VISIBLE_DEVICES"])

    taken, waiting = [], threading.Thread(target=third_fold)
    with claim():
        taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
        with claim():
            taken.append(os.environ["CUDA_VISIBLE_DEVICES"])
            waiting.start()
            waiting.join(0.3)
            assert taken == ["3", "5"]
        waiting.join(30)
    assert taken == ["3", "5", "5"]


def test_tf_config(monkeypatch):
    workers = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"]}
    for role in workers:
        monkeypatch.setenv(
            "TF_CONFIG", json.dumps({"cluster": workers, "task": {"type": role, "index": 0}})
        )
        assert cluster.is_chief() == (role == "chief")
    monkeypatch.setenv("TF_CONFIG", "{}")
    with pytest.raises(ConfigError, match="TF_CONFIG"):
        cluster.is_chief()
