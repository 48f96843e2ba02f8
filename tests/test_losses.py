import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfpipe
from tfpipe import CumulatedCrossentropy, cumulated_crossentropy

FORMS = ["per_class", "cumulated"]


def softmax(logits, axis=-1):
    return np.exp(logits) / np.exp(logits).sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("target", "form", "expected"),
    [
        ([1, 0, 0], "per_class", 0.4076),
        ([1, 0, 0], "cumulated", 0.4076),
        ([0, 1, 1], "per_class", 3.8152),
        ([0, 1, 1], "cumulated", 0.5472),
        ([0, 0, 0], "per_class", 0),
        ([0, 0, 0], "cumulated", 0),
    ],
)
def test_known_values(target, form, expected):
    logits = np.array([2.0, 1.0, 0.0])
    assert float(cumulated_crossentropy(target, logits, True, form=form)) == pytest.approx(
        expected, abs=1e-4
    )
    assert float(cumulated_crossentropy(target, 3 * softmax(logits), form=form)) == pytest.approx(
        expected, abs=1e-4
    )


def test_the_default_form_follows_the_kind_of_prediction():
    logits = np.array([2.0, 1.0, 0.0])
    assert float(cumulated_crossentropy([0, 1, 1], logits, True)) == pytest.approx(0.5472, abs=1e-4)
    assert float(cumulated_crossentropy([0, 1, 1], softmax(logits))) == pytest.approx(
        3.8152, abs=1e-4
    )


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_each_axis_matches_the_formula(axis):
    rng = np.random.default_rng(0)
    logits, target = rng.normal(size=(3, 4, 5)), rng.random((3, 4, 5))
    p = softmax(logits, axis)
    expected = {
        "per_class": -(target * np.log(p)).sum(axis),
        "cumulated": -np.log((target * p).sum(axis)) / target.sum(axis),
    }
    for form in FORMS:
        np.testing.assert_allclose(
            cumulated_crossentropy(target, logits, True, axis, form), expected[form], rtol=1e-9
        )


def test_the_gradient_matches_the_formula():
    logits, target = tf.Variable([2.0, 1.0, 0.0]), np.array([0, 1, 1])
    with tf.GradientTape() as tape:
        loss = cumulated_crossentropy(target, logits, True, form="cumulated")
    p = softmax(logits.numpy())
    np.testing.assert_allclose(
        tape.gradient(loss, logits), (p - target * p / (target * p).sum()) / 2, atol=1e-6
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("dtype", "xla"), [("float32", True), ("float16", False), ("bfloat16", False)]
)
def test_extreme_logits_stay_finite(form, dtype, xla):
    logits = tf.constant([[1e4, -1e4, 0], [-1e4, 1e4, 1e4], [1e4, -1e4, -1e4]], dtype)

    @tf.function(jit_compile=xla, autograph=False)
    def value_and_gradient(logits):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = cumulated_crossentropy(
                [[0, 1, 0], [0, 0, 0], [0, 1, 1]], logits, True, form=form
            )
        return loss, tf.cast(tape.gradient(loss, logits), tf.float32)

    loss, gradient = value_and_gradient(logits)
    np.testing.assert_allclose(loss, [2e4, 0, 4e4 if form == "per_class" else 1e4], rtol=1e-2)
    np.testing.assert_allclose(gradient[:2], [[1, -1, 0], [0, 0, 0]], atol=1e-3)
    assert np.isfinite(gradient).all()


def test_probabilities_are_clipped():
    assert float(cumulated_crossentropy([1, 0], [0.0, 1.0])) == pytest.approx(-np.log(1e-7))


def test_class_numbers_and_unknown_forms_are_refused():
    with pytest.raises(tfpipe.DataError, match="one-hot"):
        cumulated_crossentropy([[1], [0]], [[0.5, 0.5], [0.5, 0.5]])
    with pytest.raises(tfpipe.ConfigError, match="'summed'"):
        CumulatedCrossentropy(form="summed")


def test_a_saved_model_loads_after_a_bare_import(tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)])
    model.compile("sgd", CumulatedCrossentropy(from_logits=True, form="per_class"))
    model.save(tmp_path / "model.keras")
    code = """
import tfpipe, keras
loss = keras.models.load_model("model.keras").loss
print(loss.form, loss.from_logits)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.split() == ["per_class", "True"], result.stderr
