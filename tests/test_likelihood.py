"""The model and its minimiser, against closed formulas, pyhf, cabinetry and a published search."""

import json
import tarfile

import jsonpatch
import numpy as np
import pyhf
import pytest
from fits import (
    channel,
    likelihood_of,
    lowest_by_pyhf,
    process,
    pyhf_parameters,
    random_channels,
    significance_by_pyhf,
    workspace_of,
)
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats

from tfpipe.events.likelihood import diagnostics, toys
from tfpipe.events.likelihood.asymptotics import (
    BANDS,
    Expectation,
    Observation,
    asimov_significance,
)
from tfpipe.events.likelihood.confirming import confirm_with_pyhf
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.likelihood.minimiser import minimise_at
from tfpipe.events.likelihood.newton import descend
from tfpipe.events.likelihood.uncertainty import Uncertainty
from tfpipe.events.statistics.doubts import deciding_count
from tfpipe.events.statistics.post_fit import AfterFit

SEEDS = st.integers(0, 10**6)


def significance(likelihood):
    return Expectation(likelihood.asimov(1)).significance()


def anywhere(likelihood, seed):
    rng = np.random.default_rng(seed)
    is_factor = likelihood.model.is_factor
    return np.where(
        is_factor, rng.uniform(0.5, 2, is_factor.shape), rng.normal(0, 1.2, is_factor.shape)
    )


def in_pyhfs_order(model, point):
    ours = point.likelihood.model
    values = dict(zip(ours.names, point.parameters, strict=True))
    for span in ours.spans.values():
        values |= dict(zip(span.groups, point.bins.factors[:, span.bins], strict=True))
    return pyhf_parameters(model, **values)


@pytest.mark.parametrize(("s", "b"), [(2.54, 1.71), (3e3, 1e7), (1e-4, 0.3), (900.0, 5.0)])
def test_one_bin_without_uncertainty(s, b):
    likelihood = likelihood_of(channel(s=process([s]), b=process([b])))
    expected = np.sqrt(2 * ((s + b) * np.log1p(s / b) - s))
    assert asimov_significance(np.array([s]), np.array([b])) == pytest.approx(expected, rel=1e-5)
    assert significance(likelihood) == pytest.approx(expected, rel=1e-5)
    events = optimize.brentq(lambda n: 2 * (n - b * np.log1p(n / b)) - 1.959964**2, 0, 1e6)
    assert Expectation(likelihood.asimov(0)).limit() == pytest.approx(events / s, rel=1e-4)


@pytest.mark.parametrize(("s", "b", "error"), [(10.0, 40.0, 8.0), (5e3, 1e7, 2e3)])
def test_one_bin_with_an_uncertain_background(s, b, error):
    n, variance = s + b, error**2
    fitted = (b - variance + np.sqrt((b - variance) ** 2 + 4 * n * variance)) / 2
    deviance = 2 * (n * np.log(n / fitted) + fitted - n) + (b - fitted) ** 2 / variance
    found = significance(likelihood_of(channel(s=process([s]), b=process([b], error))))
    assert found == pytest.approx(np.sqrt(deviance), rel=1e-5)


def test_a_free_background_gives_the_formula_of_li_and_ma():
    on = channel("on", [70], s=process([10]), b=process([40], free=["k"]))
    off = channel("off", [150], s=process([0]), b=process([120], free=["k"]))
    observation = Observation(likelihood_of(on, off))
    expected = 2 * (70 * np.log(70 / 55) + 150 * np.log(150 / 165))
    assert observation.significance() == pytest.approx(np.sqrt(expected), rel=1e-6)
    found = diagnostics.parameters(observation.best, Uncertainty(observation.best))
    assert found["k"] == pytest.approx({"value": 150 / 120, "error": 150**0.5 / 120}, rel=1e-5)
    assert found["mu"] == pytest.approx({"value": 2, "error": (70 + 150 / 9) ** 0.5 / 10}, rel=1e-5)


@settings(max_examples=15)
@given(SEEDS)
def test_the_deviance_is_pyhfs_and_the_derivatives_are_its_own(seed):
    workspace = workspace_of(*random_channels(seed))
    likelihood = Likelihood.of_workspace(workspace)
    model = pyhf.Workspace(workspace).model()
    data = pyhf.Workspace(workspace).data(model)
    first, second = (Point(likelihood, anywhere(likelihood, seed + k)) for k in range(2))
    theirs = [-2 * model.logpdf(in_pyhfs_order(model, each), data)[0] for each in (first, second)]
    assert first.deviance - second.deviance == pytest.approx(theirs[0] - theirs[1], rel=1e-6)
    steps = 1e-6 * np.eye(len(first.parameters))
    sides = [[Point(likelihood, first.parameters + s * step) for s in (1, -1)] for step in steps]
    gradient = [(up.deviance - down.deviance) / 4e-6 for up, down in sides]
    hessian = [(up.gradient - down.gradient) / 2e-6 for up, down in sides]
    np.testing.assert_allclose(first.gradient, gradient, atol=1e-5 * np.abs(gradient).max())
    np.testing.assert_allclose(first.hessian, hessian, atol=1e-5 * np.abs(hessian).max())


def test_a_model_that_is_not_pyhfs_is_noticed():
    workspace = workspace_of(*random_channels(1))
    likelihood = Likelihood.of_workspace(workspace)
    point = Point(likelihood, anywhere(likelihood, 0))
    confirm_with_pyhf(workspace, point)
    workspace["channels"][0]["samples"][1]["data"][0] *= 1.001
    with pytest.raises(RuntimeError, match="expects .* in r0"):
        confirm_with_pyhf(workspace, point)


@pytest.mark.parametrize("counts", [[98.0, 35, 12], [110.0, 22, 0]])
def test_limits_and_intervals_against_pyhf(counts):
    signal = process([2.0, 4, 5], [0.2, 0.3, 0.4], lumi=1.05)
    background = process([100.0, 30, 4], [3, 2, 1], lumi=1.05, scale=[[104, 33, 5], [97, 28, 3.5]])
    workspace = pyhf.Workspace(workspace_of(channel(data=counts, s=signal, b=background)))
    likelihood = Likelihood.of_workspace(workspace)
    model = workspace.model()
    assert significance(likelihood) == pytest.approx(significance_by_pyhf(workspace), rel=1e-4)
    asimov = model.expected_data(pyhf_parameters(model, mu=0))
    for band, limit in enumerate(Expectation(likelihood.asimov(0)).limits().values()):
        expected = pyhf.infer.hypotest(limit, asimov, model, return_expected_set=True)[1]
        assert expected[band] == pytest.approx(0.05, rel=1e-2)
    found, data = Observation(likelihood), workspace.data(model)
    p_value = pyhf.infer.hypotest(0, data, model, test_stat="q0")
    assert found.significance() == pytest.approx(stats.norm.isf(p_value), abs=5e-3)
    assert pyhf.infer.hypotest(found.limit(), data, model) == pytest.approx(0.05, rel=1e-2)
    after_fit = pyhf.infer.hypotest(found.background.limit(), data, model, return_expected=True)[1]
    assert after_fit == pytest.approx(0.05, rel=1e-2)
    best = pyhf.infer.mle.fit(data, model)
    assert found.best.strength == pytest.approx(best[model.config.poi_index], abs=5e-3)
    rise = lowest_by_pyhf(model, data, found.interval()[1]) - lowest_by_pyhf(model, data, None)
    assert rise == pytest.approx(1, abs=1e-3)


def test_a_statistical_factor_stops_at_zero_as_in_pyhf():
    processes = {"s": process([6.0, 9], 0.5), "b": process([5.0, 2], [4, 3])}
    workspace = pyhf.Workspace(workspace_of(channel(data=[1, 0], **processes)))
    likelihood = Likelihood.of_workspace(workspace)
    points = [minimise_at(likelihood, mu, likelihood.model.nominal) for mu in (1, 0.1)]
    assert points[0].bins.factors[1].tolist() == [0, 0]
    model = workspace.model()
    theirs = [lowest_by_pyhf(model, workspace.data(model), mu) for mu in (1, 0.1)]
    assert points[0].deviance - points[1].deviance == pytest.approx(theirs[0] - theirs[1], abs=1e-4)


@pytest.mark.parametrize("tail", [1.2, 1.3, 1.5])
def test_of_two_minima_the_lower_one_is_found(tail):
    background = np.array([600.0, 170, 80, 40, 10])
    sides = [1.2 * background, background * [1, 1, 1, tail, tail]]
    found = channel(s=process([12.0] * 5), b=process(background, 0.01 * background, model=sides))
    expected = significance_by_pyhf(workspace_of(found), ["model"])
    for is_thorough in (True, False):
        profile = Expectation(likelihood_of(found).asimov(1), is_thorough)
        assert profile.significance() == pytest.approx(expected, rel=1e-4)


@given(SEEDS, st.just(0))
@example(51, 10)  # here, no single systematic leads to the lowest minimum
def test_no_start_leads_lower_than_the_search(seed, strength):
    likelihood = likelihood_of(*random_channels(seed)).fixing([0])
    starts = (likelihood.with_strength(anywhere(likelihood, k), strength) for k in range(25))
    lowest = min(descend(likelihood, start).deviance for start in starts)
    found = minimise_at(likelihood, strength, likelihood.model.nominal)
    assert found.deviance <= lowest * (1 + 1e-4)


def test_a_minimum_that_needs_two_systematics_to_change_their_side():
    """Either alone spoils the first bin; only up and up together mimic the signal."""
    flat = np.full(3, 1e4)
    first = list(np.add(flat, [[900, 100, 0], [300, 0, 40]]))
    second = list(np.add(flat, [[-900, 100, 0], [-300, 30, 40]]))
    found = channel(s=process([0, 300, 150]), b=process(flat, first=first, second=second))
    likelihood = likelihood_of(found).asimov(1)
    lowest = min(
        descend(likelihood.fixing([0]), np.array([0.0, a, b])).deviance
        for a in (-2, 2)
        for b in (-2, 2)
    )
    assert Expectation(likelihood).significance() ** 2 == pytest.approx(lowest, rel=1e-5)


def test_the_published_likelihood_of_the_atlas_bottom_squark_search(public_data):
    with tarfile.open(next(public_data.glob("published_fits/pyhf-*.tar.gz"))) as archive:
        files = {
            member.name.split("RegionA/")[-1]: member
            for member in archive
            if "RegionA/" in member.name
        }
        names = ("BkgOnly.json", "patch.sbottom_1300_205_60.json")
        workspace = jsonpatch.apply_patch(
            *(json.load(archive.extractfile(files[n])) for n in names)
        )
    observation = Observation(Likelihood.of_workspace(workspace))
    assert observation.cls(1) == pytest.approx(0.24444, abs=1e-5)
    assert 2 * stats.norm.sf(observation.background.separation(1)) == pytest.approx(
        0.38432, abs=1e-5
    )


def test_the_diagnostics_against_cabinetry():
    cabinetry = pytest.importorskip("cabinetry")
    tilt = [[210, 62, 22], [193, 57, 18.5]]
    signal = channel(
        "sr",
        [300, 100, 60],
        s=process([5.0, 12, 25], [0.5, 1, 1], lumi=1.03),
        b=process([200.0, 60, 20], [6, 3, 2], ["k"], tilt=tilt),
        c=process([60.0, 20, 5], 1.5, lumi=1.03, xsec=(0.8, 1.3)),
    )
    control = channel(
        "cr",
        [620, 330],
        s=process([1.0, 1], 0.2),
        b=process([500.0, 200], 9, ["k"]),
        c=process([40.0, 80], 3, xsec=(0.8, 1.3)),
    )
    workspace = workspace_of(signal, control)
    observation, strengths = diagnostics.scanned(Likelihood.of_workspace(workspace))
    best = observation.best
    uncertainty = Uncertainty(best)
    model, data = cabinetry.model_utils.model_and_data(workspace)
    options = {"strategy": 2, "tolerance": 1e-4}
    theirs = cabinetry.fit.fit(model, data, minos="mu", goodness_of_fit=True, **options)
    ours = diagnostics.parameters(best, uncertainty)
    values, errors = np.transpose([list(ours[name].values()) for name in theirs.labels])
    np.testing.assert_allclose(values, theirs.bestfit, atol=2e-3)
    np.testing.assert_allclose(errors, theirs.uncertainty, rtol=0.02)
    correlations = diagnostics.correlations(best, uncertainty)
    places = [theirs.labels.index(name) for name in correlations["names"]]
    np.testing.assert_allclose(
        correlations["matrix"], theirs.corr_mat[np.ix_(places, places)], atol=0.02
    )
    goodness = diagnostics.goodness_of_fit(best, [0])
    assert goodness["p_value"] == pytest.approx(theirs.goodness_of_fit, rel=1e-3)
    interval = diagnostics.strength_interval(observation, strengths)["interval_errors"]
    assert interval["total"] == pytest.approx(np.abs(theirs.minos_uncertainty["mu"]), rel=5e-3)

    is_held = [name not in ("mu", "k") for name in theirs.labels]
    start = theirs.bestfit.tolist()
    alone = cabinetry.fit.fit(model, data, minos="mu", init_pars=start, fix_pars=is_held, **options)
    assert interval["statistical"] == pytest.approx(np.abs(alone.minos_uncertainty["mu"]), rel=5e-3)
    squares = {part: np.square(sides) for part, sides in interval.items()}
    assert squares["systematic"] == pytest.approx(squares["total"] - squares["statistical"])

    ranking = {each["name"]: each for each in diagnostics.ranking(best, uncertainty)}
    assert [max(map(abs, each["after"])) for each in ranking.values()] == sorted(
        (max(map(abs, each["after"])) for each in ranking.values()), reverse=True
    )
    widths = cabinetry.model_utils.prefit_uncertainties(model)
    for name in ("xsec", "mc_stat__sr[2]"):
        place = theirs.labels.index(name)
        sizes = {"before": widths[place], "after": theirs.uncertainty[place]}
        for when, side in (("before", 0), ("after", 1)):
            moved = theirs.bestfit + (2 * side - 1) * sizes[when] * np.equal(theirs.labels, name)
            is_held = np.equal(theirs.labels, name).tolist()
            held = cabinetry.fit.fit(model, data, init_pars=moved.tolist(), fix_pars=is_held)
            shift = held.bestfit[model.config.poi_index] - best.strength
            assert ranking[name][when][side] == pytest.approx(shift, abs=4e-3)
        pull = diagnostics.pulls(best.likelihood, ours)[name]
        expected = (theirs.bestfit[place] - model.config.suggested_init()[place]) / widths[place]
        assert pull["pull"] == pytest.approx(expected, abs=0.01)
        assert pull["constraint"] == pytest.approx(sizes["after"] / widths[place], rel=0.02)

    after = cabinetry.model_utils.prediction(model, fit_results=theirs)
    place = model.config.channels.index("sr")
    fitted = AfterFit(signal, best, uncertainty)
    for row, names in enumerate([*([name] for name in model.config.samples), ["s", "b", "c"]]):
        estimate = fitted.of(names)
        assert estimate.errors == pytest.approx(after.total_stdev_model_bins[place][row], rel=0.04)
        assert estimate.total_error == pytest.approx(
            after.total_stdev_model_channels[place][row], rel=0.04
        )
    assert estimate.values == pytest.approx(np.sum(after.model_yields[place], axis=0), rel=1e-3)


@pytest.mark.parametrize(("background", "count"), [(0.01, 0), (3.2, 5)])
def test_toys_give_the_exact_poisson_limit(background, count):
    found = channel(data=[count], s=process([2.0]), b=process([background]))
    statistics = toys.draw_statistics(Observation(likelihood_of(found)), 500, [0])
    limits, errors = toys.toy_limits(statistics), toys.toy_errors(statistics)

    def exact(n):
        def cls(s):
            return stats.poisson.cdf(n, background + s) / stats.poisson.cdf(n, background)

        return optimize.brentq(lambda s: cls(s) - 0.05, 0, 50) / 2

    assert limits.keys() == {*BANDS, "observed"}
    for name, n in {"observed": count, "expected": stats.poisson.median(background)}.items():
        assert limits[name] == pytest.approx(exact(n), abs=3 * errors[name])
        assert errors[name] < 0.1 * exact(n)


def test_toys_move_the_constraints_as_far_as_they_are_wide():
    found = channel(data=[150], s=process([5.0]), b=process([100.0], 4, lumi=1.2))
    truth = Observation(likelihood_of(found)).point(0)
    drawn = list(toys.toys_around(truth, 2000, [1]))
    samples = np.array([[t.counts[0], t.centres[1], t.stat_centres[1, 0]] for t in drawn])
    means = [truth.bins.means[0], truth.parameters[1], truth.bins.factors[1, 0]]
    widths = np.array([means[0] ** 0.5, 1, 0.04])
    np.testing.assert_allclose((samples.mean(axis=0) - means) / widths, 0, atol=0.07)
    np.testing.assert_allclose(samples.std(axis=0), widths, rtol=0.05)


def test_with_few_events_the_goodness_of_fit_comes_from_toys():
    """Each of 12 bins expects 0.05 events, so the exact chance of one as bad is known."""
    found = channel(data=[2] + [0] * 11, s=process([0.01] * 12), b=process([0.05] * 12))
    likelihood = likelihood_of(found)
    goodness = diagnostics.goodness_of_fit(minimise_at(likelihood, 0, np.zeros(1)), [0])
    counts = np.random.default_rng(0).poisson(0.05, (10**5, 12))
    deviances = 2 * (0.05 - counts + counts * np.log(counts.clip(1) / 0.05)).sum(axis=1)
    expected = np.mean(deviances >= goodness["deviance"] - 1e-6)
    assert goodness["degrees_of_freedom"] == 12
    assert goodness["p_value"] == pytest.approx(expected, abs=0.02)
    assert stats.chi2.sf(goodness["deviance"], 12) > 5 * expected


def test_the_deciding_count_is_that_of_the_sensitive_bins():
    assert deciding_count(np.array([3.0]), np.array([2.0])) == pytest.approx(2)
    assert deciding_count(np.array([1.0, 1, 0]), np.array([4.0, 4, 1e5])) == pytest.approx(8)


def test_after_a_fit_with_merged_bins_the_processes_add_up_to_what_pyhf_expects():
    signed = process([20.0, -6], 1, xsec=2.0)
    found = channel(data=[190, 20], s=process([0.0, 1]), b=process([100.0, 40], 2), c=signed)
    workspace = workspace_of(found)
    best = Observation(Likelihood.of_workspace(workspace)).best
    fitted = AfterFit(found, best, Uncertainty(best))
    parts = [fitted.of([name]).values for name in "sbc"]
    model = pyhf.Workspace(workspace).model()
    assert parts[2][1] < 0
    np.testing.assert_allclose(sum(parts), model.expected_actualdata(in_pyhfs_order(model, best)))


@pytest.mark.parametrize("others", [(), ("k",)])
def test_a_factor_on_a_sample_that_is_zero_does_not_bring_it_back(others):
    """The signal is zero without `mu`, and the second process once `j` has stopped there."""
    signal, background, counts = np.array([[2.0, 9], [100, 30], [90, 45]])
    absent = process([5.0, 0], free=["j", *others])
    found = channel(data=counts, s=process(signal, free=["f"]), b=process(background), c=absent)
    likelihood = likelihood_of(found)
    null = Observation(likelihood).point(0)
    assert null.deviance == pytest.approx(2 * special.kl_div(counts, background).sum())
    assert null.parameters.max() < 100
    assert significance(likelihood) == pytest.approx(
        significance_by_pyhf(workspace_of(found)), rel=1e-3
    )


def test_the_bands_from_few_toys_are_in_order():
    found = channel(data=[1], s=process([3.0], 0.05), b=process([2.0], 0.05))
    limits = toys.toy_limits(toys.draw_statistics(Observation(likelihood_of(found)), 100, [0]))
    bands = [limits[name] for name in BANDS if limits[name]]
    assert len(bands) > 2
    assert bands == sorted(bands)
