"""The ensemble, the network for sets, parametrised networks, and users' own."""

import json
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from analyses import law, outputs, write_analysis
from batches import joined
from sklearn.metrics import roc_auc_score
from test_events import prepared
from untrained import fixed_models, opened, trained

from tfpipe import ConfigError
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.models.stopping import StopWhenFlat
from tfpipe.events.objectives.classification.head import MemberCrossentropy, WeightedAuc
from tfpipe.events.reading.folds import FoldRule
from tfpipe.events.report.inputs import Importances, leading_columns
from tfpipe.events.results.scoring import BATCH, FoldModels
from tfpipe.recipes.code_search import snapshot_of
from tfpipe.recipes.user_code import load_model
from tfpipe.training.averaging import WeightAverage
from tfpipe.training.components import make_optimizer
from tfpipe.training.fold import check_saving
from tfpipe.training.keras_private import FusedAdam, MuonAdam
from tfpipe.workflow.config import load_settings


def job_with_everything(project, model, **data):
    """Numbers, missing values, a category and objects. Returns the job and some raw inputs."""
    rng, count = np.random.default_rng(0), 400
    lengths = rng.integers(0, 4, count)
    columns = {
        "x": np.where(rng.random(count) < 0.2, -99, rng.lognormal(3, 1, count)),
        "n": lengths,
        "j_pt": [rng.exponential(40, length) for length in lengths],
        "j_eta": [rng.normal(size=length) for length in lengths],
    }
    pq.write_table(pa.table(columns), project / "x.parquet")
    processes = [{"name": name, "files": "x.parquet"} for name in "abc"]
    common = {
        "processes": processes,
        "features": ["x"],
        "missing": {"x": -99},
        "categorical": ["n"],
    }
    common |= {
        "objects": {"j": {"fields": ["pt", "eta"], "max": 3}},
        "weight": None,
        "event_id": None,
    }
    recipe, files = prepared(write_analysis(project, common | data, model))
    job = recipe.job(files, 0)
    return job, next(iter(job.training_data(0)))[0].numpy(), recipe.settings


def test_a_collections_later_slots_do_not_crowd_out_the_other_inputs(project):
    job, *_ = job_with_everything(project, {})
    layout = job._analysis.layout
    columns = {}
    for column, mask in enumerate(layout.mask_of):
        columns.setdefault(layout.inputs[mask].origin, []).append(column)
    drops = {name: [len(own)] for name, own in columns.items()}
    leading = leading_columns(Importances(drops, columns, 1), layout)
    names = [layout.inputs[column].name for column in leading]
    assert names[:4] == ["j[0].pt", "j[0].eta", "x", "n"]
    assert sorted(names[4:]) == ["j[1].eta", "j[1].pt", "j[2].eta", "j[2].pt"]


def perturbed(model):
    rng = np.random.default_rng(1)
    model.set_weights([w + rng.normal(0, 0.1, w.shape) for w in model.get_weights()])
    return model


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ({}, {}),
        (
            {"activation": "gelu", "layers": [5], "members": 3},
            {"features": [], "missing": {}, "objects": {}},
        ),
    ],
)
def test_the_ensemble_trains_as_the_model_that_is_saved(project, model, data):
    job, rows, _ = job_with_everything(project, {"type": "ensemble", **model}, **data)
    fast, saved = perturbed(job.build_training_model()), job.build_model()
    saved.set_weights(fast.get_weights())
    np.testing.assert_allclose(fast(rows), saved(rows), atol=1e-5)
    members = keras.ops.softmax(saved(rows)).numpy()
    np.testing.assert_allclose(job.final_model(saved)(rows), members.mean(axis=1), atol=1e-6)
    assert members.std(axis=1).min() > 0


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ({"members": 7, "layers": [16, 16]}, {}),  # as many members as numbers, and units as ramps
        ({}, {"features": [], "missing": {}, "objects": {}}),
    ],
)
def test_our_scores_are_those_of_the_saved_model(project, model, data):
    job, rows, settings = job_with_everything(project, {"type": "ensemble", **model}, **data)
    saved = job.final_model(perturbed(job.build_model()))
    saved.save(project / "model.keras")
    rows = np.resize(rows, (BATCH + 3, rows.shape[1]))
    found = FoldModels([project], settings).scores(rows, np.zeros(len(rows)))
    np.testing.assert_allclose(found, saved(rows), atol=1e-6)


def test_scoring_uses_few_sizes_of_batches(project):
    job, rows, settings = job_with_everything(project, {"layers": [4]})
    job.final_model(job.build_model()).save(project / "model.keras")
    models, sizes = FoldModels([project], settings), set()

    def noting(features):
        sizes.add(len(features))
        return tf.constant(features[:, :3])

    models._functions = [noting]
    for count in (1, 200, 256, 257, BATCH + 7):
        features = np.random.default_rng(count).random((count, rows.shape[1]), np.float32)
        np.testing.assert_array_equal(models.scores(features, np.zeros(count)), features[:, :3])
    assert sizes == {256, 512, BATCH}


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_its_dropout_has_the_mean_and_spread_of_keras(project, activation):
    keras.utils.set_random_seed(0)
    model = {"type": "ensemble", "layers": [64, 48], "dropout": 0.3, "activation": activation}
    job, rows, _ = job_with_everything(project, model)
    fast, saved = perturbed(job.build_training_model()), job.build_model()
    saved.set_weights(fast.get_weights())
    calls = [
        tf.function(lambda m=m: m(rows, training=True), autograph=False) for m in (fast, saved)
    ]
    ours, theirs = (np.array([call() for _ in range(200)]) for call in calls)
    assert ours.std(0).mean() == pytest.approx(theirs.std(0).mean(), rel=0.03)
    # Chance alone gives 0.08 of the spread.
    assert np.abs(ours.mean(0) - theirs.mean(0)).mean() < 0.13 * theirs.std(0).mean()


def test_its_scaling_sees_training_events_alone(project):
    ids = np.arange(400)
    x = np.where(FoldRule(2, 0.1, 0.2).members(ids, 0, "train"), ids**2.0, -1e9)
    pq.write_table(pa.table({"x": x, "event": ids}), project / "x.parquet")
    data = {"processes": [{"name": n, "files": "x.parquet"} for n in "ab"], "features": ["x"]}
    recipe, files = prepared(write_analysis(project, data | {"weight": None}, {"type": "ensemble"}))
    model = recipe.job(files, 0).build_model()
    low, median, high = np.quantile(np.tile(x[x >= 0], 2), [0.25, 0.5, 0.75])
    assert model.get_layer("centre").offset == pytest.approx([-median])
    assert model.get_layer("scale").scale == pytest.approx([1 / (high - low)])


def test_reordering_the_slots_leaves_attention_as_it_is(project):
    job, rows, _ = job_with_everything(project, {"type": "attention"})
    model, swapped = perturbed(job.build_model()), rows.copy()
    swapped[:, 2:] = rows[:, 2:].reshape(-1, 3, 3)[:, :, [2, 0, 1]].reshape(-1, 9)
    np.testing.assert_allclose(model(swapped), model(rows), atol=1e-5)
    swapped[:, 2:5] = rows[:, 2:5]  # each pt beside another eta
    assert np.abs(model(swapped) - model(rows)).max() > 1e-2


def test_backgrounds_draw_their_parameter_from_the_signals_anew_each_pass(project):
    processes = [
        {"name": "low", "class": "s", "files": "signal.h5", "define": {"mass": 100}},
        {
            "name": "high",
            "class": "s",
            "files": "signal.h5",
            "define": {"mass": "3 * 100"},
            "share": 3,
        },
        {
            "name": "unseen",
            "class": "s",
            "files": "signal.h5",
            "define": {"mass": 200},
            "role": "evaluate",
        },
        {"name": "background", "files": "background.h5"},
    ]
    recipe, files = prepared(
        write_analysis(project, {"processes": processes, "parameters": "mass"})
    )
    job = recipe.job(files, 0)
    features, target, _ = joined(job.training_data(0), 200)
    signal, background = (features[target[:, index] == 1] for index in (0, 1))
    for rows in (signal, background):
        assert set(rows[:, -1]) == {100, 300}
        assert (rows[:, -1] == 300).mean() == pytest.approx(0.75, abs=0.02)
    assert set(background[background[:, 0] == background[0, 0], -1]) == {100, 300}
    np.testing.assert_array_equal(joined(job.training_data(150), 50)[0], features[150 * 64 :])


def test_the_loss_of_the_members_is_the_mean_of_theirs():
    rng = np.random.default_rng(0)
    logits, target = rng.normal(0, 5, (6, 4, 3)), rng.integers(0, 2, (6, 3))
    log_p = logits - np.log(np.exp(logits).sum(2, keepdims=True))
    found = MemberCrossentropy().call(*(tf.constant(a, tf.float32) for a in (target, logits)))
    np.testing.assert_allclose(found, -(target[:, None] * log_p).sum(2).mean(1), rtol=1e-5)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("model", [{"type": "ensemble"}, {"layers": [4]}])
@pytest.mark.parametrize("own", [None, "categorical_crossentropy"])
def test_the_reward_of_a_negative_weight_ends_at_a_score_of_a_hundredth(
    project, model, training, own
):
    config = write_analysis(project, {"negative_weights": "keep"}, model, {"loss": own})
    recipe, files = prepared(config)
    job = recipe.job(files, 0)
    trainee = job.build_training_model()
    trainee.compile(
        loss=keras.losses.CategoricalCrossentropy(from_logits=True) if own else job.loss()
    )

    def loss(score, weight):
        logits = np.log(np.float32([score, 1 - score]))
        values = np.broadcast_to(logits, (1, *trainee.output.shape[1:]))
        rows = [[1.0, 0.0]], values, [weight]
        return float(trainee.compute_loss(None, *map(tf.constant, rows), training))

    assert loss(0.02, -1.0) == pytest.approx(np.log(0.02), rel=1e-4)
    assert loss(1e-9, 1.0) == pytest.approx(-np.log(1e-9), rel=1e-4)
    assert loss(1e-9, -1.0) == pytest.approx(np.log(0.01 / 1.01), rel=1e-4)


def test_a_regressions_reward_of_a_negative_weight_ends_at_a_miss_of_three(project):
    recipe, files = prepared(write_analysis(project, {"target": "x", "features": ["y"]}))
    job = recipe.job(files, 0)
    trainee = job.build_training_model()
    trainee.compile(loss=job.loss())

    def loss(values, weight):
        values = np.broadcast_to(np.float32(values), (1, *trainee.output.shape[1:]))
        return float(trainee.compute_loss(None, *map(tf.constant, ([[1.0]], values, [weight]))))

    assert loss([3.5, -9, 2], -1.0) == pytest.approx(-loss([3.5, -9, 2], 1.0))
    assert loss([1e6, 0, 1e6], -1.0) == pytest.approx(-loss([4, 0, 3], 1.0))
    assert loss([-1e6, 1e6, 0], -1.0) == pytest.approx(-loss([-2, 3, 0], 1.0))
    assert loss([1e6, 0, 0], 1.0) == pytest.approx(1.5e6, rel=1e-3)


def test_the_validation_auc():
    rng = np.random.default_rng(0)
    truth, weights = rng.integers(0, 3, 2000), rng.uniform(0, 2, 2000)
    logits, metric = rng.normal(0, 2, (2000, 3)) + 2 * np.eye(3)[truth], WeightedAuc(3)
    metric.update_state(*(tf.constant(a, tf.float32) for a in (np.eye(3)[truth], logits, weights)))
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    expected = [roc_auc_score(truth == k, p[:, k], sample_weight=weights) for k in range(3)]
    assert metric.result() == pytest.approx(np.mean(expected), abs=1e-4)


def test_fused_adam_and_the_average_follow_their_formulas():
    models = [keras.Sequential([keras.Input((3,)), keras.layers.Dense(2)]) for _ in range(2)]
    models[1].set_weights(models[0].get_weights())
    for model, adam in zip(models, (FusedAdam, keras.optimizers.Adam), strict=True):
        model.compile(adam(0.1, weight_decay=0.2), "mse", run_eagerly=True)
    average, expected = WeightAverage(models[0], 0.5), 0
    for step in range(1, 7):
        for model in models:
            model.train_on_batch(np.eye(3) * step, np.ones((3, 2)))
        average.update()
        expected += min(1, 2 / step) * (models[1].get_weights()[0] - expected)
    with average.applied():
        np.testing.assert_allclose(models[0].get_weights()[0], expected, atol=1e-5)
    np.testing.assert_allclose(models[0].get_weights()[0], models[1].get_weights()[0], atol=1e-5)


def settings_with(tmp_path, text="", data=""):
    (tmp_path / "c.yaml").write_text(f"data: {{processes: [], features: x{data}}}\n{text}")
    return load_settings(tmp_path / "c.yaml")


@pytest.mark.parametrize(
    ("text", "type_", "batch_size", "rate"),
    [
        ("", "ensemble", None, None),
        ("model: {}", "ensemble", None, None),
        ("model: {dropout: 0.2}", "mlp", 1024, 1e-3),
        ("model: mine:build", "mlp", 1024, 1e-3),
        ("model: {type: ensemble, dropout: 0.2}\ntraining: {batch_size: 8}", "ensemble", 8, None),
    ],
)
def test_the_defaults_follow_the_model(tmp_path, text, type_, batch_size, rate):
    settings = settings_with(tmp_path, text)
    found = settings.model.type, settings.training.batch_size, settings.training.learning_rate
    assert found == (type_, batch_size, rate)


@pytest.mark.parametrize(
    ("optimizer", "data", "expected"),
    [
        ("null", "", (True, 4, 0, None)),
        ("{muon_adam: {momentum: 0.9}}", "", (True, 4, 0, None)),
        ("adamw", "", (False, 8, 0.1, 0.02)),
        ("null", ", target: y", (False, 8, 0, 0.02)),
        ("muon_adam", ", target: y", (True, 4, 0, None)),
        ("null", ", reweight: {from: a, to: b}", (False, 8, 0.1, 0.02)),
    ],
)
def test_the_ensembles_defaults_follow_its_optimizer(tmp_path, optimizer, data, expected):
    settings = settings_with(tmp_path, f"training: {{optimizer: {optimizer}}}", data)
    model, training = settings.model, settings.training
    assert (training.uses_muon, model.members, model.dropout, training.learning_rate) == expected


def steps_of(plan):
    return plan.epochs * plan.steps_per_epoch


@pytest.mark.parametrize(("optimizer", "factor"), [("adam", 1), ("muon_adam", 2)])
def test_the_steps_follow_the_events(tmp_path, optimizer, factor):
    settings = settings_with(tmp_path, f"training: {{optimizer: {optimizer}}}")
    counts = np.array([2000, 20_000, 10**6, 2 * 10**7])
    plans = [resolved_training(settings, count) for count in counts]
    passes = [plan.batch_size * steps_of(plan) for plan in plans] / (0.72 * counts)
    assert [plan.batch_size / factor for plan in plans] == [256, 256, 512, 2048]
    assert (np.diff(passes) < 0).all()
    assert 1 <= passes[-1] < passes[0] < 110


@pytest.mark.parametrize(
    ("training", "rate", "decay", "least_progress"),
    [
        ("epochs: 1, steps_per_epoch: 20", 0.08, 0.3, None),
        ("epochs: 11, steps_per_epoch: 50", 0.08, 0.1, None),
        ("epochs: 110, batch_size: 720", 0.04, 0.05, None),
        ("epochs: 110, batch_size: 720, learning_rate: 0.5, weight_decay: 0", 0.5, 0, None),
        ("effort: 4", 0.04, 0.05, 0.002),
        ("effort: 4, least_progress: 0", 0.04, 0.05, 0),
        ("effort: 4, loss: mse", 0.04, 0.05, None),
        ("effort: 4, early_stopping_patience: 100", 0.04, 0.05, None),
        ("effort: 4, callbacks: EarlyStopping", 0.04, 0.05, None),
    ],
)
def test_the_rates_follow_the_steps(tmp_path, training, rate, decay, least_progress):
    plan = resolved_training(settings_with(tmp_path, f"training: {{{training}}}"), 20_000)
    assert (plan.learning_rate, plan.weight_decay) == pytest.approx((rate, decay), rel=0.03)
    assert plan.least_progress == least_progress


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        ("training: {effort: 2, epochs: 5}", "", "effort applies .* training.epochs is 5"),
        ("training: {effort: 2}\nmodel: {type: mlp}", "", "effort applies .* is 20"),
        ("training: {least_progress: 0.1, loss: mse}", "", "least_progress applies"),
        ("training: {least_progress: 1, decorrelate: {variables: m, class: a}}", "", "progress"),
        ("training: {least_progress: 0.1}", ", target: y", "least_progress applies"),
    ],
)
def test_a_length_that_would_have_no_effect_is_refused(tmp_path, text, data, message):
    with pytest.raises(ConfigError, match=message):
        settings_with(tmp_path, text, data)


@pytest.mark.parametrize(
    ("losses", "epochs", "last"),
    [
        ([0.6, 0.5, 0.5, 0.4999, 0.4999, 0.4], 12, 5),  # flat for three epochs
        ([0.6, 0.5, 0.5, 0.4999, 0.4999, 0.4999, 0.4999, 0.4], 20, 7),  # or for a quarter of all
        ([0.5, 0.6, 0.7, 0.8, 0.4], 12, 4),
        ([0.6990, 0.6989, 0.6988, 0.6987, 0.6986], 12, None),  # a weak signal
        ([0.0104, 0.0103, 0.0102, 0.0101, 0.0100], 12, None),  # a nearly perfect model
        ([0.71] * 6, 12, None),  # nothing learnt yet
    ],
)
def test_a_flat_loss_ends_the_training(losses, epochs, last):
    model = SimpleNamespace(history=SimpleNamespace(history={"val_loss": []}), stop_training=False)
    stop = StopWhenFlat(0.002, constant_loss=0.7)
    stop.set_model(model)
    stop.set_params({"epochs": epochs})
    stopped = []
    for epoch, loss in enumerate(losses):
        stop.on_epoch_end(epoch, {"val_loss": loss})
        model.history.history["val_loss"].append(loss)
        stopped += [epoch + 1] * model.stop_training
    assert min(stopped, default=None) == last


def test_the_constant_loss_is_that_of_the_shares_of_the_classes(project):
    processes = [
        {"name": "a", "class": "s", "files": "signal.h5"},
        {"name": "b", "class": "s", "files": "signal.h5", "share": 5},
        {"name": "c", "files": "background.h5"},
    ]
    config = write_analysis(project, {"processes": processes}, training={"least_progress": 0.1})
    recipe, files = prepared(config)
    job = recipe.job(files, 0)
    _, target, weight = joined(job.validation_data())
    fractions = weight @ target / weight.sum()
    (stop,) = job.callbacks()
    assert stop._constant_loss == pytest.approx(-fractions @ np.log(fractions), abs=0.01)


@pytest.mark.slow
def test_the_default_classifier_stops_when_flat_on_two_replicas_as_on_one(project):
    training = {"batch_size": 64, "epochs": 12, "steps_per_epoch": 10, "least_progress": 1}
    write_analysis(project, model={"type": "ensemble"}, training=training)
    histories = []
    for replicas in (1, 2):
        version = f"on{replicas}"
        law("TrainModel", "--version", version, "--replicas", replicas, "--branch", 0)
        histories.append(json.loads((outputs(version=version) / "fold_0/history.json").read_text()))
    assert len(histories[0]["loss"]) == 4
    for name in ("loss", "val_loss"):
        assert histories[1][name] == pytest.approx(histories[0][name], rel=2e-3)


USERS_MODULE = """
import keras, tensorflow as tf

class Scaled(keras.layers.Layer):
    def __init__(self, factor=2.0, **options):
        super().__init__(**options)
        self.factor = factor
    def call(self, values):
        return self.factor * values

def halve(values):
    return values / 2

def stack(layer, outputs):
    return keras.Sequential([layer, keras.layers.Dense(*outputs)])

def unregistered(inputs, outputs):
    return stack(Scaled(3.0), outputs)

def named_lambda(inputs, outputs):
    return stack(keras.layers.Lambda(halve), outputs)

def local_class(inputs, outputs):
    class Hidden(Scaled):
        pass
    return stack(Hidden(), outputs)

def lambda_with_globals(inputs, outputs):
    return stack(keras.layers.Lambda(lambda values: tf.tanh(values)), outputs)

def described(inputs, outputs, description):
    global seen
    seen = inputs, description
    return keras.layers.Dense(*outputs)
"""


def users_job(project, name):
    (project / "layers_of_mine.py").write_text(USERS_MODULE)
    job, _, settings = job_with_everything(project, f"layers_of_mine:{name}")
    return job, settings, snapshot_of(settings.training_code(), [project])


@pytest.mark.parametrize("name", ["unregistered", "named_lambda"])
def test_a_users_layers_load_again_with_their_values(project, name):
    job, settings, code = users_job(project, name)
    rows = next(iter(job.training_data(0)))[0]
    with code.imported():
        check_saving(job, settings)
        model = job.final_model(job.build_model())
        model.save(project / "model.keras")
    with code.unimported().imported():
        loaded = load_model(project / "model.keras", settings)
    np.testing.assert_array_equal(loaded(rows), model(rows))


@pytest.mark.parametrize("name", ["local_class", "lambda_with_globals"])
def test_layers_that_would_not_load_again_are_refused_before_training(project, name):
    job, settings, code = users_job(project, name)
    with code.imported(), pytest.raises(ConfigError, match="cannot be saved and loaded"):
        check_saving(job, settings)


def test_a_third_argument_describes_the_inputs(project):
    job, _, code = users_job(project, "described")
    with code.imported():
        job.build_model()
        shape, description = sys.modules["layers_of_mine"].seen
    names, slots = np.array(description.names), description.objects["j"]
    assert shape == (len(names),)
    assert names[slots.columns[1]].tolist() == ["j[1].pt", "j[1].eta"]
    assert names[slots.masks].tolist() == ["j[0].mask", "j[1].mask", "j[2].mask"]
    assert names[-5:-3].tolist() == ["x.present", "n.embedding[0]"]


def test_muon_moves_a_hidden_matrix_equally_in_all_directions_and_the_rest_as_adam():
    rng = np.random.default_rng(0)
    layers = [keras.layers.Dense(12, name=name) for name in ("hidden_0", "heads")]
    variables = keras.Sequential([keras.Input((30,)), *layers]).trainable_variables
    before = [each.numpy() for each in variables]
    gradients = [rng.normal(size=each.shape) * np.geomspace(1, 20, 12) for each in before]
    MuonAdam(0.1, matrix_rate=0.5).apply([tf.constant(g, tf.float32) for g in gradients], variables)
    steps = [old - new.numpy() for old, new in zip(before, variables, strict=True)]
    left, _, right = np.linalg.svd(gradients[0], full_matrices=False)
    along = left.T @ steps[0] @ right.T / (0.1 * 0.5 * 0.2 * 30**0.5)
    np.testing.assert_allclose(along, np.diag(np.diag(along)), atol=1e-3)
    np.testing.assert_allclose(np.diag(along), 1, atol=0.33)
    for step, gradient in zip(steps[1:], gradients[1:], strict=True):
        np.testing.assert_allclose(step, 0.1 * np.sign(gradient), rtol=1e-2)


def test_muon_looks_ahead_along_its_momentum():
    """The matrices are single rows, whose orthogonal direction is their own."""
    dense = keras.layers.Dense(5, use_bias=False, name="hidden_0")
    (kernel,) = keras.Sequential([keras.Input((1,)), dense]).trainable_variables
    optimizer = MuonAdam(0.1, momentum=0.8)
    momentum = 0
    for gradient in np.random.default_rng(0).normal(size=(4, 1, 5)):
        before = kernel.numpy()
        optimizer.apply([tf.constant(gradient, tf.float32)], [kernel])
        step = before - kernel.numpy()
        momentum = 0.8 * momentum + gradient
        ahead = gradient + 0.8 * momentum
        expected = ahead / np.linalg.norm(ahead)
        np.testing.assert_allclose(step / np.linalg.norm(step), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        ("{muon_adam: {momentum: abc}}", "muon_adam cannot be made: momentum must .* 'abc'"),
        ("{muon_adam: {momentum: 1}}", "momentum must be at least 0 and below 1"),
        ("{muon_adam: {matrix_rate: -1}}", "matrix_rate must be a positive number"),
        ("muonadam", "muon_adam"),
    ],
)
def test_mistakes_in_muon(tmp_path, optimizer, message):
    text = f"training: {{optimizer: {optimizer}, learning_rate: 0.1}}"
    with pytest.raises(ConfigError, match=message):
        make_optimizer(settings_with(tmp_path, text).training, 10)


@pytest.mark.parametrize("training", [{}, {"jit_compile": True}])
def test_the_ensemble_has_the_gradients_of_the_saved_model(project, training):
    job, rows, _ = job_with_everything(project, {"type": "ensemble", "dropout": 0})
    job._training = job._training.model_copy(update=training)
    fast, saved = perturbed(job.build_training_model()), job.build_model()
    saved.set_weights(fast.get_weights())
    results = []
    for model in (fast, saved):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.sin(model(rows, training=True)))
        gradients = tape.gradient(loss, model.trainable_variables)
        results.append([loss, *map(tf.convert_to_tensor, gradients)])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5, rtol=1e-3)


def test_muon_refuses_a_model_without_a_hidden_matrix():
    layers = [keras.layers.Conv1D(2, 1, name="hidden_0"), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((3, 3)), *layers])
    with pytest.raises(ConfigError, match="muon_adam needs the ensemble"):
        MuonAdam(0.1).build(model.trainable_variables)


def test_another_optimizer_goes_on_with_an_ensemble_of_the_same_size(project):
    write_analysis(project, model={"type": "ensemble"})
    with fixed_models():
        trained().keep()
    changes = {"training.optimizer": "sgd", "training.from_version": "v1"}
    model = opened("v2", **changes).record.settings.model
    assert (model.members, model.layers) == (4, [64, 64])
    model = opened("v2", **changes, **{"model.members": "5"}).record.settings.model
    assert (model.members, model.layers) == (5, [64, 64])
