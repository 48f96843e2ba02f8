"""What each kind of systematic does to the histograms, and which mistakes `check` finds."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import vector
from regions import row_of, write_config, write_study
from untrained import histograms_of, opened

from tfpipe import DataError
from tfpipe.cli import main
from tfpipe.events.histograms.variations import smoothed_bins

REGIONS = {"sr": {"variable": "x", "bins": 12, "range": [-3, 3]}}


def with_systematic(systematic, **data):
    analysis = {"signal": "sig", "regions": REGIONS, "systematics": {"s": systematic}}
    write_study(data, analysis=analysis)


def sides(process="bkg", **keys):
    table = histograms_of(opened())
    return [
        np.array(row_of(table, process=process, variation=name, **keys).sum_weights)
        for name in ("nominal", "sUp", "sDown")
    ]


def write_jets(define, selection, shifts):
    """Two jets per event, whose momenta are stored in two ways. Returns those."""
    rng = np.random.default_rng(0)
    pt, eta, phi = rng.uniform(20, 90, (500, 2)), *rng.uniform(-2, 2, (2, 500, 2))
    jets = vector.array({"pt": pt, "eta": eta, "phi": phi, "mass": 0 * pt + 5})
    columns = {f"Jet_{name}": getattr(jets, name) for name in ("pt", "eta", "phi", "mass")}
    columns |= {"Jet_pt_nom": 1.1 * pt, "Jet_pt_up": 1.3 * pt}
    columns |= {f"Fat_{name}": getattr(jets, name.lower()) for name in ("Px", "Py", "Pz")}
    columns["Fat_E"] = jets.energy
    pq.write_table(pa.table({name: v.tolist() for name, v in columns.items()}), "jets.parquet")
    processes = [{"name": "bkg", "files": "jets.parquet"}]
    data = {"processes": processes, "features": [], "weight": None, "event_id": None}
    analysis = {"regions": {"sr": {"selection": selection}}, "systematics": {"s": {"up": shifts}}}
    write_config(data | {"define": define}, analysis=analysis)
    return jets


@pytest.mark.parametrize(
    ("define", "shifts", "nominal", "shifted"),
    [
        ({"Jet_pt": "Jet_pt_nom"}, {"Jet_pt": "Jet_pt_up"}, 1.1, 1.3),
        ({"Jet_pt": "Jet_pt_nom"}, {"Jet_pt": "Jet_pt * 1.2"}, 1.1, 1.32),
        ({"Jet_pt": "Jet_pt_nom"}, {"Jet_pt_nom": "Jet_pt_up"}, 1.1, 1.3),
        ({"Jet_pt": "Jet_pt / 2 + 0.4 * Jet_pt"}, {"Jet_pt": "Jet_pt * 2"}, 0.9, 1.8),
        ({}, {"Jet.pt": "Jet.pt * 1.2"}, 1, 1.2),
        ({}, {"jets.pt": "jets.pt * 1.2"}, 1, 1.2),
        ({}, {"Jet_pt": "Jet_pt * 1.2", "jets.pt": "jets.pt * 1.2"}, 1, 1.2),
        ({}, {"Jet_pt": "Jet_pt * 1.2", "Absent_pt": "Absent_pt * 2"}, 1, 1.2),
    ],
)
def test_a_shift_replaces_the_nominal_value_and_sums_follow(
    project, define, shifts, nominal, shifted
):
    selection = "(jets[0] + jets[1]).pt > 80"
    jets = write_jets(define | {"jets": "Jet[abs(eta) < 5]"}, selection, shifts)
    summed = (jets[:, 0] + jets[:, 1]).pt
    found = [each[0] for each in sides()]
    assert found[:2] == [(factor * summed > 80).sum() for factor in (nominal, shifted)]


@pytest.mark.parametrize(
    ("shifts", "factor"),
    [
        ({"Fat_pt": "Fat_pt * 1.2"}, None),
        ({f"Fat_{name}": f"Fat_{name} * 1.2" for name in ("Px", "Py", "Pz", "E")}, 1.2),
        ({"Fat_pt": "Fat_pt * 1.2", "Fat_Px": "Fat_Px", "Fat_Py": "Fat_Py"}, 1),
    ],
)
def test_a_four_vector_never_gets_two_momenta_unasked(project, shifts, factor):
    jets = write_jets({"Fat_pt": "hypot(Fat_Px, Fat_Py)"}, "(Fat[0] + Fat[1]).mass > 150", shifts)
    if factor is None:
        with pytest.raises(DataError, match="moves Fat_pt, but .* Fat_Px, which stays. Shift all"):
            sides()
    else:
        assert sides()[1] == (factor * (jets[:, 0] + jets[:, 1]).mass > 150).sum()


def test_a_bare_number_is_a_factor_on_the_yield(project):
    with_systematic({"up": 1.05, "down": 0.93})
    total = pd.read_parquet("bkg.parquet").w.sum()
    assert np.ravel(sides()) == pytest.approx([total, 1.05 * total, 0.93 * total])


@pytest.mark.parametrize("kind", ["envelope", "rms"])
def test_a_list_column_gives_a_weight_for_each_item(project, kind):
    with_systematic({kind: "nominal_weight * pdf[1:]", "processes": "bkg"})
    table = pd.read_parquet("bkg.parquet")
    factors = 1 + np.outer(table.x, [9, 0.1, -0.05, 0.02])
    table.assign(pdf=list(factors)).to_parquet("bkg.parquet")
    nominal, up, down = sides(use="own")
    bins = np.clip(np.floor(2 * table.x + 6), 0, 11).astype(int)
    members = np.array([np.bincount(bins, table.w * each) for each in factors.T[1:]])
    spread = np.sqrt(np.mean((members - nominal) ** 2, axis=0))
    if kind == "envelope":
        np.testing.assert_allclose(up, np.maximum(members.max(axis=0), nominal))
        np.testing.assert_allclose(down, np.minimum(members.min(axis=0), nominal))
    else:
        np.testing.assert_allclose([up, down], [nominal + spread, nominal - spread])


def test_smoothing_brings_a_noisy_shape_nearer_to_the_truth_and_keeps_the_yield(project):
    noisy = {"up": "nominal_weight * (1 + x / 20) * (1 + 0.9 * sin(event))"}
    with_systematic(noisy)
    nominal, rough, _ = sides(use="own")
    with_systematic(noisy | {"smooth": True})
    _, smooth, down = sides(use="own")
    truth = 1 + np.arange(-2.75, 3, 0.5) / 20
    errors = [np.sum((each / nominal - truth) ** 2 * nominal) for each in (rough, smooth)]
    assert errors[1] < errors[0] / 2
    assert smooth.sum() == pytest.approx(rough.sum())
    np.testing.assert_allclose(down, 2 * nominal - smooth)


def test_smoothing_leaves_a_slope_and_empty_bins_as_they_are():
    nominal = np.array([900.0, 300, 100, 30, 10, 0])
    varied = nominal * np.linspace(0.9, 1.2, 6)
    np.testing.assert_allclose(smoothed_bins(nominal, nominal, varied), varied)


@pytest.mark.parametrize(
    ("systematic", "message"),
    [
        ({"up": "w / (event != 2000077)"}, "bkg.parquet: the weight of sUp is inf in row 77"),
        ({"up": {"x": "x / (event != 2000077)"}}, "for sUp: .*bkg.parquet: 'x' is -?inf in row 77"),
        ({"up": {"x": "x_up"}}, "for sUp: .*has no column 'x_up'"),
        ({"up": {"y": "y", "z": "z"}}, "reads the shifted 'y', 'z', so it would change nothing"),
        ({"up": 0.05}, "a bare number is a factor on the yield"),
        ({"norm": [0.03, 0.05]}, r"as \[down, up\]"),
        ({"norm": {"bgk": 1.1}}, "no simulated process or class is named 'bgk'"),
        ({"norm": 1.1, "regions": "cr"}, "no region is named 'cr'"),
        ({"norm": 1.1, "shape_only": True}, "has no shape"),
        ({"norm": 1.1, "up": "w"}, "give one of"),
    ],
)
def test_check_finds_a_bad_variation(project, capsys, systematic, message):
    with_systematic(systematic)
    assert main(["check"]) == 1
    assert re.search(message, capsys.readouterr().err)


@pytest.mark.parametrize(
    ("systematic", "message"),
    [
        ({"rms": "pdf"}, "the weights of s are 2 in row 5, but every event needs the same number"),
        ({"up": "pdf"}, "the weight of sUp is a list per event"),
    ],
)
def test_lists_of_weights_that_cannot_be_used(project, systematic, message):
    with_systematic(systematic | {"processes": "bkg"})
    table = pd.read_parquet("bkg.parquet")
    lists = [[1.0] * (2 if row == 5 else 3) for row in range(len(table))]
    table.assign(pdf=lists).to_parquet("bkg.parquet")
    with pytest.raises(DataError, match=message):
        sides()


def test_a_name_that_nothing_reads_is_only_a_warning_beside_one_that_is_read(project, capsys):
    with_systematic({"up": {"x": "x + 1", "mas": "mass + 1"}})
    assert main(["check"]) == 0
    assert (
        "no selection, input, weight or variable reads the shifted 'mas'" in capsys.readouterr().out
    )


@pytest.mark.parametrize(("shift", "keeps"), [("gap * 1.01", True), ("x", False)])
def test_a_shift_leaves_missing_values_missing(project, shift, keeps):
    regions = {"sr": {"selection": "gap > -5"}, "none": {"selection": "gap == -999.9"}}
    analysis = {"regions": regions, "systematics": {"s": {"up": {"gap": shift}}}}
    data = {"features": ["gap"], "define": {"gap": "where(x > 0, x, -999.9)"}, "missing": -999.9}
    write_study(data, analysis=analysis)
    nominal, up, _ = sides(region="none")
    assert nominal == pytest.approx(pd.read_parquet("bkg.parquet").query("x <= 0").w.sum())
    assert up == (nominal if keeps else 0)


@pytest.mark.parametrize(
    ("rule", "data", "lost"),
    [
        ("drop", {"weight": "known"}, "7 events of a.parquet whose 'weight'"),
        ("drop", {"weight": "partly"}, "28 events of a.parquet whose 'weight'"),
        ("drop", {"features": ["known"]}, "7 events of a.parquet whose 'known'"),
        ("drop", {"features": ["partly"]}, None),
        ("fill", {"features": ["known"]}, None),
    ],
)
def test_events_that_only_a_shift_drops_get_a_warning(project, capsys, caplog, rule, data, lost):
    x = np.arange(100.0)
    columns = {"x": x, "known": np.where(x >= 50, 1, np.nan), "partly": np.where(x % 2, x, np.nan)}
    pd.DataFrame(columns).to_parquet("a.parquet")
    processes = [{"name": "bkg", "files": "a.parquet"}]
    common = {"processes": processes, "features": [], "weight": None, "event_id": None}
    write_config(
        common | {"selection": "x >= 50", "nonfinite": rule} | data,
        analysis={"regions": REGIONS, "systematics": {"s": {"up": {"x": "x + 7"}}}},
    )
    assert main(["check"]) == 0
    histograms_of(opened())
    for said in (capsys.readouterr().out, caplog.text):
        assert (f"sUp drops {lost}" in said) == bool(lost)
        assert said.count("sUp drops") == bool(lost)


@pytest.mark.parametrize("backgrounds", [None, ["c"]])
def test_a_process_that_is_neither_signal_nor_background_gets_a_warning(
    project, capsys, backgrounds
):
    classes = {"a": "one", "b": "one", "c": "two"}
    for seed, name in enumerate(classes):
        pd.DataFrame({"x": np.random.default_rng(seed).random(99)}).to_parquet(f"{name}.parquet")
    processes = [{"name": n, "files": f"{n}.parquet", "class": c} for n, c in classes.items()]
    data = {"processes": processes, "features": ["x"], "weight": None, "event_id": None}
    write_config(data, analysis={"signal": "a", "backgrounds": backgrounds})
    main(["check"])
    assert ("the fit leave out b, which" in capsys.readouterr().out) == (backgrounds is None)
