"""The Keras callback, under `fit`."""

import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe import Checkpoint, ConfigError, MultiDataset

STEPS = 6


class Evicted(Exception):
    pass


def train(folder, stop_at=None, strategy=None, dropout=0.3, terminate=False, key="", width=8):
    rng = np.random.default_rng(0)
    data = {
        n: {
            "features": rng.normal(n, 3, (40, 3)),
            "target": np.full(40, n),
            "train_weights": np.ones(40),
        }
        for n in (0, 1)
    }
    keras.utils.set_random_seed(0)
    with (strategy or tf.distribute.get_strategy()).scope():
        model = keras.Sequential(
            [
                keras.Input((3,)),
                keras.layers.Dense(width),
                keras.layers.Dropout(dropout),
                keras.layers.Dense(1, "sigmoid"),
            ]
        )
        model.compile(keras.optimizers.Adam(0.3), "binary_crossentropy", metrics=["accuracy"])
    others = [
        keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        keras.callbacks.ReduceLROnPlateau(patience=2, min_delta=1),
    ]
    checkpoint = Checkpoint(folder, 4, callbacks=others, key=key)
    first_step = checkpoint.step

    def interrupt(batch, logs):
        if model.optimizer.iterations.numpy() == stop_at:
            signal.raise_signal(signal.SIGTERM) if terminate else evict()

    history = model.fit(
        MultiDataset(data, 16, shuffle=True, seed=0, start_step=checkpoint.step),
        epochs=7,
        initial_epoch=checkpoint.epoch,
        steps_per_epoch=STEPS,
        validation_data=MultiDataset(data, 80, kind="valid"),
        callbacks=[
            keras.callbacks.LambdaCallback(on_train_batch_end=interrupt),
            checkpoint,
            *others,
        ],
        shuffle=False,
        verbose=0,
    )
    return (
        first_step,
        history.history,
        np.concatenate([own.ravel() for own in model.get_weights()]).tolist(),
    )


def evict(*_):
    raise Evicted


@pytest.fixture(autouse=True)
def sigterm_raises():
    previous = signal.signal(signal.SIGTERM, evict)
    yield
    signal.signal(signal.SIGTERM, previous)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return train(tmp_path_factory.mktemp("undisturbed"))[1:]


@pytest.mark.parametrize(
    ("stop_at", "terminate", "resumes_at"), [(21, False, 20), (13, False, 12), (15, True, 15)]
)
def test_a_resumed_fit_ends_like_an_undisturbed_one(
    tmp_path, undisturbed, stop_at, terminate, resumes_at
):
    with pytest.raises(Evicted):
        train(tmp_path, stop_at, terminate=terminate)
    with pytest.raises(Evicted):  # SIGTERM is not left trapped
        signal.raise_signal(signal.SIGTERM)
    assert train(tmp_path) == (resumes_at, *undisturbed)
    assert len(set(undisturbed[0]["learning_rate"])) > 1


def test_a_half_written_checkpoint_falls_back_and_a_foreign_one_is_never_used(
    tmp_path, undisturbed
):
    with pytest.raises(Evicted):
        train(tmp_path, 21)
    assert Checkpoint(tmp_path, key="another config").step == 0
    with pytest.raises(ConfigError, match="other model variables"):
        train(tmp_path, width=9)
    newest = max(tmp_path.iterdir())
    newest.write_bytes(newest.read_bytes()[:2000])
    with pytest.warns(UserWarning, match="damaged checkpoint"):
        assert train(tmp_path) == (16, *undisturbed)


def test_resuming_on_another_number_of_replicas(tmp_path, two_replicas):
    _, history, weights = train(tmp_path / "one", dropout=0)
    with pytest.raises(Evicted):
        train(tmp_path / "two", 9, dropout=0)
    step, resumed_history, resumed_weights = train(
        tmp_path / "two", strategy=two_replicas, dropout=0
    )
    assert step == 8
    assert resumed_history["loss"] == pytest.approx(history["loss"], abs=1e-4)
    assert resumed_weights == pytest.approx(weights, abs=1e-4)


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_an_interrupted_fit_does_not_make_the_next_one_deaf(tmp_path, has_checkpoint):
    with pytest.raises(Evicted):
        train(tmp_path / "first", 2)
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    terminate = keras.callbacks.LambdaCallback(lambda *_: signal.raise_signal(signal.SIGTERM))
    callbacks = [terminate, Checkpoint(tmp_path / "second")] if has_checkpoint else [terminate]
    with pytest.raises(Evicted):
        model.fit(np.ones((4, 1)), np.ones(4), callbacks=callbacks, verbose=0)
    assert signal.getsignal(signal.SIGTERM) is evict
