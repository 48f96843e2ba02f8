"""Binning and the likelihood, against closed formulas and against pyhf's own fits."""

import numpy as np
import pyhf
import pytest
from scipy import optimize, stats
from tfpipe.events.statistics.likelihood import BANDS, Likelihood, asimov_significance

from tfpipe.events.histograms.binning import Weighted, merged_edges, quantile_edges
from tfpipe.events.histograms.blinding import sensitive_bins
from tfpipe.events.histograms.layout import Axis, Region
from tfpipe.events.histograms.templates import Histogram, Prediction, Shape, Sums, Template
from tfpipe.events.report import checks
from tfpipe.events.settings.effects import Factors
from tfpipe.events.settings.hypotheses import Hypothesis
from tfpipe.events.statistics.channels import Channel
from tfpipe.events.statistics.workspace import pyhf_workspace
from tfpipe.reporting import metrics


def filled(values, errors=0.0):
    return Sums(np.array(values, float), np.square(errors) + np.zeros(len(values)))


def histogram(edges, events):
    return Sums(*(np.histogram(events.values, edges, weights=events.weights**n)[0] for n in (1, 2)))


def lumi(factor):
    return {"lumi": Factors(1 / factor, factor)}


def choose_edges(signal, background, bins, least_events):
    edges = quantile_edges(signal, bins, 0, 1)
    sums = [np.array(histogram(edges, events)) for events in (signal, background)]
    return merged_edges(edges, sums, least_events)


def likelihood_of(signal, background, observed=None):
    prediction = Prediction(s=signal, b=background)
    region = Region("r", "r", "r", True, None, "true")
    axis = Axis("r", "x", "own", "s", "x", list(range(len(signal.nominal.values) + 1)))
    found = Histogram(region, axis, prediction, prediction, observed, None)
    channel = Channel(Hypothesis("s", ["s"], ["b"], "s", None), found)
    workspace = pyhf_workspace([channel], False, 20.0)
    return Likelihood(workspace, signal.nominal.values, background.nominal.values), workspace


@pytest.mark.parametrize(("s", "b"), [(2.54, 1.71), (3e3, 1e7), (1e-4, 0.3), (900.0, 5.0)])
def test_one_bin_without_uncertainty(s, b):
    likelihood, _ = likelihood_of(Template(filled([s])), Template(filled([b])))
    expected = np.sqrt(2 * ((s + b) * np.log1p(s / b) - s))
    assert asimov_significance(np.array([s]), np.array([b])) == pytest.approx(expected, rel=1e-5)
    assert likelihood.expected_significance() == pytest.approx(expected, rel=1e-5)
    events = optimize.brentq(lambda n: 2 * (n - b * np.log1p(n / b)) - 1.959964**2, 0, 1e6)
    assert likelihood.expected_limits([0]) == pytest.approx([events / s], rel=1e-4)


@pytest.mark.parametrize(("s", "b", "error"), [(10.0, 40.0, 8.0), (5e3, 1e7, 2e3)])
def test_one_bin_with_an_uncertain_background(s, b, error):
    likelihood, _ = likelihood_of(Template(filled([s])), Template(filled([b], error)))
    n, variance = s + b, error**2
    fitted = (b - variance + np.sqrt((b - variance) ** 2 + 4 * n * variance)) / 2
    deviance = 2 * (n * np.log(n / fitted) + fitted - n) + (b - fitted) ** 2 / variance
    assert likelihood.expected_significance() == pytest.approx(np.sqrt(deviance), rel=1e-5)


@pytest.mark.parametrize("counts", [[98.0, 35, 12], [110.0, 22, 0]])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_against_pyhf(counts):
    signal = Template(filled([2.0, 4, 5], [0.2, 0.3, 0.4]), lumi(1.05))
    shape = Shape(filled([104.0, 33, 5]), filled([97.0, 28, 3.5]))
    background = Template(filled([100.0, 30, 4], [3, 2, 1]), lumi(1.05), {"scale": shape})
    likelihood, workspace = likelihood_of(signal, background, np.array(counts))
    model = (workspace := pyhf.Workspace(workspace)).model()

    def asimov(strength):
        parameters = model.config.suggested_init()
        parameters[model.config.poi_index] = strength
        return model.expected_data(parameters)

    def significance(data):
        return stats.norm.isf(pyhf.infer.hypotest(0, data, model, test_stat="q0"))

    assert likelihood.expected_significance() == pytest.approx(significance(asimov(1)), rel=2e-3)
    for band, limit in enumerate(likelihood.expected_limits(BANDS.values())):
        expected = pyhf.infer.hypotest(limit, asimov(0), model, return_expected_set=True)[1]
        assert expected[band] == pytest.approx(0.05, rel=1e-2)
    found, data = likelihood.observed(np.array(counts)), workspace.data(model)
    assert found["observed_significance"] == pytest.approx(significance(data), abs=5e-3)
    assert pyhf.infer.hypotest(found["observed_limit"], data, model) == pytest.approx(
        0.05, rel=1e-2
    )
    best, lowest = pyhf.infer.mle.fit(data, model, return_fitted_val=True)
    assert found["signal_strength"] == pytest.approx(best[model.config.poi_index], abs=5e-3)
    upper = found["signal_strength_interval"][1]
    at_upper = pyhf.infer.mle.fixed_poi_fit(upper, data, model, return_fitted_val=True)[1]
    assert at_upper - lowest == pytest.approx(1, abs=0.01)


def test_the_workspace_gives_each_template_at_one_sigma():
    nominal, up, down = np.array([[100.0, 30, 4], [120, 45, 5], [97, 20, 3.5]])
    signal = Template(filled([2.0, 4, 5]), lumi(1.25))
    background = Template(filled(nominal), {}, {"scale": Shape(filled(up), filled(down))})
    model = pyhf.Workspace(likelihood_of(signal, background)[1]).model()

    def expected(**values):
        parameters = np.array(model.config.suggested_init())
        for name, value in values.items():
            parameters[model.config.par_slice(name)] = value
        return model.expected_actualdata(parameters)

    np.testing.assert_allclose(expected(mu=0, scale=1), up)
    np.testing.assert_allclose(expected(mu=0, scale=-1), down)
    np.testing.assert_allclose(expected(mu=2, lumi=1) - nominal, [5, 10, 12.5])
    np.testing.assert_allclose(expected(mu=2, lumi=-1) - nominal, [3.2, 6.4, 8])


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
        binned, single = (
            likelihood_of(Template(histogram(e, signal)), Template(histogram(e, background)))[0]
            for e in (edges, edges[[0, -1]])
        )
        ratios.append(binned.expected_significance() / single.expected_significance())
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
    np.testing.assert_allclose(checks.correlations(values, present, weights), expected)
