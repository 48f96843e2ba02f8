import h5py
import numpy as np
import pytest
from analyses import preprocessed
from batches import joined
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError
from tfpipe.fields import FieldDataset


def write_years(folder, *lengths, shape=(3, 4, 6), **storage):
    rng, years = np.random.default_rng(0), []
    for year, length in enumerate(lengths, 1999):
        years.append(rng.normal(280, 9, (length, *shape)).astype(np.float32))
        with h5py.File(folder / f"{year}.h5", "w") as file:
            file.create_dataset("fields", data=years[-1], **storage)
    return np.concatenate(years)


def write_netcdf(path, name, values, times, units="days since 2000-01-01", **attributes):
    with h5py.File(path, "w") as file:
        file[name], file["time"] = values, times
        file["time"].make_scale()
        file["time"].attrs["units"] = units
        file[name].dims[0].attach_scale(file["time"])
        file[name].attrs.update(attributes)


channels = st.lists(st.integers(0, 2), min_size=1, max_size=4)


@given(
    lengths=st.lists(st.integers(9, 13), min_size=1, max_size=3),
    window=st.tuples(st.integers(1, 2), st.integers(0, 2), st.integers(1, 2)),
    chosen=st.tuples(channels, channels),
    switches=st.sets(st.sampled_from(["continuous", "fold_time", "channels_last"])),
    storage=st.sampled_from([{}, {"compression": "gzip", "chunks": (2, 1, 4, 6)}]),
    budget=st.sampled_from([1, 2**20]),
)
def test_windows_match_plain_indexing(
    tmp_path_factory, lengths, window, chosen, switches, storage, budget
):
    folder, (dt, history, future) = tmp_path_factory.mktemp("years"), window
    frames = write_years(folder, *lengths, **storage).astype(float)
    scores = (frames - frames.mean((0, 2, 3), keepdims=True)) / frames.std((0, 2, 3), keepdims=True)
    file_of = np.repeat(np.arange(len(lengths)), lengths) * ("continuous" not in switches)
    anchors = [
        t
        for t in range(history * dt, len(frames) - future * dt)
        if file_of[t - history * dt] == file_of[t + future * dt]
    ]
    dataset = FieldDataset(
        folder,
        4,
        in_channels=chosen[0],
        out_channels=chosen[1],
        dt=dt,
        n_history=history,
        n_future=future,
        crop=(3, 5),
        kind="valid",
        memory_budget=budget,
        **dict.fromkeys(switches, True),
    )
    steps = (range(-history, 1), range(1, future + 1))
    for found, offsets, own, side in zip(
        joined(dataset), steps, chosen, ("inputs", "targets"), strict=True
    ):
        for values, result in ((scores, found), (frames, dataset.denormalize(found, side))):
            expected = np.array(
                [[values[t + k * dt, own, :3, :5] for k in offsets] for t in anchors]
            )
            expected = (
                expected.reshape(len(anchors), -1, 3, 5) if "fold_time" in switches else expected
            )
            np.testing.assert_allclose(
                result,
                np.moveaxis(expected, -3, -1) if "channels_last" in switches else expected,
                atol=1e-4,
            )


def test_training_takes_each_anchor_once_per_pass(tmp_path):
    frames = write_years(tmp_path, 6, 8)
    passes = joined(FieldDataset(tmp_path, 4, normalize=False), 6)[0][:, 0, 0, 0, 0].reshape(2, 12)
    assert (np.sort(passes) == np.sort(np.delete(frames[:, 0, 0, 0], [5, 13]))).all()
    assert (passes[0] != passes[1]).any()


def test_roll_and_crop_are_shared_by_inputs_targets_and_static_channels(tmp_path):
    frames, place = write_years(tmp_path, 2), np.arange(24.0).reshape(4, 6)
    options = {
        "normalize": False,
        "crop": (2, 5),
        "static": place,
        "random_crop": True,
        "roll": True,
    }
    inputs, targets = joined(FieldDataset(tmp_path, 200, **options), 1)
    corners = inputs[:, 0, 3, 0, 0].astype(int)
    assert set(corners) == set(range(18))
    for row, (top, left) in enumerate(zip(*divmod(corners, 6), strict=True)):
        expected = np.roll(frames, -left, axis=-1)[:, :, top : top + 2, :5]
        np.testing.assert_array_equal([inputs[row, 0, :3], targets[row, 0]], expected)
    np.testing.assert_array_equal(
        joined(FieldDataset(tmp_path, 1, **options, noise_std=1, kind="valid"))[0][0, 0, :3],
        frames[0, :, :2, :5],
    )


def test_noise_is_gaussian_on_the_inputs_and_follows_the_position(tmp_path):
    write_years(tmp_path, 3, shape=(2, 15, 31))
    clean, noisy = (
        joined(FieldDataset(tmp_path, 10, noise_std=std, grid=True), 8) for std in (0, 0.5)
    )
    noise = (noisy[0] - clean[0])[:, 0, :2].reshape(160, -1)
    assert (noise.mean(), noise.std(), np.mean(abs(noise) > 1)) == pytest.approx(
        (0, 0.5, 0.0455), abs=0.006
    )
    assert np.abs(np.corrcoef(noise) - np.eye(160)).max() < 0.25
    np.testing.assert_array_equal(noisy[0][:, :, 2:], clean[0][:, :, 2:])
    np.testing.assert_array_equal(noisy[1], clean[1])
    np.testing.assert_array_equal(
        joined(FieldDataset(tmp_path, 10, noise_std=0.5, grid=True, start_step=7), 1)[0],
        noisy[0][70:],
    )


def test_packed_netcdf_with_missing_values_and_a_constant_channel(tmp_path):
    packed = np.arange(48, dtype=np.int16).reshape(4, 3, 4)
    packed[:, 0, 0], packed[2, 1, 1] = -32767, -1
    write_netcdf(
        tmp_path / "sst.nc",
        "sst",
        packed,
        range(4),
        _FillValue=-32767,
        missing_value=-1,
        scale_factor=0.5,
        add_offset=270,
    )
    write_netcdf(tmp_path / "flat.nc", "flat", np.full((4, 3, 4), 0.1), range(4))
    dataset = FieldDataset(tmp_path, 3, out_channels=["sst", "flat"], mask=True, kind="valid")
    _, targets, mask = joined(dataset)
    values = np.where(packed < 0, np.nan, packed * 0.5 + 270)
    np.testing.assert_allclose(
        targets[:, 0, 0],
        np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values))[1:],
        atol=1e-5,
    )
    np.testing.assert_array_equal(mask[:, 0, 0], packed[1:] >= 0)
    np.testing.assert_allclose(targets[:, 0, 1], 0, atol=1e-9)


def test_a_gap_in_time_is_never_bridged(tmp_path):
    write_netcdf(tmp_path / "z.nc", "t", np.zeros((5, 2, 2)), [27, 28, 29, 30, 31])
    write_netcdf(
        tmp_path / "a.nc",
        "t",
        np.zeros((5, 2, 2)),
        [24, 48, 96, 120, 144],
        "hours since 2000-02-01 00:00",
    )
    assert FieldDataset(tmp_path, 1, continuous=True).anchors.tolist() == [0, 1, 2, 3, 4, 5, 7, 8]


def test_statistics_from_files_are_indexed_like_the_stored_channels(tmp_path):
    frames = write_years(tmp_path, 2)
    np.save(tmp_path / "mean.npy", np.array([1, 2, 3.0]).reshape(1, 3, 1, 1))
    inputs, _ = joined(
        FieldDataset(
            tmp_path, 1, in_channels=[2], mean=tmp_path / "mean.npy", std=[1, 1, 4], kind="valid"
        )
    )
    np.testing.assert_allclose(inputs[0, 0, 0], (frames[0, 2] - 3) / 4, rtol=1e-6)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ((9, 3, 4, 7), {}, "2005.h5.*grids"),
        ((9, 2, 4, 6), {}, "2005.h5 has 2 channels"),
        ((2, 3, 4, 6), {"n_future": 2}, "2005.h5 has 2 frames"),
        ((9, 3, 4, 6), {"mean": [0, 0], "std": [1, 1]}, "mean has shape.*1999.h5"),
        ((9, 3, 4, 6), {"in_channels": [3]}, "1999.h5.*no 3"),
        ((9, 3, 4, 6), {"crop": (5, 6)}, "crop.*1999.h5"),
    ],
)
def test_errors_name_the_file(tmp_path, other, options, message):
    with pytest.raises(DataError, match=tmp_path.name):
        FieldDataset(tmp_path, 1)
    write_years(tmp_path, 9)
    with h5py.File(tmp_path / "2005.h5", "w") as file:
        file["fields"] = np.zeros(other)
    with pytest.raises(DataError, match=message):
        FieldDataset(tmp_path, 1, **options)


def test_training_and_validation_share_no_frame_and_no_statistics(project):
    frames = write_years(project, 20)
    (project / "c.yaml").write_text(
        "kind: fields\ndata: {files: 1999.h5, n_history: 1}\nmodel: {filters: [2]}"
    )
    version = preprocessed(project / "c.yaml")
    job = version.recipe.job(version.prepared(), 0)
    assert (job.training_data(0).anchors.tolist(), job.validation_data().anchors.tolist()) == (
        list(range(1, 15)),
        [17, 18],
    )
    np.testing.assert_allclose(job.validation_data().mean, frames[:16].mean((0, 2, 3), float))
    (project / "c.yaml").write_text("kind: fields\ndata: {files: '*.h5', valid_files: 1999.h5}")
    with pytest.raises(ConfigError, match="1999.h5 is in both"):
        preprocessed(project / "c.yaml")
