"""What the figures of `Plot` show, and how the task is found."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analyses import ROOT, law, outputs
from matplotlib.text import Annotation
from regions import WINDOW, write_config, write_study
from scipy import stats
from untrained import histograms_of, opened

from tfpipe.events.histograms.binning import Weighted, plot_edges
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.plots.content import Stacks
from tfpipe.events.plots.stack import poisson_errors
from tfpipe.events.plots.style import experiment_style

EDGES = [80, 100, 120, 130, 160, 200]


def drawn(variable="mass"):
    """What one plot is made from, and its two panels."""
    histograms_of(version := opened())
    plan, table = Plan(version.record.settings, False), Table(outputs("Histograms"))
    histograms = table.histograms(table.layout.regions[0], "plot")
    (histogram,) = (each for each in histograms if each.axis.variable == variable)
    with experiment_style(plan.plots):
        figure = Stacks(plan, table).figure(histogram)
        figure.canvas.draw()
        return Stacks(plan, table).stack(histogram), *figure.axes


def counts(name, query="mass > 0", power=1):
    table = pd.read_parquet(f"{name}.parquet").query(query)
    weights = table.w**power if "w" in table else None
    return np.histogram(table.mass.clip(upper=199), EDGES, weights=weights)[0]


def test_a_figure_has_events_per_width_its_labels_and_a_band(project):
    systematics = {"norm": {"norm": [0.9, 1.3]}}
    variables = {"mass": {"bins": EDGES, "label": "$m$", "unit": "GeV"}}
    plots = {"experiment": "CMS", "energy": 13, "variables": variables, "signal_scale": 5}
    analysis = {"signal": "sig", "blind": False, "systematics": systematics}
    write_study({"lumi": 1500, "weight": "w / 1500"}, analysis=analysis, plots=plots)
    stack, axes, below = drawn()
    background, widths = counts("bkg"), np.diff(EDGES)
    filled, _, signal = (patch.get_data().values for patch in axes.patches)
    np.testing.assert_allclose([filled, signal], [background, 5 * counts("sig")] / widths)
    np.testing.assert_allclose(axes.containers[0][0].get_ydata(), counts("data") / widths)
    np.testing.assert_allclose(below.containers[0][0].get_ydata(), counts("data") / background)
    for side, share in zip(stack.band, (0.1, 0.3), strict=True):
        np.testing.assert_allclose(side**2, counts("bkg", power=2) + (share * background) ** 2)
    assert (axes.get_ylabel(), below.get_xlabel()) == ("Events / GeV", "$m$ [GeV]")
    assert {"CMS", "1.5 fb$^{-1}$ (13 TeV)"} <= {text.get_text() for text in axes.texts}


def test_a_point_beyond_the_ratio_panel_gets_an_arrow(project):
    plots = {"variables": {"mass": {"bins": 20, "range": [80, 180], "overflow": False}}}
    write_study(analysis={"signal": "sig", "blind": False}, plots=plots | {"signal": "stacked"})
    data = pd.read_parquet("data.parquet")
    pd.concat([data, data.assign(mass=172.0)[:500]]).to_parquet("data.parquet")
    stack, axes, below = drawn()
    arrows = [each.xy for each in below.texts if isinstance(each, Annotation)]
    assert (172.5, below.get_ylim()[1]) in arrows
    assert stack.data.sum() == (data.mass < 180).sum() + 500
    assert [layer.look.label for layer in stack.filled] == ["bkg", "sig"]
    assert axes.get_ylabel() == "Events / 5"


def test_data_are_compared_with_the_prediction_for_the_same_events(project):
    variables = {"mass": {"bins": EDGES}, "x": {"bins": [-9, 0, 9]}}
    analysis = {"signal": "sig", "blind": WINDOW}
    write_study({"selection": "opposite"}, analysis=analysis, plots={"variables": variables})
    stack, *_ = drawn()
    assert np.isnan(stack.data).tolist() == [False, False, True, False, False]
    np.testing.assert_allclose(stack.total, counts("bkg", "charge < 0"))
    assert stack.notes == []
    stack, *_ = drawn("x")
    visible = "charge < 0 and not 120 <= mass < 130"
    assert stack.total.sum() == pytest.approx(counts("bkg", visible).sum())
    assert stack.data.sum() == counts("data", visible).sum()
    assert stack.notes == ["Without blinded events"]


def test_missing_values_are_left_out(project):
    define = {"gap": "where(x > 0, x, -999)"}
    data = {"define": define, "features": ["gap"], "missing": -999}
    write_study(data, analysis={"signal": "sig", "blind": False}, plots={"variables": ["gap + 0"]})
    expected = pd.read_parquet("bkg.parquet").query("x > 0").w.sum()
    for variable in ("gap", "gap + 0"):
        stack, *_ = drawn(variable)
        assert (stack.edges[0], stack.total.sum()) == (0, pytest.approx(expected))


def test_the_errors_of_counts_are_garwoods():
    seen = np.array([1.0, 4, 100])
    below, above = poisson_errors(seen)
    np.testing.assert_allclose(stats.poisson.cdf(seen, seen + above), 0.1587, atol=1e-4)
    np.testing.assert_allclose(stats.poisson.sf(seen - 1, seen - below), 0.1587, atol=1e-4)


def sample(values):
    return Weighted(np.asarray(values, float), np.ones(len(values)))


def test_default_bins_resolve_a_narrow_peak_and_follow_limits_and_whole_numbers():
    rng = np.random.default_rng(0)
    falling = sample(25 + rng.exponential(100, 20_000))
    edges = plot_edges([sample(rng.normal(125, 2, 5000)), falling])
    assert np.diff(edges)[np.searchsorted(edges, 125) - 1] <= 2.5
    assert len(edges) < 50
    smooth = plot_edges([falling])
    assert smooth[0] == pytest.approx(25, abs=1)
    np.testing.assert_allclose(np.diff(smooth), 20)
    angles = plot_edges([sample(rng.uniform(-np.pi, np.pi, 20_000))])
    assert angles[[0, -1]] == pytest.approx([-np.pi, np.pi], abs=0.02)
    assert plot_edges([sample([0, 1, 1, 3])]).tolist() == [-0.5, 0.5, 1.5, 2.5, 3.5]
    spiked = plot_edges([sample(np.append(np.zeros(5000), rng.uniform(0, 9, 5000)))])
    assert np.ptp(np.diff(spiked)) < 1e-9
    assert len(spiked) < 35


def law_run(task):
    line = [Path(sys.executable).with_name("law"), "run", task, "--version", "v1"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.slow
def test_a_folder_with_an_older_index_plots_without_a_training(project):
    index = (ROOT / "law.index").read_text().splitlines(keepends=True)
    Path("law.index").write_text("".join(line for line in index if "histograms:" not in line))
    Path("law.cfg").write_text((ROOT / "law.cfg").read_text())
    regions = {"sr": {"selection": "opposite", "label": "<b>$\\oops$"}}
    write_study(analysis={"signal": "sig", "regions": regions}, plots={"experiment": "ATLAS"})
    output = law_run("Plot")
    assert not outputs("TrainModel").exists()
    assert all(
        line.startswith(("Placed", "Filled", "Yields", "  ", "Wrote"))
        for line in output.splitlines()
    )
    links = re.findall(r'(?:href|src)="(plots/.*?)"', (outputs("Plot") / "index.html").read_text())
    assert sorted(links) == [f"plots/sr__{n}.{s}" for n in ("mass", "x") for s in ("pdf", "png")]
    assert all((outputs("Plot") / link).stat().st_size for link in links)
    assert "Up to date" in law("Plot")
    write_config(plots={"variables": ["score_sig"]})
    assert "TrainModel" in law("Plot", "--print-deps", -1)


def test_a_task_of_the_users_with_one_of_our_new_names_still_runs(project):
    Path("mine.py").write_text(
        "import law, luigi, tfpipe.tasks\n"
        "class Plot(law.Task):\n"
        "    version = luigi.Parameter()\n"
        "    def complete(self):\n"
        "        print('my own plot')\n"
        "        return True\n"
        "    def run(self):\n"
        "        pass\n"
    )
    line = [sys.executable, "-m", "law", "run", "mine.Plot", "--version", "v1"]
    assert "my own plot" in subprocess.run(line, capture_output=True, text=True).stdout


@pytest.mark.slow
def test_branches_of_histograms_run_alone_and_the_last_one_completes_the_table(project):
    write_study(plots={"inputs": False})
    table = outputs("Histograms") / "histograms.parquet"
    assert law("Histograms", "--branches", "0:2").count("Filled") == 2
    assert not table.exists()
    assert law("Histograms", "--branch", 2).count("Filled") == 1
    assert "Filled" not in law("Histograms")
    assert len(pd.read_parquet(table)) == 3
    law("Histograms", "--remove-output", "0,a")
    assert not table.exists()


def test_a_slot_and_a_quoted_input_take_the_settings_that_list_them(project):
    variables = {"jets[1].pts": {"bins": [0, 4, 9], "unit": "GeV"}, "`a b`": {"label": "AB"}}
    objects = {"jets": {"fields": ["pts"], "max": 2, "sort_by": "pts"}}
    write_study({"features": ["a b"], "objects": objects}, plots={"variables": variables})
    for name in ("sig", "bkg", "data"):
        table = pd.read_parquet(f"{name}.parquet")[:3]
        table.assign(pts=[[1.0, 5], [7.0], [6.0, 8]], **{"a b": 1}).to_parquet(f"{name}.parquet")
    stack, *_ = drawn("jets[1].pts")
    weights = sum(pd.read_parquet(f"{name}.parquet").w for name in ("sig", "bkg"))
    assert (stack.unit, stack.total) == ("GeV", pytest.approx(weights[[0, 2]].tolist()))
    assert drawn("a b")[0].label == "AB"


def test_a_shaded_bin_is_not_drawn_whole_beside_thinned_ones(project):
    analysis = {"signal": "sig", "blind": "120 <= mass < 130 or x > 0"}
    write_study(analysis=analysis, plots={"variables": {"mass": {"bins": EDGES}}})
    stack, *_ = drawn()
    assert np.isnan(stack.data).tolist() == [False, False, True, False, False]
    np.testing.assert_allclose(stack.total, counts("bkg", "x <= 0 and not 120 <= mass < 130"))


def test_the_ratio_panel_reaches_data_that_lie_far_above_the_prediction(project):
    plots = {"variables": {"mass": {"bins": EDGES}}}
    write_study({"weight": "w / 4"}, analysis={"signal": "sig", "blind": False}, plots=plots)
    _, _, below = drawn()
    assert below.get_ylim()[1] > (4 * counts("data") / counts("bkg")).max()
