"""Forecasts of gridded fields, and their scores."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from analyses import law, outputs
from kinds import evaluated, write_config
from untrained import trained

import tfpipe
from tfpipe.fields.channels import Roles
from tfpipe.fields.climatology import Climatology
from tfpipe.fields.models import fit_regression
from tfpipe.fields.unrolling import unrolled


@pytest.mark.slow
def test_from_netcdf_to_a_forecast_with_its_scores(project):
    rng, latitude = np.random.default_rng(0), np.array([0.0, 25, 50, 75])
    values = np.zeros((300, 4, 8))
    for day in range(1, 300):  # weather that moves east
        values[day] = 0.9 * np.roll(values[day - 1], 1, 1) + rng.normal(size=(4, 8))
    values = 280 + values * (1 + latitude[:, None] / 40)
    values[:, 1, 2] = np.nan
    time = ("time", np.arange(300), {"units": "days since 2001-01-01", "calendar": "360_day"})
    grid = {"time": time, "lat": latitude, "lon": np.arange(8) * 45.0}
    xr.Dataset({"tas": (("time", "lat", "lon"), values, {"units": "K"})}, grid).to_netcdf("tas.nc")
    (project / "tfpipe.yaml").write_text(
        "kind: fields\ndata: {files: tas.nc}\ntraining: {epochs: 2}"
    )
    law("Report")
    metrics = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())
    rmse = metrics["channels"]["tas"]["rmse"]
    for lead in (1, 3):
        squares = (values[240 + lead :] - values[240:-lead]) ** 2
        weights = np.cos(np.radians(latitude))[:, None] * np.isfinite(squares)
        expected = np.sqrt(np.nansum(squares * weights) / weights.sum())
        assert rmse["persistence"][lead - 1] == pytest.approx(expected, rel=1e-4)
    assert rmse["model"][0] < 0.85 * rmse["climatology_and_anomaly"][0]

    law("Predict", "--files", "tas.nc", "--steps", 3)
    with (
        xr.open_dataset(outputs("Predict") / "tas.nc") as written,
        xr.open_dataset("tas.nc") as given,
    ):
        assert [day.strftime("%m-%d") for day in written.time.values] == ["11-01", "11-02", "11-03"]
        assert (written.tas.units, written.lat.values.tolist()) == ("K", latitude.tolist())
        assert np.isnan(written.tas.values).sum() == 3
        in_memory = tfpipe.load("v1").predict(given.isel(time=slice(-5, None)), steps=3)
        np.testing.assert_allclose(in_memory.tas, written.tas, atol=1e-3)


def forced_weather(frames=400):
    """`t` decays, and gains what `sun` has just given it, more so on high ground. Land is NaN."""
    rng = np.random.default_rng(0)
    sun = rng.normal(size=(frames, 3, 4))
    t = np.zeros_like(sun)
    for hour in range(2, frames):
        t[hour] = 0.5 * t[hour - 2] + sun[hour - 2]
    t[:, 0, 0] = np.nan
    grid = ("time", "lat", "lon")
    variables = {"sun": (grid, sun), "t": (grid, 280 + t, {"units": "m s-1"})}
    variables["height"] = (grid[1:], rng.normal(size=(3, 4)))
    time = pd.date_range("2020-01-01", periods=frames, freq="h")
    return xr.Dataset(variables, {"time": time, "lat": [0.0, 40, 80], "lon": np.arange(4) * 90.0})


def test_a_roll_out_goes_on_with_its_forcings(project):
    data = forced_weather()
    data.to_netcdf("a.nc")
    periods = {"train": ["2020-01-03", "2020-01-11"], "stopping": "2020-01-01"}
    periods["test"] = ["2020-01-12", "2020-01-14"]
    settings = {"files": "a.nc", "forcings": "sun", "static": "height", "dt": 2, "splits": periods}
    training = {"epochs": 1, "learning_rate": 1e-6, "rollout": 2, "area_weighted": True}
    write_config("fields", settings, model={"type": "anomaly", "filters": [2]}, training=training)
    metrics = evaluated()
    rmse = metrics["channels"]["t"]["rmse"]
    assert list(metrics["channels"]) == ["t"]
    assert (metrics["forecasts"][0], metrics["chose_the_epoch"]) == (3 * 24 - 2, False)
    assert rmse["model"][4] < 0.35 * rmse["climatology"][4]
    known = data.sel(time=slice(*periods["train"]))
    np.testing.assert_allclose(
        np.load(outputs() / "fold_0/mean.npy"), [known.sun.mean(), known.t.mean()]
    )

    fitted = Climatology.read(outputs() / "fold_0/climatology.h5")
    usual = fitted.at(known.time.values.astype("M8[s]").astype(float), ["sun"])
    np.testing.assert_allclose(usual.mean(axis=0)[0], known.sun.mean("time"), atol=1e-5)

    # Every second hour, under other names, with the forcings in a file that goes on for longer.
    version = tfpipe.load("v1")
    coarse = data.isel(time=slice(380, None, 2)).rename(time="valid_time")
    coarse.t.attrs["units"] = "m/s"
    coarse[["t"]].isel(valid_time=slice(3)).to_netcdf("state.nc")
    coarse[["sun"]].to_netcdf("sun.nc")
    found = version.predict(["state.nc", "sun.nc"], steps=8)
    np.testing.assert_array_equal(found.valid_time[:7], data.time[386::2])
    assert float(np.abs(found.t[:7].values - data.t[386::2]).mean()) < 0.3
    blanked = data.assign(t=data.t.where(data.time <= data.time[384]))
    np.testing.assert_allclose(version.predict(blanked, steps=8).t, found.t, atol=1e-4)
    one_frame = data.isel(time=384)
    np.testing.assert_allclose(version.predict(one_frame).t, found.t[:1], atol=1e-4)
    with pytest.raises(tfpipe.DataError, match=r"lacks the forcings \(sun\) for 2020-01-17T16"):
        version.predict(["state.nc", "sun.nc"], steps=9)
    with pytest.raises(tfpipe.DataError, match="3 times as far apart"):
        version.predict(data.isel(time=slice(None, None, 3)))


def test_the_training_rolls_out_as_a_prediction_does(project):
    data = forced_weather(60)
    data["v"] = data.sun**2
    data.to_netcdf("a.nc")
    np.save("std.npy", np.array([2.0, 3, 4]).reshape(1, 3, 1, 1))
    settings = {
        "files": "a.nc",
        "forcings": "sun",
        "static": "height",
        "n_history": 2,
        "n_future": 2,
    }
    settings |= {"in_channels": ["v", "sun", "t"], "mean": {"t": 279}, "std": "std.npy"}
    training = {"epochs": 1, "learning_rate": 0.03, "rollout": 3, "stopping_fraction": 0}
    training |= {"area_weighted": True, "channel_weights": {"v": 3}, "batch_size": 4}
    write_config("fields", settings, model={"filters": [3]}, training=training)
    trained()
    areas = np.cos(np.radians(data.lat)) / np.cos(np.radians(data.lat)).mean()
    version = tfpipe.load("v1")
    losses = []
    for anchor in range(50, 54):  # the held-out frames are 48 to 59
        start = data.assign(
            {name: data[name].where(data.time <= data.time[anchor]) for name in "tv"}
        )
        error = version.predict(start, steps=6) - data
        squares = ((error.t / 3) ** 2).fillna(0) + 3 * (error.v / 4) ** 2
        losses.append(float((squares * areas).mean()) / 2)
    with pytest.warns(UserWarning, match="no value at all of v in a frame that the forecast"):
        version.predict(data.assign(v=data.v.where(data.time < data.time[-1])))
    history = json.loads((outputs() / "fold_0/history.json").read_text())
    assert history["val_loss"] == pytest.approx([np.mean(losses)], rel=1e-4)
    assert np.load(outputs() / "fold_0/mean.npy")[1] == 279


def test_a_cell_that_is_absent_goes_back_in_as_zero():
    fields = keras.Input((1, 2, 1))
    model = unrolled(keras.Model(fields, fields + 1), Roles(["t"], ["t"], []), 1, 1, steps=3)
    found = model({"fields": np.zeros((1, 1, 2, 1)), "present": np.reshape([1.0, 0], (1, 1, 2, 1))})
    assert found.numpy()[0, 0].tolist() == [[1, 2, 3], [1, 1, 1]]


def test_the_regression_follows_the_weights():
    """One cell wants a factor of 1, and a second with three times the weight a factor of 5."""
    inputs = np.ones((2, 1, 1, 1))
    batch = (inputs, np.reshape([1.0, 5], inputs.shape), np.reshape([1.0, 3], inputs.shape))
    assert fit_regression([batch], 1, wraps=False)["linear_1"].sum() == pytest.approx(4, rel=1e-3)
