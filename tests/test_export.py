"""The routing of the exported models, and the events on which they are checked."""

import keras
import numpy as np
import pytest
from analyses import preprocessed, write_analysis

from tfpipe import DataError
from tfpipe.events.reading.folds import FoldRule
from tfpipe.events.results import export_check
from tfpipe.events.results.export import export_saved_model
from tfpipe.events.results.export_check import choose_probes, verify
from tfpipe.events.results.scoring import stored_events

PRIME = 2**31 - 1


def fold_of(event_id, folds, modulo):
    """The documented steps, in Python's own integers."""
    state = (event_id % PRIME * 1_583_458_089 + 1_013_904_223) % PRIME
    for constant in (625_341_585, 1_859_775_393):
        state = (state * state + constant) % PRIME
    return (event_id if modulo else state) % folds


def adding(number):
    features = keras.Input((2,))
    layer = keras.layers.Dense(2, kernel_initializer="identity")
    model = keras.Model(features, layer(features))
    layer.bias.assign([number, 0])
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("folds", "modulo"), [(1, False), (3, False), (4, True)])
def test_each_event_meets_its_own_fold(tmp_path, folds, modulo):
    pytest.importorskip("onnxruntime")
    from tfpipe.events.results.onnx_files import export_onnx

    models, rule = [adding(1000 * k) for k in range(folds)], FoldRule(folds, 0.1, 0.2, modulo)
    scorers = [
        export_onnx(models, rule, tmp_path)["model.onnx"],
        export_saved_model(models, rule, tmp_path / "saved"),
    ]
    ids = np.append(np.random.default_rng(0).integers(-(2**63), 2**63, 50), [-1, -(2**63), 0])
    features = np.arange(2 * len(ids), dtype=np.float32).reshape(-1, 2)
    expected = features + [[1000 * fold_of(each, folds, modulo), 0] for each in ids.tolist()]
    for score in scorers:
        for count in (0, 1, 2, len(ids)):
            np.testing.assert_array_equal(score(features[:count], ids[:count]), expected[:count])


@pytest.fixture
def scored(project, monkeypatch):
    """With the first input as every score."""
    monkeypatch.setattr(export_check, "_SPACED_EVENTS", 1)
    version = preprocessed(write_analysis(project, training={"folds": 20}))
    analysis = version.recipe.analysis(version.prepared())
    blocks = list(stored_events(analysis))
    return analysis, blocks, np.concatenate([block.features[:, [0, 0]] for block in blocks])


def test_the_probes_cover_each_fold_and_extreme_of_each_file(scored):
    analysis, blocks, scores = scored
    probes = choose_probes(analysis, scores)
    assert len(probes.scores) < 60
    np.testing.assert_array_equal(probes.scores[:, 0], probes.features[:, 0])
    for block in blocks:
        own = probes.file == block.file.label
        assert set(analysis.fold_rule.held_out_by(probes.event_id[own])) == set(range(20))
        features = probes.features[own]
        assert np.ptp(features[:, 0]) == np.ptp(block.features[:, 0])
        assert np.abs(features).max() == np.abs(block.features).max()


@pytest.mark.parametrize(("error", "shown"), [(2e-4, "0.0002"), (np.nan, "nan")])
def test_an_export_that_disagrees_on_one_event_is_refused(scored, error, shown):
    analysis, blocks, scores = scored
    lowest = blocks[-1].features[:, 0].min()

    def score(features, ids):
        return features[:, [0, 0]] + np.where(features[:, :1] == lowest, error, 0)

    message = f"model.onnx differs from the evaluation by {shown} on {blocks[-1].file.label}"
    with pytest.raises(DataError, match=message):
        verify(analysis, choose_probes(analysis, scores), {"model.onnx": score})
