import gc
import itertools
import threading
from collections import Counter

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from batches import batches, joined

from tfpipe import ConfigError, DataError, MultiDataset, open_source, to_dataset

ROWS, CHUNK, BUDGET = 16_384, 128, 2**24


@pytest.fixture
def path(tmp_path):
    """64 MB in 128 chunks; each row holds its number."""
    with h5py.File(tmp_path / "x.h5", "w") as file:
        values = np.repeat(np.arange(ROWS, dtype=np.int32)[:, None], 1024, axis=1)
        file.create_dataset(
            "features", data=values, chunks=(CHUNK, 1024), compression="gzip", compression_opts=1
        )
        file["target"] = file["train_weights"] = np.ones(ROWS, np.float32)
    return tmp_path / "x.h5"


def rows_of(source, count, batch_size=512, **options):
    dataset = to_dataset(source, batch_size, memory_budget=BUDGET, **options)
    return joined(dataset.map(lambda batch: batch["features"][:, 0]), count)


def test_windows_are_a_permutation_that_decodes_each_block_about_once(path):
    source, reads = open_source(path, "features"), Counter()
    read = source.read
    source.read = lambda start, stop: reads.update([start]) or read(start, stop)
    passes = rows_of(source, 64).reshape(2, ROWS)
    assert (np.sort(passes) == np.arange(ROWS)).all()
    assert (passes[0] != passes[1]).any()
    assert max(reads.values()) <= 3  # two passes, and the start of a third read ahead
    blocks_per_batch = [len(set(batch // CHUNK)) for batch in passes.reshape(-1, 512)]
    assert 10 < np.median(blocks_per_batch) <= 16


def test_start_step_shards_and_validation_hold_in_windows(path):
    source = open_source(path, "features")
    whole = rows_of(source, 40, 500).reshape(40, 500)
    shards = [
        rows_of(source, 10, 500, start_step=30, shard=(index, 2)).reshape(10, 250)
        for index in range(2)
    ]
    np.testing.assert_array_equal(np.hstack(shards), whole[30:])
    np.testing.assert_array_equal(rows_of(source, -1, 500, kind="valid"), np.arange(ROWS))


def test_two_iterators_and_kept_batches_do_not_disturb_each_other(path):
    dataset = to_dataset(open_source(path, "features"), 512, "valid", memory_budget=BUDGET)
    ahead, behind = iter(dataset.skip(9)), iter(dataset)
    kept = list(zip(ahead, behind, strict=False))
    for side, first in enumerate((9 * 512, 0)):
        values = np.concatenate([pair[side]["features"] for pair in kept])
        assert (values == np.arange(first, first + 23 * 512)[:, None]).all()


def test_many_narrow_columns_stay_together_in_windows(tmp_path):
    rows = np.arange(400_000)
    columns = {f"x{index}": rows + index for index in range(6)}
    columns["gaps"] = pa.array(rows / 2, mask=rows % 2 == 1)
    pq.write_table(pa.table(columns), tmp_path / "x.parquet", 10_000)
    found = joined(to_dataset(tmp_path / "x.parquet", 50_000, memory_budget=2**23), 8)
    assert sorted(found["x0"]) == list(rows) != list(found["x0"])
    np.testing.assert_array_equal(found["x5"], found["x0"] + 5)
    shard = to_dataset(tmp_path / "x.parquet", 50_000, memory_budget=2**23, shard=(1, 2))
    np.testing.assert_array_equal(
        joined(shard, 8)["x0"], found["x0"].reshape(8, 2, -1)[:, 1].ravel()
    )
    np.testing.assert_array_equal(found["gaps"], np.where(found["x0"] % 2, np.nan, found["x0"] / 2))


def test_a_multidataset_mixes_a_windowed_source_with_arrays(path):
    small = {
        "features": np.full((5, 1024), -1, np.int32),
        "target": np.ones(5),
        "train_weights": np.ones(5),
    }
    dataset = MultiDataset(
        {"big": open_source(path), "small": small},
        {"big": 512, "small": 2},
        shuffle=True,
        memory_budget=BUDGET,
    )
    rows = joined(dataset.map(lambda features, *_: features[:, 0]), 32)
    assert sorted(rows) == [-1] * 64 + list(range(ROWS))


@pytest.fixture
def damaged(path):
    with h5py.File(path, "r+") as file:
        file["features"].id.write_direct_chunk((2 * CHUNK, 0), b"not gzip")
    return open_source(path, "features")


def test_a_damaged_chunk_stops_with_its_file_and_rows(damaged):
    with pytest.raises(DataError, match="x.h5.*rows 256 to 383"):
        list(to_dataset(damaged, 100, "valid"))


def test_an_iterator_may_be_collected_on_its_own_loading_thread(path):
    source = open_source(path, "target", engine="h5py")
    dropped, collected = threading.Event(), threading.Event()
    locate, calls = source.locate, itertools.count()

    def collecting_locate(rows):
        if next(calls) == 2:
            dropped.wait(30)
            gc.collect()
            collected.set()
        return locate(rows)

    source.locate = collecting_locate
    cycle = [iter(to_dataset(source, 8))]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    dropped.set()
    assert collected.wait(30)


def test_skipping_leaves_out_just_the_batches_that_touch_it(damaged):
    dataset = to_dataset(damaged, 100, "valid", on_error="skip")
    with pytest.warns(UserWarning, match="Skipped the batch of step [23]"):
        rows = [row for batch in batches(dataset) for row in batch["features"][:, 0]]
    assert rows == [*range(200), *range(400, ROWS)]
    assert dataset.skipped_batches == 2


@pytest.mark.filterwarnings("ignore:Skipped the batch")
def test_skipping_gives_up(damaged):
    with pytest.raises(DataError, match="100 skipped batches in a row.*x.h5"):
        next(iter(to_dataset(damaged, 4096, on_error="skip")))
    with pytest.raises(ConfigError, match="out of step"):
        to_dataset(damaged, 100, on_error="skip", shard=(0, 2))
