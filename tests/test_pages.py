"""Every page that tfpipe writes is whole in a real browser."""

import shutil
from pathlib import Path

import pytest
from analyses import command, law, outputs, write_analysis
from browser import NARROW, WIDE, faults_of
from playwright.sync_api import sync_playwright

from tfpipe.workflow.kinds import OUR_KINDS

pytestmark = pytest.mark.slow

LONG = "a_control_region_with_a_name_that_is_wider_than_a_telephone"
ANALYSIS = f"""
analysis:
  signal: signal
  regions:
    sr: {{selection: x < 108, label: '<b>$m_T$ & more'}}
    {LONG}: {{selection: x >= 108, variable: x, bins: 2}}
  systematics: {{lumi: 1.02, scale: {{up: {{x: x * 1.001}}}}}}
tune: {{trials: 2, repeats: 2}}
"""


def faults_in(path):
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        return faults_of(browser, path, NARROW) + faults_of(browser, path, WIDE)


def test_the_pages_of_an_analysis(project):
    config = write_analysis(project, data={"spectators": ["w"]}, training={"epochs": 2})
    config.write_text(config.read_text() + ANALYSIS)
    pages = {
        "Report": "report.html",
        "Fit": "index.html",
        "Plot": "index.html",
        "Tune": "tune.html",
    }
    for task, name in pages.items():
        law(task)
        assert faults_in(outputs(task) / name) == [], task


@pytest.mark.parametrize(
    ("data", "training"),
    [
        ({"features": ["y"], "target": "x"}, {}),
        ({"reweight": {"from": ["background"], "to": ["signal"]}}, {}),
        ({}, {"decorrelate": {"variables": ["x"], "class": "background"}}),
    ],
    ids=["regression", "reweighting", "decorrelation"],
)
def test_the_report_of_another_objective(project, data, training):
    write_analysis(project, data=data, training={"epochs": 1, "folds": 1} | training)
    law("Report")
    assert faults_in(outputs("Report") / "report.html") == []


@pytest.mark.parametrize("kind", [kind for kind in OUR_KINDS if kind != "events"])
def test_the_report_of_another_kind(project, kind):
    command("init", "--kind", kind)
    law("Report", "--set", "training.epochs=1")
    assert faults_in(outputs("Report") / "report.html") == []


def test_the_browser_notices_each_kind_of_fault(project):
    Path("page.html").write_text(
        """<!DOCTYPE html><body style="margin: 0"><p>text</p><img src="gone.png" alt="gone">
        <a href="#nowhere">anchor</a> <a href="gone.pdf">file</a>
        <div style="width: 50px; overflow: hidden">an_endless_word</div>
        <div style="width: 2000px">wide</div>"""
    )
    assert set(faults_in(Path("page.html"))) >= {
        "at the left edge: P text",
        "broken picture: IMG gone",
        "broken link: A anchor",
        "missing file: gone.pdf",
        "cut off: DIV an_endless_word",
        "at the right edge: DIV wide",
        "the page scrolls sideways",
    }
