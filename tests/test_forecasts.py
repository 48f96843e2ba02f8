"""Forecasts of gridded fields, and their scores."""

import json

import numpy as np
import pytest
import xarray as xr
from analyses import law, outputs

import tfpipe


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
