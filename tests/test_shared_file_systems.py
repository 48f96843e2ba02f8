"""Locks that fail or lie, and workers that each read a part."""

import errno
import fcntl
import os
import subprocess
import sys
import tempfile

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tfpipe.base import atomic
from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.order.schedule import Schedule
from tfpipe.pipeline.parts import PartStream
from tfpipe.training import gpus


def unsupported(*_):
    raise OSError(errno.ENOSYS, "no locks")


@pytest.mark.parametrize("flock", [unsupported, lambda *_: None], ids=["fail", "lie"])
@pytest.mark.parametrize("second_node", [False, True])
def test_two_writers_lose_nothing(tmp_path, monkeypatch, flock, second_node):
    def write(draft, text):
        draft.mkdir()
        (draft / "model").write_text(text)

    monkeypatch.setattr(fcntl, "flock", flock)
    with sole_writer(target := tmp_path / "fold"), publishing(target) as first:
        write(first, "first")
        if second_node:
            monkeypatch.setattr(atomic, "_machine", lambda: "elsewhere")
            monkeypatch.setattr(atomic, "_open_drafts", set())
        with sole_writer(target), publishing(target) as second:
            write(second, "second")
        assert (target / "model").read_text() == "second"
    assert (target / "model").read_text() == "first"


def test_the_draft_of_another_node_goes_once_it_is_old(tmp_path):
    (draft := tmp_path / ".out.draft-0123abcd-77-ffff").touch()
    assert not atomic.clear_drafts(tmp_path, "out")
    os.utime(draft, (0, 0))
    assert atomic.clear_drafts(tmp_path, "out")
    assert not draft.exists()


def test_without_locks_a_fold_takes_a_gpu_by_its_number(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with gpus.claim_gpu(3):
        assert gpus.visible_gpus() == ["5"]


@given(st.integers(1, 90), st.integers(4, 20), st.integers(1, 4))
def test_parts_give_each_row_once_per_pass(rows, size, workers):
    source, steps, slices = tfpipe.open_source({"x": np.arange(rows)}), 3 * rows // size + 1, []
    for index in range(workers):
        stream = PartStream(source, 1, lambda p: p.columns | {"row": p.row_numbers()}, 2**20)
        schedule = Schedule(size, None, shard=(index, workers))
        table = stream.read(schedule.span(0, steps))
        np.testing.assert_array_equal(table["x"], table["row"])
        slices.append(table["x"].reshape(steps, -1))
        np.testing.assert_array_equal(stream.read(schedule.span(steps - 1, 1))["x"], slices[-1][-1])
    passes = np.hstack(slices).ravel()[: 3 * rows].reshape(3, rows)
    np.testing.assert_array_equal(np.sort(passes), [np.arange(rows)] * 3)


@pytest.mark.parametrize("kind", ["train", "valid"])
def test_a_worker_needs_no_chunk_of_another_part(tmp_path, kind):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        values = np.arange(400_005)
        chunk = file.create_dataset(
            "x", data=values, chunks=(1000,), compression="gzip"
        ).id.get_chunk_info(100)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    options = {"shard": (1, 2), "sharding": "parts", "memory_budget": 2**40}
    second = tfpipe.to_dataset(tfpipe.open_source(path, engine="h5py"), 10_000, kind, **options)
    found = np.concatenate([batch["x"] for batch in second.take(40)])
    np.testing.assert_array_equal(np.sort(found), values[200_000:400_000])


def test_the_draft_of_a_killed_writer_goes_before_anyone_has_reaped_it(tmp_path):
    script = (
        "import os, pathlib, sys; from tfpipe.base.atomic import publishing\n"
        "with publishing(pathlib.Path(sys.argv[1])) as draft: draft.touch(); os._exit(9)"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "out"]) as writer:
        os.waitid(os.P_PID, writer.pid, os.WEXITED | os.WNOWAIT)
        assert len(list(tmp_path.iterdir())) == 1
        assert atomic.clear_drafts(tmp_path, "out")
    assert list(tmp_path.iterdir()) == []
