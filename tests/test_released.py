"""A seed keeps its stream and stored data keep opening: today's code against a release's output."""

import json
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import uproot
import yaml
from analyses import ROOT, outputs
from released import FIRST, RECORDS, SECOND, record, streams, versions
from untrained import result_of

import tfpipe
from tfpipe.events.reading.folds import first_id
from tfpipe.workflow.deriving import is_derived
from tfpipe.workflow.opening import open_configured

STREAMS = {
    release: json.loads((RECORDS / release / "streams.json").read_text())
    for release in (FIRST, SECOND)
}
PROJECTS = [(release, name) for release in STREAMS for name in versions.PROJECTS[release]]
# Each project once, by the first release that could train it.
OLDEST = [(FIRST if name in versions.KINDS else SECOND, name) for name in versions.PROJECTS[SECOND]]
CONFIG = Path(versions.CONFIG[1])


@pytest.mark.slow
def test_streams_on_one_device(project):
    found = record.streams_on_one_device(project)
    assert found["digests"] == STREAMS[SECOND]["digests"]
    assert found["digests"].items() >= STREAMS[FIRST]["digests"].items()
    assert found["noise"] == pytest.approx(STREAMS[FIRST]["noise"], abs=1e-5)


@pytest.mark.slow
def test_streams_on_two_devices_differ_only_by_interleaving_by_default(project):
    digests = STREAMS[SECOND]["digests"]
    expected = {name: digests[name.replace(", default", ", interleaved")] for name in digests}
    assert expected != digests
    assert streams.measure(project)["digests"] == expected


def test_known_ids_keep_their_fold_and_split():
    assert record.splits() == STREAMS[FIRST]["splits"] == STREAMS[SECOND]["splits"]


def test_no_source_file_but_the_migrations_names_a_release():
    sources = [*(ROOT / "tfpipe").rglob("*.py"), *(ROOT / "tasks").glob("*.py")]
    naming = [path for path in sources if any(commit in path.read_text() for commit in STREAMS)]
    assert {path.parent.name for path in naming} == {"migrations"}


@pytest.mark.parametrize(("release", "name"), [*PROJECTS, (SECOND, "continued")])
def test_a_version_opens_with_its_settings_files_checkpoints_and_results(project, release, name):
    versions.unpack(release, name)
    for _ in range(2):  # before and after today's record has been stored
        finished, begun = (open_configured(version, CONFIG) for version in ("finished", "begun"))
        finished.refuse_changes()
        assert begun.record.training.begun_by == (FIRST if name == "continued" else release)
        assert begun.record.settings.significant() == finished.record.settings.significant()
        assert all(path.exists() for path in begun.prepared().paths)
        results = [path.parent.name for path in outputs("", "finished").glob("*/.made-from")]
        outdated = [task for task in results if not is_derived(finished, task, task)]
        assert outdated == (["Sensitivity"] if name == "study" else [])  # which has an analysis
        finished.keep()
        stored = json.loads(outputs("version.json", "finished").read_text())
        assert stored["tfpipe"] == tfpipe.__version__


def assert_like_the_finished_version(version):
    """The last bits of a sum depend on the processor and the threads; another batch shows more."""
    for released in outputs(version="finished").glob("fold_*"):
        folders = (outputs(version=version) / released.name, released)
        found, expected = (json.loads((path / "history.json").read_text()) for path in folders)
        for name, values in expected.items():
            # An ensemble's thousands of steps amplify those bits.
            count = 3 if len(values) > 10 else None
            assert found[name][:count] == pytest.approx(values[:count], rel=2e-4)
        if not (released / "code").exists():
            models = [keras.models.load_model(path / "model.keras") for path in folders]
            assert [w.shape for w in models[0].weights] == [w.shape for w in models[1].weights]


def quick_if(is_quick, *values):
    return pytest.param(*values, marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(
    ("release", "name"), [quick_if(pair == (FIRST, "events"), *pair) for pair in OLDEST]
)
def test_a_finished_version_is_complete_and_a_begun_one_resumes(project, release, name):
    versions.unpack(release, name)
    assert "Nothing to do" in versions.run("TrainModel", "finished")
    output = versions.run("TrainModel", "begun")
    assert "Resuming at step 100" in output
    assert "Preprocessed" not in output
    assert_like_the_finished_version("begun")


@pytest.mark.slow
def test_a_version_that_passes_through_three_releases(project):
    versions.unpack(SECOND, "continued")
    assert "fold 1 epoch 1" in versions.run("EvaluateModel", "begun")
    assert_like_the_finished_version("begun")
    found, expected = (tfpipe.load(name).predict("signal.h5") for name in ("begun", "finished"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), OLDEST)
def test_a_config_trains_as_it_did(project, release, name):
    versions.unpack(release, name)
    shutil.rmtree(project / "the store/shared")
    overrides = ("--set", "training.seed=3") if name == "study" else ()
    if name == "ensemble":  # whose defaults have changed; the manual gives this
        overrides = ("--set", "training.optimizer=adam")
    assert "Preprocessed" in versions.run("TrainModel", "again", *overrides)
    assert_like_the_finished_version("again")


def test_an_ensemble_with_one_size_of_its_own_keeps_the_releases_others(project):
    versions.unpack(SECOND, "ensemble")
    for path in outputs("", "finished").glob("**/*"):
        if path.name in ("config.yaml", "version.json"):
            path.write_text(re.sub(r'(members"?: )8', r"\g<1>6", path.read_text()))
    CONFIG.write_text(CONFIG.read_text() + "model: {type: ensemble, members: 6}")
    version = open_configured("finished", CONFIG)
    version.refuse_changes()
    model = version.record.settings.model
    assert (model.members, model.layers, model.dropout) == (6, [96, 96], 0.1)


def test_a_version_that_starts_from_another_has_its_defaults(project):
    versions.unpack(SECOND, "ensemble")
    given = {"training.from_version": "finished", "training.learning_rate": "0.001"}
    tuned = open_configured("tuned", CONFIG, given=given).record.settings
    assert (tuned.model.members, tuned.model.layers, tuned.model.dropout) == (8, [96, 96], 0.1)
    assert (tuned.training.optimizer, tuned.training.weight_decay) == (None, 0.1)
    assert tuned.training.learning_rate == 0.001
    assert open_configured("new", CONFIG).record.settings.model.members == 4


def test_results_come_again_from_the_stored_models(project):
    versions.unpack(FIRST, "events")
    folder = outputs("EvaluateModel", "finished")
    expected = pq.read_table(folder.rename(Path("released")) / "scores.parquet")
    versions.run("EvaluateModel", "finished")
    found = pq.read_table(folder / "scores.parquet")
    scores = ["score_signal", "score_background"]
    assert found.drop(scores) == expected.drop(scores)
    np.testing.assert_allclose(found[scores[0]], expected[scores[0]], atol=1e-6)


def test_a_study_keeps_its_overrides_its_ids_and_its_code(project):
    versions.unpack(SECOND, "study")
    assert open_configured("planned", CONFIG).record.settings.training.epochs == 1
    open_configured("finished", CONFIG).keep()
    (project / "helper.py").write_text("SCALE = -1.0")
    version = tfpipe.load("finished")
    scores = pd.read_parquet(outputs("EvaluateModel", "finished") / "scores.parquet")
    pd.testing.assert_frame_equal(version.events()[scores.columns[:7]], scores[scores.columns[:7]])
    for name in ("sig.csv", "2018/tt.csv", "data.csv"):
        found = version.predict(name).query("selected")
        np.testing.assert_allclose(
            found.score_sig, scores[scores.file == name].score_sig, atol=1e-6
        )
    with pytest.raises(tfpipe.ConfigError, match="helper: the code of this module has changed"):
        open_configured("finished", CONFIG).refuse_changes()


def as_the_first_release_would_have_written(folder):
    """Its default model for a config that names none, on two files of one name."""
    for path in folder.glob("the store/finished/TrainModel/fold_*/config.yaml"):
        text = path.read_text().replace("  event_id: event\n", "")
        text = text.replace("signal.h5", "a/tt.h5").replace("background.h5", "b/tt.h5")
        model = "model:\n  layers: [64, 64]\n  activation: elu\ntraining:"
        path.write_text(text[: text.index("model:")] + model + text.partition("training:")[2])
        run = path.with_name("run.json")
        run.write_text(
            run.read_text().replace("signal.h5", "a/tt.h5").replace("background.h5", "b/tt.h5")
        )
    for name, new in (("signal.h5", "a/tt.h5"), ("background.h5", "b/tt.h5")):
        (folder / new).parent.mkdir()
        (folder / name).rename(folder / new)
    config = yaml.safe_load((folder / "tfpipe.yaml").read_text())
    del config["model"], config["data"]["event_id"]
    for process, name in zip(config["data"]["processes"], "ab", strict=True):
        process["files"] = f"{name}/tt.h5"
    (folder / "tfpipe.yaml").write_text(yaml.safe_dump(config))


def test_a_version_keeps_the_defaults_and_ids_of_the_release_that_began_it(project):
    versions.unpack(FIRST, "events")
    as_the_first_release_would_have_written(project)
    for _ in range(2):  # before and after today's record has been stored
        old, new = (open_configured(name, CONFIG) for name in ("finished", "new"))
        old.refuse_changes()
        assert [each.record.settings.model.type for each in (old, new)] == ["mlp", "ensemble"]
        assert old.record.settings.training.schedule is None
        ids = [[file.first_id for file in each.recipe.catalogue.files] for each in (old, new)]
        assert ids == [[first_id("tt.h5")] * 2, [first_id("a/tt.h5"), first_id("b/tt.h5")]]
        old.keep()
    with pytest.raises(tfpipe.ConfigError, match="model.type: mlp -> ensemble"):
        open_configured("finished", CONFIG, given={"model.type": "ensemble"}).refuse_changes()


def test_a_released_result_is_made_again_for_other_settings(project):
    versions.unpack(SECOND, "study")
    version = open_configured("finished", CONFIG)
    assert is_derived(version, "EvaluateModel", "EvaluateModel")
    changed = open_configured("finished", CONFIG, given={"data.lumi": "3"})
    assert not is_derived(changed, "EvaluateModel", "EvaluateModel")


def test_without_regions_the_sensitivity_is_that_of_the_release(project):
    versions.unpack(SECOND, "study")
    released = outputs("Sensitivity", "finished").rename(project / "released")
    folder = result_of(open_configured("finished", CONFIG), "Sensitivity")
    found, expected = (json.loads((f / "sensitivity.json").read_text()) for f in (folder, released))
    assert found["bin_edges"] == expected["bin_edges"]
    for key in ("significance", "limit", "background_error", "visible_bins"):
        assert found[key] == pytest.approx(expected[key], rel=1e-5)
    card = (released / "datacard.txt").read_text().replace("autoMCStats 10", "autoMCStats 0 0 1")
    assert (folder / "datacard.txt").read_text().endswith(card)
    with uproot.open(folder / "shapes.root") as file, uproot.open(released / "shapes.root") as old:
        assert file.keys() == old.keys()
        for name in old.keys(filter_classname="TH1D"):
            np.testing.assert_allclose(file[name].values(), old[name].values(), rtol=1e-9)
            np.testing.assert_allclose(file[name].variances(), old[name].variances(), rtol=1e-9)


def test_a_friend_that_is_named_like_its_file_leaves_the_released_ids(project):
    versions.unpack(SECOND, "befriended")
    scores = pd.read_parquet(outputs("EvaluateModel", "finished") / "scores.parquet")
    released = dict(zip(scores.file, scores.event_id - scores.row, strict=True))
    assert not is_derived(open_configured("finished", CONFIG), "EvaluateModel", "EvaluateModel")
    for name in ("finished", "begun"):
        version = open_configured(name, CONFIG)
        assert version.record.training.begun_by == SECOND
        assert {file.label: file.first_id for file in version.recipe.catalogue.files} == released


def test_a_result_that_a_release_may_have_got_wrong_is_made_again(project):
    versions.unpack(SECOND, "doubtful")
    version = open_configured("finished", CONFIG)
    assert is_derived(version, "EvaluateModel", "EvaluateModel")
    assert not is_derived(version, "Sensitivity", "Sensitivity")
    result_of(version, "Sensitivity")
    with uproot.open(outputs("Sensitivity", "finished") / "shapes.root") as file:
        nominal, copy = (file[f"signal_region/{n}"].values() for n in ("sig", "sig__copyUp"))
    np.testing.assert_allclose(copy, nominal)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("proteins", {"data": "proteins.fasta"}),
        ("fields", {"data": "fields.h5"}),
        ("embeddings", {"data": ["e1"]}),
        ("multitask", {"data": "b.h5", "task": "b"}),
    ],
)
def test_a_finished_version_of_any_kind_reports_and_predicts(project, kind, arguments):
    versions.unpack(FIRST, kind)
    assert "epoch 1" not in versions.run("Report", "finished")
    assert len(tfpipe.load("finished").predict(**arguments))
