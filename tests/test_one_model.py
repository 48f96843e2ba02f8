"""The fit, the workspace and the datacard are one model."""

import numpy as np
import pyhf
import pytest
from analyses import ROOT
from fits import (
    channel,
    likelihood_of,
    process,
    pyhf_parameters,
    random_channels,
    read,
    significance_by_pyhf,
    workspace_of,
)
from hypothesis import given
from hypothesis import strategies as st
from pyhf import readxml, writexml
from reference.combine import Card
from regions import WINDOW, qcd, write_study
from untrained import fixed_models, opened, result_of, trained

from tfpipe.events.histograms.templates import Prediction
from tfpipe.events.settings.analysis import AnalysisSettings
from tfpipe.events.statistics.datacard import Datacard
from tfpipe.events.statistics.doubts import model_warnings
from tfpipe.events.statistics.significance import Figures
from tfpipe.events.statistics.workspace import Ranges, for_other_programs

SIGNAL = process([2.0, 4, 5], [0.06, 0.12, 0.15])
BACKGROUND = [100.0, 30, 6]
CASES = {
    "ten events": [channel(s=SIGNAL, b=process(BACKGROUND, [3, 3, 1.87]))],
    "three events": [channel(s=SIGNAL, b=process(BACKGROUND, [3, 3, 3.4]))],
    "negative bin": [
        channel(s=SIGNAL, b=process(BACKGROUND, [1, 0.5, 0.2]), c=process([50, 5, -2], [2, 1, 1]))
    ],
    "negative total": [
        channel(s=SIGNAL, b=process(BACKGROUND, 1, x=1.1), c=process([-9, 1, -2], 1, y=1.5))
    ],
    "cancelling": [
        channel(
            s=SIGNAL,
            b=process(BACKGROUND, 1),
            c=process([3, -2, -0.99], 1, x=[[3.6, -1.9, -0.5], [2.9, -1.8, -1.3]]),
        )
    ],
    "only under a variation": [
        channel(s=SIGNAL, b=process(BACKGROUND, 1), c=process([0, 0, 0], x=[[0, 1, 2], [0, 0, 0]]))
    ],
    "names of the programs": [
        channel(s=SIGNAL, b=process(BACKGROUND, 1, r=1.2, lumi=1.1, MH=1.05, lumi_In=1.03))
    ],
    "free": [
        channel("sr", s=SIGNAL, b=process(BACKGROUND, 1, ["k"]), c=process([9, 3, 1], 0.3, x=1.3)),
        channel("cr", s=process([0]), b=process([300], 5, ["k"]), c=process([90], 3, x=1.3)),
    ],
}
# The significance and the median limit that Combine 10.6.0 has printed for each datacard, with
# `-M Significance -t -1 --expectSignal 1` and `-M AsymptoticLimits --run blind --rRelAcc 0.001`.
BY_COMBINE = {
    "ten events": (1.57919, 1.2578),
    "three events": (1.27068, 1.5078),
    "negative bin": (1.99316, 1.0332),
    "names of the programs": (1.63484, 1.2422),
    "free": (1.63956, 1.2617),
    "negative total": (1.703, 1.1328),
    "cancelling": (1.77368, 1.1289),
    "only under a variation": (1.4694, 1.1445),
    "regions": (1.78713, 1.0840),
    "tautau": (1.35702, 1.4375),
}
# pyhf's statistical errors follow a shape, and Combine's do not. These shapes are large.
LARGE_SHAPES = ("negative total", "cancelling", "only under a variation")


def write_card(channels, folder):
    names = {name: name for name in channels[0].processes}
    Datacard(channels, True, names, Ranges()).write(folder)
    return folder


def warnings_of(*channels):
    return "\n".join(model_warnings(AnalysisSettings(), channels))


@pytest.mark.parametrize("case", CASES)
def test_all_three_give_the_figures_of_combine(tmp_path, case):
    channels = CASES[case]
    significance, limit = BY_COMBINE[case]
    card = Card(write_card(channels, tmp_path))
    assert card.significance() == pytest.approx(significance, rel=1e-3)
    assert min(values.min() for values in card.shapes.values()) >= 0
    figures = Figures(likelihood_of(*channels), is_blind=True)
    tolerance = 0.02 if case in LARGE_SHAPES else 2e-3
    assert figures.significance == pytest.approx(significance, rel=tolerance)
    assert figures.limit["expected"] == pytest.approx(limit, rel=tolerance)
    assert significance_by_pyhf(workspace_of(*channels)) == pytest.approx(
        figures.significance, rel=1e-3
    )


def regions_study():
    systematics = {
        "lumi": 1.03,
        "k": {"norm": "free", "processes": "bkg", "per_region": True, "regions": ["sr"]},
        "scale": {"up": {"mass": "mass * 1.005"}, "down": {"mass": "mass * 0.995"}, "smooth": True},
    }
    regions = {
        "sr": {"selection": "opposite and mass < 160", "split": "year", "variable": "mass"},
        "cr": {"selection": "opposite and mass >= 160", "variable": "x", "bins": 3},
    }
    regions["sr"]["bins"] = [80, 100, 120, 124, 126, 130, 160]
    analysis = {"signal": "sig", "blind": WINDOW, "regions": regions, "systematics": systematics}
    write_study(processes=[qcd()], analysis=analysis)
    return result_of(opened(), "Sensitivity")


def tautau(public_data):
    with fixed_models():
        version = trained(ROOT / "examples/tautau.yaml", data_dir=public_data / "tautau")
        return result_of(version, "Sensitivity")


@pytest.mark.parametrize("case", ["regions", "tautau"])
def test_an_analysis_with_regions_in_combine(project, request, case):
    folder = (
        regions_study() if case == "regions" else tautau(request.getfixturevalue("public_data"))
    )
    significance, limit = BY_COMBINE[case]
    assert Card(folder).significance() == pytest.approx(significance, rel=2e-3)
    result = read(folder, "sensitivity")
    assert result["significance"] == pytest.approx(significance, rel=5e-3)
    assert result["limit"]["expected"] == pytest.approx(limit, rel=5e-3)


@given(st.integers(0, 10**6))
def test_merging_keeps_the_sum_and_what_each_systematic_does_to_it(seed):
    for each in random_channels(2 * seed, negative=True):
        merged = Prediction({sample.process: sample.template for sample in each.model.samples})
        for template in merged.values():
            sides = [side.values for shape in template.shapes.values() for side in shape]
            assert np.min([template.nominal.values, *sides]) >= 0
        names = each.hypothesis.backgrounds
        np.testing.assert_allclose(merged.total(names), each.prediction.total(names), atol=1e-8)
        for name, change in each.prediction.changes(names).items():
            np.testing.assert_allclose(merged.changes(names).get(name, 0), change, atol=1e-8)


def test_a_negative_bin_goes_to_a_process_with_the_same_free_factors():
    processes = {
        "large": process([90, 90], free=["k"]),
        "small": process([9, 9]),
        "signed": process([5, -2]),
    }
    found = channel(s=process([1, 1]), **processes)
    values = {each.process: each.template.nominal.values.tolist() for each in found.model.samples}
    assert values == {"s": [1, 1], "large": [90, 90], "small": [9, 7], "signed": [5, 0]}
    assert "1 bin of signed (-2 events) into small" in warnings_of(found)
    assert "float as" not in warnings_of(found)
    del processes["small"]
    text = warnings_of(channel(s=process([1, 1]), **processes))
    assert "the -2 events of signed now float as large does, which is right only where k" in text


def test_what_cannot_be_merged_is_changed_for_all_and_its_size_is_given(tmp_path):
    found = channel(s=process([4.0, -0.5], 0.3), b=process([9.0, 9], x=[[19.5, 10], [-1.5, 8]]))
    text = warnings_of(found)
    assert "s is set to zero where it is negative" in text
    assert "adds 0.5 events, in a signal of 4 events" in text
    assert "adds up to 1.5 to a variation, in a background of 18 events" in text
    assert workspace_of(found)["channels"][0]["samples"][0]["data"] == [4, 0]
    card = Card(write_card([found], tmp_path))
    assert card.shapes["r/s"].tolist() == [[4, 0], [0.09, 0]]
    assert card.shapes["r/b__xDown"][0].tolist() == [0, 8]


def test_a_yield_that_nearly_cancels_is_interpolated_bin_by_bin():
    (found,) = CASES["cancelling"]
    assert "x takes c from 0.01 events to 1.2 and -0.2" in warnings_of(found)
    model = pyhf.Workspace(workspace_of(found)).model()
    expected = np.add(BACKGROUND, [3, -2, -0.99]) + 2.5 * np.array([0.6, 0.1, 0.49])
    np.testing.assert_allclose(
        model.expected_actualdata(pyhf_parameters(model, mu=0, x=2.5)), expected
    )


def test_the_workspace_gives_each_template_at_one_sigma():
    nominal, up, down = np.array([[100.0, 30, 4], [120, 45, 5], [97, 20, 3.5]])
    found = channel(s=process([2.0, 4, 5], lumi=1.25), b=process(nominal, scale=[up, down]))
    model = pyhf.Workspace(workspace_of(found)).model()

    def expected(**values):
        return model.expected_actualdata(pyhf_parameters(model, **values))

    np.testing.assert_allclose(expected(mu=0, scale=1), up)
    np.testing.assert_allclose(expected(mu=0, scale=-1), down)
    np.testing.assert_allclose(expected(mu=2, lumi=1) - nominal, [5, 10, 12.5])
    np.testing.assert_allclose(expected(mu=2, lumi=-1) - nominal, [3.2, 6.4, 8])
    assert not warnings_of(found)


@pytest.mark.parametrize(
    ("sides", "is_named"),
    [
        ((1.05, 1.1), True),
        ((1.0, 1.1), True),
        ((0.97, 1.1), False),
        ([[105, 31, 7], [100, 33, 7]], True),
        ([[100.1, 30, 6], [100.1, 30, 6]], False),
    ],
)
def test_a_variation_with_both_sides_on_one_is_named(sides, is_named):
    text = warnings_of(channel(s=SIGNAL, b=process(BACKGROUND, model=sides)))
    assert ("only one of them moves, for model" in text) == is_named


def test_names_that_a_program_owns_are_mapped_and_have_a_key(project):
    systematics = {"lumi": 1.1, "r": {"norm": 1.2, "processes": "bkg"}, "my_r_": 1.01}
    regions = {"sr": {"variable": "mass", "bins": [80, 120, 130, 200]}}
    write_study(analysis={"signal": "sig", "regions": regions, "systematics": systematics})
    folder = result_of(opened(), "Sensitivity")
    assert Card(folder).systematics.keys() == {"lumi", "my_my_r__", "my_r_"}
    card = (folder / "datacard.txt").read_text()
    assert '# my_my_r__ stands for "r"\n# my_lumi_ in workspace.json stands for "lumi"' in card
    for name in ("xml", "root"):
        (project / name).mkdir()
    main = writexml.writexml(read(folder, "workspace"), project / "xml", project / "root", "fit")
    (project / "main.xml").write_bytes(main)
    background = readxml.parse(project / "main.xml", project)["channels"][0]["samples"][1]
    norms = {each["name"] for each in background["modifiers"] if each["type"] == "normsys"}
    assert norms == {"my_lumi_", "r", "my_r_"}
    assert read(folder, "sensitivity")["impacts"].keys() == {*systematics, "mc_stat"}


@pytest.mark.parametrize("scale", [2e5, 200, 55, 1e-4])
def test_pyhf_finds_a_limit_of_any_size_in_the_workspace(scale):
    signal = process(scale * np.array([2.0, 4, 5]))
    found = channel(s=signal, b=process(BACKGROUND, [3, 2, 1], lumi=1.05))
    figures = Figures(likelihood_of(found), is_blind=True)
    workspace = pyhf.Workspace(for_other_programs(workspace_of(found), figures.ranges(), {}))
    model = workspace.model()
    cls = pyhf.infer.hypotest(figures.limit["expected"], workspace.data(model), model)
    assert cls == pytest.approx(0.05, rel=0.02)


def test_a_pull_beyond_the_range_of_combine_is_named_and_pyhf_may_reach_it():
    found = channel(s=process([300.0]), b=process([30.0], lumi=1.2))
    figures = Figures(likelihood_of(found), is_blind=True)
    assert any("Combine stops at 4 or 7" in line for line in figures.warnings(has_toys=False))
    workspace = for_other_programs(workspace_of(found), figures.ranges(), {})
    assert significance_by_pyhf(workspace) == pytest.approx(figures.significance, rel=1e-4)
