"""Files at `root://` addresses, from a server that the test starts."""

import os
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import uproot
from analyses import law
from xrootd_server import serving

from tfpipe import DataError, open_source

VALUES = np.arange(3000) * 0.5


def write_tree(path, values=VALUES):
    with uproot.recreate(path) as file:
        file.mktree("events", {"x": "f8"}).extend({"x": values})


@pytest.fixture
def server():
    with serving() as served:
        yield served


def test_files_folders_and_globs_give_the_stored_values(server):
    folder, url, _ = server
    frame = pd.DataFrame({"x": VALUES})
    write_tree(folder / "a.root")
    frame.to_csv(folder / "a.csv.gz", index=False)
    frame.to_feather(folder / "a.feather")
    np.savez(folder / "a.npz", x=VALUES)
    with h5py.File(folder / "a.h5", "w") as file:
        file["x"] = VALUES
    for part in (2, 10):
        (folder / f"set/n={part}").mkdir(parents=True)
        frame[:1500].add(750 * (part > 2)).to_parquet(folder / f"set/n={part}/p.parquet")
    for name in ("a.root", "a.csv.gz", "a.feather", "a.npz", "a.h5", "set", "set/*/p.parquet"):
        with open_source(f"{url}/{name}") as source:
            assert source.take([2999, 3])["x"].tolist() == [1499.5, 1.5], name
    assert open_source(f"{url}/set", ["n"]).take([0, 2999])["n"].tolist() == [2, 10]
    with pytest.raises(DataError, match=f"{url}/b.root does not exist"):
        open_source(f"{url}/b.root")
    source = open_source(f"{url}/a.root")
    os.utime(folder / "a.root", (1, 1))
    with pytest.raises(DataError, match="a.root has changed"):
        source.take([0])


def test_a_changed_file_is_preprocessed_again(server, project):
    folder, url, _ = server
    for name in "ab":
        write_tree(folder / f"{name}.root")
    processes = f"[{{name: a, files: '{url}/a.root'}}, {{name: b, files: '{url}/b*.root'}}]"
    (project / "tfpipe.yaml").write_text(f"data: {{features: x, processes: {processes}}}")
    assert law("Preprocess").count("3,000") >= 2
    write_tree(folder / "b.root", VALUES[:1234])
    output = law("Preprocess")
    assert "1,234" in output and "a.root" not in output


def test_a_dropped_connection_is_a_clear_error_and_leaves_nothing(server, project):
    folder, url, process = server
    write_tree(folder / "a.root")
    script = f"""
import os, pathlib, tfpipe
from tfpipe.base.atomic import publishing
source = tfpipe.open_source("{url}/a.root")
with publishing(pathlib.Path("out")) as draft:
    draft.write_text("begun")
    os.kill({process.pid}, 9)
    source.take([0])
"""
    patience = dict.fromkeys(("XRD_CONNECTIONWINDOW", "XRD_CONNECTIONRETRY"), "1")
    result = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | patience, capture_output=True, timeout=200
    )
    last_line = result.stderr.decode().splitlines()[-1]
    assert f"DataError: {url}/a.root" in last_line and "cannot be reached" in last_line
    assert list(project.iterdir()) == []


def test_a_fork_right_after_an_answer_does_not_hang(server):
    folder, url, _ = server
    write_tree(folder / "a.root")
    script = f"""
import os
from tfpipe.sources.locations import Url, file_state
for _ in range(150):
    assert file_state(Url("{url}/a.root")).size > 0
    if not os.fork():
        os._exit(0)
    os.wait()
"""
    subprocess.run([sys.executable, "-c", script], timeout=60, check=True)
