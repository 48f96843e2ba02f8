"""Static fields, levels, dates, statistics, weights, units and calendars of gridded fields."""

import gc

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from batches import joined
from hypothesis import given
from hypothesis import strategies as st
from kinds import checked, write_config

from tfpipe import ConfigError, DataError
from tfpipe.fields import FieldDataset
from tfpipe.fields.continuing import continued
from tfpipe.fields.times import Times, usual_step
from tfpipe.fields.units import are_same_units

GRID = ("latitude", "longitude")
LATITUDE = np.array([60.0, 30, 0])


def weather(frames=40):
    rng = np.random.default_rng(0)
    time = pd.date_range("2018-12-20", periods=frames, freq="12h")
    grid = {"latitude": LATITUDE, "longitude": [0.0, 120, 240], "level": [500, 850]}
    variables = {
        "u": (("time", "level", *GRID), rng.normal(size=(frames, 2, 3, 3))),
        "sun": (("time", *GRID), rng.normal(size=(frames, 3, 3))),
    }
    return xr.Dataset(variables, {"time": time, **grid})


def with_height():
    return weather().assign(height=(GRID, np.arange(9.0).reshape(3, 3) ** 2))


def batches_of(data, **options):
    return joined(FieldDataset(data, 8, **{"kind": "valid", "normalize": False} | options))


def test_a_static_field_is_aligned_by_the_names_and_values_of_its_axes(project):
    data = with_height().transpose("time", "level", "longitude", "latitude")
    height = data.height
    turned = height.sortby("latitude").rename(latitude="lat", longitude="lon")
    turned = turned.assign_coords(lon=(turned.lon + 180) % 360 - 180).sortby("lon")
    turned.expand_dims(time=data.time[:1]).to_netcdf("height.nc")
    expected = np.arange(9.0).reshape(3, 3) ** 2
    for static in (height, turned, data[["height"]], "height"):
        np.testing.assert_array_equal(batches_of(data, static=static)[0][0, 0, -1], expected)
    found = batches_of(weather(), static="height.nc", normalize=True, kind="valid")[0][0, 0, -1]
    np.testing.assert_allclose(found, (expected - expected.mean()) / expected.std(), atol=1e-6)
    with pytest.warns(UserWarning, match="stores longitude first"):
        batches_of(data.drop_vars("height"), static=height.values)
    with pytest.raises(DataError, match="another grid: it has no latitude of 60"):
        batches_of(data, static=height.assign_coords(latitude=LATITUDE + 1))


def test_a_variable_without_time_is_named_or_used(project):
    weather().to_netcdf("a.nc")
    soil = weather().u.isel(time=0, drop=True)
    with_height()[["height"]].assign(soil=soil).to_netcdf("constants.nc")
    write_config("fields", {"files": "*.nc", "static": "soil"})
    (warning,) = checked()[1]
    assert warning.startswith("Leaving out height of")
    inputs = batches_of(["a.nc", "constants.nc"], static=["soil", "height"])[0]
    np.testing.assert_allclose(inputs[0, 0, 3:5], soil, rtol=1e-6)
    with h5py.File("plain.h5", "w") as file:
        file.update(fields=np.zeros((3, 1, 2, 4)), orography=np.eye(2, 4))
    with pytest.warns(UserWarning, match="Leaving out orography"):
        batches_of("plain.h5")
    assert batches_of("plain.h5", static="orography")[0][0, 0, 1].tolist() == np.eye(2, 4).tolist()


@pytest.mark.parametrize(
    "dimensions", [("time", "level", "cell"), ("time", "cell", "number"), ("plev", "lat", "lon")]
)
def test_a_level_is_taken_neither_for_a_latitude_nor_for_a_time(dimensions):
    with pytest.raises(DataError, match="nor variables with a time, a latitude and a longitude"):
        batches_of(xr.Dataset({"t": (dimensions, np.zeros((5, 3, 4)))}))


def test_a_variable_stands_for_its_levels_and_forcings_come_for_the_targets_times():
    data = weather()
    options = {"in_channels": "u", "forcings": "sun", "n_future": 2, "dt": 2, "kind": "valid"}
    dataset = FieldDataset(data, 64, normalize=False, **options)
    assert (dataset.in_channels, dataset.out_channels) == (
        ["u_500", "u_850", "sun"],
        ["u_500", "u_850"],
    )
    (((inputs, forcings), targets),) = dataset.as_numpy_iterator()
    np.testing.assert_allclose(inputs[:, 0, 2], data.sun[:-4], rtol=1e-6)
    np.testing.assert_allclose(forcings[:, 1, 0], data.sun[4:], rtol=1e-6)
    np.testing.assert_allclose(targets[:, 0], data.u[2:-2], rtol=1e-6)


def test_dates_include_both_ends_as_in_xarray():
    data = weather()
    for dates in (
        (2019, 2019),
        ("2018-12-25", "2019-01-02"),
        ("2018-12", "2018-12-30T00:00"),
        ("2019-01-03", None),
    ):
        chosen = data.sel(time=slice(*(date and str(date) for date in dates)))
        inputs, targets = batches_of(data, dates=dates, in_channels="sun", out_channels="sun")
        np.testing.assert_allclose(inputs[:, 0, 0], chosen.sun[:-1], rtol=1e-6)
        np.testing.assert_allclose(targets[-1, 0, 0], chosen.sun[-1], rtol=1e-6)


def test_statistics_by_name_leave_the_others_to_be_computed():
    data = weather()
    dataset = FieldDataset(data, 8, mean={"u_850": 2, "u": 1}, std={"u": 3})
    np.testing.assert_allclose(dataset.mean, [1, 2, data.sun.mean()])
    np.testing.assert_allclose(dataset.std, [3, 3, data.sun.std()])


def test_the_weights_of_area_and_channel_follow_a_crop():
    data = weather()
    data["u"] = data.u * 0 + data.latitude
    data.u[:, 0, 1, 1] = np.nan
    options = {"crop": (2, 3), "random_crop": True, "n_future": 2, "fold_time": True}
    options |= {"area_weighted": True, "channel_weights": {"u": 2, "u_850": 5}}
    dataset = FieldDataset(data, 32, out_channels="u", normalize=False, **options)
    _, latitudes, weights = next(dataset.as_numpy_iterator())
    areas = np.cos(np.radians(latitudes[:, 1:2])) / np.cos(np.radians(LATITUDE)).mean()
    expected = areas * np.array([2, 5, 2, 5])[:, None, None]
    expected[:, ::2, :, 1] *= latitudes[:, 1:2, :, 1] != 30
    assert set(latitudes[:, 1, 0, 0]) == {60, 30}
    np.testing.assert_allclose(weights, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("data", "training", "message"),
    [
        ({"static": "sun"}, {}, "sun has a time. Name it in forcings"),
        ({"static": "hieght"}, {}, "Did you mean 'height'"),
        ({"forcings": "sun", "out_channels": "sun"}, {}, "both forcings and out_channels"),
        ({"forcings": ["u", "sun"]}, {}, "none is left to forecast"),
        ({"out_channels": "u"}, {"rollout": 2}, "the inputs sun are not forecast"),
        ({"forcings": "sun"}, {"channel_weights": {"sun": 2}}, "'sun' is not forecast"),
        ({"splits": {"train": [2018, 2019], "test": 2019}}, {}, "train and test share frames"),
        ({"splits": {"train": 2018, "test": 2020}}, {}, "splits.test: no frame .* to 2019-01-08"),
        ({"splits": {"train": "2018-13", "test": 2019}}, {}, "'2018-13' is no date"),
        ({"splits": {"train": 2018, "test": 2019}}, {"test_fraction": 0.3}, "has no effect"),
        ({"mean": [0, 0], "std": [1, 1]}, {}, r"mean has shape \(2,\)"),
        ({"mean": {"v": 0}, "std": {"u": 1}}, {}, "mean: .* and no 'v'"),
    ],
)
def test_a_wrong_setting_is_named(project, data, training, message):
    with_height().to_netcdf("a.nc")
    write_config("fields", {"files": "a.nc"} | data, training=training)
    with pytest.raises((ConfigError, DataError), match=message):
        checked()


def test_spellings_of_a_unit():
    groups = [
        ["m/s", "m s-1", "m s**-1", "m.s^-1", "metres per second", "m s⁻¹"],
        ["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kg m**-2 s**-1"],
        ["m2 s-2", "m**2/s**2"],
        ["m s"],
        ["km/s"],
        ["hPa", "millibars"],
        ["Pa"],
        ["kg/kg", "1", "kg kg-1"],
        ["g/kg"],
        ["1e-3"],
    ]
    spellings = [(number, text) for number, group in enumerate(groups) for text in group]
    for number, one in spellings:
        for other_number, other in spellings:
            assert are_same_units(one, other) == (number == other_number), (one, other)


def test_a_ratio_of_masses_is_none_of_amounts():
    assert not are_same_units("kg kg-1", "mol/mol")


def test_statistics_and_held_out_files_follow_the_names_of_the_channels(project):
    data = weather()
    data["sun"] += 100
    train = FieldDataset(data, 8)
    turned = data[["sun", "u"]]
    over = ("time", *GRID)
    for mean, std in ((train.mean, train.std), (data.mean(over), data.std(over))):
        valid = FieldDataset(turned, 8, kind="valid", mean=mean, std=std)
        np.testing.assert_allclose(valid.mean, [data.sun.mean(), *data.u.mean(over)])
    data.isel(time=slice(30)).to_netcdf("a.nc")
    turned.isel(time=slice(30, None)).to_netcdf("b.nc")
    write_config("fields", {"files": "a.nc", "valid_files": "b.nc"})
    assert checked()[1] == []


def test_a_file_with_strings_that_is_open_elsewhere_gives_its_static_field(project):
    data = with_height().assign_coords(expver=("time", ["0001"] * 40))
    data.transpose("time", "level", "longitude", "latitude").to_netcdf("a.nc")
    with xr.open_dataset("a.nc") as opened:
        opened.load()
        for _ in range(3):
            assert batches_of("a.nc", static="height")[0][0, 0, -1].max() == 64
            gc.collect()


def stamps(frequency, start, count):
    """By pandas. "mid" marks the middle of each period, and "dekads" the 1st, 11th and 21st."""
    if frequency == "dekads":
        days = pd.date_range(start, periods=12 * count)
        return days[days.day.isin([1, 11, 21])][:count]
    edges = pd.date_range(start, periods=count + 1, freq=frequency.removeprefix("mid "))
    return edges[:-1] + (edges[1:] - edges[:-1]) / 2 if "mid" in frequency else edges[:-1]


FREQUENCIES = ["YS", "YE", "YS-JUL", "10YS", "QS-DEC", "QE", "2MS", "MS", "ME", "6h", "30D", "SMS"]


@pytest.mark.parametrize("frequency", [*FREQUENCIES, "mid MS", "mid QS", "mid YS", "dekads"])
@given(st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2030").date()))
def test_times_go_on_by_the_calendar(frequency, start):
    expected = stamps(frequency, start, 20).values
    known = Times.decoded(expected[:8], "", "")
    found = continued(known, np.arange(1, 13), usual_step(known.values), is_even=False)
    np.testing.assert_array_equal(found.dates(), expected[8:])


def test_times_come_from_valid_time():
    data = weather(4)[["sun"]]
    leads = data.rename(time="step").assign_coords(
        step=np.arange(4), valid_time=("step", data.time.data)
    )
    for content in (data.rename(time="valid_time"), leads):
        np.testing.assert_array_equal(FieldDataset(content, 1).times, data.time)
