"""Folds and files side by side, within what the job was given."""

import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import yaml
from analyses import finish, law, outputs, start_law, wait_for, write_analysis
from test_eviction import LONG, NOISY_MODEL, assert_same, result

from tfpipe import DataError
from tfpipe.base import resources
from tfpipe.base.forking import in_background, run_forked
from tfpipe.recipes.job import Demands
from tfpipe.workflow.lanes import lanes_for_folds

GB = 2**30
NOTING_MODEL = """
import os, pathlib, keras

class Noting(keras.layers.Layer):
    def call(self, x):
        pathlib.Path("processes", str(os.getpid())).mkdir(parents=True, exist_ok=True)
        return x

def build(inputs, outputs):
    return keras.Sequential([keras.Input(inputs), Noting(), keras.layers.Dense(outputs[0])])
"""
needs_two_cores = pytest.mark.skipif(resources.usable_cores() < 2, reason="needs two cores")


@needs_two_cores
@pytest.mark.slow
@pytest.mark.parametrize("layers", [[64, 64], [256, 256]])
def test_results_do_not_depend_on_running_side_by_side(project, layers):
    model = NOISY_MODEL | {"layers": layers}
    write_analysis(project, model=model, training={"batch_size": 1024, "steps_per_epoch": 10})
    assert "side by side" in law("TrainModel")
    assert "side by side" not in law("TrainModel", "--version", "in turn", "--workers", 1)
    law("TrainModel", "--version", "alone", "--branch", 0)
    assert_same(result(), result("in turn"))
    assert_same(result(), result("alone"))


@needs_two_cores
@pytest.mark.slow
def test_a_signal_to_the_command_alone_reaches_every_fold(project):
    write_analysis(project, model=NOISY_MODEL, training=LONG | {"folds": 2, "epochs": 15})
    law("TrainModel", "--version", "calm", "--workers", 1)
    for step, number in enumerate((signal.SIGTERM, signal.SIGINT, signal.SIGKILL), 1):

        def both_saved(least=400 * step):
            paths = outputs().glob("*.checkpoints/[!.]*.npz")
            return len({path.parent for path in paths if int(path.stem[-15:]) >= least}) == 2

        process = start_law("TrainModel", start_new_session=True)
        try:
            wait_for(both_saved, process)
            folds = [own for own in psutil.Process(process.pid).children() if own.num_threads() > 5]
            process.send_signal(number)
            wait_for(lambda folds=folds: not any(map(is_alive, folds)), timeout=60)
            process.wait(60)
        finally:
            subprocess.run(["kill", "-KILL", "--", f"-{process.pid}"], capture_output=True)
        output = finish(process, succeeds=False)
        assert len(folds) == 2
        assert output.count("saved step") == (0 if number == signal.SIGKILL else 2)
        assert not list(outputs().glob("fold_?"))
    assert law("TrainModel").count("Resuming") == 2
    assert_same(result(), result("calm"))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_fold_that_is_killed_fails_the_task_with_the_remedy(project):
    (project / "greedy.py").write_text("import os\ndef build(*_):\n    os.kill(os.getpid(), 9)")
    write_analysis(project, model="greedy:build")
    output = law("TrainModel", succeeds=False)
    assert "branch 1 was ended by SIGKILL. If memory ran out, pass --workers 1." in output
    assert "Traceback" not in output


def test_a_bad_file_is_named_and_the_others_are_done(project):
    write_analysis(project)
    (project / "signal.h5").write_bytes((project / "signal.h5").read_bytes()[:3000])
    output = law("Preprocess", "--workers", 1, succeeds=False)
    assert output.count("signal.h5 cannot be read") == 1
    assert "Preprocessed background.h5" in output


SESSION = """
import luigi, pathlib, tfpipe.tasks as tasks

class Mine(tasks.Preprocess):
    def run(self):
        super().run()
        print("my branch", self.branch)

assert luigi.build([Mine(version="v1")], local_scheduler=True)
assert luigi.build([tasks.TrainModel(version="v1")], local_scheduler=True)
import keras
keras.models.load_model(tasks.TrainModel(version="v1", branch=0).output().path + "/model.keras")
assert luigi.build([tasks.TrainModel(version="started")], local_scheduler=True)

branch = tasks.Preprocess(version="v1", branch=0)
assert branch.complete()
pathlib.Path("signal.h5").touch()
assert not branch.complete() and tasks.Preprocess(version="v1", branch=1).complete()
config = pathlib.Path("tfpipe.yaml")
config.write_text(config.read_text().replace("weight: w", "weight: 2 * w"))
assert not tasks.Preprocess(version="v1", branch=1).complete()
"""


@pytest.mark.slow
def test_a_python_session_keeps_its_subclasses_its_tensorflow_and_its_edits(project):
    write_analysis(project)
    command = [sys.executable, "-c", SESSION]
    session = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert session.returncode == 0, session.stdout + session.stderr
    assert session.stdout.count("my branch") == 2
    assert result()[0]["loss"] == pytest.approx(result("started")[0]["loss"], rel=1e-4)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sixteen cores, in a control group whose settings the test writes."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "_CONDOR_")):
            monkeypatch.delenv(name)
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "memory/job").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "cgroup").write_text("4:memory:/job\n0::/job/step\n")
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(resources, "_cpu_quotas", resources._cpu_quotas.__wrapped__)
    return tmp_path


@pytest.mark.parametrize(
    ("files", "variables", "replicas", "width"),
    [
        ({"job/cpu.max": "250000 100000"}, {}, 1, 3),
        ({"job/cpu.max": "max 100000"}, {"SLURM_CPUS_PER_TASK": "4"}, 2, 2),
        ({}, {"_CONDOR_JOB_AD": "ad", "OMP_NUM_THREADS": "1"}, 1, 1),
        ({"job/memory.max": 2 * GB}, {"OMP_NUM_THREADS": "1"}, 1, 3),
        ({"memory/job/memory.limit_in_bytes": GB // 2}, {}, 1, 1),
        ({}, {"SLURM_MEM_PER_NODE": "1600"}, 1, 2),
        ({}, {"SLURM_MEM_PER_CPU": "400", "SLURM_CPUS_PER_TASK": "4"}, 1, 2),
    ],
)
def test_folds_stay_within_the_job(machine, monkeypatch, files, variables, replicas, width):
    for name, content in files.items():
        (machine / name).write_text(f"{content}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert lanes_for_folds(Demands(1000, 1000), replicas, GB).width == width


def test_the_data_of_all_folds_share_one_budget(machine):
    assert lanes_for_folds(Demands(400, 0), 1, memory_budget=1000) == (2, False)


CAPPED = """
import os, resource
from tfpipe.base.forking import run_forked
resource.setrlimit(resource.RLIMIT_AS, (6 * 2**30, 6 * 2**30))
run_forked(lambda _: os._exit(127), [[0]], 1)
"""


def test_a_crash_under_a_cap_on_virtual_memory_names_the_cap():
    crash = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True)
    assert (
        "exited with 127. The likely cause is that virtual memory is capped at 6.0" in crash.stderr
    )


KERNEL = """
from tfpipe.base.compiled import NUMBER, kernel

@kernel(NUMBER)
def doubled(number):
    return 2 * number

print(doubled(21), sum(doubled.stats.cache_hits.values()))
"""


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_an_emptied_cache_of_compiled_loops_is_filled_again(tmp_path, monkeypatch, pattern):
    def run():
        return subprocess.check_output([sys.executable, tmp_path / "kernel.py"], text=True).split()

    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "kernel.py").write_text(KERNEL)
    run()
    (cached,) = tmp_path.glob(f"cache/*/{pattern}")
    cached.write_bytes(b"")
    assert [run(), run()] == [["42", "0"], ["42", "1"]]


def test_a_forked_branch_leaves_its_parents_garbage_alone(tmp_path):
    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            (tmp_path / str(os.getpid())).touch()

    gc.collect()
    Cycle()
    run_forked(lambda _: gc.collect(), [[0]], 1)
    assert gc.isenabled()
    gc.collect()
    assert [path.name for path in tmp_path.iterdir()] == [str(os.getpid())]


def test_work_in_the_background_sees_the_state_at_its_start_and_ends_with_the_block(tmp_path):
    state = []

    def work(branch):
        time.sleep(0.05)
        (tmp_path / str(branch)).write_text(f"{len(state)} {os.getpid()}")

    with in_background(2) as run:
        for first in (0, 3):
            run(work, [[first, first + 1], [first + 2], []])
            state.append(None)
    seen, processes = zip(*((tmp_path / str(n)).read_text().split() for n in range(6)), strict=True)
    assert seen == tuple("000111")
    assert len({*processes, str(os.getpid())}) == 5


def test_an_error_in_the_background_is_raised_and_ends_the_other_work():
    def work(branch):
        if branch:
            raise DataError("no such column")
        time.sleep(600)

    of_other_tests = set(multiprocessing.active_children())
    with pytest.raises(DataError, match="no such column"), in_background(2) as run:
        run(work, [[0], [1]])
    assert set(multiprocessing.active_children()) <= of_other_tests


@needs_two_cores
@pytest.mark.slow
def test_branches_after_an_evaluation_still_get_their_own_processes(project):
    (project / "noting.py").write_text(NOTING_MODEL)
    shift = {"up": {"x": "x * 1.1"}, "down": {"x": "x * 0.9"}}
    config = write_analysis(project, {"features": ["x"]}, model="noting:build")
    analysis = {"signal": "signal", "systematics": {"shift": shift}}
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"analysis": analysis}))
    law("TrainModel")
    shutil.rmtree(project / "processes")
    law("Histograms")
    assert len(list((project / "processes").iterdir())) == 3  # the evaluation, and two files
