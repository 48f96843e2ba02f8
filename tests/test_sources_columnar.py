import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from batches import joined
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError, Jagged, open_source, to_dataset

integers = st.none() | st.integers(-(2**63), 2**63 - 1)
records = st.fixed_dictionaries(
    {
        "id": integers,
        "text": st.none() | st.text(max_size=4),
        "lists": st.none() | st.lists(integers, max_size=3),
        "nested": st.lists(st.lists(st.booleans(), max_size=2), max_size=2),
    }
)
SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "text": pa.string(),
        "lists": pa.list_(pa.int64()),
        "nested": pa.list_(pa.list_(pa.bool_())),
    }
)


@given(
    st.lists(records, min_size=1, max_size=25), st.integers(1, 9), st.integers(0, 25), st.randoms()
)
def test_parquet_rows_come_back_as_written(tmp_path_factory, rows, group_size, cut, random):
    folder = tmp_path_factory.mktemp("parts")
    for name, part in (("a", rows[:cut]), ("b", rows[cut:])):
        pq.write_table(pa.Table.from_pylist(part, SCHEMA), folder / f"{name}.parquet", group_size)
    chosen = random.choices(range(len(rows)), k=12)
    found = open_source(folder).take(chosen)
    assert {k: v.tolist() for k, v in found.items()} == {
        k: [rows[i][k] for i in chosen] for k in SCHEMA.names
    }


def test_structs_dictionaries_and_partitions(tmp_path):
    table = pa.table(
        {
            "met": [{"x": 1.0, "y": 2.0}, {"x": 3.0, "y": 4.0}],
            "jets": [[{"pt": 5, "b": True}], []],
            "tag": pa.array(["mu", "e"]).dictionary_encode(),
            "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.int8(), 2)),
        }
    )
    for year in (2016, 2017):
        (folder := tmp_path / f"year={year}" / "era=B").mkdir(parents=True)
        pq.write_table(table, folder / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    found = {name: own.tolist() for name, own in open_source(tmp_path).take([3, 0]).items()}
    assert found == {
        "met.x": [3, 1],
        "met.y": [4, 2],
        "jets.pt": [[], [5]],
        "jets.b": [[], [True]],
        "tag": ["e", "mu"],
        "fixed": [[3, 4], [1, 2]],
        "year": [2017, 2016],
        "era": ["B", "B"],
    }
    assert open_source(tmp_path, ["met", "jets.pt"]).columns == ["met.x", "met.y", "jets.pt"]
    assert open_source(tmp_path, ["year"]).take([2])["year"].tolist() == [2017]


def test_only_the_needed_columns_and_row_groups_are_read(tmp_path):
    path, values = tmp_path / "x.parquet", np.arange(400_000)
    pq.write_table(pa.table({"a": values, "b": values}), path, 100_000)
    content, metadata = bytearray(path.read_bytes()), pq.read_metadata(path)
    for group, column in ((0, 1), (2, 0)):
        start = metadata.row_group(group).column(column).data_page_offset
        content[start : start + 50] = b"\xff" * 50
    path.write_bytes(content)
    assert open_source(path, ["a"]).take([5, 399_999])["a"].tolist() == [5, 399_999]
    with pytest.raises(DataError, match="x.parquet, rows 200000"):
        open_source(path, ["a"]).take([200_000])


def test_a_null_is_never_silently_a_zero(tmp_path):
    table = {"n": [1, None], "x": [1.5, None], "lists": [[1, None], None]}
    pq.write_table(pa.table(table), path := tmp_path / "x.parquet")
    with pytest.raises(DataError, match="x.parquet.*'n' has nulls"):
        to_dataset(path, 2)
    with pytest.raises(DataError, match="'lists' has nulls"):
        next(iter(to_dataset(path, 2, fill={"n": -1})))
    with pytest.raises(ConfigError, match="0.5"):
        to_dataset(path, 2, fill={"n": 0.5})
    batch = next(iter(to_dataset(path, 2, "valid", fill={"n": -1, "lists": -2})))
    assert (batch["n"].numpy().tolist(), batch["lists"].to_list()) == ([1, -1], [[1, -2], []])
    np.testing.assert_array_equal(batch["x"], [1.5, np.nan])


def test_lists_text_and_wide_integers_reach_tensorflow():
    lists = [list(range(row % 4)) for row in range(11)]
    columns = {
        "lists": lists,
        "id": np.full(11, 2**64 - 1, np.uint64),
        "text": [f"é{row}" for row in range(11)],
    }
    assert [
        row for own in to_dataset(columns, 4, "valid") for row in own["lists"].to_list()
    ] == lists
    assert to_dataset(columns, 4).element_spec["lists"].shape.as_list() == [4, None]
    padded = joined(to_dataset(columns, 4, "valid", pad={"lists": 2}))
    assert padded["lists"].tolist() == [[*row, 0, 0][:2] for row in lists]
    assert padded["lists_mask"].tolist() == [[len(row) > 0, len(row) > 1] for row in lists]
    assert (padded["id"][0], padded["text"][3].decode()) == (2**64 - 1, "é3")


def test_data_frames_and_arrow_tables_keep_integers_beside_nulls():
    frame = pd.DataFrame(
        {"id": pd.array([2**60 + 1, None], "Int64"), "tag": ["a", "b"], "x": [0.5, 2]}
    )
    for table in (frame, pa.Table.from_pandas(frame)):
        found = {name: own.tolist() for name, own in open_source(table).take([1, 0]).items()}
        assert found == {"id": [None, 2**60 + 1], "tag": ["b", "a"], "x": [2, 0.5]}


def test_awkward_arrays_in_a_dict():
    pt = ak.Array([[9.0], [1.0, None], [], [3.0]])[1:]
    arrays = {"pt": pt, "first": ak.firsts(pt), "pair": ak.Array(np.arange(6).reshape(3, 2))}
    found = open_source(arrays).take([2, 0, 1])
    assert found["pt"].tolist() == [[3.0], [1.0, None], []]
    assert found["first"].tolist() == [3.0, 1.0, None]
    assert found["pair"].tolist() == [[4, 5], [0, 1], [2, 3]]


def test_jagged_refuses_offsets_that_do_not_span_its_values():
    with pytest.raises(DataError, match="offsets"):
        Jagged(np.arange(3), np.array([0, 2]))


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_root_files(tmp_path, kind):
    lists = [[float(row)] * (row % 3) for row in range(30)]
    arrays = {"pt": ak.Array(lists), "event": np.arange(30) + 2**60}
    with uproot.recreate(path := tmp_path / "x.root") as file:
        first = {name: own[:10] for name, own in arrays.items()}
        if kind == "mktree":
            tree = file.mktree("sub/events", {"pt": "var * float64", "event": np.int64})
            tree.extend(first)
        else:
            tree = file.mkrntuple("sub/events", first)
        tree.extend({name: own[10:] for name, own in arrays.items()})
    found = open_source(path, ["pt", "event"]).take([29, 3, 10, 29])
    assert found["pt"].tolist() == [lists[row] for row in (29, 3, 10, 29)]
    assert found["event"].tolist() == [2**60 + row for row in (29, 3, 10, 29)]
    with pytest.raises(DataError, match="x.root has no column 'Pt'.*'pt'"):
        open_source(path, ["Pt"])
    with pytest.raises(DataError, match="no tree 'event'.*sub/events"):
        open_source(path, group="event")
    (tmp_path / "cut.root").write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DataError, match="cut.root"):
        open_source(tmp_path / "cut.root")
