"""What the training loop tells its callbacks, and which weights it validates."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfpipe import to_dataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.settings import TrainingSettings
from tfpipe.training import components, fold

POINTS = {"x": np.linspace(-1, 1, 30, dtype=np.float32)[:, None]}
POINTS["y"] = 3 * POINTS["x"]
HOOKS = ["on_train_batch_begin", "on_train_batch_end", "on_epoch_end"]
HOOKS += ["on_test_begin", "on_test_batch_begin", "on_test_batch_end", "on_test_end"]


class Line(Job):
    def training_data(self, start_step):
        return to_dataset(POINTS, 10, start_step=start_step)

    def validation_data(self):
        return to_dataset(POINTS, 15, "valid")

    def keras_batch(self, batch):
        return batch["x"], batch["y"]

    def build_model(self):
        slope = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        return keras.Sequential([keras.Input((1,)), slope])

    def loss(self):
        return keras.losses.MeanSquaredError()


@pytest.fixture
def train(tmp_path, monkeypatch):
    def train(callback, **training):
        ours = components.make_callbacks
        monkeypatch.setattr(components, "make_callbacks", lambda *both: [*ours(*both), callback])
        strategy = tf.distribute.MirroredStrategy(["CPU:0"])
        place = fold.Place(0, tmp_path, "", tmp_path)
        settings = TrainingSettings(batch_size=10, learning_rate=0.05, **training)
        return fold.train_fold(Line(), settings, strategy, place, keras.callbacks.Callback(), None)

    return train


def noting(calls):
    def hook(name):
        return lambda *values, **_: calls.append((name, *(v for v in values if isinstance(v, int))))

    return keras.callbacks.LambdaCallback(**{name: hook(name) for name in HOOKS})


def test_callbacks_are_called_as_under_fit(train):
    found, expected = [], []
    train(noting(found), epochs=2, steps_per_epoch=3)
    model = Line().build_model()
    model.compile("sgd", "mse")
    points = POINTS["x"], POINTS["y"]
    options = {"validation_data": points, "validation_batch_size": 15, "verbose": 0}
    model.fit(*points, batch_size=10, epochs=2, callbacks=[noting(expected)], **options)
    assert found == expected


def test_stop_training_ends_the_epoch_at_once(train):
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = batch == 6

    trained = train(stop := Stop(), epochs=3, steps_per_epoch=100)
    assert (stop.model.optimizer.iterations.numpy(), len(trained.history["val_loss"])) == (7, 1)


def test_the_average_of_the_weights_is_validated_and_kept(train):
    class Slopes(keras.callbacks.Callback):
        steps = ()

        def on_train_batch_end(self, batch, logs=None):
            self.steps += (self.model.get_weights()[0].item(),)

    trained = train(slopes := Slopes(), epochs=2, steps_per_epoch=10, average_weights=1)
    averages = np.array([np.mean(slopes.steps[:10]), np.mean(slopes.steps)])
    losses = (averages - 3) ** 2 * np.mean(POINTS["x"] ** 2)
    assert trained.history["val_loss"] == pytest.approx(losses, rel=1e-4)
    assert trained.weights[0].item() == pytest.approx(averages[1], rel=1e-4)
