"""Work that must not grow faster than the job, counted and not timed."""

import os
import subprocess
import sys
import tracemalloc
from contextlib import nullcontext
from importlib import metadata
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from analyses import law, write_analysis
from test_events import analysis_of, prepared, with_table

from tfpipe import ConfigError, DataError
from tfpipe.base import numpy_1
from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.events.results.scoring import stored_events
from tfpipe.workflow import digests
from tfpipe.workflow.config import load_settings


def test_a_workflow_is_one_task_and_a_branch_is_still_addressable(project):
    write_analysis(project)
    assert "Preprocessed signal" not in law("Preprocess", "--branch", 1)
    assert "(1/2)" in law("Preprocess", "--print-status", 0)
    output = law("Preprocess", "--log-level", "INFO")
    assert (output.count("Preprocessed"), output.count("Scheduled 1 tasks")) == (1, 1)


def test_a_writer_lists_the_folder_only_after_one_that_died(tmp_path, monkeypatch):
    target, listings, glob = tmp_path / "out.h5", [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda *both: listings.append(both) or glob(*both))
    for _ in range(2):
        with sole_writer(target), publishing(target) as draft:
            draft.touch()
    assert not listings
    with pytest.raises(KeyboardInterrupt), sole_writer(target):
        draft.touch()
        raise KeyboardInterrupt
    with sole_writer(target):
        assert not draft.exists()


def test_each_state_of_a_file_is_hashed_once(tmp_path, monkeypatch):
    path, memory, hashed, hash_ = tmp_path / "x", tmp_path / "digests.json", [], digests._hash
    monkeypatch.setattr(digests, "_hash", lambda path: hashed.append(path) or hash_(path))
    path.write_text("abc")
    for _ in range(3):
        assert digests.digests([path], memory)[0].startswith("ba7816bf")  # FIPS 180's example
    assert len(hashed) == 1
    before = path.stat()
    path.write_text("abd")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not digests.digests([path], memory)[0].startswith("ba7816bf")
    memory.write_text("{")
    assert digests.digests([path], memory) == [hash_(path)]


def test_blocks_are_sized_by_the_inputs_that_they_make(project):
    rows = np.arange(20_000)
    objects = {"jets": {"fields": ["pt"], "max": 1000}}
    columns = {"pt": rows[:, None].tolist(), "n": rows}
    config = with_table(project, columns, features=["n"], objects=objects, selection="n % 7 > 0")
    assert pq.read_table(project / "x.parquet").nbytes < 2**20
    tracemalloc.start()
    prepared(config)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50 * 2**20  # the inputs of a file take 137 MB
    blocks = [events for events in stored_events(analysis_of(config)) if events.process.name == "a"]
    found = np.concatenate([events.features[:, [0, 1, 2, 1001, 1002]] for events in blocks])
    assert found.tolist() == [[row, row, 0, 1, 0] for row in rows if row % 7]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (str([f"x{index}" for index in range(100_001)]), "100001 inputs exceed the limit"),
        (str(list(range(250_000))), "200000 values"),
        ("[" * 100_000 + "]" * 100_000, "32 levels"),
    ],
    ids=["inputs", "values", "levels"],
)
def test_a_config_past_a_limit_is_refused_before_any_file_is_read(tmp_path, features, message):
    path = tmp_path / "tfpipe.yaml"
    path.write_text(f"data: {{processes: [{{name: a, files: a}}], features: {features}}}")
    with pytest.raises(ConfigError, match=message):
        load_settings(path)


def test_an_empty_value_in_braces_is_still_the_default(tmp_path):
    (tmp_path / "tfpipe.yaml").write_text("training: {epochs: 2, average_weights:}")
    assert load_settings(tmp_path / "tfpipe.yaml").training.average_weights == 0.2


def test_a_preprocessed_file_that_was_repacked_is_refused(project):
    recipe, paths = prepared(write_analysis(project))
    with h5py.File(paths.paths[0], "r+") as file:
        values = file.pop("features")
        file.create_dataset("features", data=values[()], chunks=values.chunks, compression=1)
    with pytest.raises(DataError, match="signal.*is not as Preprocess wrote it"):
        recipe.job(paths, 0)


def test_who_wants_a_dataset_imports_no_reader_and_no_config():
    program = """
import sys, tfpipe, keras
print(*sys.modules)
tfpipe.MultiDataset
print(*sys.modules)
"""
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    with_keras, with_dataset = (set(line.split()) for line in lines)
    assert sum(name.startswith("tfpipe") for name in with_keras) < 25
    assert "numba" not in with_keras
    assert with_dataset.isdisjoint({"pydantic", "law", "tfpipe.sources.opening", "tfpipe.recipes"})


@pytest.mark.parametrize(
    ("installed", "remedy"),
    [
        ({"numpy": "1.26.4", "tensorflow": "2.22.0rc1", "pyarrow": "25.0.1"}, '"tensorflow<2.22"$'),
        ({"numpy": "1.26.4", "keras": "3.16.0", "pyarrow": "27.0.0"}, '"keras<3.16" "pyarrow<26"$'),
        ({"numpy": "1.26.4", "tensorflow": "2.21.0", "keras": "3.9.2"}, None),
        ({"numpy": "2.0.0", "tensorflow": "2.22.1"}, None),
    ],
)
def test_numpy_1_is_refused_beside_what_crashes_with_it(monkeypatch, installed, remedy):
    def version(name):
        if name not in installed:
            raise metadata.PackageNotFoundError(name)
        return installed[name]

    monkeypatch.setattr(numpy_1, "version", version)
    with pytest.raises(ImportError, match=remedy) if remedy else nullcontext():
        numpy_1.refuse_packages_that_need_numpy_2()
