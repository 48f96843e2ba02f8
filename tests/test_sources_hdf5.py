import multiprocessing
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import h5py
import hdf5plugin
import numpy as np
import pytest
from batches import joined
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError, open_source, to_dataset
from tfpipe.sources.hdf5 import tfio as hdf5_tfio

# The second environment of `.ci/run` sets this, so that a broken engine fails and is not skipped.
HAS_TFIO = bool(os.environ.get("TFPIPE_EXPECT_TFIO")) or not hdf5_tfio.unavailable()
ROWS = [7, 0, 7, 19, 3]


@pytest.fixture(params=["h5py", "tfio"])
def engine(request):
    if request.param == "tfio" and not HAS_TFIO:
        pytest.skip(hdf5_tfio.unavailable())
    return request.param


def write(path, storage=None, **columns):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            file.create_dataset(name, data=values, **(storage or {}))
    return path


@given(
    dtype=st.sampled_from(["<f4", ">f8", "f2", "i1", ">i4", "u8", "i8", "?", "c8"]),
    shape=st.tuples(st.integers(1, 60), st.integers(1, 5), st.integers(1, 3)),
    rank=st.integers(1, 3),
    storage=st.sampled_from(
        [
            {},
            {"compression": "gzip"},
            {"compression": "gzip", "shuffle": True},
            {"compression": "lzf"},
            {"fletcher32": True},
            dict(hdf5plugin.Zstd()),
            dict(hdf5plugin.Blosc()),
        ]
    ),
    seed=st.integers(0, 99),
)
def test_any_layout_gives_the_values_written(
    tmp_path_factory, engine, dtype, shape, rank, storage, seed
):
    rng, shape = np.random.default_rng(seed), shape[:rank]
    values = rng.integers(0, 2 if dtype == "?" else 100, shape).astype(dtype)
    chunks = {"chunks": tuple(int(rng.integers(1, size + 1)) for size in shape)} if storage else {}
    path = write(tmp_path_factory.mktemp("any") / "x.h5", storage | chunks, x=values)
    rows = rng.integers(len(values), size=20)
    taken = open_source(path, engine=engine).take(rows)["x"]
    np.testing.assert_array_equal(taken, values[rows])
    assert taken.dtype == np.dtype(dtype).newbyteorder("=")


@pytest.mark.parametrize("size", [1, 2, 3, 4, 6, 8, 12, 16, 24])
def test_every_byte_of_a_shuffled_record_returns_to_its_place(tmp_path, size):
    values = np.random.default_rng(size).integers(256, size=(50, size), dtype=np.uint8)
    records = values.view([("bytes", "u1", (size,))])[:, 0]
    storage = {"compression": "gzip", "shuffle": True, "chunks": (16,)}
    source = open_source(write(tmp_path / "x.h5", storage, x=records), engine="h5py")
    (found,) = source.take(np.arange(50)).values()
    np.testing.assert_array_equal(found, values)


def test_unusual_types(tmp_path, engine):
    table = np.zeros(
        (20, 3), [("pt", ">f4"), ("ok", "?"), ("inner", [("id", "u8"), ("v", "i2", (2,))])]
    )
    table["pt"], table["inner"]["id"] = np.arange(60).reshape(20, 3), 2**64 - 1
    words = [f"é{row}" * (row % 3) for row in range(20)]
    with h5py.File(tmp_path / "x.h5", "w", userblock_size=512) as file:
        file["tracks"], file["scalar"] = table, 3
        file["fixed"] = np.array([word.encode() for word in words])
        file.create_dataset("text", data=words, dtype=h5py.string_dtype())
        file.create_dataset(
            "enum", data=np.arange(20) % 2, dtype=h5py.enum_dtype({"e": 0, "mu": 1}, "i1")
        )
        file.create_dataset("sparse", (20,), "f4", chunks=(4,), compression="gzip", fillvalue=-1)[
            4:8
        ] = 5
        file.create_dataset("unwritten", (20,), "i4", fillvalue=9)
        lists = file.create_dataset("lists", (20,), h5py.vlen_dtype("i4"))
        for row in range(1, 20):
            lists[row] = np.arange(row % 4)
    found = {
        name: own.tolist()
        for name, own in open_source(tmp_path / "x.h5", engine=engine).take(ROWS).items()
    }
    assert found == {
        "enum": [1, 0, 1, 1, 1],
        "fixed": [words[row] for row in ROWS],
        "text": [words[row] for row in ROWS],
        "lists": [list(range(row % 4)) for row in ROWS],
        "sparse": [5, -1, 5, -1, -1],
        "unwritten": [9] * 5,
        "tracks/pt": table["pt"][ROWS].tolist(),
        "tracks/ok": [[False] * 3] * 5,
        "tracks/inner/id": [[2**64 - 1] * 3] * 5,
        "tracks/inner/v": [[[0, 0]] * 3] * 5,
    }


def test_links_virtual_datasets_and_user_blocks(tmp_path, engine):
    other = write(tmp_path / "other.h5", x=np.arange(20) * 2)
    layout = h5py.VirtualLayout((20,), "i8")
    layout[:] = h5py.VirtualSource("other.h5", "x", (20,))
    with h5py.File(tmp_path / "main.h5", "w", userblock_size=1024) as file:
        file["own"], file["soft"], file["far"] = (
            np.arange(20) * 2,
            h5py.SoftLink("/own"),
            h5py.ExternalLink("other.h5", "x"),
        )
        file["loop"] = h5py.SoftLink("/")
        file.create_virtual_dataset("virtual", layout)
    with open_source(tmp_path / "main.h5", engine=engine) as source:
        assert source.columns == ["far", "own", "soft", "virtual"]
        assert [own.tolist() for own in source.take(ROWS).values()] == [[14, 0, 14, 38, 6]] * 4
    other.unlink()
    assert len(open_source(tmp_path / "main.h5", ["own"], engine=engine)) == 20
    for columns, message in (
        (["virtual"], "part other.h5 is missing"),
        (None, "/far leads nowhere"),
    ):
        with pytest.raises(DataError, match=f"main.h5.*{message}"):
            open_source(tmp_path / "main.h5", columns, engine=engine)


def test_groups_and_spellings(tmp_path, engine):
    one = write(
        tmp_path / "one.h5", **{"run/events/x": np.arange(20), "run/events/jet/pt": np.ones(20)}
    )
    assert open_source(one, engine=engine).columns == ["jet/pt", "x"]
    for name in ("x", "/x", "run/events/x", "/run/events/x"):
        assert open_source(one, [name], engine=engine).take(ROWS)[name].tolist() == ROWS
    two = write(tmp_path / "two.h5", **{"train/x": np.arange(20), "test/x": np.arange(5)})
    assert len(open_source(two, group="/test", engine=engine)) == 5
    for options, message in [
        ({}, "differ in rows"),
        ({"group": "trian"}, "'train'"),
        ({"columns": ["x"]}, "'train/x'"),
    ]:
        with pytest.raises(DataError, match=f"two.h5.*{message}"):
            open_source(two, **options, engine=engine)


@pytest.mark.parametrize("storage", [{}, {"chunks": (1000, 64), "compression": "gzip"}])
def test_the_stream_does_not_depend_on_the_engine(tmp_path, engine, storage):
    values = np.arange(640_000, dtype=np.float32).reshape(-1, 64)
    source = open_source(write(tmp_path / "x.h5", storage, x=values), engine=engine)
    assert source.engine == engine
    np.testing.assert_array_equal(
        joined(to_dataset(source, 500, seed=3), 30)["x"],
        joined(to_dataset({"x": values}, 500, seed=3), 30)["x"],
    )


def test_auto_takes_tfio_only_where_it_loads_and_reads_well(tmp_path):
    plain = write(tmp_path / "plain.h5", x=np.arange(9))
    assert open_source(plain).engine == ("tfio" if HAS_TFIO else "h5py")
    assert (
        open_source(write(tmp_path / "gzip.h5", {"compression": "gzip"}, x=np.arange(9))).engine
        == "h5py"
    )
    if not HAS_TFIO:
        with pytest.raises(ConfigError, match="2.16 or 2.17"):
            open_source(plain, engine="tfio")


def test_files_read_in_natural_order_and_lists_as_given(tmp_path, engine):
    for number in (10, 2, 1):
        write(tmp_path / f"part{number}.h5", x=[number])
    for paths in (tmp_path, tmp_path / "part*.h5"):
        assert open_source(paths, engine=engine).take([0, 1, 2])["x"].tolist() == [1, 2, 10]
    assert open_source([tmp_path / "part2.h5", tmp_path / "part1.h5"], engine=engine).take([0, 1])[
        "x"
    ].tolist() == [2, 1]
    with pytest.raises(DataError, match="part1.h5 is named 2 times"):
        open_source([tmp_path, tmp_path / "part1.h5"])


@pytest.mark.parametrize("count", [400, pytest.param(5000, marks=pytest.mark.slow)])
def test_many_files_need_few_descriptors(tmp_path, engine, count):
    for number in range(count):
        write(tmp_path / f"{number}.h5", {"chunks": (1,)} if number % 2 else {}, x=[number])
    limits, rows = (
        resource.getrlimit(resource.RLIMIT_NOFILE),
        np.random.default_rng(0).permutation(count),
    )
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))
    try:
        np.testing.assert_array_equal(open_source(tmp_path, engine=engine).take(rows)["x"], rows)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_threads_and_forks_share_a_source(tmp_path, engine):
    source = open_source(
        write(tmp_path / "x.h5", {"compression": "gzip", "chunks": (500,)}, x=np.arange(200_000)),
        engine=engine,
    )

    def agrees(seed):
        rows = np.random.default_rng(seed).integers(200_000, size=50)
        return (source.take(rows)["x"] == rows).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(12)))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(0 if agrees(0) else 1), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_faults_name_the_file(tmp_path):
    good = write(tmp_path / "good.h5", energy=np.arange(5000))
    (tmp_path / "empty.h5").touch()
    (tmp_path / "text.h5").write_text("a,b\n1,2\n")
    (tmp_path / "cut.h5").write_bytes(good.read_bytes()[:9000])
    write(tmp_path / "floats.h5", energy=np.ones(3))
    write(tmp_path / "more.h5", energy=np.arange(3), mass=np.arange(3))
    for name in ("absent.h5", "empty.h5", "text.h5", "cut.h5", "floats.h5", "more.h5", "none*.h5"):
        with pytest.raises(DataError, match=name.replace("*", r"\*")):
            open_source([good, tmp_path / name])
    with pytest.raises(DataError, match="good.h5.*Did you mean 'energy'"):
        open_source(good, ["enrgy"])
    with pytest.raises(DataError, match="no row -1"):
        open_source(good).take([-1])


def test_a_file_that_was_replaced_is_not_read_as_the_old_one(tmp_path):
    source = open_source(write(tmp_path / "x.h5", {"chunks": (2,)}, x=np.arange(9)), engine="h5py")
    source.close()
    write(tmp_path / "x.h5", x=np.arange(900))
    with pytest.raises(DataError, match="has changed"):
        source.take([0])


def test_a_dataset_of_a_type_that_numpy_lacks_leaves_the_others_readable(tmp_path):
    with h5py.File(tmp_path / "run.h5", "w") as file:
        file["energy"] = np.arange(5.0)
        h5py.h5d.create(file.id, b"stamp", h5py.h5t.UNIX_D32LE, h5py.h5s.create_simple((5,)))
    found = open_source(tmp_path / "run.h5", ["energy"]).take(range(5))
    assert found["energy"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(DataError, match="'stamp' is neither numbers nor text"):
        open_source(tmp_path / "run.h5")
