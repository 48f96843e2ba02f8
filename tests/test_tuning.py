"""`law run Tune`."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from analyses import finish, law, outputs, preprocessed, start_law, wait_for, write_analysis
from hypothesis import given, settings
from hypothesis import strategies as st
from untrained import new_project

from tfpipe import ConfigError
from tfpipe.cli import main
from tfpipe.training.strategy import make_strategy
from tfpipe.workflow.config import Config, load_recipe
from tfpipe.workflow.deriving import stamp_of
from tfpipe.workflow.kinds import OUR_KINDS
from tfpipe.workflow.opening import open_configured
from tfpipe.workflow.tuning.best_config import write_best_config
from tfpipe.workflow.tuning.measuring import losses_by_part, measure
from tfpipe.workflow.tuning.search import Search
from tfpipe.workflow.tuning.space import Range
from tfpipe.workflow.tuning.suggesting import suggested_values
from tfpipe.workflow.tuning.trials import Trial, is_hopeless
from tfpipe.workflow.tuning.verdict import verdict


def write_search(folder, space, trials=4, repeats=2, **changes):
    path = write_analysis(folder, **changes)
    tune = {"trials": trials, "repeats": repeats, "space": space}
    path.write_text(path.read_text() + yaml.safe_dump({"tune": tune}, sort_keys=False))
    return path


def search_in(folder, space, overrides=None, **changes):
    return Search(open_configured("v1", write_search(folder, space, **changes), given=overrides))


def results():
    return json.loads((outputs("Tune") / "tune.json").read_text())


@pytest.mark.slow
def test_a_search_finds_the_rate_that_learns_and_its_config_trains_from_anywhere(project):
    (project / "files").mkdir()
    space = {"training.learning_rate": [1e-6, 0.02, 1e30]}
    training = {"learning_rate": 1e-5}
    write_search(project / "files", space, 30, 4, training=training, rows=(3000, 3000))
    Path("files/tfpipe.yaml").rename("tfpipe.yaml")
    options = "--data-dir", "files", "--set", "data.selection=x > 90"
    assert "It beats the config beyond the noise" in law("Tune", *options)
    found = results()
    assert found["values"] == {"training.learning_rate": 0.02} and found["beats_the_config"]
    states = {t["values"].get("training.learning_rate"): t["state"] for t in found["trials"]}
    assert states == {None: "finished", 1e-6: "finished", 0.02: "finished", 1e30: "failed"}
    assert len({repeat["best"] for repeat in found["repeats"]}) == 4
    assert "1 of 4 trials failed" in (outputs("Tune") / "tune.html").read_text()
    assert {path.name for path in outputs("").iterdir()} >= {"Tune", "pieces"}
    assert not outputs("TrainModel").exists()
    assert "Up to date" in law("Tune", *options)

    Path("tfpipe.yaml").unlink()
    log = law(
        "TrainModel", "--version", "v2", "--config", outputs("Tune") / "best.yaml", "--branch", 0
    )
    assert "Preprocessed" not in log
    trained = json.loads((outputs(version="v2") / "fold_0/metrics.json").read_text())
    assert trained["val_loss"] == found["trials"][found["best"]]["loss"]


@pytest.mark.slow
def test_a_killed_search_ends_as_an_undisturbed_one_and_more_trials_go_on(project, monkeypatch):
    space = {"training.learning_rate": {"log": [1e-5, 0.1]}}
    training = {"epochs": 10, "steps_per_epoch": 100, "checkpoint_every": 50}
    write_search(project, space, 7, training=training)
    law("Tune", "--workers", 1)
    expected = [trial | {"seconds": 0} for trial in results()["trials"]]
    monkeypatch.setenv("TFPIPE_STORE", str(project / "other"))
    process = start_law("Tune", "--workers", 1, start_new_session=True)
    wait_for(lambda: list(outputs("pieces").glob("Tune/*/trial_2.checkpoints/[!.]*.npz")), process)
    os.killpg(process.pid, signal.SIGKILL)
    finish(process, succeeds=False)
    log = law("Tune", "--workers", 1)
    assert "Resuming at step" in log and "Trial 1 " not in log
    assert [trial | {"seconds": 0} for trial in results()["trials"]] == expected
    assert not list(outputs("pieces").rglob("*.checkpoints"))
    assert law("Tune", "--set", "tune.trials=8").count("Trial ") == 1
    assert len(results()["trials"]) == 8


@pytest.mark.slow
@pytest.mark.parametrize("kind", OUR_KINDS)
def test_every_kind_is_searched_with_the_default_space(project, kind):
    config = {"kind": kind, "training": {"epochs": 2, "steps_per_epoch": 10}}
    if kind == "multitask":  # its demo has no rows for that
        config["training"]["stopping_fraction"] = 0.1
    Path("tfpipe.yaml").write_text(json.dumps(config | {"tune": {"trials": 2, "repeats": 2}}))
    law("Tune", *(["--replicas", 2] if kind == "events" else []))
    found = results()
    assert [trial["state"] for trial in found["trials"]] == ["finished"] * 2
    repeat = json.loads(next(outputs("pieces").rglob("repeat_0.json")).read_text())["best"]
    assert np.mean(repeat["parts"]) == pytest.approx(repeat["loss"], rel=0.15)
    best = Config(outputs("Tune") / "best.yaml").settings
    assert best.synthetic and best.kind == kind
    for key, value in found["values"].items():
        assert best.flattened()[key] == value


def test_a_hopeless_trial_is_stopped_and_the_parts_add_up_to_the_loss(project):
    write_analysis(project, rows=(4000, 4000))
    version = preprocessed()
    jobs = version.recipe.jobs(version.prepared())
    asked = []

    def after_two_epochs(lowest, progress):
        asked.append((lowest, progress))
        return progress > 0.5

    job, strategy = jobs.for_fold(0), make_strategy(0)
    found = measure(job, jobs.training, strategy, project / "c", "key", None, after_two_epochs)
    assert found.was_stopped and found.loss == min(found.curve)
    assert asked == [(found.curve[0], 1 / 3), (min(found.curve), 2 / 3)]
    parts = losses_by_part(found.model, job)
    assert len(set(parts)) == 16 and np.mean(parts) == pytest.approx(found.loss, rel=0.01)


def test_a_trial_is_hopeless_behind_all_of_the_better_half():
    curves = [[3, 2, 1.5, 1], [9, 6, 2, 1.1], [9, 8, 7, 5], [20, 20, 20, 6]]
    others = [Trial(n, {}, "finished", min(curve), curve, 4) for n, curve in enumerate(curves)]
    assert is_hopeless(6.1, 0.5, others) and not is_hopeless(5.9, 0.5, others)
    assert is_hopeless(4.1, 0.625, others) and not is_hopeless(3.9, 0.625, others)
    assert not any(is_hopeless(99, progress, others) for progress in (0.25, 1))
    assert not is_hopeless(99, 0.5, [*others[:3], others[3]._replace(state="stopped")])


@pytest.mark.parametrize(("gain", "rates"), [(0, (0, 0.05)), (3, (0.95, 1))])
def test_the_luckiest_of_equal_trials_seldom_beats_the_noise(gain, rates):
    called = []
    for rng in map(np.random.default_rng, range(300)):
        config, *rivals = rng.normal(size=(30, 16))
        sides = {"config": config + gain, "best": min(rivals, key=np.mean)}
        repeats = [
            {
                name: {"loss": parts.mean() + luck, "parts": parts + luck}
                for (name, parts), luck in zip(sides.items(), rng.normal(0, 0.2, 2), strict=True)
            }
            for _ in range(4)
        ]
        called.append(verdict(repeats, len(rivals)).is_beyond_noise)
    assert rates[0] <= np.mean(called) <= rates[1]


def test_the_sampler_learns_where_the_loss_is_low(project):
    space = search_in(project, {"training.learning_rate": {"log": [1e-8, 1]}}, trials=30).space
    trials = [Trial(0, {}, "finished", 9.0)]
    for number in range(1, 30):
        values = suggested_values(space, 0, number, trials)
        assert values == suggested_values(space, 0, number, trials)
        distance = abs(np.log10(values["training.learning_rate"]) + 2)
        trials.append(Trial(number, values, "finished", distance))
    assert np.median([trial.loss for trial in trials[15:]]) < 1  # by chance, 2


DIMENSIONS = {
    "training.batch_size": [{"uniform": [30, 32]}, {"log": [16, 512]}],
    "training.weight_decay": [{"uniform": [0, 1]}, [0, "1e-3"]],
    "training.optimizer": [["sgd", {"name": "adam", "beta_1": 0.8}, None]],
    "model.layers": [[[8], [4, 4]]],
    "model.activation": [["relu", "tanh"]],
}


@settings(max_examples=12)
@given(st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in DIMENSIONS.items()}))
def test_no_values_come_twice_and_each_config_says_what_was_trained(space):
    with new_project() as folder:
        search = search_in(folder, space, {"data.processes.signal.share": "2"}, trials=8)
        trials = []
        for number in range(search.space.trials):
            values = suggested_values(search.space, 0, number, trials)
            assert values not in [trial.values for trial in trials]
            trials.append(Trial(number, values))
        (folder / "elsewhere").mkdir()
        write_best_config(search, trials[-1], path := folder / "elsewhere/best.yaml")
        best = load_recipe(path)
        assert best.data_dir == folder and best.settings.data.processes[0].share == 2
        assert best.settings.significant() == search.settings_with(values).significant()
        for key in values.keys() - {"training.optimizer"}:
            assert best.settings.flattened()[key] == values[key]


def test_a_range_is_whole_if_its_setting_is(project):
    space = {"training.epochs": {"uniform": [1, 3]}, "training.weight_decay": {"uniform": [1, 3]}}
    found = search_in(project, space).space.dimensions
    assert list(found.values()) == [Range(1, 3, False, True), Range(1, 3, False, False)]


def test_the_best_config_finds_the_users_code_and_drops_what_was_unset(project):
    (project / "sub").mkdir()
    (project / "sub/mine.py").write_text("def one(a, b): ...\ndef other(a, b): ...\n")
    overrides = {"data.weight": ""}
    space = {"model": ["mine:one", "mine:other"]}
    search = search_in(project / "sub", space, overrides)
    write_best_config(search, Trial(1, {"model": "mine:other"}), project / "best.yaml")
    best = load_recipe(project / "best.yaml").settings
    assert best.model.function == "mine:other" and best.data.weight is None
    (project / "sub/mine.py").write_text("def one(a, b): ...\ndef other(b, a): ...\n")
    assert search_in(project / "sub", space, overrides).folder != search.folder


def test_what_starts_a_new_search_and_that_a_search_outdates_no_result(project):
    space = {"model.dropout": [0, 0.1]}
    first = search_in(project, space)
    path = project / "tfpipe.yaml"

    def folder(**overrides):
        return Search(open_configured("v1", path, given=overrides)).folder

    assert folder(**{"tune.trials": "9", "data.processes.signal.label": "S"}) == first.folder
    for key, value in {"training.epochs": "9", "data.selection": "x > 1", "tune.space": ""}.items():
        assert folder(**{key: value}) != first.folder
    versions = first.version, open_configured("v1", path, given={"tune": ""})
    assert len({stamp_of(each, each.recipe.results()["Report"]) for each in versions}) == 1
    os.utime("signal.h5", (0, 0))
    assert folder() != first.folder


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"training.learning_rat": [0.1]}, "Did you mean 'learning_rate'"),
        ({"model.dropout": {"uniform": [0, 1]}}, "model.dropout cannot be 1"),
        ({"model.dropout": {"log": [0, 0.5]}}, "must start above 0"),
        ({"model.dropout": {"uniform": [0.5, 0.1]}}, "must lie below"),
        ({"model.dropout": {"lin": [0, 0.5]}}, "unknown key"),
        ({"model.dropout": 0.1}, "valid list"),
        ({"model.dropout": [0.1, "1e-1"]}, "listed twice"),
        ({"data.features": [["x"]]}, "no setting of model or training"),
        ({"training.validation_fraction": [0.1, 0.3]}, "what the validation loss measures"),
        ({"training.folds": [2, 3]}, "what the validation loss measures"),
        ({"training": [{"loss": "mse"}]}, "what the validation loss measures"),
    ],
)
def test_mistakes_in_the_space(project, space, message):
    with pytest.raises(ConfigError, match=message):
        search_in(project, space)


@pytest.mark.parametrize(
    ("kind", "overrides"),
    [
        ("fields", {"training.stopping_fraction": "0"}),
        ("multitask", {"training.stopping_fraction": "0"}),
        ("embeddings", {"data.pairs": "tables", "data.held_out_triples": ""}),
    ],
)
def test_no_search_is_judged_on_the_rows_that_are_scored(project, kind, overrides):
    (project / "tfpipe.yaml").write_text(f"kind: {kind}")
    with pytest.raises(ConfigError, match="the very rows that EvaluateModel scores"):
        Search(open_configured("v1", project / "tfpipe.yaml", given=overrides))


def test_check_finds_a_mistake_in_the_space(project, capsys):
    write_search(project, {"model.layerz": [[8]]})
    assert main(["check"]) == 1
    assert "Did you mean 'layers'" in capsys.readouterr().err


def test_data_dir_is_relative_to_its_config_and_gives_way_to_the_option(project):
    (project / "sub").mkdir()
    write_analysis(project)
    (project / "sub/a.yaml").write_text("extends: ../tfpipe.yaml\ndata_dir: files")
    (project / "b.yaml").write_text("extends: sub/a.yaml")
    assert load_recipe(project / "b.yaml").data_dir == project / "sub/files"
    assert load_recipe(project / "b.yaml", project).data_dir == project
