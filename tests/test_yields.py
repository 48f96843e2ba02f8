"""Physics weights, roles, ids and files, and what `check` says of them."""

from contextlib import nullcontext

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
import yaml
from analyses import ROOT, preprocessed, write_analysis
from nanoaod import BRANCHES, calculate, write_nanoaod
from test_events import analysis_of, with_table

from tfpipe import ConfigError, DataError
from tfpipe.cli import main
from tfpipe.events.models.survey import Survey
from tfpipe.events.reading import extraction
from tfpipe.events.reading.folds import FoldRule, first_id
from tfpipe.events.results.scoring import stored_events
from tfpipe.workflow.config import load_recipe
from tfpipe.workflow.trainer import Trainer

GENERATED = np.array([2.0, 2, -1, 3, 4, 5])
MUONS = [[30.0], [], [40.0], [50.0], [], [60.0]]
SELECTED = GENERATED[[0, 2, 3, 5]].sum()


def write(path, **columns):
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path)


def joined(analysis, field, process=None):
    blocks = [e for e in stored_events(analysis) if process in (None, e.process.name)]
    return np.concatenate([getattr(events, field) for events in blocks])


def checked(config, capsys, *arguments):
    assert main(["check", str(config), *map(str, arguments)]) == 0
    return " ".join(capsys.readouterr().out.split())


def muon_analysis(project, process, **data):
    with uproot.recreate(project / "skim.root") as file:
        file.mktree("Events", {"gen": "f8", "pt": "var * float64"})
        file["Events"].extend({"gen": GENERATED, "pt": MUONS})
        file.mktree("Runs", {"sumw": "f8"}).extend({"sumw": np.array([100.0, 20.0])})
    processes = [
        {"name": "a", "files": "skim.root", **process},
        {"name": "b", "files": "skim.root"},
    ]
    common = {"processes": processes, "group": "Events", "features": ["pt[0]"], "event_id": None}
    common |= {"selection": "count(pt) >= 1", "weight": "gen * (0.9 + 0 * pt[0])"}
    return write_analysis(project, common | data)


@pytest.mark.parametrize(
    ("process", "data", "factor"),
    [
        ({"xsec": "6 * 0.5"}, {"generator_weight": "gen", "lumi": 7}, 0.9 * 3 * 7 / 15),
        ({"xsec": 3, "sum_of_weights": 50}, {"generator_weight": "gen"}, 0.9 * 3 / 50),
        ({"xsec": 3, "sum_of_weights": {"group": "Runs", "column": "sumw"}}, {}, 0.9 * 3 / 120),
        ({"xsec": 3}, {"generator_weight": "gen", "weight": None}, 3 / 15),
        ({"xsec": 3, "weight": "gen"}, {}, 3 / 15),
        ({"weight": "k * gen", "define": {"k": 4}}, {"define": {"k": 1}, "lumi": 2}, 8),
    ],
)
def test_the_physics_weight(project, process, data, factor):
    analysis = analysis_of(muon_analysis(project, process, **data))
    np.testing.assert_allclose(joined(analysis, "weight", "a"), factor * GENERATED[[0, 2, 3, 5]])
    assert analysis.processes[0].total_weight == pytest.approx(factor * SELECTED)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({}, "weight of 2 events is not finite .skim.root.. Set data.generator_weight"),
        ({"generator_weight": "genn"}, "skim.root lacks a column of data.generator_weight"),
    ],
)
def test_a_denominator_that_is_unknown_is_an_error(project, data, message):
    with pytest.raises(DataError, match=message):
        analysis_of(muon_analysis(project, {"xsec": 3}, **data)).yields()


def test_roles(project):
    write(project / "mc.parquet", x=np.arange(40.0), w=np.full(40, 0.5), truth=np.arange(40))
    write(
        project / "data.parquet",
        x=np.random.default_rng(0).random(6)[[0, 1, 2, 1, 3, 0]],
        trigger=[True] * 6,
    )
    processes = [
        {"name": "a", "files": "mc.parquet", "selection": "x < 20"},
        {"name": "b", "files": "mc.parquet", "selection": "x >= 20"},
        {"name": "none", "files": "mc.parquet", "class": "b", "selection": "x < 0"},
        {"name": "other", "files": "mc.parquet", "role": "evaluate"},
        {"name": "data", "files": "data.parquet", "role": "data"},
    ]
    data = {"processes": processes, "features": ["x"], "spectators": ["truth"], "event_id": None}
    data |= {"lumi": 3, "defaults": {"trigger": True}, "selection": "trigger"}
    analysis = analysis_of(write_analysis(project, data, training={"folds": 1}))
    assert analysis.shares == {"a": 0.5, "b": 0.5}
    assert [class_.name for class_ in analysis.classes] == ["a", "b"]
    assert joined(analysis, "weight", "data").tolist() == [1] * 6
    assert joined(analysis, "weight", "other").tolist() == [1.5] * 40
    assert (joined(analysis, "fold", "other") == 0).all()
    assert analysis.emptied()[0].startswith("none: no events are left")


def test_files_of_one_name_get_their_own_ids_and_others_keep_theirs(project):
    for name in ("2017/tt", "2018/tt", "2018/dy", "other/dy"):
        write(project / f"{name}.parquet", x=[1.0, 2.0])
    processes = [
        {"name": "tt", "files": "*/tt.parquet"},
        {"name": "dy", "files": "2018/dy.parquet"},
        {"name": "later", "files": "other/dy.parquet", "role": "evaluate"},
    ]
    data = {"processes": processes, "features": ["x"], "weight": None, "event_id": None}
    found = {
        e.file.label: e.event_id[0]
        for e in stored_events(analysis_of(write_analysis(project, data)))
    }
    labels = ["2017/tt.parquet", "2018/tt.parquet", "dy.parquet", "other/dy.parquet"]
    assert found == {label: first_id(label) for label in labels}


@pytest.mark.parametrize("rule", ["hash", "modulo"])
def test_an_id_of_several_columns(project, capsys, rule):
    run, event = np.repeat([1, 2], 200), np.tile(np.arange(200), 2)
    columns = {"x": np.random.default_rng(0).random(400), "run": run, "event": event}
    config = with_table(project, columns, features=["x"], event_id=["run", "event"])
    config.write_text(config.read_text().replace("folds: 2", f"folds: 3\n  fold_rule: {rule}"))
    events = next(stored_events(analysis_of(config)))
    assert events.spectators["run"].tolist() == run.tolist()
    if rule == "modulo":
        assert events.fold.tolist() == (event % 3).tolist()
        assert FoldRule(3, 0.2, 0.2, True).describe()["steps"] == ["fold = event_id % 3"]
    else:
        assert len(set(events.event_id)) == 400
    assert "duplicate" not in checked(config, capsys)


def with_friends(project, friends, features=("x", "y")):
    for number in (1, 2):
        write(project / f"events_{number}.parquet", x=[number, 5.0], event=[number, 9])
    processes = [{"name": n, "files": "events_*.parquet", "friends": friends} for n in "ab"]
    return write_analysis(project, {"processes": processes, "features": features, "weight": None})


def test_friends(project):
    for number in (1, 2):
        write(
            project / f"columns_{number}.parquet", y=[10.0 * number, 0], event=[number, 9], z=[3, 4]
        )
    found = joined(analysis_of(with_friends(project, "columns_*.parquet")), "features", "a")
    assert found.tolist() == [[1, 10], [5, 0], [2, 20], [5, 0]]
    prefixed = with_friends(project, {"files": "columns_*", "prefix": "f."}, ["f.z * x"])
    assert joined(analysis_of(prefixed), "features", "a").ravel().tolist() == [3, 20, 6, 20]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"y": [1.0]}, "events_2.parquet has 2 rows, but its friend .*columns_2.parquet has 1"),
        ({"y": [1.0, 2], "event": [9, 2]}, "columns_2.parquet both hold 'event'.*another order"),
        (None, "has 2 files, but its friend .* has 1"),
    ],
)
def test_friends_that_do_not_line_up(project, second, message):
    write(project / "columns_1.parquet", y=[1.0, 2])
    if second:
        write(project / "columns_2.parquet", **second)
    with pytest.raises(DataError, match=message):
        analysis_of(with_friends(project, "columns_*.parquet"))


@pytest.mark.parametrize(
    ("name", "in_friend", "prefix", "message"),
    [
        ("eventNumber", [3, 1, 2], "", "the same values in another order"),
        ("eventNumber", [1.0, 2.0, 4.0], "", "from row 2 on the friend has other values"),
        ("eventNumber", [1.0, 2.0, 3.0], "", None),
        ("eventNumber", [7, 8, 9], "f.", None),
        ("pt", [1, 3, 2], "f.", "from row 1 on the friend has the same values in another order"),
        ("pt", [1.1, 2.2, 3.3], "", None),
    ],
)
def test_a_column_that_nothing_uses_checks_the_pairing(project, name, in_friend, prefix, message):
    write(project / "main.parquet", x=[1.0, 2, 3], **{name: [1, 2, 3]})
    write(project / "friend.parquet", y=[4.0, 5, 6], **{name: in_friend})
    friends = {"files": "friend.parquet", "prefix": prefix}
    processes = [{"name": each, "files": "main.parquet", "friends": friends} for each in "ab"]
    data = {"processes": processes, "features": [f"{prefix}y"], "weight": None, "event_id": None}
    with pytest.raises(DataError, match=message) if message else nullcontext():
        analysis = analysis_of(write_analysis(project, data))
        assert joined(analysis, "features", "a").ravel().tolist() == [4, 5, 6]


def test_a_flag_that_a_friend_sets_as_often_is_no_sign_of_another_order(project):
    write(project / "main.parquet", x=[1.0, 2, 3, 4], selected=[True, True, False, False])
    write(project / "friend.parquet", y=[5.0, 6, 7, 8], selected=[False, True, True, False])
    processes = [{"name": n, "files": "main.parquet", "friends": "friend.parquet"} for n in "ab"]
    data = {"processes": processes, "weight": None, "event_id": None}
    found = joined(analysis_of(write_analysis(project, data)), "features", "a")
    assert found.tolist() == [[1, 5], [2, 6], [3, 7], [4, 8]]


def test_different_events_with_one_id_are_not_taken_for_repeats(project, capsys):
    write(project / "data.parquet", x=np.arange(6.0), run=[1, 1, 1, 2, 2, 2], event=[1, 2, 3] * 2)
    processes = [{"name": name, "files": "data.parquet"} for name in "ab"]
    processes += [{"name": "data", "files": "data.parquet", "role": "data", "drop_repeats": True}]
    data = {"processes": processes, "features": ["x"], "weight": None}
    with pytest.raises(
        DataError, match="'data': 3 events have the id of an earlier one, such as 1"
    ):
        joined(analysis_of(write_analysis(project, data)), "weight")
    assert main(["check"]) == 1
    analysis = analysis_of(write_analysis(project, data | {"event_id": ["run", "event"]}))
    assert len(joined(analysis, "weight", "data")) == 6


def modulo_analysis(project, ids, folds):
    columns = {"x": ids.astype(float), "event": ids}
    config = with_table(project, columns, features=["x"], event_id="event")
    config.write_text(
        config.read_text().replace("folds: 2", f"folds: {folds}\n  fold_rule: modulo")
    )
    return config


def test_the_sample_of_a_fold_is_not_in_step_with_consecutive_ids(project):
    survey = Survey(analysis_of(modulo_analysis(project, np.arange(100_000), 2)))
    for fold in (0, 1):
        sample = survey.sample(fold).ravel()
        assert (len(sample) > 30_000, set(sample % 2)) == (True, {1 - fold})
        assert np.median(sample) == pytest.approx(50_000, rel=0.02)


def test_only_even_ids_are_named_as_the_cause(project, capsys):
    version = preprocessed(modulo_analysis(project, 2 * np.arange(100), 2))
    with pytest.raises(DataError, match="cause is training.fold_rule: modulo.*remainder 0"):
        version.recipe.job(version.prepared(), 0)
    assert main(["check"]) == 1
    assert "cause is training.fold_rule: modulo" in capsys.readouterr().err
    config = modulo_analysis(project, 2 * np.arange(100), 4)
    assert "no event id leaves the remainder 1" in checked(config, capsys)


def test_a_long_chain_of_definitions_works_or_names_the_limit(project):
    define = {f"d{i + 1}": f"d{i}" + " + 1" * 60 for i in range(30)} | {"d0": "x"}
    columns = {"x": [0.5, 1.5]}
    config = with_table(project, columns, features=["d30"], define=define)
    with pytest.raises(DataError, match="nested too deeply: the limit"):
        analysis_of(config)
    config = with_table(project, columns, features=["d10", "d20", "d30"], define=define)
    assert joined(analysis_of(config), "features", "a")[0].tolist() == [600.5, 1200.5, 1800.5]
    for feature in ("x" + " + x" * 250, "(" * 300 + "x" + ")" * 300):
        with pytest.raises(ConfigError, match="may have 200 nested operations"):
            analysis_of(with_table(project, columns, features=[feature]))


def test_a_friend_in_the_same_file(project):
    with h5py.File(project / "x.h5", "w") as file:
        file.update({"main/x": [1.0, 2], "more/y": [3.0, 4]})
    processes = [{"name": name, "files": "x.h5"} for name in "ab"]
    data = {"processes": processes, "group": "main", "friends": {"group": "more"}}
    analysis = analysis_of(write_analysis(project, data | {"weight": None, "event_id": None}))
    assert joined(analysis, "features", "a").tolist() == [[1, 3], [2, 4]]


def test_a_pattern_passes_over_what_has_another_use(project):
    columns = dict.fromkeys(["D_10", "D_2", "D_w", "D_id", "D_m", "other"], (1, 2))
    data = {"features": ["other", "D_*"], "weight": "2 * D_w", "event_id": "D_id"}
    config = with_table(project, columns, spectators=["D_m"], define={"D_sum": "D_2 + 1"}, **data)
    names = [each.name for each in analysis_of(config).layout.inputs]
    assert names == ["other", "D_2", "D_10", "D_sum"]
    with pytest.raises(DataError, match="no column matches the feature 'E_.'"):
        analysis_of(with_table(project, columns, features=["E_*"]))


def test_nulls_fill_no_slot(project):
    columns = {"pt": [[5.0, 9.0, None], [None, None, None]], "tag": [[1, 2, None], [None] * 3]}
    objects = {"jets": {"fields": ["pt", "tag"], "max": 3, "sort_by": "pt"}}
    analysis = analysis_of(with_table(project, columns, features=["count(pt)"], objects=objects))
    assert joined(analysis, "features", "a").tolist() == [[2, 9, 5, 0, 2, 1, 0, 1, 1, 0], [0] * 10]


@pytest.mark.parametrize("source", ["synthetic", "public"])
def test_the_nanoaod_example_agrees_with_awkward_and_vector(project, request, source):
    if source == "public":
        folder = request.getfixturevalue("public_data") / "nanoaod"
    else:
        write_nanoaod((folder := project) / "nanoAOD_synthetic.root", 5000, basket=2000)
    uncorrected = {"data.weight": "genWeight"}
    version = preprocessed(ROOT / "examples/nanoaod.yaml", data_dir=folder, overrides=uncorrected)
    analysis = version.recipe.analysis(version.prepared())
    with uproot.open(next(folder.glob("nanoAOD_*.root"))) as file:
        stored = file["Events"].arrays(BRANCHES)
    expected, scale = (
        calculate(stored),
        831.76 * 2256 / np.sum(stored.genWeight.to_numpy(), dtype=float),
    )
    for name, rows in (("tt_muon", expected["has_muon"]), ("tt_other", ~expected["has_muon"])):
        (events,) = (events for events in stored_events(analysis) if events.process.name == name)
        assert events.spectators["event"].tolist() == expected["event"][rows].tolist()
        np.testing.assert_allclose(events.features, expected["features"][rows], rtol=1e-6)
        np.testing.assert_allclose(events.weight, scale * expected["weight"][rows].astype(float))


def test_check_finds_overlaps_repeats_and_rare_processes(project, capsys):
    x = np.random.default_rng(0).normal(size=(3000, 2))
    for name, rows in {
        "ttH": x[:900],
        "tt1": x[900:2000],
        "copy": x[1990:],
        "rare": 7 * x[:4],
    }.items():
        write(project / f"{name}.parquet", x=rows[:, 0], y=rows[:, 1], w=np.ones(len(rows)))
    write(
        project / "data.parquet",
        x=3 * x[[0, 1, 2, 3, 1, 2], 0],
        y=x[[0, 1, 2, 3, 1, 2], 1],
        on=[1] * 6,
    )
    processes = [
        {"name": "ttH", "files": "ttH.parquet", "xsec": 1, "weight": "w * 0.9"},
        {"name": "tt", "files": "tt*.parquet"},
        *({"name": name, "files": f"{name}.parquet"} for name in ("copy", "rare")),
        {"name": "data", "files": "data.parquet", "role": "data"},
    ]
    data = {"processes": processes, "event_id": None, "defaults": {"on": 1}, "selection": "on"}
    text = checked(config := write_analysis(project, data), capsys)
    for expected in (
        "ttH and tt both read ttH.parquet",
        "tt and copy share 10 events",
        "data: 2 of 6 rows are exact repeats",
        "times per epoch, and will be learnt by heart",
        "ttH: xsec divides by the sum of the whole weight",
        "tt on 2 2,000",
    ):
        assert expected in text
    text = checked(config, capsys, "--set", "data.processes.data.drop_repeats=true")
    assert "without 2 repeats 4 4" in text
    assert "exact repeats" not in text


def test_check_takes_no_coincidence_for_a_repeat(project, capsys):
    for name, seed in zip("ab", (1, 2), strict=True):
        rng = np.random.default_rng(seed)
        write(project / f"{name}.parquet", x=rng.poisson(3, 2000), y=rng.normal(size=2000).round(1))
    processes = [{"name": name, "files": f"{name}.parquet"} for name in "ab"]
    data = {"processes": processes, "weight": None, "event_id": None}
    assert "No warnings" in checked(write_analysis(project, data), capsys)


def test_check_finds_the_repeats_in_public_data(project, public_data, capsys):
    arguments = (
        ROOT / "examples/four_leptons.yaml",
        capsys,
        "--data-dir",
        public_data / "four_leptons",
    )
    assert "without 52 repeats 90 90" in checked(*arguments, "--set", "analysis.blind=false")


@pytest.mark.parametrize(
    ("before", "after", "reads"),
    [
        ({}, {"define": {"unused": "x"}, "lumi": 2}, False),
        ({}, {"features": ["y"]}, False),
        ({"features": ["x", "z"]}, {"features": ["z"]}, False),
        ({"features": ["*"]}, {"features": ["z", "x"]}, False),
        (
            {"features": ["x", "z"], "nonfinite": "drop"},
            {"features": ["x"], "nonfinite": "drop"},
            False,
        ),
        (
            {"features": ["x", "gap"], "nonfinite": "drop"},
            {"features": ["x"], "nonfinite": "drop"},
            True,
        ),
        ({"define": {"x": "2 * x"}}, {"features": ["x"]}, True),
        ({}, {"spectators": ["z"]}, True),
    ],
)
def test_the_inputs_are_read_again_only_for_what_is_new(
    project, capsys, monkeypatch, before, after, reads
):
    x = np.random.default_rng(0).normal(size=(4, 50))
    columns = {"x": x[0], "y": x[1], "z": x[2]}
    columns |= {"gap": np.where(x[3] > 1, np.nan, 1)} if "gap" in str(before) else {}
    analysis_of(config := with_table(project, columns, **before))
    settings = yaml.safe_load(config.read_text())["data"]
    config = write_analysis(project, {k: v for k, v in settings.items() if k not in before} | after)
    opened, list_file = [], extraction.list_file
    monkeypatch.setattr(extraction, "list_file", lambda *a: opened.append(a) or list_file(*a))
    checked(config, capsys)
    found = joined(analysis_of(config), "features", "a")
    assert bool(opened) == reads
    expected = [columns[name] for name in after.get("features", "xy")]
    np.testing.assert_array_equal(found, np.column_stack(expected).astype(np.float32))


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ({"spectators": ["z"], "lumi": 3, "define": {"z": "x"}, "generator_weight": "w"}, False),
        ({"xsec": 5}, False),
        ({"xsec": 5, "mix": "xsec"}, True),
        ({"define": {"x": "2 * x"}}, True),
        ({"weight": "2 * w"}, True),
    ],
)
def test_which_settings_shape_the_model(project, change, matters):
    def significant(xsec=1, **data):
        processes = [
            {"name": n, "files": "signal.h5", "class": c, "xsec": xsec}
            for n, c in ("ax", "bx", "cy")
        ]
        processes += [{"name": "d", "files": "background.h5", "role": "data"}] * (xsec > 1)
        return load_recipe(
            write_analysis(project, {"processes": processes, **data})
        ).settings.significant()

    assert (significant(**change) != significant(mix=change.get("mix"))) == matters


def test_an_input_that_changes_after_it_was_read_is_noticed(project):
    version = preprocessed(write_analysis(project))
    (project / "signal.h5").write_bytes((project / "background.h5").read_bytes())
    with pytest.raises(DataError, match="signal.h5 has changed while this command was running"):
        Trainer(version, [0], 1, 0, False)


@pytest.mark.parametrize(
    ("process", "message"),
    [
        ({"role": "data", "xsec": 1}, "collision data have weight 1"),
        ({"xsec": "2 * br"}, "only arithmetic on numbers"),
        ({"xsec": "1 / 0"}, "xsec"),
        ({"drop_repeats": True}, "drop_repeats is for role: data"),
    ],
)
def test_mistakes_in_a_process(project, process, message):
    with pytest.raises(ConfigError, match=message):
        load_recipe(muon_analysis(project, process))
