"""A seed keeps its stream and stored data keep opening: today's code against a release's output."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
from analyses import outputs
from released import RECORDS, record, streams, versions

import tfpipe
from tfpipe.workflow.kinds import template_path
from tfpipe.workflow.run import Run

RELEASED_MODEL = {
    "layers": [64, 64],
    "activation": "elu",
    "dropout": 0,
    "batch_norm": False,
    "embedding_size": 4,
}
RELEASED = json.loads((RECORDS / "streams.json").read_text())
KINDS = [
    pytest.param(kind, marks=[] if kind == "events" else pytest.mark.slow)
    for kind in versions.WRITERS
]


def test_streams_on_one_device(project):
    found = record.streams_on_one_device(project)
    assert found["digests"] == RELEASED["digests"]
    assert found["noise"] == pytest.approx(RELEASED["noise"], abs=1e-5)


@pytest.mark.slow
def test_streams_on_two_devices_differ_only_by_interleaving_by_default(project):
    digests = RELEASED["digests"]
    expected = {name: digests[name.replace(", default", ", interleaved")] for name in digests}
    assert expected != digests
    assert streams.measure(project)["digests"] == expected


def test_known_ids_keep_their_fold_and_split():
    assert record.splits() == RELEASED["splits"]


def assert_like_the_finished_version(version):
    """The last bits of a sum depend on the processor and the threads; another batch shows more."""
    for released in outputs(version="finished").glob("fold_*"):
        folders = (outputs(version=version) / released.name, released)
        found, expected = (json.loads((path / "history.json").read_text()) for path in folders)
        for name, values in expected.items():
            assert found[name] == pytest.approx(values, rel=2e-4)
        models = [keras.models.load_model(path / "model.keras") for path in folders]
        assert [w.shape for w in models[0].weights] == [w.shape for w in models[1].weights]


@pytest.mark.parametrize("kind", KINDS)
def test_a_finished_version_is_complete_and_a_begun_one_resumes(project, kind):
    versions.unpack(kind)
    assert "Nothing to do" in versions.run("TrainModel", "finished")
    output = versions.run("TrainModel", "begun")
    assert "Resuming at step 100" in output
    assert "Preprocessed" not in output
    assert_like_the_finished_version("begun")


@pytest.mark.slow
@pytest.mark.parametrize("kind", versions.WRITERS)
def test_a_config_trains_as_it_did(project, kind):
    versions.unpack(kind)
    shutil.rmtree(project / "the store/shared")
    assert "Preprocessed" in versions.run("TrainModel", "again")
    assert_like_the_finished_version("again")


def test_results_are_up_to_date_and_come_again_from_the_stored_models(project):
    versions.unpack("events")
    assert "Up to date" in versions.run("ExportModel", "finished")
    folder = outputs("EvaluateModel", "finished")
    expected = pq.read_table(folder.rename(Path("released")) / "scores.parquet")
    versions.run("EvaluateModel", "finished")
    found = pq.read_table(folder / "scores.parquet")
    scores = ["score_signal", "score_background"]
    assert found.drop(scores) == expected.drop(scores)
    np.testing.assert_allclose(found[scores[0]], expected[scores[0]], atol=1e-6)


def test_a_version_keeps_the_defaults_and_ids_of_the_release_that_began_it(project):
    for year in ("2017", "2018"):
        (project / year).mkdir()
        (project / year / "tt.csv").write_text("x\n1\n")
    processes = "[{name: a, files: 2017/tt.csv}, {name: b, files: 2018/tt.csv}]"
    (config := project / "tfpipe.yaml").write_text(f"data: {{features: x, processes: {processes}}}")
    (outputs(version="old") / "fold_0.checkpoints").mkdir(parents=True)
    (outputs(version="old") / "fold_0.checkpoints/any.npz").touch()
    for _ in range(2):  # before and after today's code has noted its own record
        old, new = Run(config, None, "old"), Run(config, None, "new")
        assert old.recipe.settings.model.brief() == RELEASED_MODEL
        assert (old.recipe.settings.training.batch_size, new.recipe.settings.model.type) == (
            1024,
            "ensemble",
        )
        assert [len(set(run.recipe.catalogue.first_ids.values())) for run in (old, new)] == [1, 2]
        old.remember()
    demo = Run(template_path("events"), None, "old").recipe.settings
    assert (demo.model.batch_norm, demo.training.epochs, demo.analysis) == (True, 12, None)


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
    versions.unpack(kind)
    assert "epoch 1" not in versions.run("Report", "finished")
    assert len(tfpipe.load("finished").predict(**arguments))
