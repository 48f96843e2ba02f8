"""The record of a version: what it keeps, when it is replaced, and what goes by it."""

import json
import shutil
from contextlib import nullcontext, suppress
from pathlib import Path

import luigi
import numpy as np
import pandas as pd
import pytest
import yaml
from analyses import outputs, preprocessed
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from tfpipe.tasks import EvaluateModel, Predict, Sensitivity, TrainModel
from untrained import fixed_models, histograms_of, new_project, scores_of, trained

import tfpipe
from tfpipe import ConfigError, DataError
from tfpipe.events.models import budget
from tfpipe.events.settings import model
from tfpipe.workflow.comparing import compare
from tfpipe.workflow.opening import finished_record, open_configured
from tfpipe.workflow.overrides import parse_overrides


@pytest.fixture
def study(project):
    write_study()
    with fixed_models():
        yield project


def write_study():
    for seed, name in enumerate(("sig", "2017/tt", "2018/tt", "dy", "data")):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame(rng.normal(size=(120, 3)), columns=["x", "y", "z"])
        Path(name).parent.mkdir(exist_ok=True)
        table.assign(event=1000 * seed + np.arange(120)).to_parquet(f"{name}.parquet")
    processes = [
        {"name": "sig", "files": "sig.parquet", "xsec": 2, "selection": "y > 0"},
        {"name": "tt", "files": ["2017/tt.parquet", "2018/tt.parquet"], "xsec": 30},
        {"name": "dy", "files": "dy.parquet", "role": "evaluate"},
        {"name": "data", "files": "data.parquet", "role": "data"},
    ]
    config = {"data": {"processes": processes, "features": ["x", "y"]}, "training": {"folds": 2}}
    Path("tfpipe.yaml").write_text(yaml.safe_dump(config))


def edit(change):
    config = yaml.safe_load(Path("tfpipe.yaml").read_text())
    change(config)
    Path("tfpipe.yaml").write_text(yaml.safe_dump(config))


def edit_data(**values):
    edit(lambda config: config["data"].update(values))


def edit_process(index, **values):
    edit(lambda config: config["data"]["processes"][index].update(values))


def build(task, version="v1", **parameters):
    """Whether it has succeeded."""
    with suppress(ConfigError, DataError):
        result = luigi.build([task(version=version, **parameters)], detailed_summary=True)
        return result.status == luigi.LuigiStatusCode.SUCCESS
    return False


def recorded(version="v1"):
    return finished_record(outputs("", version))


def test_an_override_is_kept_though_nothing_was_to_do(study):
    assert build(TrainModel)
    assert build(TrainModel, set="data.lumi=4")
    assert build(EvaluateModel)
    scores = pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")
    assert scores[scores.process == "tt"].weight.sum() == pytest.approx(4 * 30)


@pytest.mark.parametrize("task", [TrainModel, EvaluateModel])
@pytest.mark.parametrize(
    "mistake",
    [
        "data.spectators=absent",
        "data.processes.dy.files=absent.parquet",
        "data.processes.data.selection=absent > 0",
        "analysis={signal: sig, systematics: {s: {up: absent}}}",
        "training.seed=1",
    ],
)
def test_an_override_that_fails_is_not_kept(study, task, mistake):
    assert build(TrainModel, set="data.lumi=4")
    before = outputs("version.json").read_text()
    assert not build(task, set=mistake)
    assert outputs("version.json").read_text() == before


def test_a_command_that_fails_names_what_it_has_made_with_its_overrides(study, caplog):
    assert build(EvaluateModel)
    before = (outputs("EvaluateModel") / "scores.parquet").read_bytes()
    mistake = "data.lumi=9,analysis={signal: sig, systematics: {s: {up: absent}}}"
    assert not build(Sensitivity, set=mistake)
    assert (outputs("EvaluateModel") / "scores.parquet").read_bytes() == before
    assert "which is not kept" not in caplog.text
    assert not build(Sensitivity, set="data.lumi=9,analysis={signal: sig, bins: [0, 0.99999, 1]}")
    assert "EvaluateModel was made with this command's --set, which is not kept" in caplog.text


def test_a_loaded_version_does_not_take_models_that_were_trained_since(study):
    assert build(TrainModel)
    version = tfpipe.load("v1")
    shutil.rmtree(outputs())
    assert build(TrainModel, set="data.define.x=1000 * x")
    with pytest.raises(ConfigError, match="replaced since it was loaded"):
        version.predict("sig.parquet")


def test_predictions_keep_their_names_when_the_project_moves(study, monkeypatch):
    assert build(Predict)
    moved = shutil.copytree(study, study.with_name(f"{study.name} moved"))
    monkeypatch.chdir(moved)
    monkeypatch.setenv("TFPIPE_STORE", str(moved / "the store"))
    assert build(Predict)
    names = sorted(path.name for path in outputs("Predict").glob("[!.]*"))
    assert (names[:3], len(names)) == (["data.parquet", "dy.parquet", "sig.parquet"], 5)


def test_a_training_that_cannot_start_leaves_no_override(project):
    write_study()
    assert not build(TrainModel, set="training.optimizer=adamv")
    assert open_configured("v1", project / "tfpipe.yaml").record.overrides == {}


EDITS = {
    "lumi": lambda: edit_data(lumi=3),
    "no lumi": lambda: edit(lambda config: config["data"].pop("lumi", None)),
    "spectator": lambda: edit_data(spectators=["z"]),
    "no spectator": lambda: edit_data(spectators=[]),
    "xsec": lambda: edit_process(1, xsec=70),
    "label": lambda: edit_process(0, label="S"),
    "cut on dy": lambda: edit_process(2, selection="z > 0"),
    "no data": lambda: edit(lambda c: c["data"].update(processes=c["data"]["processes"][:3])),
    "spelling": lambda: edit_process(0, files=str(Path("2017/../sig.parquet").absolute())),
}
VALID = ["data.lumi=5", "data.lumi=", "data.processes.sig.xsec=9", "data.spectators=event"]
INVALID = ["data.spectators=absent", "training.epochs=3", "data.processes.dy.weight=absent"]


def final_state():
    assert build(EvaluateModel)
    assert build(Predict)
    predictions = sorted(outputs("Predict").glob("*.parquet"), key=lambda path: path.name[:2])
    tables = [pd.read_parquet(outputs("EvaluateModel") / "scores.parquet")]
    tables += [tfpipe.load("v1").events()]
    tables += sorted(map(pd.read_parquet, predictions), key=lambda table: table.score_sig.sum())
    return recorded().settings, tables


@pytest.mark.slow
@settings(max_examples=12, phases=[Phase.generate])
@given(
    st.lists(
        st.tuples(
            st.sampled_from([*EDITS, *VALID, *INVALID]),
            st.sampled_from([TrainModel, EvaluateModel, Predict]),
        ),
        min_size=2,
        max_size=5,
    )
)
def test_any_sequence_of_edits_and_overrides_ends_as_a_fresh_store_would(steps):
    with new_project() as folder:
        write_study()
        assert build(Predict)
        kept = {}
        for step, task in steps:
            if step in EDITS:
                EDITS[step]()
            assert build(task, set="" if step in EDITS else step) == (step not in INVALID)
            kept |= parse_overrides(step) if step in VALID else {}
        found_settings, found = final_state()
        shutil.rmtree(folder / "the store")
        assert build(TrainModel, set=",".join(f"{key}={text}" for key, text in kept.items()))
        expected_settings, expected = final_state()
    assert found_settings == expected_settings
    for one, other in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(one, other)


@pytest.mark.slow
def test_a_later_release_may_change_any_default(study, monkeypatch):
    assert build(TrainModel, branch=0)
    before = open_configured("v1", study / "tfpipe.yaml").record
    later = {"learning_rate": 0.5, "optimizer": "sgd", "batch_size": 7}
    monkeypatch.setitem(model._WITH_MUON, "training", later)
    monkeypatch.setattr(budget, "_OTHERWISE", budget._OTHERWISE._replace(most_epochs=5))
    monkeypatch.setattr(budget, "_WITH_MUON", budget._OTHERWISE)
    assert build(TrainModel, set="data.lumi=2")
    assert recorded().settings.training == before.settings.training
    assert recorded().settings.training.uses_muon
    assert recorded().training.plan["epochs"] == 12
    assert build(TrainModel, "v2")
    assert recorded("v2").settings.training.learning_rate == 0.5
    assert recorded("v2").training.plan["epochs"] == 5
    stated = open_configured("v1", study / "tfpipe.yaml", given={"training.learning_rate": "0.5"})
    with pytest.raises(ConfigError, match="learning_rate: unset -> 0.5"):
        stated.refuse_changes()


def test_a_changed_default_of_a_process_follows_its_name(study):
    assert build(TrainModel)
    record = json.loads(outputs("version.json").read_text())
    record["settings"]["data"]["processes"][1]["share"] = 2.0  # as an earlier default
    outputs("version.json").write_text(json.dumps(record))
    edit(lambda c: c["data"]["processes"].insert(0, c["data"]["processes"].pop()))
    version = open_configured("v1", study / "tfpipe.yaml")
    version.refuse_changes()
    shares = {process.name: process.share for process in version.record.settings.data.processes}
    assert shares == {"data": 1, "sig": 1, "tt": 2, "dy": 1}


def test_removing_a_setting_is_a_change(study):
    assert build(TrainModel)
    edit(lambda config: config["data"]["processes"][0].pop("selection"))
    with pytest.raises(ConfigError, match=r"selection: \['y > 0'\] -> \[\]"):
        open_configured("v1", study / "tfpipe.yaml").refuse_changes()


def test_a_fold_of_another_training_is_noticed(study):
    assert build(TrainModel)
    assert build(TrainModel, "v2", set="training.seed=1")
    shutil.rmtree(outputs() / "fold_1")
    shutil.copytree(outputs(version="v2") / "fold_1", outputs() / "fold_1")
    with pytest.raises(ConfigError, match="Fold 1 .* differs from the others in training.seed"):
        tfpipe.load("v1")
    assert not build(EvaluateModel)


def test_the_folds_can_stand_in_for_a_lost_record(study):
    assert build(TrainModel, set="data.lumi=2")
    before = recorded()
    outputs("version.json").write_text("{")
    with pytest.raises(ConfigError, match="version.json is damaged"):
        tfpipe.load("v1")
    outputs("version.json").unlink()
    assert recorded() == before


def test_compare_lists_every_setting_that_differs_and_no_other(study):
    assert build(TrainModel)
    assert build(TrainModel, "v2", set="data.processes.tt.xsec=300,analysis.signal=sig")
    assert build(TrainModel, "v2", set="analysis=,data.processes.sig.label=S")
    for version in ("v1", "v2"):
        (outputs(version=version) / "fold_0/metrics.json").write_text('{"best_epoch": 1}')
    differing = compare(["v1", "v2"])[0].rows
    assert [list(row.values()) for row in differing] == [
        ["data.processes.tt.xsec", "30.0", "300.0"],
        ["data.processes.sig.label", "-", "S"],
    ]


@pytest.mark.parametrize("spelling", ["{}/sig.parquet", "2017/../sig.parquet", "link/sig.parquet"])
def test_a_file_is_the_same_however_its_path_is_spelt(study, spelling):
    (study / "link").symlink_to(study)
    expected = scores_of(trained())
    edit_process(0, files=spelling.format(study))
    edit_process(1, files=[f"{study}/2017/tt.parquet", "2017/../2018/tt.parquet"])
    before = sorted(outputs("Preprocess", "shared").glob("*.h5"))
    for name in ("v1", "v2"):
        pd.testing.assert_frame_equal(scores_of(trained(name=name)), expected)
    assert sorted(outputs("Preprocess", "shared").glob("*.h5")) == before
    for path in ("sig.parquet", study / "link/sig.parquet"):
        found = tfpipe.load("v2").predict(path).query("selected")
        assert found.score_sig.tolist() == expected[expected.process == "sig"].score_sig.tolist()


def test_namesakes_outside_the_data_folder_keep_their_ids_under_any_spelling(study):
    (study / "configs").mkdir()
    labels = []
    for root in ("..", study):
        edit_process(1, files=[f"{root}/{year}/tt.parquet" for year in (2017, 2018)])
        for index, name in ((0, "sig"), (2, "dy"), (3, "data")):
            edit_process(index, files=f"{root}/{name}.parquet")
        version = preprocessed(shutil.copy("tfpipe.yaml", "configs"))
        labels.append([file.label for file in version.recipe.catalogue.files][1:3])
    assert labels == [["2017/tt.parquet", "2018/tt.parquet"]] * 2


def test_predict_makes_again_only_what_has_changed_and_removes_what_is_gone(study):
    def written():
        return {path.name: path.stat().st_mtime_ns for path in outputs("Predict").glob("[!.]*")}

    shutil.copy("dy.parquet", "new.parquet")
    assert build(Predict)
    assert build(Predict, files="new.parquet")
    before = written()
    edit_process(0, label="S", xsec=5)
    edit_data(lumi=2, spectators=["z"])
    edit_process(2, selection="z > 0")
    EDITS["no data"]()
    assert build(Predict)
    assert before.keys() - written().keys() == {"data.parquet"}
    assert [name for name, time in written().items() if time != before[name]] == ["dy.parquet"]
    edit_process(2, files=shutil.copy("data.parquet", "2017/dy.parquet"))
    assert build(Predict)
    assert before.keys() ^ written().keys() == {"data.parquet"}


def test_friends_that_predict_is_given_are_used_or_refused(study):
    table = pd.read_parquet("dy.parquet")
    table.drop(columns="x").to_parquet("dy.parquet")
    table[["x"]].to_parquet("friend.parquet")
    (table[["x"]] + 1).to_parquet("up.parquet")
    edit_process(2, friends="friend.parquet")
    assert build(Predict, process="dy", friends="up.parquet")
    version = tfpipe.load("v1")
    expected = version.predict("dy.parquet", friends="up.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(outputs("Predict") / "dy.parquet"), expected)
    assert (version.predict("dy.parquet").score_sig != expected.score_sig).all()
    assert not build(Predict, friends="up.parquet")
    assert not build(Predict, process="sig", friends="up.parquet")
    with pytest.raises(ConfigError, match="friends go with files"):
        version.predict(table, friends="up.parquet")


def test_other_files_that_match_no_nominal_one_get_a_warning(study, caplog):
    pd.read_parquet("sig.parquet")[:100].to_parquet("skim.parquet")
    systematic = {"files": {"up": "skim.parquet"}, "processes": "sig"}
    edit(lambda config: config.update(analysis={"signal": "sig", "systematics": {"s": systematic}}))
    scores_of(version := trained())
    histograms_of(version)
    assert "skim.parquet of sUp matches no file of 'sig' row for row" in caplog.text


def converted():
    pd.read_parquet("sig.parquet").round(2).to_csv("sig.csv", index=False)
    edit_process(0, files="sig.csv")


def merged():
    pd.concat(map(pd.read_parquet, ["2017/tt.parquet", "2018/tt.parquet"])).to_csv("all.csv")
    edit_process(1, files="all.csv")


def renamed():
    edit_process(0, files=str(Path("sig.parquet").rename("renamed.parquet")))


def edited():
    pd.read_parquet("sig.parquet")[1:].to_parquet("sig.parquet")


def renumbered():
    table = pd.read_parquet("sig.parquet")
    table.assign(event=table.event + 1).to_parquet("sig.parquet")


def other_events():
    edit_process(0, files="dy.parquet")
    edit_process(1, files="data.parquet")


@pytest.mark.parametrize(
    ("event_id", "change", "overrides", "cause"),
    [
        ("event", merged, "data.selection=x > -1,training.seed=4", None),
        ("event", other_events, "training.folds=4", "training.folds differs"),
        ("event", None, "data.define.event=event + 1", "its definition differs"),
        ("event", None, "data.event_id=", "data.event_id differs"),
        ("event", converted, "data.event_id=", "data.event_id differs"),
        ("event", renumbered, "", "sig.parquet holds its events under other ids"),
        (None, None, "data.processes.dy.role=train,data.processes.dy.class=tt", None),
        (None, other_events, "training.folds=4", None),
        (None, renamed, "", "renamed.parquet has other rows, another name"),
        (None, edited, "", "sig.parquet has other rows"),
        (None, converted, "", "sig.csv seems to be sig.parquet converted"),
        (None, merged, "", "all.csv holds its events under other ids"),
    ],
)
def test_a_start_is_refused_if_held_out_events_were_trained_on(
    study, event_id, change, overrides, cause
):
    edit_data(event_id=event_id)
    trained()
    if change:
        change()
    overrides = parse_overrides(overrides) | {"training.from_version": "v1"}
    with pytest.raises(ConfigError, match=cause) if cause else nullcontext():
        assert trained(name="v2", overrides=overrides).folder.trained_folds()
