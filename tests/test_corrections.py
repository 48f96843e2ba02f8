"""Corrections, lumi masks and stored sums, against correctionlib, json and uproot used directly."""

import gzip
import json
import sys
from pathlib import Path

import awkward as ak
import boost_histogram as bh
import correctionlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
import yaml
from analyses import ROOT, law, outputs, preprocessed
from hypothesis import given
from hypothesis import strategies as st
from nanoaod import BRANCHES, calculate
from regions import row_of, write_config, write_study

import tfpipe
from tfpipe import ConfigError, DataError
from tfpipe.events.corrections.lumi_mask import LumiMask
from tfpipe.events.results.scoring import stored_events
from tfpipe.workflow.config import load_settings
from tfpipe.workflow.inputs import input_files


def correction(name, data, **inputs):
    listed = [{"name": key, "type": type_} for key, type_ in inputs.items()]
    output = {"name": "value", "type": "real"}
    return {"name": name, "version": 1, "inputs": listed, "output": output, "data": data}


def binned(name, edges, content, flow="error"):
    return {"nodetype": "binning", "input": name, "edges": edges, "content": content, "flow": flow}


def category(name, cases):
    content = [{"key": key, "value": value} for key, value in cases.items()]
    return {"nodetype": "category", "input": name, "content": content}


def write_corrections(path="sf.json.gz", high=0.9):
    """`sf` is 0.8 from 10 to 20 and `high` up to 100; `up` is twice that."""
    sides = {"nom": [0.8, high], "up": [1.6, 2 * high]}
    bins = {side: binned("pt", [10.0, 20.0, 100.0], values) for side, values in sides.items()}
    half = {"nodetype": "formula", "expression": "x/2", "parser": "TFormula", "variables": ["pt"]}
    plain = [
        correction("sf", category("side", bins), side="string", pt="real"),
        correction("flavour", category("id", {0: 1.5, 5: 2.5}), id="int"),
        correction("step", binned("pt", [0.0, 50.0, 99.0], [2.0, 3.0], "clamp"), pt="real"),
        correction("half", half, pt="real"),
    ]
    chain = correction("chain", None, pt="real") | {"stack": ["step", "half"]}
    chain |= {"inputs_update": ["pt"], "input_op": "*", "output_op": "*"}
    content = {"schema_version": 2, "corrections": plain, "compound_corrections": [chain]}
    Path(path).write_bytes(gzip.compress(json.dumps(content).encode()))
    return {name: {"file": path, "name": name} for name in ("sf", "flavour", "step", "chain")}


COLUMNS = {
    "x": [15.0, 30.0, 5.0, 60.0],
    "pt": [[15.0, 30.0], [], [50.0, None], [12.0]],
    "id": [0, 5, 7, 5],
    "side": ["up", "nom", "nom", "up"],
}


def write_small(*processes, columns=COLUMNS, **data):
    pq.write_table(pa.table(columns), "a.parquet")
    listed = [{"name": "a", "files": "a.parquet"}, *processes]
    common = {"processes": listed, "features": ["x"], "corrections": write_corrections()}
    Path("tfpipe.yaml").write_text(yaml.safe_dump({"data": common | data}, sort_keys=False))


def read(config="tfpipe.yaml", **options):
    """The events and the cut flow of each process."""
    version = preprocessed(config, **options)
    analysis = version.recipe.analysis(version.prepared())
    events = {each.process.name: each for each in stored_events(analysis)}
    return events, {process.name: process.cut_flow for process in analysis.processes}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('sf("nom", max(x, 10))', [0.8, 0.9, 0.8, 0.9]),
        ("sf(side, max(x, 10))", [1.6, 0.9, 0.8, 1.8]),
        ('prod(sf("nom", pt))', [0.72, 1, 0.9, 0.8]),
        ("sum(sf(side, pt))", [3.4, 0, 0.9, 1.6]),
        ('sum(sf(where(pt < 20, "up", "nom"), pt))', [2.5, 0, 0.9, 1.6]),
        ("step(pt[1])", [2, -99999, -99999, -99999]),
        ("flavour(min(id, 5))", [1.5, 2.5, 2.5, 2.5]),
        ('x * sf("up", 15)', [24, 48, 8, 96]),
        ("chain(x)", [2 * 15, 2 * 30, 2 * 5, 3 * 90]),
    ],
)
def test_a_correction_is_a_function(project, text, expected):
    write_small(features=[text, "value"], define={"value": text}, nonfinite="fill")
    np.testing.assert_allclose(read()[0]["a"].features.T, [expected] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (
            'sf("nom", x)',
            r"a.parquet.* sf has no value for side = 'nom', pt = 5 in row 2 .*sf.json",
        ),
        ('prod(sf("up", pt - 4))', "pt = 8 in row 3 "),
        ('sf("non", 50 + 0 * x)', "side = 'non', pt = 50 in row 0 .*Did you mean 'nom'"),
        ('sf("nom", 5)', "pt = 5 in row 0 .*or clip the argument"),
        ("flavour(id)", "id = 7 in row 2 "),
        ("flavour(x / 2)", "whole number of 32 bits, but got 7.5 in row 0"),
        ("flavour(id + 2**32)", "whole number of 32 bits"),
        ("sf(2018, x)", "takes its side as text"),
        ('step("1")', "takes its pt as a number"),
        ("sf(x)", "takes the arguments side, pt, but got 1"),
    ],
)
def test_what_a_correction_does_not_cover_is_an_error(project, weight, message):
    write_small(weight=weight, nonfinite="drop")
    with pytest.raises(DataError, match=message):
        read()


def test_only_an_event_that_passes_the_earlier_cuts_must_be_in_range(project):
    weight = 'sf("nom", x) * flavour(id)'
    write_small(weight=weight, selection=["x > 10", 'sf("up", x) > 1.7'])
    events, flows = read()
    np.testing.assert_allclose(events["a"].weight, [2.25, 2.25])
    assert [(count, pytest.approx(total)) for _, count, total in flows["a"]] == [
        *((4, 5.7), (3, 5.7), (2, 4.5))
    ]
    for wrong in ({"weight": weight, "selection": "x < 50"}, {"selection": 'sf("up", x) > 1.7'}):
        write_small(**wrong)
        with pytest.raises(DataError, match="in row 2 "):
            read()


def test_a_process_replaces_a_correction(project):
    own = {"sf": write_corrections("2017.json.gz", high=0.5)["sf"]}
    other = {"name": "b", "files": "a.parquet", "corrections": own}
    write_small(other, weight='step(x) * prod(sf("nom", pt))')
    events, _ = read()
    np.testing.assert_allclose(events["a"].weight, [1.44, 2, 1.8, 2.4])
    np.testing.assert_allclose(events["b"].weight, [0.8, 2, 1, 2.4])


def test_a_misspelt_replacement_is_refused(project):
    other = {"name": "b", "files": "a.parquet", "corrections": {"stap": {"file": "sf.json.gz"}}}
    write_small(other, weight="step(x)")
    with pytest.raises(ConfigError, match="'b' has the correction 'stap'.*Did you mean 'step'"):
        load_settings(Path("tfpipe.yaml"))
    write_small(other | {"weight": "stap (x)"}, weight="step(x)")
    assert list(load_settings(Path("tfpipe.yaml")).data.processes[1].corrections) == ["stap"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"weight": "stepp(x)"}, r"line \d+: data.weight: 'stepp' is no function.*mean 'step'"),
        ({"features": 'x * sf("nom", 5)'}, "pt = 5. correctionlib says"),
        ({"lumi": "step(3)"}, "'step' is no function"),
        ({"corrections": {"abs": {"file": "f"}}}, "name of another function"),
        ({"corrections": {"my-sf": {"file": "f"}}}, "letters, digits"),
        ({"corrections": {"f": {"file": "sf.json.gz", "name": "stap"}}}, "Did you mean 'step'"),
        ({"corrections": {"f": {"file": "sf.json.gz"}}}, "5 corrections; give a `name`"),
        ({"corrections": {"f": {"file": "lost.json"}}}, "corrections.f: .*lost.json"),
        ({"corrections": {"f": {"file": "tfpipe.yaml"}}}, "is no JSON file"),
        ({"corrections": {"f": {"file": "golden.json"}}}, "no file of correctionlib"),
    ],
)
def test_a_wrong_setting_is_named(project, data, message):
    Path("golden.json").write_text('{"1": [[1, 2]]}')
    write_small(**{"weight": "f(x)" if "corrections" in data else None} | data)
    with pytest.raises((ConfigError, DataError), match=message):
        read()


def test_the_extra_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "correctionlib", None)
    write_small(weight="step(x)")
    with pytest.raises(ConfigError, match=r"\.\[corrections\]"):
        read()


def test_only_the_corrections_of_the_training_shape_the_model(project):
    corrections = write_corrections() | {"shown": write_corrections("shown.json.gz")["sf"]}
    corrections["unused"] = {"file": "nowhere.json"}
    write_small(weight="step(x)")
    before = load_settings(Path("tfpipe.yaml")).significant()
    spectator = 'shown("nom", 50 + 0 * x)'
    write_small(weight="step(x)", corrections=corrections, spectators=[spectator])
    assert load_settings(Path("tfpipe.yaml")).significant() == before
    assert list(input_files(preprocessed().recipe)) == ["a.parquet", "sf.json.gz"]
    write_corrections("shown.json.gz", high=0.25)
    assert read()[0]["a"].spectators[spectator].tolist() == [0.25] * 4
    write_small(weight="step(x)", corrections={"step": corrections["chain"]})
    assert load_settings(Path("tfpipe.yaml")).significant() != before


@pytest.mark.slow
def test_from_corrected_inputs_to_systematics_and_predictions(project):
    corrections = write_corrections() | {"varied": write_corrections("varied.json.gz")["sf"]}
    write_study()
    collisions = pd.read_parquet("data.parquet").assign(run=7)
    collisions["luminosityBlock"] = collisions.event % 10
    collisions.to_parquet("data.parquet")
    Path("golden.json").write_text('{"7": [[2, 5]]}')
    data = {"corrections": corrections, "lumi_mask": "golden.json", "weight": "w * step(mass / 3)"}
    data["features"] = ["x", 'sf("nom", min(mass / 5, 99))']
    systematics = {"id": {"up": 'nominal_weight * varied("up", 50)'}}
    systematics["scale"] = {"up": {"mass": 'mass * varied("nom", 50)'}}
    analysis = {"signal": "sig", "blind": False, "systematics": systematics}
    write_config(data, model={"layers": [4]}, analysis=analysis)
    background = pd.read_parquet("bkg.parquet")

    def corrected(scale):
        return (background.w * np.where(background.mass * scale < 150, 2, 3)).sum()

    for high, last in ((0.9, 5), (0.7, 6)):
        write_corrections("varied.json.gz", high)
        Path("golden.json").write_text(json.dumps({"7": [[2, last]]}))
        assert ("Trained" in law("Histograms")) == (high == 0.9)
        table = pd.read_parquet(outputs("Histograms") / "histograms.parquet")
        expected = {"nominal": corrected(1), "idUp": 2 * high * corrected(1)}
        for variation, total in (expected | {"scaleUp": corrected(high)}).items():
            found = row_of(table, process="bkg", variation=variation).sum_weights
            assert found == pytest.approx(total)
        is_good = collisions.luminosityBlock.between(2, last)
        assert row_of(table, process="data").sum_weights == is_good.sum()
        law("Predict", "--process", "data")
        predicted = pd.read_parquet(outputs("Predict") / "data.parquet")
        assert predicted.selected.tolist() == is_good.tolist()

    assert tfpipe.load("v1").predict(background).selected.all()
    write_corrections(high=0.1)
    assert "sf.json.gz: the file has changed" in law("TrainModel", succeeds=False)
    with pytest.raises(DataError, match="sf.json.gz has changed since v1 was trained"):
        tfpipe.load("v1").predict("bkg.parquet")


def test_the_nanoaod_example_agrees_with_correctionlib(project, public_data):
    events, _ = read(ROOT / "examples/nanoaod.yaml", data_dir=public_data / "nanoaod")
    with uproot.open(next(public_data.glob("nanoaod/nanoAOD_*.root"))) as file:
        stored = file["Events"].arrays([*BRANCHES, "Pileup_nTrueInt", "Electron_deltaEtaSC"])
    folder = public_data / "corrections"
    (pileup,) = correctionlib.CorrectionSet.from_file(str(folder / "puWeights.json.gz")).values()
    electron_id = correctionlib.CorrectionSet.from_file(str(folder / "electron.json.gz"))
    weights = {}
    for event in ak.to_list(stored):
        weight = event["genWeight"] * pileup.evaluate(event["Pileup_nTrueInt"], "nominal")
        fields = (event[f"Electron_{name}"] for name in ("pt", "eta", "deltaEtaSC", "cutBased"))
        for pt, eta, to_cluster, quality in zip(*fields, strict=True):
            if pt > 15 and abs(eta) < 2.5 and quality >= 1:
                arguments = "2018", "sf", "Veto", eta + to_cluster, pt
                weight *= electron_id["UL-Electron-ID-SF"].evaluate(*arguments)
        weights[event["event"]] = weight * 831.76 * 2256 / ak.sum(stored.genWeight.to_list())
    found = {
        number: weight
        for each in events.values()
        for number, weight in zip(each.spectators["event"], each.weight, strict=True)
    }
    assert found == pytest.approx(
        {number: weights[number] for number in calculate(stored)["event"]}
    )


ranges = st.tuples(st.integers(0, 12), st.integers(0, 12)).map(sorted)
golden = st.dictionaries(st.integers(1, 3), st.lists(ranges, min_size=1, max_size=3), min_size=1)


@given(st.lists(golden, min_size=1, max_size=2))
def test_a_block_is_good_if_any_range_of_any_file_holds_it(tmp_path_factory, masks):
    folder = tmp_path_factory.mktemp("masks")
    for index, mask in enumerate(masks):
        (folder / f"{index}.txt").write_text(json.dumps(mask))
    runs, blocks = np.mgrid[:5, :14].reshape(2, -1)
    expected = [
        any(first <= block <= last for mask in masks for first, last in mask.get(run, ()))
        for run, block in zip(runs, blocks, strict=True)
    ]
    assert LumiMask(folder.iterdir())(runs, blocks).tolist() == expected


def test_the_golden_json_cuts_the_collisions_alone(project, public_data):
    (path,) = public_data.glob("corrections/Cert_*")
    columns = {"run": [315257] * 5 + [315258], "lb": [1, 88, 89, 91, 93, 1], "x": [*range(6)]}
    processes = [
        {"name": "data", "files": "a.parquet", "role": "data"},
        {"name": "all", "files": "a.parquet", "role": "data", "lumi_mask": []},
    ]
    settings = {"lumi_mask": str(path), "define": {"luminosityBlock": "lb"}, "selection": "x > 0"}
    write_small(*processes, columns=columns, **settings)
    events, flows = read()
    assert events["data"].features.ravel().tolist() == [1, 3]
    assert flows["data"][1] == ["lumi_mask(run, luminosityBlock)", 3, 3]
    assert len(events["a"].weight) == len(events["all"].weight) == 5


@pytest.mark.parametrize(
    "text", ["{}", "[1]", '{"1": [1, 2]}', '{"1": [[2, 1]]}', '{"a": [[1, 2]]}']
)
def test_another_file_is_no_golden_json(tmp_path, text):
    (tmp_path / "mask.txt").write_text(text)
    with pytest.raises(ConfigError, match="mask.txt.*A golden JSON reads like"):
        LumiMask([tmp_path / "mask.txt"])


def test_a_run_that_is_listed_twice_keeps_both_and_an_absent_one_is_refused(tmp_path):
    (tmp_path / "mask.txt").write_text('{"1": [[1, 1]], "1": [[3, 3]]}')
    mask = LumiMask([tmp_path / "mask.txt"])
    assert mask(np.ones(3), np.arange(1, 4)).tolist() == [True, False, True]
    with pytest.raises(DataError, match="run is nan"):
        mask(np.array([np.nan]), np.ones(1))


def with_cut_flows(**stored):
    for number in (1, 2):
        labelled = bh.Histogram(bh.axis.StrCategory(["events", "sum of weights"]))
        labelled[...] = [1000, 30.0 * number]
        with uproot.recreate(f"skim{number}.root") as file:
            file.mktree("Events", {"x": "f8"}).extend({"x": np.arange(3.0)})
            file[f"meta/book_{number}"] = labelled
            file["cutflow"] = np.array([100.0 * number, 5]), np.arange(3.0)
            file["map"] = np.histogram2d([0], [0])
    process = {"name": "skim", "files": "skim*.root", "xsec": 9, "sum_of_weights": stored}
    write_small(process | ({"files": "a.parquet"} if stored["histogram"] == "a" else {}))
    return read()[0]["skim"].weight[0]


def test_a_sum_of_weights_from_a_histogram(project):
    assert with_cut_flows(histogram="cutflow", bin=1) == pytest.approx(9 / 300)
    assert with_cut_flows(histogram="meta/book_*", bin="sum of weights") == pytest.approx(9 / 90)


@pytest.mark.parametrize(
    ("histogram", "bin_", "message"),
    [
        ("cutflw", 1, "skim1.root has no histogram 'cutflw'. Did you mean 'cutflow'"),
        ("cutflow", 9, "has the bins 1 to 2, and no 9"),
        ("cutflow", -1, "and no -1"),
        ("cutflow", 0, "its weights sum to 0 in bin 0 of cutflow, whose first bin is 1"),
        ("meta/*", "event", "no bins with the label 'event'. Did you mean 'events'"),
        ("*", 1, "It must match one"),
        ("map", 1, "is a TH2D, and no TH1"),
        ("a", 1, "no ROOT file"),
    ],
)
def test_a_wrong_histogram_or_bin_is_named(project, histogram, bin_, message):
    with pytest.raises(DataError, match=message):
        with_cut_flows(histogram=histogram, bin=bin_)
