import copy
import gc
import logging
import subprocess
import sys
import warnings
import weakref
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import order
import pytest
import tensorflow as tf
from batches import batches, joined

import tfpipe
from tfpipe import ConfigError, DataError, MultiDataset


def processes(*counts):
    """Each row's feature is 1000 * its process + its row."""
    return {
        f"p{index}": {
            "features": 1000 * index + np.arange(count),
            "target": np.tile(np.eye(len(counts), dtype=np.float32)[index], (count, 1)),
            "train_weights": np.full(count, 2, np.float32),
        }
        for index, count in enumerate(counts)
    }


def named(*weights):
    return {f"p{index}": weight for index, weight in enumerate(weights)}


@pytest.mark.parametrize(
    ("weights", "size", "correct", "expected", "warns"),
    [
        ((1, 2, 5), 128, "down", [16, 32, 80], False),
        ((1, 1, 1), 128, "Down", [42, 42, 42], True),
        ((1, 1, 1), 128, "up", [43, 43, 43], True),
        ((1, 1, 1), 128, True, [43, 43, 43], True),
        ((1, 1, 1), 128, False, [43, 42, 43], True),
        ((3, 5, 7, 2), 100, False, [18, 29, 41, 12], True),
        ((0.1, 0.2, 0.7), 128, "down", [13, 25, 90], False),
        ((100, 100), 128, "down", [64, 64], True),
        ((1, 1), {"p1": 3, "p0": 9}, "down", [9, 3], False),
    ],
)
def test_sub_batch_sizes(weights, size, correct, expected, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        dataset = MultiDataset(
            processes(*[5] * len(weights)), size, correct, weights=named(*weights)
        )
    assert dataset.batch_sizes == expected
    assert any("multiple" in str(own.message) for own in caught) == warns
    assert next(iter(dataset))[1].numpy().sum(axis=0).tolist() == expected


@pytest.mark.parametrize("correct", ["down", False])
def test_a_process_without_a_row_is_an_error_with_the_size_it_needs(correct):
    with pytest.raises(ConfigError, match="'p0' gets no row.*501.*1001"):
        MultiDataset(processes(5, 5), 128, correct, weights=named(1, 1000))


def test_todays_hh2bbww_gives_its_factors_and_validation_weights():
    def process(name, **aux):
        return order.Process(name, len(name), aux=aux)

    def arrays(**further):
        ones = np.ones(40, np.float32)
        return {"features": ones, "target": ones, "train_weights": ones, **further}

    given = np.arange(40, dtype=np.float32)
    data = {
        process("a", sub_process_class_factor=1): arrays(validation_weights=given),
        process("bb", sub_process_class_factor=3): arrays(validation_weights=2 * given),
        process("ccc", sub_process_class_factor=9, ml_process_weight=4): arrays(),
    }
    train = MultiDataset(data, 16)
    assert train.batch_sizes == [2, 6, 8]
    assert (next(iter(train))[2].numpy() == 1).all()
    assert MultiDataset(data, 16, weights={"bb": 11}).batch_sizes == [1, 11, 4]
    with pytest.warns(UserWarning, match="'ccc' has no validation_weights"):
        valid = MultiDataset(data, 16, kind="valid")
    found = np.concatenate([weights for *_, weights in valid])
    np.testing.assert_array_equal(found, [*given, *2 * given, *[0.5 * 120 / 40] * 40])


def test_exact_shares_serve_a_process_below_one_row_per_batch():
    dataset = MultiDataset(processes(5, 900), 100, weights=named(1, 999), exact_shares=True)
    features = joined(dataset, 100)[0]
    assert features[features < 1000].tolist() == [0, 1, 2, 3, 4] * 2


def test_unshuffled_batches_are_sub_batches_in_process_order():
    dataset = MultiDataset(processes(3, 9), 4, interleave=False)
    assert [own[0].tolist() for own in batches(dataset, 3)] == [
        [0, 1, 1000, 1001],
        [2, 0, 1002, 1003],
        [1, 2, 1004, 1005],
    ]
    assert (dataset.iter_smallest_process, dataset.steps_per_epoch, dataset.max_iter_valid) == (
        2,
        2,
        5,
    )
    assert (dataset.counts, dataset.n_datasets, dataset.processes) == ([3, 9], 2, ["p0", "p1"])
    assert dataset.cardinality() == tf.data.INFINITE_CARDINALITY
    assert [spec.shape for spec in dataset.element_spec] == [(4,), (4, 2), (4,)]
    assert [int(row[0]) for row in dataset.datasets[0]] == [0, 1, 2]


@pytest.mark.parametrize("options", [{"buffersize": 1}, {"shuffle": True}])
def test_each_process_is_shuffled_anew_on_every_pass(options):
    features = joined(MultiDataset(processes(30, 70), 14, **options), 60)[0]
    for passes in (
        features[features < 1000].reshape(-1, 30),
        features[features >= 1000].reshape(-1, 70) - 1000,
    ):
        assert (np.sort(passes) == np.arange(passes.shape[1])).all()
        assert len(np.unique(passes, axis=0)) == len(passes)


@pytest.mark.parametrize("width", [3, 4096])  # wide rows are gathered step by step
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("shard", [(0, 1), (1, 2)])
def test_rows_land_whole_in_their_slots(width, layout, shard):
    data = processes(7, 50, 31)
    for own in data.values():
        own["features"] = layout(own["features"][:, None] * width + np.arange(width))
    sizes = {"p0": 2, "p1": 9, "p2": 5}
    dataset = MultiDataset(data, sizes, interleave=False, shard=shard, start_step=3)
    for step, batch in enumerate(batches(dataset, 40), 3):
        for field, found in zip(("features", "target", "train_weights"), batch, strict=True):
            parts = [
                data[name][field].take(range(step * size, (step + 1) * size), 0, mode="wrap")
                for name, size in sizes.items()
            ]
            expected = np.split(np.concatenate(parts), shard[1])[shard[0]]
            np.testing.assert_array_equal(found, expected)


def test_a_type_that_tensorflow_lacks_is_named():
    data = processes(5, 5)
    data["p1"]["train_weights"] = np.ones(5, np.longdouble)
    with pytest.raises(DataError, match="'train_weights' is float.*double precision"):
        MultiDataset(data)


def test_a_drawn_seed_repeats_the_stream_from_every_step_and_over_shards():
    data = processes(13, 40)
    whole = MultiDataset(data, 10, shuffle=True)
    expected = joined(whole, 8)[0].reshape(8, 10)
    for step in range(1, 8):
        shards = [
            MultiDataset(data, 10, seed=whole.seed, shuffle=True, start_step=step, shard=(i, 3))
            for i in range(3)
        ]
        rest = np.hstack([joined(shard, 8 - step)[0].reshape(8 - step, -1) for shard in shards])
        np.testing.assert_array_equal(rest, expected[step:])
    assert (
        joined(MultiDataset(data, 10, seed=whole.seed + 1, shuffle=True), 8)[0] != expected.ravel()
    ).any()


def test_a_late_start_step_follows_the_formula():
    first = next(iter(MultiDataset(processes(7, 11), 2, start_step=10**9, interleave=False)))[0]
    assert first.numpy().tolist() == [10**9 % 7, 1000 + 10**9 % 11]


def test_validation_is_every_event_once_weighted_to_the_training_mix():
    dataset = MultiDataset(processes(10, 31), 8, kind="valid", weights=named(3, 1), shuffle=True)
    features, _, weights = joined(dataset)
    assert features.tolist() == [*range(10), *range(1000, 1031)]
    np.testing.assert_allclose(
        weights, [2 * 0.75 * 41 / 10] * 10 + [2 * 0.25 * 41 / 31] * 31, rtol=1e-6
    )
    assert len(dataset) == dataset.max_iter_valid == 6


def test_batches_seen_counts_the_latest_iteration():
    dataset = MultiDataset(processes(10, 10), 4, kind="valid")
    assert dataset.batches_seen is None
    assert len(list(dataset)) == dataset.batches_seen == 5
    next(iter(dataset))
    assert dataset.batches_seen == 1


def test_order_processes_attributes_nested_features_and_sources(tmp_path):
    top = order.Process("top", 1, aux={"ml_process_weight": 3})
    x, ones = np.arange(6.0), np.ones(6)
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file.update(
            {"features/a": x + 10, "features/b": x + 20, "target": 0 * ones, "train_weights": ones}
        )
    data = {
        top: SimpleNamespace(
            features={"b": -x, "a": x.astype(np.float32)}, target=ones, train_weights=[1] * 6
        ),
        order.Process("other", 2): tfpipe.open_source(tmp_path / "other.h5"),
    }
    features = next(iter(MultiDataset(data, 4, interleave=False)))[0]
    assert (features["a"].numpy().tolist(), features["b"].numpy().tolist()) == (
        [0, 1, 2, 10],
        [0, -1, -2, 20],
    )
    assert MultiDataset(data, 4, weights={copy.deepcopy(top): 1}).batch_sizes == [2, 2]
    pair = MultiDataset({"one": {"features": (x, -x), "target": x, "train_weights": x}}, 2)
    assert [own.numpy().tolist() for own in next(iter(pair))[0]] == [[0, 1], [0, -1]]


def test_the_summary_is_logged_once_and_keeps_names_as_text(caplog):
    data = dict(zip(["<b>t&t", "zz"], processes(10, 40).values(), strict=True))
    with caplog.at_level(logging.INFO, "tfpipe.multidataset"):
        summary = MultiDataset(data, 4).summary()
    assert caplog.text.count("<b>t&t") == 1
    assert list(summary.rows[1].values()) == ["zz", 40, 0.5, 2, 20, 0.25]
    assert "&lt;b&gt;t&amp;t" in summary._repr_html_()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            {key: np.empty(0) for key in ("features", "target", "train_weights")},
            {},
            "'p1' has no rows",
        ),
        ({"train_weights": np.ones(4)}, {}, "'p1'.*train_weights has 4"),
        ({"features": np.ones((5, 2))}, {}, r"'features' is float64\[2\] in process 'p1'"),
        ({"features": {"a": np.ones(5)}}, {}, "'p1' has the arrays"),
        ({}, {"weights": {"p1": 0}}, "weight of process 'p1'"),
        ({}, {"weights": {"p1": float("nan")}}, "weight of process 'p1'"),
        ({}, {"weights": {"p11": 1}}, "unknown process 'p11'.*'p1'"),
        ({}, {"batch_size": {"p0": 2}}, "batch_size of process 'p1'"),
        ({}, {"kind": "test"}, "kind.*'test'"),
        ({}, {"correct_batch_size": "sideways"}, "correct_batch_size"),
        ({}, {"shard": (2, 2)}, "shard"),
        ({}, {"start_step": -1}, "start_step"),
    ],
)
def test_bad_input_names_the_process_or_option(change, options, message):
    data = processes(5, 5)
    data["p1"] |= change
    with pytest.raises((ConfigError, DataError), match=message):
        MultiDataset(data, **options)


def test_arrays_above_two_gigabytes():
    features = np.zeros((2**19 + 8, 1024), np.float32)  # untouched pages cost no memory
    features[-1] = 7
    data = {
        "big": {"features": features, "target": features[:, 0], "train_weights": features[:, 0]}
    }
    assert next(iter(MultiDataset(data, 8, start_step=2**16)))[0].numpy()[:, -1].tolist() == [
        0
    ] * 7 + [7]


def test_the_arrays_live_as_long_as_an_iterator_and_no_longer():
    data = processes(5, 5)
    alive = weakref.ref(data["p0"]["features"])
    iterator = iter(
        tf.data.experimental.from_variant(
            *(lambda d: (tf.data.experimental.to_variant(d), d.element_spec))(MultiDataset(data, 2))
        )
    )
    del data
    gc.collect()
    assert next(iterator)[0].numpy().tolist() == [0, 1000]
    del iterator
    gc.collect()
    tf.constant(np.zeros(1))  # TensorFlow lets go of NumPy buffers on its next conversion
    gc.collect()
    assert alive() is None


def test_one_device_keeps_process_order_and_python_exits_cleanly_while_prefetching():
    code = """
import numpy as np, tfpipe
ones = np.ones(9999)
data = {n: dict(features=np.full((9999, 64), n), target=ones, train_weights=ones) for n in (0, 1)}
batches = iter(tfpipe.MultiDataset(data, 4, shuffle=True))
print(next(batches)[0].numpy()[:, 0])
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120
    )
    assert (result.stdout.strip(), result.returncode) == ("[0 0 1 1]", 0), result.stderr


def blobs(*counts):
    rng = np.random.default_rng(0)
    return {
        name: own
        | {"features": rng.normal(1.4 * index, 1, (len(own["target"]), 4)).astype(np.float32)}
        for index, (name, own) in enumerate(processes(*counts).items())
    }


def classifier(strategy):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        layers = keras.layers
        model = keras.Sequential(
            [keras.Input((4,)), layers.BatchNormalization(momentum=0.8), layers.Dense(2)]
        )
        model.compile(
            keras.optimizers.Adam(0.05), tfpipe.CumulatedCrossentropy(True), metrics=["accuracy"]
        )
    return model


def test_two_replicas_learn_as_well_as_one_with_batch_normalisation(two_replicas):
    data, accuracies = blobs(600, 2000), []
    for strategy in (tf.distribute.get_strategy(), two_replicas):
        train, valid = (
            MultiDataset(data, 64, shuffle=True, seed=0),
            MultiDataset(data, 512, kind="valid"),
        )
        history = classifier(strategy).fit(
            train,
            epochs=3,
            steps_per_epoch=train.iter_smallest_process,
            validation_data=valid,
            shuffle=False,
            verbose=0,
        )
        accuracies.append(history.history["val_accuracy"][-1])
    assert accuracies[0] > 0.89
    assert accuracies[1] == pytest.approx(accuracies[0], abs=0.015)


def test_validation_loss_is_the_same_on_two_replicas_with_a_last_batch_of_one(two_replicas):
    data = blobs(20, 45)
    for strategy in (tf.distribute.get_strategy(), two_replicas):
        model = classifier(strategy)
        p = [
            tf.nn.softmax(model(own["features"])).numpy()[:, index]
            for index, own in enumerate(data.values())
        ]
        expected = np.mean([-2 * np.log(own).mean() for own in p])
        assert model.evaluate(MultiDataset(data, 16, kind="valid"), verbose=0)[0] == pytest.approx(
            expected, rel=1e-5
        )


def test_a_generator_and_map_work_around_it():
    train = MultiDataset(blobs(50, 50), 10)
    model = classifier(tf.distribute.get_strategy())
    model.fit((batch for batch in train), steps_per_epoch=3, shuffle=False, verbose=0)
    model.fit(train.map(lambda x, y, w: (2 * x, y, w)), steps_per_epoch=2, shuffle=False, verbose=0)
    assert int(model.optimizer.iterations) == 5


def test_distribute_splits_every_batch_and_keeps_empty_slices(two_replicas):
    valid = tfpipe.distribute(MultiDataset(processes(3, 2), 4, kind="valid"), two_replicas)
    slices = [[own.numpy().tolist() for own in batch[0].values] for batch in valid]
    assert slices == [[[0, 1], [2, 1000]], [[1001], []]]
