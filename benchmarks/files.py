"""`to_dataset` on files of 64 float32 columns at batch 4096, and `Preprocess`."""

import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import deflate
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import tfpipe
from benchmarks.harness import Contender, Scenario, expect, free_indices, synthetic_rows
from tfpipe.sources.hdf5 import tfio as hdf5_tfio
from tfpipe.workflow.config import load_recipe

BATCH = 4096
CHUNK = 4096
BUDGET = 2**28


def _check(batch: Any) -> None:
    columns = list(batch.values()) if isinstance(batch, dict) else [batch]
    assert 0.95 < expect(np.column_stack(columns), (BATCH, 64), np.float32).std() < 1.05


def _ours(path: Path, engine: str = "h5py", **options: Any) -> Any:
    return tfpipe.to_dataset(tfpipe.open_source(path, engine=engine), BATCH, **options)


def _within_budget(path: Path) -> list[Contender]:
    start = partial(_ours, path, memory_budget=BUDGET)
    return [
        Contender("tfpipe", "shuffled within 256 MB", start),
        Contender("tfpipe", "its second pass", start, second_pass=True),
    ]


def _tfio_peer(path: Path) -> list[Contender]:
    def start() -> Any:
        import tensorflow_io as tfio

        return (
            tfio.IODataset.from_hdf5(str(path), "/x")
            .shuffle(2**16)
            .repeat()
            .batch(BATCH)
            .prefetch(2)
        )

    return (
        []
        if hdf5_tfio.unavailable()
        else [Contender("peer", "tensorflow-io IODataset, shuffled", start)]
    )


def contiguous(folder: Path, scale: int) -> Iterator[Scenario]:
    path = folder / "x.h5"
    rows = 10**6 * scale
    with h5py.File(path, "w") as file:
        file["x"] = synthetic_rows(rows)
        offset = file["x"].id.get_offset()
    indices = free_indices(rows, BATCH)

    def sorted_indices() -> Iterator[Any]:
        with h5py.File(path) as file:
            for batch in (
                np.random.default_rng(0)
                .permutation(rows)[: rows // BATCH * BATCH]
                .reshape(-1, BATCH)
            ):
                yield file["x"][np.sort(batch)]

    def mapped() -> Iterator[Any]:
        values = np.asarray(np.memmap(path, np.float32, "r", offset, (rows, 64)))
        return (values.take(batch, 0) for batch in indices())

    contenders = [
        Contender("tfpipe", "h5py engine", partial(_ours, path)),
        Contender("usual", "h5py with sorted indices", sorted_indices),
        *_tfio_peer(path),
        Contender("limit", "np.take from a memory map", mapped),
    ]
    if tfpipe.open_source(path).engine == "tfio":
        contenders.insert(1, Contender("tfpipe", "tfio engine", partial(_ours, path, "tfio")))
    yield Scenario("Contiguous HDF5", BATCH, contenders, _check)


def compressed(folder: Path, scale: int) -> Iterator[Scenario]:
    path = folder / "x.h5"
    chunks = 1024 * scale
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset(
            "x", (chunks * CHUNK, 64), "f4", chunks=(CHUNK, 64), compression="gzip", shuffle=True
        )
        dataset[: 16 * CHUNK] = synthetic_rows(16 * CHUNK)
        packed = [dataset.id.read_direct_chunk((index * CHUNK, 0))[1] for index in range(16)]
        for index in range(16, chunks):
            dataset.id.write_direct_chunk((index * CHUNK, 0), packed[index % 16])

    def in_sequence() -> Iterator[Any]:
        with h5py.File(path) as file:
            dataset = file["x"]
            yield from (dataset[start : start + BATCH] for start in range(0, len(dataset), BATCH))

    def inflate() -> Iterator[Any]:
        with ThreadPoolExecutor(2) as pool:
            while True:
                yield from pool.map(
                    deflate.zlib_decompress, packed * 4, itertools.repeat(CHUNK * 256)
                )

    contenders = [
        *_within_budget(path),
        Contender("usual", "h5py in sequence, unshuffled", in_sequence),
        *_tfio_peer(path),
        Contender("limit", "libdeflate on two threads", inflate),
    ]
    yield Scenario("gzip HDF5, 1 GB", BATCH, contenders, _check, whole_pass=chunks)


def parquet(folder: Path, scale: int) -> Iterator[Scenario]:
    table = pa.table(
        {f"x{index}": column for index, column in enumerate(synthetic_rows(2**20).T.copy())}
    )
    paths = [folder / f"{index}.parquet" for index in range(4 * scale)]
    pq.write_table(table, paths[0], row_group_size=2**16)
    for path in paths[1:]:
        path.write_bytes(paths[0].read_bytes())

    def in_sequence(**options: Any) -> Iterator[Any]:
        for path in paths:
            for batch in pq.ParquetFile(path, **options).iter_batches(BATCH):
                yield {
                    name: column.to_numpy()
                    for name, column in zip(batch.column_names, batch.columns, strict=True)
                }

    def row_groups() -> Iterator[Any]:
        for file in (pq.ParquetFile(path, pre_buffer=False) for path in paths):
            for index in range(file.num_row_groups):
                yield from itertools.repeat(file.read_row_group(index), 2**16 // BATCH)

    contenders = [
        *_within_budget(folder),
        Contender("usual", "pyarrow in sequence, unshuffled", in_sequence),
        Contender(
            "peer", "pyarrow in sequence, pre_buffer=False", partial(in_sequence, pre_buffer=False)
        ),
        Contender("limit", "pyarrow, whole row groups", row_groups),
    ]
    yield Scenario(
        "Parquet, 1 GB", BATCH, contenders, _check, whole_pass=len(paths) * 2**20 // BATCH
    )


def root(folder: Path, scale: int) -> Iterator[Scenario]:
    import uproot

    path = folder / "x.root"
    rows = 2**20 * scale
    basket = 2**15
    names = [f"x{index}" for index in range(64)]
    values = synthetic_rows(basket).T.copy()
    with uproot.recreate(path) as file:
        tree = file.mktree("events", dict.fromkeys(names, "f4"))
        for _ in range(rows // basket):
            tree.extend(dict(zip(names, values, strict=True)))

    def in_sequence() -> Iterator[Any]:
        for block in uproot.iterate({path: "events"}, library="np", step_size=4 * basket):
            for start in range(0, len(block["x0"]), BATCH):
                yield {name: column[start : start + BATCH] for name, column in block.items()}

    contenders = [
        Contender("tfpipe", "shuffled within 128 MB", partial(_ours, path, memory_budget=2**27)),
        Contender("usual", "uproot in sequence, unshuffled", in_sequence),
    ]
    with ExitStack() as stack:
        if python := os.environ.get("ROOT_PYTHON"):
            script = Path(__file__).with_name("root_loader.py")
            command = [python, *map(str, (script, path, BATCH, 2**18, basket))]
            peer = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, bufsize=0))
            contenders.append(
                Contender("peer", "ROOT's batch loader", partial(_by_root, peer, path))
            )
            list(_by_root(peer, path))  # its start and its compiling are not timed
        yield Scenario("ROOT TTree, 256 MB", BATCH, contenders, _check, whole_pass=rows // BATCH)


def _by_root(peer: Popen[bytes], path: Path) -> Iterator[Any]:
    """The whole pass comes before the first batch, so that no work of it spills into the next."""
    assert peer.stdin and peer.stdout
    peer.stdin.write(b"\n")
    count = len(list(itertools.takewhile(b"end\n".__ne__, peer.stdout)))
    yield from itertools.repeat(np.load(f"{path}.npy"), count)


def preprocess(folder: Path, scale: int) -> Iterator[Scenario]:
    rows = 5 * 10**6 * scale
    features = [f"x{index}" for index in range(10)]
    columns = dict(zip([*features, "weight"], synthetic_rows(rows, 11).T.copy(), strict=True))
    columns["event"] = np.arange(rows)
    target = folder / "out.h5"

    def read_hdf5(path: Path) -> dict[str, Any]:
        with h5py.File(path) as file:
            return {name: file[name][()] for name in columns}

    def write_hdf5(table: Any, path: Path) -> None:
        with h5py.File(path, "w") as file:
            file.update({name: np.asarray(table[name]) for name in columns})

    def ours() -> Iterator[None]:
        recipe = load_recipe(folder / "config.yaml")
        yield recipe.preprocess(recipe.parts()[0], target)

    def usual(read: Any, path: Path) -> Iterator[None]:
        yield write_hdf5(read(path), target)

    def check(_: Any) -> None:
        with h5py.File(target) as file:
            np.testing.assert_allclose(file["weight"][-1000:], columns["weight"][-1000:], rtol=1e-6)
        target.unlink()

    formats = {"h5": (read_hdf5, write_hdf5), "parquet": (pq.read_table, pq.write_table)}
    if scale == 1:  # the library would need the whole text in memory
        formats["csv"] = (pyarrow.csv.read_csv, pyarrow.csv.write_csv)
    for suffix, (read, write) in formats.items():
        write(pa.table(columns), path := folder / f"in.{suffix}")
        processes = [{"name": name, "files": path.name} for name in "ab"]
        data = {
            "features": features,
            "weight": "weight",
            "event_id": "event",
            "processes": processes,
        }
        (folder / "config.yaml").write_text(f"data: {data}")
        contenders = [
            Contender("tfpipe", "Preprocess", ours),
            Contender("usual", "the format's library, then h5py", partial(usual, read, path)),
        ]
        yield Scenario(f"Preprocess 5M rows of .{suffix}", rows, contenders, check, whole_pass=1)
        path.unlink()
