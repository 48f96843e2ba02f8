"""The choice of bins and of the hidden ones, and the statistics of the report."""

import numpy as np
import pytest
from fits import channel, likelihood_of

from tfpipe.events.histograms.binning import Weighted, merged_edges, quantile_edges
from tfpipe.events.histograms.blinding import sensitive_bins
from tfpipe.events.histograms.templates import Sums, Template
from tfpipe.events.likelihood.asymptotics import Expectation
from tfpipe.events.report import inputs
from tfpipe.reporting import metrics


def histogram(edges, events):
    return Sums(*(np.histogram(events.values, edges, weights=events.weights**n)[0] for n in (1, 2)))


def choose_edges(signal, background, bins, least_events):
    edges = quantile_edges(signal, bins, 0, 1)
    sums = [np.array(histogram(edges, events)) for events in (signal, background)]
    return merged_edges(edges, sums, least_events)


def test_bins_hold_equal_signal_and_are_merged_from_the_top():
    signal = Weighted((np.arange(1000) + 0.5) / 1000, np.ones(1000))
    plenty = Weighted(np.linspace(0, 1, 5000), np.ones(5000))
    assert choose_edges(signal, plenty, 10, 10) == pytest.approx(np.linspace(0, 1, 11), abs=1e-3)
    # Above 0.7, the weights only become positive, and enough, with the third bin.
    values, weights = np.repeat([0.95, 0.85, 0.75, 0.55, 0.05], [20, 30, 30, 10, 3]), np.ones(93)
    weights[:20] = -1
    edges = choose_edges(signal, Weighted(values, weights), 10, 10)
    assert edges == pytest.approx([0, 0.7, 1], abs=1e-3)


@pytest.mark.parametrize(("signals", "backgrounds"), [(40, 5000), (5000, 150), (3000, 3000)])
def test_a_fluctuation_buys_no_significance(signals, backgrounds):
    ratios = []
    for rng in map(np.random.default_rng, range(20)):
        signal = Weighted(rng.random(signals), np.full(signals, 10 / signals))
        weights = rng.choice([-1, 1, 1, 1, 1], backgrounds) * rng.lognormal(0, 0.5, backgrounds)
        background = Weighted(rng.random(backgrounds), 100 * weights / weights.sum())
        edges = choose_edges(signal, background, 10, 10)
        significances = []
        for each in (edges, edges[[0, -1]]):
            s, b = (Template(histogram(each, events)) for events in (signal, background))
            asimov = likelihood_of(channel(s=s, b=b)).asimov(1)
            significances.append(Expectation(asimov).significance())
        ratios.append(significances[0] / significances[1])
    assert np.mean(ratios) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(
    ("signals", "backgrounds", "is_score", "hidden"),
    [
        ([[1, 1, 1, 1]], [[1000, 100, 10, 1]], True, [[0, 0, 1, 1]]),
        ([[1e-3] * 4], [[1000, 100, 10, 1]], True, [[0, 0, 1, 1]]),
        ([[1]], [[1e6]], True, [[1]]),
        ([[0, 9, 0]], [[100, 100, 100]], True, [[0, 1, 1]]),
        ([[0, 9, 0]], [[100, 100, 100]], False, [[0, 1, 0]]),
        ([[1, 1], [0.1, 4]], [[1000, 900], [100, 100]], False, [[0, 0], [0, 1]]),
    ],
)
def test_only_insensitive_bins_are_visible(signals, backgrounds, is_score, hidden):
    arrays = (list(np.array(each, float)) for each in (signals, backgrounds))
    assert np.array(sensitive_bins(*arrays, [is_score] * len(signals))).tolist() == hidden


def test_the_error_of_an_auc_is_its_spread_with_signed_weights():
    results = []
    for rng in map(np.random.default_rng, range(400)):
        positive, weights = np.arange(600) < 200, rng.choice([-1, 1, 1, 1, 2, 3], 600)
        results.append(metrics.auc_with_error(positive, rng.normal(positive), weights))
    aucs, errors = np.transpose(results)
    assert errors.mean() == pytest.approx(aucs.std(), rel=0.1)


def test_correlations_use_the_events_that_have_both_values():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=(300, 2)) @ [[1, 1], [0, 1]] + 1e4, rng.integers(1, 4, 300)
    present = rng.random((300, 2)) < 0.8
    both = present.all(axis=1)
    expected = np.corrcoef(values[both].repeat(weights[both], axis=0).T)
    np.testing.assert_allclose(inputs.correlations(values, present, weights), expected)
