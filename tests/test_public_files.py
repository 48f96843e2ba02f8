"""Other people's files, against each format's own library."""

import csv

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import uproot

from tfpipe import DataError, open_source
from tfpipe.cli import main


def everything(path):
    """All columns, read backwards and turned round again."""
    source = open_source(path)
    return {name: own[::-1] for name, own in source.take(np.arange(len(source))[::-1]).items()}


@pytest.mark.parametrize(
    "name",
    [
        "blosc.h5",
        "file1.h5",
        "smpl_compound_chunked.h5",
        "smpl_f64be.h5",
        "test_vlen_datasets_latest.hdf5",
    ],
)
def test_hdf5(public_data, name):
    path, expected = public_data / "formats/hdf5" / name, {}
    with h5py.File(path) as file:
        for key, dataset in file.items():
            values, prefix = dataset[()], f"{key}/" * (len(file) > 1)
            expected |= (
                {prefix + field: values[field] for field in values.dtype.names}
                if values.dtype.names
                else {key: values}
            )
    found = everything(path)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        if values.dtype.hasobject:
            assert found[key].tolist() == [row.tolist() for row in values]
        else:
            np.testing.assert_array_equal(
                found[key], values.astype("U") if values.dtype.kind == "S" else values
            )


def test_an_unknown_filter(public_data):
    with pytest.raises(DataError, match="Tables_lzo1.h5.*'lzo'"):
        open_source(public_data / "formats/hdf5/Tables_lzo1.h5")


def test_netcdf(public_data):
    for path in (public_data / "climate").iterdir():
        found = everything(path)
        assert "time" in found
        with h5py.File(path) as file:
            for name, values in found.items():
                np.testing.assert_array_equal(values, file[name][()])


def test_parquet(public_data):
    paths = list((public_data / "formats/parquet").glob("*.parq*"))
    assert len(paths) == 6
    for path in paths:
        expected, found = pq.read_table(path), everything(path)
        assert list(found) == expected.column_names
        for name, values in found.items():
            values = values.astype("M8[us]") if values.dtype == "M8[ns]" else values
            np.testing.assert_equal(values.tolist(), expected[name].to_pylist())


def test_csv(public_data):
    for path in (
        public_data / "formats/parquet/delta_binary_packed_expect.csv",
        public_data / "atlas_dark_matter/ZZ.csv",
    ):
        with path.open() as file:
            rows = list(csv.DictReader(file))
        number = int if "delta" in path.name else float
        assert {k: v.tolist() for k, v in everything(path).items()} == {
            k: [number(row[k]) for row in rows] for k in rows[0]
        }


@pytest.mark.parametrize("folder", ["nanoaod", "cms_tutorial"])
def test_root(public_data, folder):
    for path in (public_data / folder).iterdir():
        with uproot.open(path) as file:
            expected = file["Events" if folder == "nanoaod" else "events"].arrays()
        found = everything(path)
        assert list(found) == [
            name for name in expected.fields if not name.startswith("_collection")
        ]
        for name, values in found.items():
            assert repr(values.tolist()) == repr(expected[name].tolist()), name


def test_inspect_describes_every_file(public_data, capsys):
    assert (
        main(
            [
                "inspect",
                str(public_data / "formats/*/*"),
                str(public_data / "cms_tutorial/qcd.root"),
            ]
        )
        == 0
    )
    text = " ".join(capsys.readouterr().out.split())
    for expected in (
        "group /tracks, engine h5py",
        "dset float32[100, 100] 100 blosc",
        "int64_list list<int64> 3 snappy",
        "group events, engine uproot",
        "Jet_Px list<float32> 142",
        "no engine",
    ):
        assert expected in text
