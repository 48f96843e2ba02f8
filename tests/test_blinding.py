"""No blind output depends on the hidden events, and no signal shows in what is left."""

import json

import numpy as np
import pandas as pd
import pytest
from analyses import law, outputs
from regions import WINDOW, events, qcd, row_of, write_config, write_study
from untrained import fixed_models, histograms_of, opened, result_of, trained

from tfpipe.cli import main

REGIONS = {
    "sr": {"selection": "opposite", "variable": "mass", "bins": 4},
    "same": {"selection": "not opposite", "variable": "mass", "fit": False},
}


@pytest.fixture
def study(project):
    write_study()
    with fixed_models():
        yield project


def published(*tasks):
    """Every byte of every output, but for the notes of what each folder was made from."""
    paths = (path for task in tasks for path in outputs(task).rglob("[!.]*.*"))
    return {path: path.read_bytes() for path in paths if path.parent.name != ".repeats"}


def change_the_peak():
    """Events at the peak are removed, and many more are added, of which some come twice."""
    data = pd.read_parquet("data.parquet")
    kept = data.query("not (charge < 0 and 124 < mass < 126)")
    added = events(9, 300, same_sign=0).assign(mass=125.0)
    assert len(kept) < len(data)
    pd.concat([added, kept, added[:7]]).to_parquet("data.parquet")


@pytest.mark.parametrize("blind", [WINDOW, True])
def test_changing_the_hidden_events_changes_no_byte_and_no_line(study, blind, caplog, capsys):
    analysis = {"signal": "sig", "regions": REGIONS, "blind": blind, "systematics": {"lumi": 1.1}}
    write_config(
        processes=[qcd()], analysis=analysis, plots={"inputs": False, "variables": ["mass"]}
    )
    overrides = {"data.processes.data.drop_repeats": "true"}
    caplog.set_level("INFO", "tfpipe")

    def everything():
        caplog.clear()
        for task in ("Sensitivity", "Fit", "Plot"):
            result_of(trained(overrides=overrides), task)
        assert main(["check", "--set", "data.processes.data.drop_repeats=true"]) == 0
        lines = set(caplog.messages)
        files = published("Binning", "Histograms", "Sensitivity", "Fit", "Plot")
        return files, capsys.readouterr(), lines

    files, checked, lines = everything()
    assert {path.suffix for path in files} == {
        *(".json", ".parquet", ".txt", ".root", ".png", ".pdf", ".html")
    }
    assert any("qcd is too small in same" in line for line in lines)
    change_the_peak()
    again = everything()
    assert [path for path in files if again[0][path] != files[path]] == []
    assert again[1] == checked
    assert again[2] <= lines  # the steps that had nothing to do say nothing
    assert any("data.parquet" in line for line in again[2])
    unblinded = histograms_of(opened(**overrides, **{"analysis.blind": "false"}))
    expected = pd.read_parquet("data.parquet").drop_duplicates().query("charge < 0")
    assert row_of(unblinded, region="sr", process="data").sum_weights == [len(expected)]


@pytest.mark.parametrize("is_trained", [False, True])
def test_no_signal_shows_in_any_bin_and_most_events_stay_visible(study, is_trained):
    """The network sees only x, so that its score alone would not hide the peak."""
    sections = {"analysis": {"signal": "sig"}, "plots": {"variables": ["mass"]}}
    write_config({"features": ["x"]}, training={"folds": 1, "test_fraction": 0.9}, **sections)
    table = histograms_of(trained() if is_trained else opened())
    totals = set()
    for _, rows in table.groupby(["variable", "use"]):
        signal, background, data = map(np.array, rows.visible_sum_weights)
        assert ((signal <= 0.05 * background) | (signal <= 0.01)).all()
        assert rows.sum_weights.iloc[2] is None
        totals.add(data.sum())
    assert len(totals) == 1  # so nothing follows by subtraction
    assert (100 if is_trained else 1400) < totals.pop() < 1600


def test_what_is_hidden_for_one_signal_is_hidden_for_all(study):
    events(5, 2000, peak=True, weight=1e-5).assign(x=-1.5).to_parquet("rare.parquet")
    rare = {"name": "rare", "files": "rare.parquet", "class": "sig", "role": "evaluate"}
    regions = {"sr": {"variable": "x", "bins": [-9, -2, -1, 0, 9]}}
    write_config(processes=[rare], analysis={"signal": "sig", "regions": regions})
    folder = result_of(opened(), "Sensitivity")
    results = json.loads((folder / "sensitivity.json").read_text())["results"]
    assert len(results) == 2
    for result in results.values():
        assert [count is None for count in result["data"]] == [False, True, False, True]


def test_without_a_signal_or_a_choice_all_data_are_hidden(study):
    table = histograms_of(opened())
    assert not np.concatenate(table[table.process == "data"].visible_sum_weights.tolist()).any()


@pytest.mark.slow
def test_no_command_prints_the_number_of_collisions(project):
    write_study(analysis={"signal": "sig"}, model={"layers": [4]}, training={"epochs": 1})
    output = law("Report") + law("Predict") + law("Plot")
    page = (outputs("Report") / "report.html").read_text()
    assert "6,000" in output
    assert "1,600" not in output + page
    before = published("Report", "Plot")
    change_the_peak()
    law("Report")
    law("Plot")
    assert published("Report", "Plot") == before


def test_a_fit_whose_estimate_lacks_hidden_events_says_that_it_is_too_good(study):
    regions = {"sr": REGIONS["sr"] | {"bins": [80, 120, 130, 900]}}
    analysis = {"signal": "sig", "regions": regions, "blind": "120 <= mass < 125"}
    write_config(processes=[qcd()], analysis=analysis)
    same = pd.read_parquet("bkg.parquet").query("charge > 0 and 120 <= mass < 130")
    share = 100 * same.w[same.mass < 125].sum() / same.w.sum()
    result = json.loads((result_of(opened(), "Sensitivity") / "sensitivity.json").read_text())
    (warning,) = (line for line in result["warnings"] if "qcd is too small in sr" in line)
    assert f"In one bin of the fit, {share:.3g}% are. The expected significance" in warning


def test_hidden_events_do_not_decide_what_is_hidden_through_an_estimate(study):
    """With equal charges, the estimate comes from the peak, and so could swamp a signal there."""
    events(1, 2000, peak=True, same_sign=0.3, weight=0.01).to_parquet("sig.parquet")
    write_config(processes=[qcd(weight=20)], analysis={"signal": "sig", "regions": REGIONS})
    histograms_of(opened())
    before = published("Binning", "Histograms")
    change_the_peak()
    histograms_of(opened())
    assert published("Binning", "Histograms") == before
