"""`Fit`, free factors and toys: from a config to what users read."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analyses import ROOT, command, law, outputs
from fits import read, significance_by_pyhf
from regions import WINDOW, events, qcd, row_of, write_config, write_study
from untrained import fixed_models, gathered, histograms_of, opened, result_of, trained

from tfpipe import ConfigError
from tfpipe.events.likelihood.asymptotics import Observation
from tfpipe.events.likelihood.deviance import Likelihood, Point
from tfpipe.events.likelihood.toys import toys_around
from tfpipe.events.plots.post_fit import post_fit_stack
from tfpipe.events.statistics import fit_page, summaries
from tfpipe.workflow.comparing import compare
from tfpipe.workflow.opening import open_configured

FREE = {"norm": "free", "processes": "bkg"}
PEAK = {"selection": "opposite and 110 <= mass < 140", "variable": "mass"}
REGIONS = {
    "sr": PEAK | {"bins": [110, 120, 130, 140]},
    "cr": {"selection": "opposite and mass >= 140", "variable": "mass", "bins": [140, 200, 2000]},
    "low": {"selection": "opposite and mass < 110", "variable": "x", "bins": 2, "fit": False},
}


def analysis(**settings):
    return {"signal": "sig", "blind": False, "regions": REGIONS} | settings


@pytest.fixture
def stacks(monkeypatch):
    """What each post-fit stack would show. Nothing is drawn, which would take most of the time."""
    found = {}

    def write_page(plan, table, shown, results, *_):
        drawing = fit_page.Stacks(plan, table)
        for name, fit in (
            ("fit", results["sig"]),
            ("alone", results["sig"].get("background_only")),
        ):
            for each in shown["sig"] if fit else ():
                stack = post_fit_stack(drawing, each.histogram, ["sig"], fit, each.name)
                found[name, each.name] = stack

    monkeypatch.setattr("tfpipe.events.statistics.fit.write_fit_page", write_page)
    return found


def fitted(**overrides):
    return read(result_of(opened(**overrides), "Fit"), "fit")


def test_the_tutorial_of_cabinetry_from_a_config_alone(project, public_data):
    config = ROOT / "examples/cabinetry_tutorial.yaml"
    data = public_data / "published_fits/cabinetry"
    log = law("Fit", "--config", config, "--data-dir", data)
    assert re.search(r"signal +1\.624 +0\.628 to 2\.57 +-0\.997 \+0\.941", log)
    assert not outputs().exists()
    fit = read(outputs("Fit"), "fit")
    # Minuit's finite differences give an error that is 1% below the exact one.
    assert fit["parameters"]["mu"] == pytest.approx({"value": 1.62, "error": 0.98}, abs=0.015)
    figures = {"scan", "ranking", "pulls", "correlations", "goodness_of_fit", "yields"}
    assert {path.stem for path in outputs("Fit").glob("plots/*.pdf")} == {*figures, "post_fit__sr"}
    assert "Yields before and after" in (outputs("Fit") / "index.html").read_text()
    assert re.search(r"mu, signal +1\.624 \(0\.62\d+ to 2\.56\d\)", command("compare", "v1"))

    workspace = read(result_of(open_configured("v1", config, data), "Sensitivity"), "workspace")
    del workspace["channels"][0]["samples"][0]["modifiers"][0]  # the signal's statistical error
    observation = Observation(Likelihood.of_workspace(workspace))
    found = dict(zip(observation.likelihood.model.names, observation.best.parameters, strict=True))
    expected = {"mu": 1.594, "modelling": -0.275, "weights": -0.528}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)
    assert observation.significance() == pytest.approx(1.656, abs=1e-3)


def test_mirroring_yield_and_shape_separately(project):
    tilt = {"up": "w * where(mass < 120, 1.5, 1.1)", "processes": "bkg", "mirror": "separately"}
    write_study(analysis=analysis(systematics={"tilt": tilt}))
    table = histograms_of(opened())
    sides = ("nominal", "tiltUp", "tiltDown")
    keys = {"region": "sr", "process": "bkg", "use": "own"}
    nominal, up, down = (row_of(table, variation=side, **keys).sum_weights for side in sides)
    ratio = up.sum() / nominal.sum()
    np.testing.assert_allclose(down, (2 * nominal - up / ratio) * (2 - ratio))


def test_a_free_factor_in_a_fit_that_can_be_done_by_hand(project, stacks):
    """With two bins and two unknowns, the fit meets both counts."""
    regions = REGIONS | {"sr": PEAK | {"bins": 1}, "cr": REGIONS["cr"] | {"bins": 1}}
    only_low = {"norm": 1.5, "regions": "low"}
    write_study(analysis=analysis(regions=regions, systematics={"k": FREE, "only_low": only_low}))
    sums = {}
    for name in ("sig", "bkg", "data"):
        table = pd.read_parquet(f"{name}.parquet").query("charge < 0")
        weights = table.get("w", table.x * 0 + 1).groupby(np.digitize(table.mass, [110, 140]))
        sums[name] = weights.sum().reindex(range(3), fill_value=0).to_numpy()
    mu, k = np.linalg.solve(np.transpose([sums["sig"][1:], sums["bkg"][1:]]), sums["data"][1:])
    fit = fitted()
    assert mu < 0
    assert fit["parameters"]["mu"]["value"] == pytest.approx(mu, rel=1e-4)
    assert fit["parameters"]["k"]["value"] == pytest.approx(k, rel=1e-5)
    assert "k" not in fit["pulls"]
    assert fit["goodness_of_fit"]["p_value"] is None
    control = fit["yields"]["cr"]
    assert control["before"]["total"]["value"] == pytest.approx(sums["bkg"][2])
    assert control["after"]["total"]["error"] == pytest.approx(sums["data"][2] ** 0.5, rel=1e-4)
    low = fit["yields"]["low"]["after"]["background"]
    assert low["value"] == pytest.approx(k * sums["bkg"][0], rel=1e-5)
    simulated = pd.read_parquet("bkg.parquet").query("charge < 0 and mass < 110").w
    shares = [
        np.log(1.5),
        fit["parameters"]["k"]["error"] / k,
        np.hypot.reduce(simulated) / simulated.sum(),
    ]
    assert low["error"] / low["value"] == pytest.approx(np.hypot.reduce(shares), rel=1e-3)
    np.testing.assert_allclose(
        stacks["fit", "low"].total, fit["yields"]["low"]["after"]["total"]["bins"]
    )
    np.testing.assert_allclose(stacks["fit", "sr"].total, sums["data"][1], rtol=1e-5)
    assert stacks["fit", "low"].notes[-1] == "Region not in the fit"


def test_a_factor_for_each_region_and_in_the_datacard(project, stacks):
    regions = {"sr": REGIONS["sr"] | {"split": "year"}, "cr": REGIONS["cr"]}
    write_study(analysis=analysis(regions=regions, systematics={"k": FREE | {"per_region": True}}))
    fit = fitted()
    assert {"k__sr_2017", "k__sr_2018", "k__cr"} < fit["parameters"].keys()
    control = fit["yields"]["cr"]
    ratio = sum(control["data"]) / control["before"]["background"]["value"]
    assert fit["parameters"]["k__cr"]["value"] == pytest.approx(ratio, rel=2e-3)
    assert fit["goodness_of_fit"]["degrees_of_freedom"] == 8 - 4
    folder = result_of(opened(), "Sensitivity")
    assert "k__sr_2018 rateParam sr_2018 bkg 1 [0,10]" in (folder / "datacard.txt").read_text()
    result = read(folder, "sensitivity")
    workspace = read(folder, "workspace")
    assert result["significance"] == pytest.approx(significance_by_pyhf(workspace), rel=1e-3)
    del workspace["channels"][0], workspace["observations"][0]
    without = significance_by_pyhf(workspace)
    gains = result["region_gains"]
    assert gains["sr_2017"]["significance_without"] == pytest.approx(without, rel=1e-3)
    assert gains["sr_2018"]["significance_alone"] == pytest.approx(without, rel=1e-3)
    assert (gains["cr"]["significance_alone"], gains["cr"]["limit_alone"]) == (0, None)


def test_a_free_factor_also_scales_what_an_estimate_subtracts(project, stacks):
    write_study(processes=[qcd()], analysis=analysis(systematics={"k": FREE}))
    fit = fitted()
    k = fit["parameters"]["k"]["value"]
    data, simulated = (
        pd.read_parquet(f"{name}.parquet").query("charge > 0 and mass < 110")
        for name in ("data", "bkg")
    )
    assert abs(k - 1) > 0.01
    estimate = fit["yields"]["low"]["after"]["processes"]["qcd"]["value"]
    assert estimate == pytest.approx(len(data) - k * simulated.w.sum())
    samples = read(result_of(opened(), "Sensitivity"), "workspace")["channels"][1]["samples"]
    control = pd.read_parquet("bkg.parquet").query("mass >= 140")
    assert sum(samples[1]["data"]) == pytest.approx(-control.w @ control.charge)
    assert sum(samples[2]["data"]) == len(
        pd.read_parquet("data.parquet").query("charge > 0 and mass >= 140")
    )


def test_while_blind_no_hidden_event_reaches_the_fit(project, stacks):
    write_study(analysis=analysis(blind=WINDOW, systematics={"k": FREE, "lumi": 1.05}))
    fit = fitted()
    assert (fit["data"], fit["goodness_of_fit"]) == ("asimov", None)
    assert fit["parameters"]["mu"]["value"] == pytest.approx(1)
    alone = fit["background_only"]
    assert alone["regions"] == ["cr"]
    assert alone["parameters"].keys() == {"k", "lumi", "mc_stat__cr[0]", "mc_stat__cr[1]"}
    control = alone["yields"]["cr"]
    k = sum(control["data"]) / control["before"]["background"]["value"]
    assert alone["parameters"]["k"]["value"] == pytest.approx(k, rel=2e-3)
    assert f"k = {k:.2f}" in str(summaries.background_only_table(fit["results"]))
    peak = alone["yields"]["sr"]
    assert peak["data"][1] is None
    expected = k * np.array(peak["before"]["background"]["bins"])
    np.testing.assert_allclose(stacks["alone", "sr"].total, expected, rtol=2e-3)
    assert np.isnan(stacks["alone", "sr"].data[1])
    assert stacks["alone", "sr"].lines[0].values.sum() > 15
    assert stacks["fit", "sr"].is_asimov
    np.testing.assert_allclose(stacks["fit", "sr"].data, stacks["fit", "sr"].total)

    signal = events(9, 80, peak=True, same_sign=0).query("120 <= mass < 130")
    pd.concat([pd.read_parquet("data.parquet"), signal]).to_parquet("data.parquet")
    assert fitted() == fit
    assert fitted(**{"analysis.blind": "false"})["parameters"]["mu"]["value"] > 2


def test_what_the_data_do_not_determine_has_no_error(project, stacks):
    systematics = {"k": FREE, "elsewhere": FREE | {"regions": "low"}}
    regions = {"sr": PEAK | {"bins": 1}, "low": REGIONS["low"]}
    write_study(analysis=analysis(regions=regions, systematics=systematics))
    fit = fitted()
    assert fit["parameters"]["mu"]["error"] is None
    assert fit["interval"][0] is None
    warnings = "\n".join(fit["warnings"])
    assert "do not determine mu, k" in warnings
    assert "elsewhere scales no event in the fit" in warnings
    assert "elsewhere is not in this fit, so the yields of low take it as 1" in warnings


@pytest.mark.parametrize("blind", [True, False])
def test_a_signal_of_one_simulated_event_has_no_limit_and_is_told_why(project, stacks, blind):
    write_study(analysis=analysis(blind=blind, regions={"sr": PEAK | {"bins": 1}}))
    pd.read_parquet("sig.parquet")[:1].assign(w=5.0).to_parquet("sig.parquet")
    result = read(result_of(opened(), "Sensitivity"), "sensitivity")
    assert result["limit"]["expected"] is None
    assert "sig has only 1.0 effective simulated events" in result["warnings"][0]
    assert any("There is no limit for" in line for line in result["warnings"])
    assert result["warnings"][0] in fitted()["warnings"]


@pytest.mark.parametrize(
    ("systematics", "message"),
    [
        ({"k": "free"}, "say what this factor scales"),
        ({"k": {"norm": {"bkg": "free"}}}, "give each free factor an entry"),
        ({"k": {"norm": 1.1, "per_region": True}}, "`per_region` is for `norm: free`"),
        ({"k": FREE | {"per_region": True}, "k__sr": 1.1}, "rename k__sr"),
        ({"k": {"up": "w", "down": "w", "mirror": "bins"}}, "`mirror` is for an `up` without"),
        ({"mu": FREE}, "mu is the signal strength"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_work(project, systematics, message):
    write_study(analysis=analysis(systematics=systematics))
    with pytest.raises(ConfigError, match=message):
        opened().recipe.results()["Fit"].check()


def write_few_events(**settings):
    regions = {"sr": PEAK | {"bins": 1}}
    write_study(analysis=analysis(regions=regions, blind=True, **settings))
    pd.read_parquet("bkg.parquet").eval("w = w * 1e-4").to_parquet("bkg.parquet")
    return pd.read_parquet("sig.parquet").w.sum()


@pytest.mark.slow
def test_with_few_events_the_limit_comes_from_toys_in_branches(project):
    signal = write_few_events()
    asymptotic = read(result_of(opened(), "Sensitivity"), "sensitivity")
    assert any("Set analysis.toys" in line for line in asymptotic["warnings"])
    log = law("Sensitivity", "--set", "analysis.toys=300")
    assert "on the signal strength, from toys" in log
    result = read(outputs("Sensitivity"), "sensitivity")
    assert result["asymptotic"] == {"limit": asymptotic["limit"]}
    assert result["toys"] == 300
    assert "observed_limit" not in result
    # Without any background, no event excludes ln(20) of the signal.
    error = result["limit_errors"]["expected"]
    assert result["limit"]["expected"] == pytest.approx(np.log(20) / signal, abs=3 * error)
    assert 0 < error < 0.15 * result["limit"]["expected"]

    pieces = sorted(outputs("pieces").glob("Toys/*.h5"))
    times = [piece.stat().st_mtime_ns for piece in pieces]
    pieces[1].unlink()
    shutil.rmtree(outputs("Toys"))
    again = read(gathered(opened(), "Toys"), "toys")["results"]["sig"]
    assert again["limit"] == result["limit"]
    more = opened(**{"analysis.toys": "350"})
    histograms_of(more)
    assert read(gathered(more, "Toys"), "toys")["results"]["sig"]["toys"] == 350
    assert [piece.stat().st_mtime_ns for piece in pieces][::2] == times[::2]
    changed = opened(**{"analysis.toys": "100", "data.lumi": "2"})
    histograms_of(changed)
    gathered(changed, "Toys")
    assert pieces[0].stat().st_mtime_ns != times[0]


def test_compare_shows_significance_and_limit_and_no_observed_table_is_expected(project, caplog):
    write_study(analysis=analysis())
    for name, lumi in (("v1", "1"), ("v2", "2")):
        version = opened(name, **{"data.lumi": lumi})
        with caplog.at_level("INFO", "tfpipe"):
            result = read(result_of(version, "Sensitivity"), "sensitivity")
        version.keep()
    assert "Significance and limit;" in caplog.text
    assert "Expected" not in caplog.text
    rows = {row["figure "]: row["v2"] for row in compare(["v1", "v2"])[-1].rows}
    assert float(rows["expected significance, sig"]) == pytest.approx(
        result["significance"], rel=1e-3
    )
    assert float(rows["observed limit, sig"]) == pytest.approx(result["observed_limit"], rel=1e-3)
    write_config(analysis=analysis(systematics={"lumi": 1.1}))
    opened("v2").keep()
    with pytest.warns(UserWarning, match="Sensitivity of v2 may be outdated"):
        assert "(outdated)" in compare(["v2"])[-1].rows[0]["v2"]


def test_on_toys_of_a_score_the_fit_is_unbiased_and_its_intervals_cover(project):
    regions = {"sr": {"selection": PEAK["selection"], "bins": 4}, "cr": REGIONS["cr"]}
    systematics = {"k": FREE, "scale": {"up": {"x": "x + 0.1"}}, "lumi": 1.05}
    write_study({"lumi": 3}, analysis=analysis(regions=regions, systematics=systematics))
    with fixed_models():
        workspace = read(result_of(trained(), "Sensitivity"), "workspace")
    likelihood = Likelihood.of_workspace(workspace).with_signed_strength()
    model = likelihood.model
    parameters = likelihood.nominal(2)
    parameters[model.places["k"]] = 1.3
    exact = replace(likelihood, stat_widths=0 * likelihood.stat_widths)
    truth = Point(likelihood.asimov_at(Point(exact, parameters)), parameters)
    fits = [Observation(toy, parameters) for toy in toys_around(truth, 400, [0])]
    strengths = np.array([each.best.strength for each in fits])
    assert strengths.mean() == pytest.approx(2, abs=3 * strengths.std() / 20)
    assert np.mean([each.rise(2) < 1 for each in fits]) == pytest.approx(0.683, abs=0.06)
    for each in fits[:10]:
        low, high = each.interval()
        assert (low < 2 < high) == (each.rise(2) < 1)


def test_a_warning_about_some_of_the_signals_names_them():
    results = {"a": {"warnings": ["Both.", "One."]}, "b": {"warnings": ["Both."]}}
    assert summaries.all_warnings(results) == ["Both.", "For a: One."]
