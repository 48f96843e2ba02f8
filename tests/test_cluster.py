import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile

import pandas as pd
import pytest
from analyses import ROOT, command, law, outputs, wait_for, write_analysis
from hooked_task import HOOK_CALLS, write_hooked_task
from regions import row_of, write_study
from slurm_cluster import running_slurm

from tfpipe import ConfigError
from tfpipe.training import cluster, gpus


@pytest.fixture(scope="module")
def slurm():
    if not os.environ.get("CI") and not (shutil.which("slurmctld") and os.geteuid() == 0):
        pytest.skip("needs root and Debian's slurmctld, slurmd, slurm-client and munge")
    with running_slurm() as environment:
        yield environment


def site(project, section):
    (project / "site.cfg").write_text(f"{(ROOT / 'law.cfg').read_text()}\n[tfpipe]\n{section}\n")
    return {"LAW_CONFIG_FILE": str(project / "site.cfg")}


@pytest.mark.slow
def test_a_job_that_slurm_ends_leaves_the_cause(project, slurm):
    write_analysis(project)
    (project / "site.sh").write_text("echo waiting; sleep 100")
    environment = slurm | site(project, "setup: site.sh") | {"x": "expanded"}
    options = "--version", "v$x", "--workflow", "slurm", "--branches", 0, "--no-poll"
    output = law("Preprocess", *options, "--transfer-logs", env=environment)
    assert "submitted" in output
    assert "files are in" not in output
    (jobs,) = outputs("jobs", "shared").glob("*/Preprocess")
    wait_for(
        lambda: (
            (jobs / "stdall_0To1.txt").exists()
            and "waiting" in (jobs / "stdall_0To1.txt").read_text()
        )
    )
    law("Preprocess", *options, "--cancel-jobs", env=environment)
    wait_for(lambda: "CANCELLED" in (jobs / "branch_0.log").read_text(), timeout=60)
    assert not list(project.rglob("*expanded*"))


@pytest.mark.slow
def test_slurm_renders_and_runs_the_hooks_of_a_subclass(project, slurm):
    write_analysis(project)
    options = "--workflow", "slurm", "--poll-interval", "2s", "--branches", 0
    law("hooked.Hooked", *options, env=slurm | write_hooked_task(project, "Preprocess"))
    assert (project / "calls.txt").read_text().splitlines() == HOOK_CALLS


@pytest.mark.slow
def test_independent_tasks_of_a_slurm_step_train_alone(project, slurm):
    write_analysis(project, training={"folds": 1, "epochs": 1})
    line = f"{sys.executable} -m law run tfpipe.tasks.TrainModel --version v$SLURM_PROCID"
    subprocess.run(["srun", "--ntasks=2", "sh", "-c", line], env=os.environ | slurm, check=True)
    assert all((outputs(version=name) / "fold_0/model.keras").exists() for name in ("v0", "v1"))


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
    (project / "site.sh").write_text('echo "set up with $XLA_FLAGS$UNSET"')
    slurm = slurm | site(project, "setup: site.sh\nslurm_lines:\n  #SBATCH --comment=100%%$HOME")
    slurm |= {"XLA_FLAGS": "--xla_cpu_enable_fast_math=false", "SBATCH_EXPORT": "NONE"}
    settings = "training.epochs=2, model.layers=[8, 8]"
    assert "Nothing to do" not in law("TrainModel", *options, "--set", settings, env=slurm)
    law("Predict", *options, "--files", "z*.h5", env=slurm)
    assert [path.name for path in outputs("Predict").glob("*.parquet")] == ["zh.parquet"]
    log = (outputs("jobs") / "TrainModel/branch_1.log").read_text()
    assert "epoch 2/2" in log
    assert "set up with --xla_cpu" in log
    assert (outputs() / "fold_1/model.keras").exists()
    listing = ["squeue", "--states=all", "--noheader", "--format=%j %T %P %m %l %k"]
    jobs = subprocess.check_output(listing, env=os.environ | slurm, text=True).splitlines()
    assert "tfpipe-TrainModel-1 COMPLETED short 3G 20:00 100%$HOME" in jobs
    assert sum(job.startswith("tfpipe-Preprocess") and "3G" in job for job in jobs) == 5


@pytest.mark.slow
def test_histograms_are_filled_by_jobs_and_again_after_a_change(project, slurm):
    write_study(analysis={"signal": "sig", "regions": {"sr": {"variable": "x"}}})
    for cut in (0, 1):
        selection = f"analysis.regions.sr.selection=x > {cut}"
        options = "--workflow", "slurm", "--poll-interval", "2s", "--tasks-per-job", 2
        assert "Filled" not in law("Histograms", *options, "--set", selection, env=slurm)
        table = pd.read_parquet(outputs("Histograms") / "histograms.parquet")
        expected = pd.read_parquet("bkg.parquet").query(f"x > {cut}").w.sum()
        assert row_of(table, process="bkg").sum_weights == pytest.approx(expected)
    assert "Filled" in (outputs("jobs") / "Histograms/branch_0.log").read_text()


@pytest.mark.slow
def test_toys_from_jobs_are_those_from_here(project, slurm):
    regions = {"sr": {"variable": "x", "bins": 1}}
    write_study(analysis={"signal": "sig", "regions": regions, "toys": 200})
    law("Histograms")
    assert "Fitted" not in law("Toys", "--workflow", "slurm", "--poll-interval", "2s", env=slurm)
    from_jobs = (outputs("Toys") / "toys.json").read_text()
    law("Toys", "--remove-output", "0,a")
    assert law("Toys").count("Fitted") == 2
    assert (outputs("Toys") / "toys.json").read_text() == from_jobs


@pytest.mark.slow
def test_trials_and_repeats_run_as_jobs(project, slurm):
    write_analysis(project)
    options = "--workflow", "slurm", "--poll-interval", "2s", "--parallel-jobs", 2
    log = law("Tune", *options, "--set", "tune.trials=3,tune.repeats=2", env=slurm)
    assert "Trial 0" not in log
    assert "Trial 2 (" in (outputs("jobs") / "Trials/branch_2.log").read_text()
    assert "learning_rate" in (outputs("Tune") / "best.yaml").read_text()


@pytest.mark.slow
def test_the_tasks_of_a_slurm_step_train_together(project, slurm):
    write_analysis(project)
    line = [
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
        line, env=os.environ | slurm, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("MultiWorkerMirroredStrategy with 2 replicas") == 2
    assert (outputs() / "fold_1/model.keras").exists()


def test_gpus_are_divided_by_local_rank_and_locked_by_uuid(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "installed_gpus", lambda: ["GPU-a", "GPU-b", "GPU-c", "GPU-d"])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", {})
    workers = {"worker": ["one:1", "two:1", "two:2"]}
    os.environ["TF_CONFIG"] = json.dumps(
        {"cluster": workers, "task": {"type": "worker", "index": 2}}
    )
    gpus.divide_gpus()
    assert gpus.visible_gpus() == ["GPU-c", "GPU-d"]
    with gpus.claim_gpu(0):
        os.environ["CUDA_VISIBLE_DEVICES"] = "2,0"
        with gpus.claim_gpu(1):
            assert gpus.visible_gpus() == ["0"]


@pytest.mark.slow
def test_doctor_trains_resumes_and_exports(project):
    output = command("doctor", "--train")
    assert all(
        word in output for word in ("works within", "at step", "rows per second", "reproduces")
    )
    assert not list(project.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["jit_compile", "mixed_precision"])
def test_xla_and_bfloat16_learn_the_same_and_save_float32(project, setting):
    write_analysis(
        project, model={"type": "ensemble", "layers": [16]}, training={"folds": 1, setting: True}
    )
    law("ExportModel")
    metrics = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())
    assert metrics["auc"]["signal"] == pytest.approx(0.856, abs=0.08)  # Phi(1.5 / sqrt(2))
    with zipfile.ZipFile(outputs() / "fold_0/model.keras") as saved:
        assert b"bfloat16" not in saved.read("config.json")


def test_folds_take_turns_on_the_gpus(tmp_path, monkeypatch):
    def claim():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
        return gpus.claim_gpu(0)

    def third_fold():
        with claim():
            taken.append(os.environ["CUDA_VISIBLE_DEVICES"])

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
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


def test_doctor_describes_the_store(project):
    output = command("doctor")
    assert f"{project / 'the store'}, " in output
    assert "works within this machine" in output
