"""Tables as pandas, NumPy and batch jobs leave them, against the libraries that wrote them."""

import bz2
import gzip
import lzma
import pickle
import resource
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from analyses import write_analysis
from pyarrow import feather

from tfpipe import DataError, open_source
from tfpipe.sources.opening import describe


def everything(paths, *arguments, **options):
    with open_source(paths, *arguments, **options) as source:
        return {name: column.tolist() for name, column in source.take(range(len(source))).items()}


FRAME = pd.DataFrame(
    {
        "pt": [100.0, 50.5, 7.0],
        "n": np.array([1, 2, 3], np.int16),
        "good": [True, False, True],
        "eta": [1.0, -2.0, 0.5],
        "day": pd.to_datetime(["2020-01-01", "2021-06-01", "2022-01-01"]).as_unit("us"),
    }
)
WORDY = FRAME.assign(
    tag=["é", None, "b"],
    kind=pd.Categorical(["mu", None, "e"]),
    size=pd.Categorical([5, 9, 5]),
)
SAVERS = {
    "fixed.h5": (FRAME, lambda frame, path: frame.to_hdf(path, key="df")),
    "blosc.h5": (
        FRAME.drop(columns="day"),  # pandas 3.1 fails to compress times
        lambda frame, path: frame.to_hdf(path, key="a/b", complib="blosc", complevel=5),
    ),
    "table.h5": (WORDY, lambda frame, path: frame.to_hdf(path, key="df", format="table")),
    "columns.h5": (
        WORDY,
        lambda frame, path: frame.to_hdf(
            path, key="df", format="table", data_columns=["pt", "tag"]
        ),
    ),
    "x.parquet": (WORDY, pd.DataFrame.to_parquet),
    "x.feather": (WORDY, lambda frame, path: feather.write_feather(frame, path, chunksize=2)),
}
INDEXES = {
    "none": lambda frame: frame,
    "filtered": lambda frame: frame.iloc[[2, 0, 1]],
    "named": lambda frame: frame.set_axis(pd.Index([7, 3, 9], name="event")),
    "range": lambda frame: frame.set_axis(pd.RangeIndex(10, 16, 2, name="event")),
    "multi": lambda frame: frame.set_axis(
        pd.MultiIndex.from_arrays([[2, 1, 2], list("cab")], names=["run", "era"])
    ),
    "numbered": lambda frame: pd.DataFrame(frame[["pt", "eta"]].to_numpy()),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("name", SAVERS)
def test_what_pandas_saved_reads_as_it_was(tmp_path, name, index):
    frame, save = SAVERS[name]
    save(frame := INDEXES[index](frame), tmp_path / name)
    frame = frame.reset_index(drop=frame.index.names == [None])
    expected = {str(k): [None if pd.isna(v) else v for v in frame[k]] for k in frame}
    assert everything(tmp_path / name) == expected
    entries = describe(tmp_path / name)[1]
    assert {entry.name for entry in entries} == set(expected)
    assert everything(tmp_path / name, entries[-1].name, group=entries[-1].group or None)


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_booleans_of_pandas_in_a_range_and_as_an_index(tmp_path, layout):
    good = np.arange(50) % 3 == 0
    index = pd.MultiIndex.from_arrays([~good, np.arange(50)], names=["bad", "event"])
    frame = pd.DataFrame({"good": good, "odd": np.arange(50) % 2 == 1}, index)
    frame.to_hdf(tmp_path / "x.h5", key="df", format=layout)
    found = open_source(tmp_path / "x.h5").read(7, 31)
    for name, expected in frame.reset_index()[7:31].items():
        assert found[name].tolist() == expected.tolist()


def test_frames_with_columns_in_another_order_do_not_swap(tmp_path):
    FRAME[["pt", "eta"]].to_hdf(tmp_path / "a.h5", key="df", format="table")
    FRAME[["eta", "pt"]].to_hdf(tmp_path / "b.h5", key="df")
    FRAME[:0].to_hdf(tmp_path / "c.h5", key="df")
    assert everything(tmp_path, ["pt", "eta"]) == {k: 2 * FRAME[k].tolist() for k in ("pt", "eta")}
    with pytest.warns(UserWarning, match="by name: pt, eta"):
        assert np.shape(everything(tmp_path / "a.h5", "values_block_0")["values_block_0"]) == (3, 2)


class Touch:
    def __reduce__(self):
        return open, ("touched", "w")


def test_nothing_is_unpickled(project):
    FRAME.assign(tag=list("abc")).to_hdf("fixed.h5", key="df")
    with pytest.raises(DataError, match="fixed.h5: pandas has pickled tag"):
        open_source("fixed.h5")
    assert everything("fixed.h5", "n") == {"n": [1, 2, 3]}
    FRAME.to_hdf("table.h5", key="df", format="table")
    with h5py.File("table.h5", "r+") as file:
        file["df"].attrs["info"] = np.bytes_(pickle.dumps({"other": Touch()}, 0))
    assert everything("table.h5", "n") == {"n": [1, 2, 3]}
    np.savez("x.npz", x=np.array([Touch()]), y=[1])
    with pytest.raises(DataError, match="x.npz: 'x' holds pickled"):
        open_source("x.npz")
    assert everything("x.npz", "y") == {"y": [1]}
    assert not (project / "touched").exists()


def test_parts_may_differ_harmlessly(tmp_path):
    parts = [
        {"n": pa.array([1], pa.int8()), "tag": [None], "jets": [[]], "x": pa.array([0.5], "f4")},
        {},
        {"x": [2.25], "jets": [[3, 4]], "tag": ["a"], "n": [2**60 + 1]},
        {
            "n": pa.array([None], "f8"),
            "tag": pa.array([None], "f8"),
            "jets": [None],
            "x": pa.array([3], "i2"),
        },
    ]
    for number, part in enumerate(parts):
        pq.write_table(pa.table(part), tmp_path / f"{number}.parquet")
    expected = {
        "n": [1, 2**60 + 1, None],
        "tag": [None, "a", None],
        "jets": [[], [3, 4], None],
        "x": [0.5, 2.25, 3],
    }
    assert everything(tmp_path) == everything(tmp_path, list(expected)) == expected
    pq.write_table(pa.table(parts[2] | {"x": ["text"]}), tmp_path / "9.parquet")
    with pytest.raises(DataError, match="'x' is text in .*9.parquet but float32 in .*0.parquet"):
        open_source(tmp_path)


def test_a_folder_is_read_whole_or_says_what_is_left(tmp_path):
    for number, (suffix, module) in enumerate({"gz": gzip, "bz2": bz2, "xz": lzma}.items()):
        (tmp_path / f"{number}.csv.{suffix}").write_bytes(module.compress(b"x\n%d\n" % number))
    (tmp_path / "3.csv.zst").write_bytes(pa.compress(b"x\n3\n", "zstd", asbytes=True))
    pd.DataFrame({"x": [4]}).to_csv(tmp_path / "4.csv.zip", index=False)
    (tmp_path / "README.txt").write_text("five parts")
    assert everything(tmp_path) == {"x": [0, 1, 2, 3, 4]}
    for name in ("5.txt", "_6.csv", "7.xlsx", "8.npy"):
        (tmp_path / name).write_text("x\n5\n")
        with pytest.warns(UserWarning, match=f"not reading {name}"):
            assert len(open_source(tmp_path)) == 5
        (tmp_path / name).unlink()


def test_numpy_arrow_and_json_files(project):
    matrix, records = np.arange(6.0).reshape(3, 2), np.array([(1, 2.5)], "i4,>f8")
    np.save("x_0.npy", matrix)
    np.save("x_1.npy", np.asfortranarray(matrix))
    np.save("records.npy", records)
    np.savez_compressed("all.npz", x=matrix, y=["a", "b", "c"], seed=7)
    assert everything("x_*.npy") == {"x": 2 * matrix.tolist()}
    assert not open_source("x_0.npy").read(0, 1)["x"].flags.writeable  # mapped
    assert everything("records.npy") == {"f0": [1], "f1": [2.5]}
    assert everything("all.npz") == {"x": matrix.tolist(), "y": ["a", "b", "c"]}
    table = pa.table({"jets": [[1], []], "met": [{"x": 1}, {"x": 2}]})
    with pa.ipc.new_stream("data.arrow", table.schema) as writer:
        writer.write_table(table)
    table.to_pandas().to_json("rows.jsonl.gz", orient="records", lines=True)
    for name in ("data.arrow", "rows.jsonl.gz"):
        assert everything(name) == {"jets": [[1], []], "met.x": [1, 2]}


def test_every_listed_column_can_be_read(public_data, tmp_path):
    with h5py.File(nested := tmp_path / "nested.h5", "w") as file:
        file["g/table"] = np.zeros(2, [("id", "i4"), ("jet", [("pt", "f4"), ("eta", "f4")])])
    objects = public_data / "formats/root/uproot-HZZ-objects.root"
    for path in (nested, objects):
        for entry in describe(path)[1]:
            assert list(everything(path, entry.name, group=entry.group)) == [entry.name]
    with uproot.open(objects) as file:
        jets = file["events/jetp4"].array()
    found = everything(objects, "jetp4")
    assert (found["jetp4.fP.fX"], found["jetp4.fE"]) == (jets.fP.fX.tolist(), jets.fE.tolist())


def test_the_weight_of_a_tree_is_pointed_out(tmp_path):
    with uproot.recreate(path := tmp_path / "x.root") as file:
        file.mktree("events", {"x": "f8"}).extend({"x": [5.0]})
    one, quarter = (np.array(value, ">f8").tobytes() for value in (1, 0.25))
    path.write_bytes(path.read_bytes().replace(one, quarter))
    with pytest.warns(UserWarning, match="x.root: the tree has the weight 0.25"):
        assert everything(path) == {"x": [5]}


def test_errors_name_the_cause(project):
    with h5py.File("gap.h5", "w") as file:
        layout = h5py.VirtualLayout((2,), "f4")
        layout[:] = h5py.VirtualSource(".", "absent", (2,))
        file.create_virtual_dataset("x", layout)
    with pytest.raises(DataError, match=r"gap.h5.*lacks 'absent'"):
        open_source("gap.h5")
    script = "import h5py; f = h5py.File('busy.h5', 'w'); f['x'] = [1]; f.flush(); print(); input()"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as writer:
        writer.stdout.readline()
        with pytest.raises(DataError, match="busy.h5.*open for writing"):
            open_source("busy.h5")
        writer.communicate(b"\n")
    (project / "long.csv").write_text('a,b\n1,"' + "x" * 2**24 + 'x"\n')
    with pytest.raises(DataError, match="long.csv, line 2: a cell is longer than the limit"):
        open_source("long.csv")
    for name, content, cause in [
        ("zipped.nc", b"PK\x03\x04rest", "a zip archive"),
        ("x.root", b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        ("x.h5.gz", gzip.compress(b"any"), "a compressed HDF5 file"),
    ]:
        (project / name).write_bytes(content)
        with pytest.raises(DataError, match=f"{name} is {cause}"):
            open_source(name)


def test_a_disk_without_room_is_one_line(project):
    write_analysis(project, rows=(50_000, 300))
    result = subprocess.run(
        [sys.executable, "-m", "law", "run", "tfpipe.tasks.Preprocess", "--version", "v1"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
        capture_output=True,
        text=True,
    )
    assert result.returncode and "cannot be written" in result.stderr
    assert "Traceback" not in result.stdout + result.stderr
    assert not list(project.rglob("*signal-*.h5")) + list(project.rglob("*draft*"))
