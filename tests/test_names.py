"""Users' names in branches, datacards and the names of files."""

import json
import re

import pyarrow as pa
import pytest
import uproot
from analyses import write_analysis
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from tfpipe.base.names import plain_names
from tfpipe.recipes.prediction import _write_root
from tfpipe.reporting.page import Page
from tfpipe.workflow.config import Config
from tfpipe.workflow.overrides import parse_overrides


@pytest.mark.parametrize(
    "expected",
    [
        {"ttbar": "ttbar", "W+jets": "W_jets", "4top": "p4top", "café": "cafe"},
        {"W+": "Wplus", "W-": "Wminus", "W_": "W_"},
        {"H→ττ": "H_tautau", "H→μμ": "H_mumu", "Δφ": "Deltaphi", "顶": "u9876"},
    ],
)
def test_plain_names(expected):
    assert plain_names(expected) == expected


@given(st.sets(st.text("aW4_+-. →τ顶", min_size=1, max_size=3) | st.just("data_obs"), max_size=30))
def test_plain_names_are_distinct_in_any_order(names):
    found = plain_names(sorted(names), reserved=["data_obs"])
    assert found == plain_names(sorted(names, reverse=True), reserved=["data_obs"])
    assert len(set(found.values()) - {"data_obs"}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in found.values())


def test_each_column_gets_a_branch_that_leads_back_to_it(tmp_path):
    table = pa.table({"score_W+": [0.1], "score_W-": [0.2], "score_tt": [0.7]})
    _write_root(iter([table]), tmp_path / "x.root")
    with uproot.open(tmp_path / "x.root") as file:
        key = json.loads(file["names"])
        branches = file["Predict"].arrays(library="np")
    assert {key.get(name, name): list(v) for name, v in branches.items()} == table.to_pydict()


def test_each_plot_gets_a_file_that_leads_back_to_it(tmp_path):
    names = ["of η", "of φ", "of a b", "of a.b"]
    page = Page("", tmp_path)
    page.section("", "")
    page.plots((name, Figure(figsize=(1 + index, 1))) for index, name in enumerate(names))
    page.write()
    key = json.loads((tmp_path / "plots/names.json").read_text())
    headers = {name: (tmp_path / f"plots/{stem}.png").read_bytes() for stem, name in key.items()}
    assert [int.from_bytes(headers[name][16:20], "big") for name in names] == [100, 200, 300, 400]


def test_an_override_reaches_a_process_of_any_name(project):
    names = ["H→ττ", "W+jets", "t t.bar", "t t", "a/b <i>&", "Z'", "W'", "m[1]", "0"]
    processes = [{"name": name, "files": "x.h5"} for name in names]
    text = ",".join(f"data.processes.{name}.xsec={1 + at}" for at, name in enumerate(names))
    config = Config(write_analysis(project, {"processes": processes}), parse_overrides(text))
    assert [process.xsec for process in config.settings.data.processes] == list(range(1, 10))
