"""Regions, data-driven processes and the training selection: from the config to the datacard."""

import json

import numpy as np
import pandas as pd
import pyhf
import pytest
import uproot
from analyses import ROOT, law, outputs
from regions import events, qcd, row_of, write_config, write_study
from scipy import stats
from untrained import fixed_models, histograms_of, opened, result_of, scores_of, trained

from tfpipe import ConfigError, DataError
from tfpipe.cli import main
from tfpipe.events.histograms import choosing, sweep
from tfpipe.events.histograms.sampling import Thinned
from tfpipe.events.models.survey import Survey
from tfpipe.events.results.scoring import FoldModels
from tfpipe.workflow.opening import open_configured

PEAK = {"selection": "opposite and mass < 150", "variable": "mass", "bins": 7, "range": [80, 150]}
TAIL = {"selection": "opposite and mass > 150", "variable": "x", "bins": 3}


@pytest.fixture
def study(project):
    write_study()
    with fixed_models():
        yield project


def analysis(**further):
    return {"signal": "sig", "blind": False, "regions": {"peak": PEAK, "a_tail": TAIL}} | further


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_a_fit_over_regions_needs_no_model_and_is_the_same_for_pyhf_and_combine(project):
    processes = [
        {"name": name, "files": f"{name}.parquet", "class": "all"} for name in ("sig", "bkg")
    ]
    processes += [{"name": "data", "files": "data.parquet", "role": "data"}, qcd(weight=1.1)]
    systematics = {
        "lumi": 1.1,
        "tail": {"norm": [0.8, 1.3], "processes": "bkg", "regions": "a_tail"},
    }
    regions = {"peak": PEAK | {"split": "year"}, "a_tail": TAIL}
    write_study(
        {"processes": processes, "features": []},
        analysis=analysis(regions=regions, systematics=systematics),
    )
    assert main(["check"]) == 0
    law("Sensitivity")
    assert not outputs("TrainModel").exists()
    assert not outputs("Preprocess", "shared").exists()
    folder = outputs("Sensitivity")
    data, background = map(pd.read_parquet, ("data.parquet", "bkg.parquet"))

    def counts(table, charge, power=1):
        rows = table.query(f"charge == {charge} and mass < 150 and year == 2018")
        weights = rows.w**power if "w" in rows else None
        return np.histogram(rows.mass, np.arange(80, 151, 10), weights=weights)[0]

    with uproot.open(folder / "shapes.root") as file:
        assert file["peak_2018/data_obs"].values().tolist() == counts(data, -1).tolist()
        expected = {
            "bkg": counts(background, -1),
            "qcd": 1.1 * (counts(data, 1) - counts(background, 1)),
            "qcd__lumiUp": 1.1 * (counts(data, 1) - 1.1 * counts(background, 1)),
        }
        for name, values in expected.items():
            np.testing.assert_allclose(file[f"peak_2018/{name}"].values(), values)
        squares = 1.1**2 * (counts(data, 1) + counts(background, 1, power=2))
        np.testing.assert_allclose(file["peak_2018/qcd"].variances(), squares)
    card = [line.split() for line in (folder / "datacard.txt").read_text().splitlines()]
    for line in (
        *("imax 3", "jmax 2", "bin peak_2017 peak_2018 a_tail", "process 0 1 2 0 1 2 1 2"),
        "lumi shape? 1.1 1.1 1 1.1 1.1 1 1.1 1",
        "tail shape? - - - - - - 0.8/1.3 1",
        "a_tail autoMCStats 0 0 1",
    ):
        assert line.split() in card
    workspace = pyhf.Workspace(json.loads((folder / "workspace.json").read_text()))
    model, result = workspace.model(), json.loads((folder / "sensitivity.json").read_text())
    assert workspace.channels == ["a_tail", "peak_2017", "peak_2018"]
    asimov = model.expected_data(model.config.suggested_init())
    significance = stats.norm.isf(pyhf.infer.hypotest(0, asimov, model, test_stat="q0"))
    assert result["significance"] == pytest.approx(significance, rel=5e-3)
    excluded = pyhf.infer.hypotest(result["observed_limit"], workspace.data(model), model)
    assert excluded == pytest.approx(0.05, rel=0.02)
    assert len(result["regions"]["a_tail"]["bin_edges"]) == 4  # though it has no signal
    assert "This task needs a training" in law("Report", succeeds=False)
    assert "1,600 of 1,600" in law("Preprocess")
    with pytest.raises(ConfigError, match="mu is the signal strength"):
        result_of(opened(**{"analysis.systematics.mu": "1.1"}), "Sensitivity")


def test_an_event_that_a_shift_moves_to_another_node_changes_its_region(study):
    regions = {name: {"selection": f'node == "{name}"'} for name in ("sig", "bkg")}
    systematics = {"shift": {"up": {"x": "x + 1"}}}
    sections = {"analysis": analysis(regions=regions, systematics=systematics)}
    write_config({"features": ["x"]}, training={"folds": 1}, **sections)
    table = histograms_of(trained())
    nominal, shifted = (
        [row_of(table, region=r, process="bkg", variation=v).sum_weights[0] for r in regions]
        for v in ("nominal", "shiftUp")
    )
    assert sum(nominal) == pytest.approx(pd.read_parquet("bkg.parquet").w.sum())
    assert sum(shifted) == pytest.approx(sum(nominal))
    assert shifted[0] / sum(nominal) == pytest.approx(stats.norm.cdf(1), abs=0.03)


def test_a_file_is_read_once_for_all_shifts_and_scored_only_where_they_reach(study, monkeypatch):
    systematics = {
        "late": {"up": {"x": "where(year == 2018, x + 1, x)"}, "down": {"x": "x"}},
        "cut": {"up": {"charge": "-charge"}},
    }
    write_config(processes=[qcd()], analysis=analysis(systematics=systematics))
    scores_of(version := trained())
    scored, scans = [], []
    score, scan = FoldModels.scores, sweep.scan
    monkeypatch.setattr(FoldModels, "scores", lambda *a, **_: scored.append(len(a[1])) or score(*a))
    monkeypatch.setattr(sweep, "scan", lambda source: scans.append(len(source)) or scan(source))
    histograms_of(version)
    simulated = pd.concat(map(pd.read_parquet, ("sig.parquet", "bkg.parquet")))
    assert sum(scored) == (simulated.year == 2018).sum()
    assert scans == [2000, 6000, 1600, 2000, 6000]  # for the bins, and then for all variations
    scans.clear()
    systematics["lumi"] = 1.1
    plots = {"experiment": "CMS"}
    write_config(processes=[qcd()], analysis=analysis(systematics=systematics), plots=plots)
    assert "lumiUp" in set(histograms_of(opened()).variation)
    assert scans == []


def test_fitted_regions_that_share_events_are_refused_with_their_count(study, capsys):
    regions = {"peak": PEAK, "wide": TAIL | {"selection": "mass > 140"}}
    write_config(analysis=analysis(regions=regions))
    signal, background, data = (
        len(pd.read_parquet(f"{name}.parquet").query("charge < 0 and 140 < mass < 150"))
        for name in ("sig", "bkg", "data")
    )
    message = f"'peak' and 'wide' share {signal + background + data} events"
    with pytest.raises(ConfigError, match=message):
        histograms_of(opened())
    assert main(["check"]) == 1
    assert message in capsys.readouterr().err
    with pytest.raises(ConfigError, match=f"share {signal + background} simulated events"):
        histograms_of(opened(**{"analysis.blind": "true"}))
    assert len(histograms_of(opened(**{"analysis.regions.wide.fit": "false"})))


def test_an_estimate_from_events_that_are_fitted_too_gets_a_warning(study, caplog):
    regions = {"peak": PEAK, "same": TAIL | {"selection": "not opposite"}}
    write_config(processes=[qcd(regions=["peak"])], analysis=analysis(regions=regions))
    assert row_of(histograms_of(opened()), region="same", process="qcd").sum_squares == [0]
    assert "qcd is estimated from events that are also fitted in same" in caplog.text


def test_a_split_by_text_and_a_luminosity_for_each_year(study):
    table = pd.read_parquet("bkg.parquet")
    processes = [
        {"name": f"bkg{year}", "files": "bkg.parquet", "selection": f"year == {year}", "lumi": lumi}
        for year, lumi in ((2017, 40), (2018, 60))
    ]
    define = {"era": 'where(year == 2017, "pre VFP", "H→")'}
    regions = {"all": {"split": "era", "variable": "x"}}
    data = {"processes": processes, "define": define, "lumi": 7}
    write_config(data, analysis={"regions": regions})
    found = histograms_of(opened())
    assert set(found.region) == {"all_pre_VFP", "all_H_"}
    expected = 60 * table.w[table.year == 2018].sum()
    assert row_of(found, region="all_H_", process="bkg2018").sum_weights == pytest.approx(expected)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ({"selection": 'node == "sgi"'}, "never 'sgi'. Did you mean 'sig'"),
        ({"selection": "masss > 1"}, "no column 'masss'. Did you mean 'mass'"),
        ({"variable": "sqrt(x)"}, r"bkg.parquet|sig.parquet: .*'sqrt\(x\)' has no value in row \d"),
        ({"variable": "x", "split": "log(x)"}, "has no value in row"),
        ({"variable": "x", "split": "x"}, "more values than the limit of 200"),
        ({"variable": "x", "split": "event >= 3000000"}, "is 1 for events of 'data', but for no"),
        ({"variable": "x", "bins": [1, 1]}, "let them rise"),
        ({"variable": "x", "bins": [1, 2], "range": [0, 1]}, "remove `range`"),
        ({"variable": "x", "selection": "mass < 0"}, "has the yield 0 in the fit"),
        ({"variable": "x", "bins": [-90, -80, 0]}, "background in sr from -90 to -80 is not pos"),
        ({"variable": "x", "fit": False}, "nothing to fit"),
    ],
)
def test_mistakes_in_a_region(study, region, message):
    write_config(analysis=analysis(regions={"sr": region}))
    with pytest.raises((ConfigError, DataError), match=message):
        result_of(opened(), "Sensitivity")


@pytest.mark.parametrize(
    ("process", "message"),
    [
        (qcd(files="data.parquet"), "remove files"),
        (qcd(subtract=["bgk"]), "no simulated process or class is named 'bgk'"),
        (qcd(define={}), "would estimate the data from themselves"),
        (qcd(define={"oposite": "charge > 0"}), "reads the defined 'oposite', so it would change"),
        (qcd(weight="w"), "Process 'data' for qcd: .*no column 'w'"),
        (qcd(regions=["pek"]), "has no 'pek'. Did you mean 'peak'"),
    ],
)
def test_mistakes_in_a_data_driven_process(study, process, message):
    write_config(processes=[process], analysis=analysis())
    with pytest.raises((ConfigError, DataError), match=message):
        histograms_of(opened())


def test_a_column_that_is_named_like_an_output_is_never_taken_for_it(study):
    for name in ("sig", "bkg", "data"):
        pd.read_parquet(f"{name}.parquet").assign(score_sig=2.0).to_parquet(f"{name}.parquet")
    write_config(analysis=analysis(regions={"sr": {"selection": "score_sig > 1"}}))
    with pytest.raises(DataError, match="both a column of the file and an output of the model"):
        histograms_of(trained())
    table = histograms_of(opened(**{"data.define.score_sig": "score_sig"}))
    fitted = row_of(table, use="own", process="data")
    assert (sum(fitted.sum_weights), fitted.edges[-1]) == (1600, 1)


@pytest.mark.parametrize("folds", [1, 2])
def test_events_outside_the_training_selection_are_scored_and_not_trained_on(study, folds):
    write_config({"training_selection": "x < 0.5", "mix": "xsec"}, training={"folds": folds})
    version = trained()
    survey = Survey(version.recipe.analysis(version.prepared()))
    rule, table = survey.analysis.fold_rule, pd.read_parquet("bkg.parquet")
    used = rule.split(0, "train") | rule.split(0, "valid") | rule.split(0, "test")
    assert survey.processes[1].count(used) == (table.x < 0.5).sum()
    assert 0.4 < survey.sample(0)[:, 1].max() < 0.5
    assert survey.statistics(0).moments.mean[1] < -0.3
    scores = scores_of(version).query("process == 'bkg'")
    outside = scores[~scores.in_training_selection]
    assert outside.weight.tolist() == table.w[table.x >= 0.5].tolist()
    assert scores.weight.sum() == pytest.approx(table.w.sum())
    metrics = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())
    assert metrics["events"] == scores_of(version).in_training_selection.sum()
    with pytest.raises(ConfigError, match="data.training_selection"):
        opened(**{"data.training_selection": "x < 1"}).refuse_changes()


def test_a_training_selection_that_empties_a_class_is_named(study):
    write_config({"training_selection": "mass > 200"})
    with pytest.raises(DataError, match="'sig' has no events left .*training_selection: 0"):
        trained()


def test_a_thinned_sample_is_every_nth_event_whatever_the_blocks():
    class Block:
        def __init__(self, values):
            self.numbers = lambda _, rows: values[rows]

    sample = Thinned(["x"], most=100)
    for values in np.split(np.arange(1000.0), [3, 4, 150, 777]):
        sample.add(Block(values), np.arange(len(values)), np.ones(len(values)))
    assert sample.of("x").values.tolist() == list(range(0, 1000, 16))
    assert set(sample.of("x").weights) == {16}


def test_many_blocks_give_the_same_table_as_one(study, monkeypatch):
    pd.concat([events(3, 1200)] * 2 + [events(4, 9)]).sample(frac=1, random_state=0).to_parquet(
        "data.parquet"
    )
    systematics = {"shift": {"up": {"x": "x + 1"}}}
    write_config(processes=[qcd()], analysis=analysis(systematics=systematics, blind="x > 1"))
    overrides = {"data.processes.data.drop_repeats": "true"}
    whole = histograms_of(trained(overrides=overrides))
    monkeypatch.setattr(sweep, "_LEAST_WIDTH", 3000)
    monkeypatch.setattr(choosing, "_MOST_EVENTS", 10**6)
    cut = histograms_of(trained(name="v2", overrides=overrides))
    for column in ("edges", "visible_sum_weights"):
        np.testing.assert_allclose(*(np.concatenate(t[column].tolist()) for t in (whole, cut)))


def test_the_yields_of_the_tautau_example(project, public_data):
    overrides = {"analysis.regions.sr": "", "analysis.regions.zcr": "", "analysis.blind": "false"}
    overrides |= {"data.processes.qcd.regions": "[inclusive]", "data.processes.qcd.weight": "1"}
    config = ROOT / "examples/tautau.yaml"
    table = histograms_of(open_configured("v1", config, public_data / "tautau", overrides))

    def total(region, names):
        rows = (row_of(table, region=region, process=name) for name in names.split())
        return round(sum(row.sum_weights[0] for row in rows), 1)

    expected = {"inclusive": (7527, 6059.2), "same_sign": (2438, 766.2), "wcr": (3842, 3926.1)}
    assert {name: (total(name, "data"), total(name, "dy ttbar w")) for name in expected} == expected
    assert total("inclusive", "qcd") == 1671.8


def test_without_regions_or_variations_no_input_file_is_read_again(study, monkeypatch):
    write_config(analysis={"signal": "sig", "systematics": {"lumi": 1.1}})
    version = trained()
    monkeypatch.setattr(sweep, "list_with_friends", None)
    expected = pd.read_parquet("bkg.parquet").w.sum()
    assert row_of(histograms_of(version), process="bkg").sum_weights == pytest.approx(expected)
