"""What all kinds of data share: the split of their rows, and how another package adds one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analyses import ROOT, command, law, outputs, preprocessed

import tfpipe
from tfpipe import ConfigError
from tfpipe.embeddings.prepared import Prepared
from tfpipe.events.reading.reader import fold_rule
from tfpipe.multitask.stored import StoredTasks
from tfpipe.proteins.splits import Splits
from tfpipe.recipes import Role
from tfpipe.workflow.config import Config
from tfpipe.workflow.kinds import OUR_KINDS, recipe_type


def rows_of_events(version):
    ids = np.arange(5000)
    rule = fold_rule(version.record.settings)
    return [ids[rule.members(ids, 0, split)] for split in ("train", "valid", "test")]


def rows_of_proteins(version):
    splits = Splits(version.record.settings, version.prepared().by_owner())
    sources = [splits.train, splits.stopping(), splits.held_out(splits.terms)["test"]]
    return [source.read(0, len(source))["ind"] for source in sources]


def rows_of_fields(version):
    """The frames that are targets."""
    _, *parts = version.recipe._splits()
    return [np.arange(start + 2, stop) for _, (start, stop) in parts]


def rows_of_multitask(version):
    stored = StoredTasks(version.record.settings, version.prepared(), False)
    sources = [stored.source(version.record.settings.data.tasks[1], role) for role in Role]
    return [source.read(0, len(source))["id"] for source in sources]


def rows_of_embeddings(version):
    prepared = Prepared(version.prepared().only, version.record.settings.data)
    groups = ("train", "valid", "test")
    return [np.array(prepared.names)[prepared.corpus(group)[::3]] for group in groups]


DATA = {
    "events": "training: {folds: 1}",
    "fields": "synthetic: true\ndata: {files: [2019.h5, 2020.h5], n_history: 1}",
    "embeddings": "data: {sentences: lines.txt}",
}


def rows_by_role(kind, **fractions):
    Path("lines.txt").write_text("".join(f"w{n} and\n" for n in range(4000)))
    Path("tfpipe.yaml").write_text(f"kind: {kind}\n{DATA.get(kind, '')}")
    overrides = {f"training.{key}": str(value) for key, value in fractions.items()}
    rows = globals()[f"rows_of_{kind}"](preprocessed("tfpipe.yaml", overrides=overrides))
    return [set(each.tolist()) for each in rows]


@pytest.mark.parametrize("kind", OUR_KINDS)
def test_the_two_fractions_mean_the_same_for_every_kind(project, kind):
    training, stopping, test = rows_by_role(kind, test_fraction=0.3, stopping_fraction=0.2)
    count = len(training | stopping | test)
    assert len(training) + len(stopping) + len(test) == count
    assert len(test) / count == pytest.approx(0.3, abs=0.025)
    assert len(stopping) / (count - len(test)) == pytest.approx(0.2, abs=0.025)
    assert rows_by_role(kind, test_fraction=0.3, stopping_fraction=0.1)[2] == test


@pytest.mark.parametrize(
    ("kind", "newer"),
    [("events", "stopping_fraction"), ("fields", "test_fraction"), ("multitask", "test_fraction")],
)
def test_the_older_key_gives_the_same_rows_and_cannot_stand_beside_the_newer(project, kind, newer):
    assert rows_by_role(kind, validation_fraction=0.3) == rows_by_role(kind, **{newer: 0.3})
    with pytest.raises(ConfigError, match=f"validation_fraction is an older key for {newer}"):
        rows_by_role(kind, validation_fraction=0.3, **{newer: 0.3})


def test_the_template_of_a_mixture_has_the_default_model(project):
    command("init", "--kind", "multitask")
    Path("bare.yaml").write_text("kind: multitask\ndata: {tasks: [{name: a, files: a.h5}]}")
    template, bare = (Config(project / name).settings for name in ("tfpipe.yaml", "bare.yaml"))
    assert (template.model, template.training) == (bare.model, bare.training)
    Path("tfpipe.yaml").rename("other.yaml")
    assert "task large" in command("check", "--config", "other.yaml")


@pytest.fixture
def another_package(project, monkeypatch):
    """As pip leaves one that names its kinds in `[project.entry-points."tfpipe.kinds"]`."""
    site = project / "site-packages"
    shutil.copytree(ROOT / "tests/toy_kind", site / "toy_kind")
    (site / "toy-1.dist-info").mkdir()
    (site / "toy-1.dist-info/METADATA").write_text("Name: toy\nVersion: 1\n")
    (site / "toy-1.dist-info/entry_points.txt").write_text(
        "[tfpipe.kinds]\nlines = toy_kind.recipe:LineRecipe\nlost = toy_kind.lost:Recipe\n"
        "odd = toy_kind.recipe:LineOptions\nfields = toy_kind.recipe:LineRecipe\n"
    )
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=":")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("line", "Did you mean 'lines'"),
        ("lost", "cannot be imported"),
        ("odd", "which is no tfpipe"),
    ],
)
def test_a_kind_that_cannot_be_used_is_named(another_package, kind, message):
    Path("tfpipe.yaml").write_text(f"kind: {kind}")
    with pytest.raises(ConfigError, match=f"tfpipe.yaml, line 1: kind: '{kind}' .*{message}"):
        Config(Path("tfpipe.yaml").absolute())
    assert recipe_type.__wrapped__("fields").__name__ == "FieldRecipe"


@pytest.mark.slow
def test_a_kind_of_another_package_from_init_to_predict(another_package):
    command("init", "--kind", "lines")
    assert "LineSettings" in Path("tfpipe.schema.json").read_text()
    law("EvaluateModel")
    fitted = json.loads((outputs("EvaluateModel") / "line.json").read_text())
    assert fitted == pytest.approx({"slope": 3, "intercept": -1}, abs=0.01)
    assert "for which there is no Report" in law("Report", succeeds=False)

    Path("new.csv").write_text("x\n2\n")
    for options, expected in (((), 5), (("--options", "scale=10"), 50)):
        law("Predict", "--files", "new.csv", *options)
        found = pd.read_parquet(outputs("Predict") / "new.parquet").y
        assert found.tolist() == pytest.approx([expected], rel=0.01)
    version = tfpipe.load("v1")
    assert version.predict({"x": [2.0]}, options={"scale": 2}).y[0] == pytest.approx(10, rel=0.01)
    with pytest.raises(ConfigError, match="options: scal: unknown key. Did you mean 'scale'"):
        version.predict({"x": [2.0]}, options={"scal": 2})
