"""The compiled gather, against NumPy's indexing."""

import os
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from batches import joined
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import MultiDataset
from tfpipe.base.recycling import Recycler
from tfpipe.multitask import MultiTaskDataset
from tfpipe.pipeline.gather import assemble
from tfpipe.sources.located import Piece, locate
from tfpipe.sources.schema import ColumnType

LAYOUTS = {
    "plain": lambda values: values,
    "by column": np.asfortranarray,
    "backwards": lambda values: values[::-1],
    "every other row": lambda values: np.repeat(values, 2, axis=0)[::2],
    "every other item": lambda values: np.stack([values, values], -1)[..., 0],
    "one row": lambda values: np.broadcast_to(values[3], values.shape),
    "unaligned": lambda values: np.ndarray(values.shape, values.dtype, b"." + values.tobytes(), 1),
    "with nulls": lambda values: np.ma.array(values, mask=values.astype(bool)),
}


@pytest.mark.parametrize("shape", [(), (0,), (1,), (5,), (16,), (3, 4)])
@given(
    st.sampled_from(["?", "i1", "f2", "f4", "i8", "c16", "M8[s]"]),
    st.lists(st.sampled_from(list(LAYOUTS)), min_size=1, max_size=5),
    st.sampled_from([1, 70, 900, 40_000]),
)
def test_pieces_of_any_layout_reach_their_places(shape, dtype, layouts, count):
    rng = np.random.default_rng(count)
    owners, pieces = rng.integers(len(layouts), size=count), []
    expected = np.ma.zeros((count, *shape), dtype)
    for index in np.unique(owners):
        values = LAYOUTS[layouts[index]](rng.integers(100, size=(50, *shape)).astype(dtype))
        places = np.flatnonzero(owners == index)
        rows = rng.integers(50, size=len(places))
        expected[places] = values[rows]
        pieces.append(Piece(places, {"x": locate(values, rows)}))
    found = assemble({"x": ColumnType(np.dtype(dtype), shape)}, count, pieces)["x"]
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))
    np.testing.assert_array_equal(np.ma.compressed(found), expected.compressed())


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64])
def test_an_answer_is_repeated_over_rows_that_bypass_the_cache(dtype):
    rng, rows = np.random.default_rng(0), 9000
    items = {
        "text": rng.integers(99, size=(rows, 128)),
        "target": rng.integers(99, size=(rows, 3)).astype(dtype),
        "logit_mask": np.ones((rows, 128), bool),
        "position": np.ones((rows, 2, 128), np.int8),
        "mask": np.ones(rows),
        "label": rng.integers(3, size=rows, dtype=np.uint8),
    }
    found = joined(MultiTaskDataset(["a"], [items], rows, kind="valid"))
    np.testing.assert_array_equal(found["text"], items["text"])
    assert (found["target"] == items["target"][np.arange(rows), items["label"], None]).all()


def test_a_batch_never_shares_memory_with_the_callers_arrays():
    features = np.arange(4096, dtype=np.float32).reshape(64, 64)
    data = {"a": {"features": features, "target": features, "train_weights": np.ones(64)}}
    batch = next(iter(MultiDataset(data, 64, kind="valid")))
    features += 1
    np.testing.assert_array_equal(batch[0], features - 1)


def test_kernels_compile_where_no_cache_can_be_written():
    pytest.importorskip("numba", "0.62", reason="an older numba cannot be kept from its cache")
    script = (
        "import numpy; from tfpipe.order.permutation import shuffled_rows as s, _shuffle;"
        "print(sorted(s(numpy.arange(3), 3, 0).tolist()), _shuffle.stats.cache_path)"
    )
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    environment = os.environ | nowhere | {"NUMBA_CACHE_DIR": "/dev/null/cache"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "[0, 1, 2] None\n"


def test_a_buffer_is_used_again_only_when_its_last_view_is_gone():
    recycler = Recycler()
    view = np.ndarray(4, np.int32, recycler.allocate_bytes(256), 64)[1:]
    address = view.ctypes.data - 68
    other = recycler.allocate_bytes(256)
    assert other.ctypes.data != address
    del view
    assert recycler.allocate_bytes(256).ctypes.data == address


def test_batches_that_are_kept_survive_many_later_spans():
    rows = np.arange(2**21)
    data = {"a": {"features": rows, "target": rows, "train_weights": np.ones(len(rows))}}
    every_fifth = list(islice(MultiDataset(data, 2**15, kind="valid"), 0, None, 5))
    for index, batch in enumerate(every_fifth):
        np.testing.assert_array_equal(batch[0], rows.reshape(-1, 2**15)[5 * index])
