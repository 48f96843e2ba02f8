"""Jobs on a real HTCondor pool."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analyses import ROOT, finish, outputs, wait_for, write_analysis
from hooked_task import HOOK_CALLS, write_hooked_task
from htcondor_pool import running_pool, shared_folder
from regions import row_of, write_study
from test_eviction import assert_same, checkpointed, result
from tfpipe.tasks.htcondor_queue import QueueManager, why_unmatched

from tfpipe import ConfigError
from tfpipe.workflow.site import Site

on_the_pool = pytest.mark.xdist_group("htcondor")


@pytest.fixture(scope="module")
def whole_pool():
    if not os.environ.get("CI") and not shutil.which("condor_submit"):
        pytest.skip("needs HTCondor, which .ci/install-htcondor unpacks")
    with running_pool() as pool:
        yield pool


@pytest.fixture
def pool(whole_pool, monkeypatch):
    """The pool, from an empty folder in which its user may write."""
    with shared_folder() as folder, monkeypatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TFPIPE_STORE", str(folder / "the store"))
        yield whole_pool
        whole_pool.run("condor_rm", "-all")
        wait_for(lambda: not whole_pool.ads("ProcId"))


def site(section):
    Path("law.cfg").write_text(f"{(ROOT / 'law.cfg').read_text()}\n[tfpipe]\n{section}\n")


def past_jobs(pool, task, *names):
    """In the order of their submission."""
    wait_for(lambda: not pool.ads("ProcId"))
    ads = pool.ads("Iwd", *names, tool="condor_history")
    return [values for folder, *values in ads[::-1] if folder == str(outputs("jobs") / task)]


@on_the_pool
@pytest.mark.slow
def test_from_files_to_histograms_and_predictions(pool):
    write_study(model={"layers": [8]}, analysis={"signal": "sig"})
    site('htcondor_lines:\n  +Note = "50%% of $HOME"\n  requirements = TARGET.Cpus < 50')
    settings = "--set", "training.epochs=2, data.selection=mass < 300"
    output = finish(pool.start_law("TrainModel", *settings, "--max-runtime", "30min"))
    assert "The models are in" in output
    assert not any(words in output for words in ("Nothing to do", "warning"))
    assert "epoch 2/2" in (outputs("jobs") / "TrainModel/branch_1.log").read_text()
    for task, jobs, megabytes in (("Preprocess", 3, "2000"), ("TrainModel", 2, "4096")):
        ads = past_jobs(pool, task, "ClusterId", "RequestMemory", "RequestRuntime", "Note")
        assert ads == [[ads[0][0], megabytes, "1800", "50% of $HOME"]] * jobs

    output = finish(pool.start_law("Histograms", "--tasks-per-job", 2))
    assert not any(words in output for words in ("Filled", "Up to date"))
    table = pd.read_parquet(outputs("Histograms") / "histograms.parquet")
    background = pd.read_parquet("bkg.parquet")
    expected = background.query("mass < 300").w.sum()
    assert row_of(table, process="bkg").sum_weights == pytest.approx(expected)

    finish(pool.start_law("Predict", "--files", "bkg.parquet"))
    predicted = pd.read_parquet(outputs("Predict") / "bkg.parquet").query("selected")
    scores = pd.read_parquet(outputs("EvaluateModel") / "scores.parquet").query("process == 'bkg'")
    np.testing.assert_allclose(predicted.score_sig, scores.score_sig, atol=1e-6)
    (outputs("Predict") / "bkg.parquet").unlink()
    assert "failed job" not in finish(
        pool.start_law("Predict", "--files", "bkg.parquet", "--retries", 0)
    )


@on_the_pool
@pytest.mark.slow
def test_an_evicted_training_ends_like_an_undisturbed_one(pool):
    training = {"folds": 1, "epochs": 6, "steps_per_epoch": 2000, "checkpoint_every": 500}
    write_analysis(Path.cwd(), training=training)
    finish(pool.start_law("TrainModel", "--workflow", "local", "--version", "calm"))
    hooks = write_hooked_task(Path.cwd(), "TrainModel")
    process = pool.start_law("hooked.Hooked", env=hooks)
    wait_for(checkpointed(), process)
    pool.run("condor_vacate_job", "-all")
    finish(process)
    log = (outputs("jobs") / "Hooked/branch_0.log").read_text()
    assert f"Resuming at step {log.split('saved step ')[1].split()[0]}" in log
    assert_same(result(), result("calm"))
    assert past_jobs(pool, "Hooked", "NumJobStarts") == [["2"]]
    evicted = [call.replace("status 0", "status 143") for call in HOOK_CALLS]
    assert Path("calls.txt").read_text().splitlines() == evicted + HOOK_CALLS


@on_the_pool
@pytest.mark.slow
def test_a_job_past_its_time_is_stopped_retried_with_more_memory_and_removed(pool):
    write_analysis(Path.cwd())
    Path("site.sh").write_text("exec sleep 200")
    site("setup: site.sh")
    options = "--branches", 0, "--max-runtime", "2s", "--retries", 1
    output = finish(pool.start_law("Preprocess", *options), succeeds=False, timeout=100)
    assert "exceeded allowed job duration" in output
    assert past_jobs(pool, "Preprocess", "RequestMemory") == [["2000"], ["4096"]]


@on_the_pool
@pytest.mark.slow
def test_a_job_that_no_machine_matches_is_reported_with_the_reason(pool):
    write_analysis(Path.cwd(), training={"folds": 1})

    def submit(task, *options):
        output = finish(pool.start_law(task, "--no-poll", *options))
        assert "No machine can run" in output
        return output

    reason = "None has TARGET.Memory >= RequestMemory, where RequestMemory = 20480"
    assert reason in submit("Preprocess", "--memory", "20GB")
    waiting = pool.start_law("TrainModel")  # which finds the same jobs
    assert any(reason in line for line in waiting.stdout)
    waiting.send_signal(signal.SIGINT)
    output = finish(waiting, succeeds=False)
    assert "The jobs stay in the queue" in output
    assert "Traceback" not in output
    finish(pool.start_law("TrainModel", "--cancel-jobs"))
    finish(pool.start_law("Preprocess", "--memory", "4GB"))
    assert past_jobs(pool, "Preprocess", "RequestMemory")[2:] == [["4096"]] * 2

    assert "RequestGPUs = 1" in submit("TrainModel", "--gpus", 1, "--cpus", 2)
    assert pool.ads("RequestCpus", "MaxRuntime") == [["2", "7200"]]
    site('htcondor_lines:\n  requirements = TARGET.OpSysAndVer == "Plan9"')
    assert 'None has TARGET.OpSysAndVer == "Plan9"' in submit("TrainModel", "--version", "v2")


@on_the_pool
@pytest.mark.slow
def test_jobs_with_other_commands_form_another_array(pool, monkeypatch):
    def commands(job, *further):
        lines = ["executable = /bin/true", "hold = true", f"arguments = {job} x", *further]
        Path(f"{job}.jdl").write_text("\n".join([*lines, "queue\n"]))
        return str(Path(f"{job}.jdl").absolute())

    builds_on = ["+Size = 1", "Rank = 5", "rank = $(RANK) + {}"]
    files = [commands(0), commands(1), commands(2, "+Size = 7"), commands(3, "+Size = 8")]
    files += [commands(job, *(line.format(job) for line in builds_on)) for job in (4, 5)]
    program = f"from {QueueManager.__module__} import *; print(*QueueManager().submit({files}))"
    job_ids = pool.run(pool.python, "-c", program).split()
    ads = pool.ads("ClusterId", "ProcId", "Args", "Size", "Rank")
    assert job_ids == [f"{cluster}.{process}" for cluster, process, *_ in ads]
    assert [values for _, *values in ads] == [
        ["0", "0 x", "undefined", "0.0"],
        ["1", "1 x", "undefined", "0.0"],
        ["0", "2 x", "7", "0.0"],
        ["1", "3 x", "8", "0.0"],
        ["0", "4 x", "1", "9"],
        ["0", "5 x", "1", "10"],
    ]


def test_conditions_that_fail_only_together_are_spelt_out():
    analysis = """
    RequestCpus = 8
    RequestDisk = 5
[0]           3  TARGET.Cpus >= RequestCpus
[1]           2  TARGET.HasCvmfs
[2]           0  [0] && [1]
WARNING:  Be advised:
   No machines matched the jobs's constraints
"""
    assert why_unmatched(analysis) == (
        "None has (TARGET.Cpus >= RequestCpus) && (TARGET.HasCvmfs), where RequestCpus = 8."
    )
    assert why_unmatched(analysis.partition("WARNING")[0]) is None


def test_the_job_folder_lies_where_cerns_scheduler_takes_it(monkeypatch):
    version, site = Path("/eos/user/store/v1"), Site({})
    monkeypatch.setenv("HOME", "/afs/user")
    usual = site.job_folder(version)
    assert usual.parent == Path("/afs/user/.law/tfpipe")
    site.check_htcondor_folder(usual)
    monkeypatch.setenv("_myschedd_POOL", "eossubmit")
    assert site.job_folder(version) == version / "jobs"
    site.check_htcondor_folder(version / "jobs")
    with pytest.raises(ConfigError, match="only files on EOS.*job_folder"):
        site.check_htcondor_folder(usual)
