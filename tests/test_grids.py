"""NetCDF and Zarr files against what xarray reads from them."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from batches import joined

from tfpipe import DataError
from tfpipe.fields import FieldDataset


def weather(days=range(6), units="days since 2000-01-01", calendar="standard", **attributes):
    rng = np.random.default_rng(days[0])
    coordinates = {
        "time": ("time", list(days), {"units": units, "calendar": calendar}),
        "level": [500.0, 850.0],
        "lat": [10.0, 20, 30],
        "lon": [0.0, 90, 180, 270],
    }
    variables = {
        "tas": (("time", "lat", "lon"), rng.normal(280, 5, (len(days), 3, 4)), attributes),
        "u": (("time", "level", "lat", "lon"), rng.normal(0, 5, (len(days), 2, 3, 4))),
    }
    return xr.Dataset(variables, coordinates)


def frames_of(data, **options):
    """All but the first frame, with NaN where a value is missing."""
    dataset = FieldDataset(data, 4, kind="valid", normalize=False, mask=True, **options)
    _, targets, mask = joined(dataset)
    return dataset, np.where(mask, targets, np.nan)[:, 0]


PACKED = {"tas": {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -999}}
WRITERS = {
    "four.nc": lambda content, path: content.to_netcdf(path, encoding=PACKED),
    "three.nc": lambda content, path: content.to_netcdf(
        path, format="NETCDF3_64BIT", encoding=PACKED
    ),
    "two.zarr": lambda content, path: content.to_zarr(path, zarr_format=2, encoding=PACKED),
    "three.zarr": lambda content, path: content.to_zarr(path, encoding=PACKED, consolidated=False),
}


@pytest.mark.parametrize(
    "order", [("time", "level", "lat", "lon"), ("lon", "lat", "level", "time")]
)
@pytest.mark.parametrize("name", WRITERS)
def test_a_file_reads_as_xarray_reads_it(tmp_path, name, order):
    content = weather().transpose(*order)
    content["tas"][{"time": 2, "lat": 1, "lon": 3}] = np.nan
    WRITERS[name](content, tmp_path / name)
    options = {"engine": "zarr", "consolidated": False} if "zarr" in name else {}
    with xr.open_dataset(tmp_path / name, **options) as read:
        usual = read.transpose("time", "level", "lat", "lon")
        expected = np.concatenate([usual["tas"].values[:, None], usual["u"].values], axis=1)
        for data, budget in ((tmp_path, 1), (tmp_path / name, 2**20), (read[["tas", "u"]], 2**20)):
            dataset, found = frames_of(data, memory_budget=budget)
            assert dataset.channels == ["tas", "u_500", "u_850"]
            np.testing.assert_allclose(found, expected[1:], atol=1e-4)
            np.testing.assert_array_equal(dataset.times, read["time"])
            np.testing.assert_array_equal(dataset.coordinates["lat"], read["lat"])


@pytest.mark.parametrize(
    ("dtype", "attributes", "bad"),
    [
        ("f4", {"valid_range": [150.0, 350.0]}, -9999),
        ("f4", {"valid_max": np.float32(350)}, 400),
        ("f4", {}, netCDF4.default_fillvals["f4"]),
        ("i2", {"scale_factor": 0.5}, netCDF4.default_fillvals["i2"]),
        ("i2", {"scale_factor": 0.5, "valid_range": np.array([300, 700], "i2")}, 701),
        ("i2", {"scale_factor": 0.5, "valid_range": np.array([150, 350], "f4")}, 299),
    ],
)
def test_invalid_and_unwritten_values_are_missing(tmp_path, dtype, attributes, bad):
    values = np.full((3, 2, 2), 350 / attributes.get("scale_factor", 1)).astype(dtype)
    values[1, 0, 1] = bad
    content = xr.Dataset({"t": (("time", "lat", "lon"), values, attributes)})
    content.to_netcdf(tmp_path / "t.nc", encoding={"t": {"_FillValue": None}})
    expected = np.where(values == values[1, 0, 1], np.nan, 350)[1:, None]
    np.testing.assert_array_equal(frames_of(tmp_path)[1], expected)
    assert FieldDataset(tmp_path, 1).mean == [350]
    with xr.open_dataset(tmp_path / "t.nc") as read:
        np.testing.assert_array_equal(frames_of(read)[1], expected)


@pytest.mark.parametrize(
    ("calendar", "units", "start", "step"),
    [
        ("standard", "d since 2000-1-7", 0, 1),
        ("standard", "hrs since 2000-01-07 02:00 +02:00", 0, 24),
        ("standard", "hours since 1-1-1 00:00:0.0", 17523048, 24),
        ("noleap", "days since 1999-01-01", 371, 1),
        ("360_day", "days since 1999-01-01", 366, 1),
    ],
)
def test_files_follow_each_other_whatever_their_units(tmp_path, calendar, units, start, step):
    weather(calendar=calendar).to_netcdf(tmp_path / "z.nc")
    weather(start + step * np.arange(4), units, calendar).to_netcdf(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc", "r+") as file:
        file["time"].setncattr_string("units", units)
    dataset = FieldDataset(tmp_path, 1, continuous=True)
    assert dataset.anchors.tolist() == list(range(9))
    assert [str(time)[:10] for time in dataset.times] == [f"2000-01-{d:02}" for d in range(1, 11)]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (weather(range(5, 9)), "overlap in time"),
        (weather(range(6, 9), calendar="noleap"), "calendars"),
        (weather(range(6, 9)).assign_coords(lat=[30.0, 20, 10]), "values of lat"),
        (weather(range(6, 9)).assign(tas=lambda d: d.tas.assign_attrs(units="degC")), "units"),
        (weather(range(6, 9)).assign_coords(level=[500.0, 700]), "need the same levels"),
    ],
)
def test_contradicting_files_are_refused_with_both_names(tmp_path, other, message):
    content = weather()
    content["tas"].attrs["units"] = "K"
    content.to_netcdf(tmp_path / "a.nc")
    other.to_netcdf(tmp_path / "b.nc")
    with pytest.raises(DataError, match=message) as caught:
        FieldDataset(tmp_path, 1)
    assert "a.nc" in str(caught.value) and ("b.nc" in str(caught.value) or "times" in message)
