"""Real `law run` processes."""

import json
import os
import subprocess
import sys

import h5py
import keras
import numpy as np
import pyarrow.parquet as pq
import pytest
from analyses import ROOT, command, law, outputs, write_analysis
from sklearn.metrics import roc_auc_score

import tfpipe
from tfpipe.events.reading.folds import FoldRule


def metrics_of(task="TrainModel/fold_0"):
    return json.loads((outputs(task) / "metrics.json").read_text())


def test_the_life_of_a_version(project):
    config = write_analysis(project)
    output = law("TrainModel", "--replicas", 2, "--workers", 2)
    assert "2 replicas (here: CPU:0, CPU:1)" in output
    assert f"The models are in {outputs()}" in output
    assert f"read with {'tfio' if os.environ.get('TFPIPE_EXPECT_TFIO') else 'h5py'}" in output
    assert not any(noise in output for noise in ("cuda", "absl", "luigi-interface", "Traceback"))
    assert {"model.keras", "history.json", "loss.png", "config.yaml"} < set(
        os.listdir(outputs() / "fold_1")
    )
    with h5py.File(project / "signal.h5") as file:
        scores = keras.models.load_model(outputs() / "fold_0/model.keras")(
            np.column_stack([file["x"], file["y"]])
        )
    assert np.mean(scores[:, 0] > 0.5) > 0.65

    (project / "signal.h5").touch()
    assert "Nothing to do" in law("TrainModel")
    config.write_text(config.read_text().replace("epochs: 3", "epochs: 1"))
    with (project / "background.h5").open("ab") as file:
        file.write(b"\0")
    for task in ("TrainModel", "Report"):
        refusal = law(task, succeeds=False)
        assert all(
            part in refusal
            for part in (
                "training.epochs: 3 -> 1",
                "background.h5: the file has changed",
                "--remove-output",
            )
        )
        assert "signal.h5" not in refusal
        assert "Traceback" not in refusal
    assert "existent (2/2)" in law("TrainModel", "--print-status", 0)
    law("TrainModel", "--remove-output", "0,a")
    assert not list(outputs().glob("fold_*"))


def test_a_training_setting_reuses_the_preprocessed_files(project):
    config = write_analysis(project)
    assert law("Preprocess").count("Preprocessed") == 2
    config.write_text(config.read_text().replace("folds: 2", "folds: 4"))
    assert "Preprocessed" not in law("Preprocess", "--version", "v2")
    config.write_text(config.read_text().replace("weight: w", "weight: 2 * w"))
    assert law("Preprocess", "--version", "v2").count("Preprocessed") == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"weigth": "w"}, "Did you mean 'weight'"),
        (
            {"processes": [{"name": n, "files": "none*.csv"} for n in "ab"]},
            "process 'a': No file matches",
        ),
        ({"features": ["z"]}, "has no column 'z'"),
        ({"define": {"x": "log(-x)"}}, "'x' is nan in row 0"),
    ],
)
def test_mistakes_stop_before_training_without_a_traceback(project, data, message):
    write_analysis(project, data)
    output = law("TrainModel", succeeds=False)
    assert message in output
    assert "Traceback" not in output
    assert not outputs().exists()


RUN_WITHOUT_TFPIPE = """
import sys
sys.modules["tfpipe"] = None
import numpy as np, onnxruntime, tensorflow as tf
inputs = dict(np.load("inputs.npz"))
onnx = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx").run(["scores"], inputs)[0]
saved = tf.saved_model.load(sys.argv[1] + "/saved_model")
np.save("scores.npy", [onnx, saved.signatures["serving_default"](**inputs)["scores"]])
fold = onnxruntime.InferenceSession(sys.argv[1] + "/fold_1.onnx")
assert [each.type for each in fold.get_inputs()] == ["tensor(float)"]
np.save("fold.npy", fold.run(["scores"], {"features": inputs["features"]})[0])
"""


@pytest.mark.slow
def test_noise_is_not_learnt_and_exports_reproduce_the_held_out_scores(project):
    pytest.importorskip("onnxruntime")
    training = {"epochs": 1, "steps_per_epoch": 700, "learning_rate": 0.01, "fold_rule": "modulo"}
    write_analysis(
        project,
        {"weight": None, "define": {"id": "event + 1"}, "event_id": "id"},
        {"layers": [64, 64], "activation": "relu"},
        training,
        separation=0,
        rows=(500, 500),
    )
    law("ExportModel")
    table = pq.read_table(outputs("EvaluateModel") / "scores.parquet").to_pydict()
    truth, ids = np.array(table["process"]) == "signal", np.array(table["event_id"])
    assert metrics_of("EvaluateModel")["auc"]["signal"] == pytest.approx(
        roc_auc_score(truth, table["score_signal"])
    )
    assert roc_auc_score(truth, table["score_signal"]) == pytest.approx(0.5, abs=0.06)

    files = [h5py.File(project / f"{name}.h5") for name in ("signal", "background")]
    features = np.vstack([np.column_stack([file["x"], file["y"]]) for file in files]).astype(
        np.float32
    )
    seen = FoldRule(2, 0.2, 0.2, modulo=True).members(ids, 0, "train")
    model = keras.models.load_model(outputs() / "fold_0/model.keras")
    assert roc_auc_score(truth[seen], model(features[seen])[:, 0]) > 0.9  # it does overfit

    np.savez("inputs.npz", features=features, event_id=ids)
    subprocess.run(
        [sys.executable, "-c", RUN_WITHOUT_TFPIPE, outputs("ExportModel")],
        check=True,
        capture_output=True,
    )
    np.testing.assert_allclose(
        np.load("scores.npy")[:, :, 0], [table["score_signal"]] * 2, atol=1e-5
    )
    second = np.array(table["fold"]) == 1
    assert second.tolist() == (ids % 2 == 1).tolist()
    expected = np.array(table["score_signal"])[second]
    np.testing.assert_allclose(np.load("fold.npy")[second, 0], expected, atol=1e-5)


MODEL_WITH_A_CUSTOM_LAYER = """
import keras

class Doubled(keras.layers.Layer):
    def call(self, values):
        return 2 * values

def build(inputs, outputs):
    return keras.Sequential([keras.Input(inputs), Doubled(), keras.layers.Dense(*outputs)])
"""


@pytest.mark.slow
def test_one_fold_no_event_id_a_users_model_and_odd_labels(project):
    (project / "mine.py").write_text(MODEL_WITH_A_CUSTOM_LAYER)
    processes = [
        {"name": "signal", "files": "signal.h5", "label": "<b>t&t"},
        {"name": "background", "files": "background.h5", "label": r"$t\bar{t}$", "color": "green"},
    ]
    data = {"event_id": None, "processes": processes, "spectators": ["event"]}
    config = write_analysis(project, data, "mine:build", {"folds": 1})
    law("Report")
    table = pq.read_table(outputs("EvaluateModel") / "scores.parquet").to_pydict()
    assert 130 < len(table["row"]) < 230
    assert table["row"] == [event % 10**6 for event in table["event"]]
    assert min(table["weight"]) < 0
    with h5py.File(project / "signal.h5") as file:
        held_out = np.array(table["weight"])[np.array(table["process"]) == "signal"]
        assert held_out.sum() == pytest.approx(file["w"][()].sum())
    page = (outputs("Report") / "report.html").read_text()
    assert "&lt;b&gt;t&amp;t" in page
    assert page.count("image/png") == len(list((outputs("Report") / "plots").glob("*.pdf"))) > 12

    config.write_text(config.read_text().replace("<b>t&t", "renamed"))
    assert "epoch" not in law("Report")
    assert "renamed" in (outputs("Report") / "report.html").read_text()
    law("ExportModel")
    description = json.loads((outputs("ExportModel") / "model.json").read_text())
    (project / "mine.py").write_text(MODEL_WITH_A_CUSTOM_LAYER.replace("2 *", "3 *"))
    found = tfpipe.load("v1").predict("signal.h5").query("fold == 0").score_signal
    np.testing.assert_allclose(found, table["score_signal"][: len(found)], atol=1e-6)
    assert description["features"] == ["x", "y[0]", "y[1]", "y[2]"]
    assert (
        table["event_id"][0]
        == description["event_id"]["first_id_by_file"]["signal.h5"] + table["row"][0]
    )


@pytest.mark.slow
def test_a_loss_that_turns_nan_fails_the_task(project):
    write_analysis(
        project,
        model={"layers": [8, 8], "activation": "relu"},
        training={"learning_rate": 1e30, "folds": 1},
    )
    assert "The loss became" in law("TrainModel", succeeds=False)
    assert not (outputs() / "fold_0").exists()


@pytest.mark.slow
def test_the_demo(project):
    law("Report", "--set", "training.epochs=3,training.steps_per_epoch=80,training.folds=1")
    law("ExportModel")
    assert (outputs("Sensitivity") / "workspace.json").exists()
    assert min(metrics_of("EvaluateModel")["auc"].values()) > 0.95


@pytest.mark.slow
def test_the_demo_can_be_plotted_before_anything_else(project):
    command("init")
    law("Plot", "--set", "plots.inputs=false,plots.variables=[met]")
    assert (outputs("Plot") / "plots/met.png").exists()


@pytest.mark.slow
def test_atlas_at_each_mass_comes_near_boosted_trees(project, public_data):
    short = "training.epochs=3,training.steps_per_epoch=80,training.folds=2"
    data = example("atlas_parametrised", public_data / "atlas_dark_matter")
    law("Sensitivity", "--replicas", 2, "--set", short, *data)
    results = metrics_of("EvaluateModel")
    reference = {"dm": 0.834, "zz": 0.720, "wz": 0.721, "non_resonant": 0.961, "z_jets": 0.866}
    assert all(results["auc"][name] > value - 0.02 for name, value in reference.items())
    aucs = [results["by_process"][f"dm_{mass}"]["auc"] for mass in (200, 400, 800)]
    assert aucs == sorted(aucs)
    limits = json.loads((outputs("Sensitivity") / "sensitivity.json").read_text())["results"]
    assert limits["dm_400"]["score"] == "score_dm__mass_400"
    assert (outputs("Sensitivity") / "dm_400/datacard.txt").exists()


@pytest.mark.slow
def test_four_leptons_beat_a_mass_window(project, public_data):
    short = "training.epochs=3,training.folds=2,analysis.blind=false"
    law("Sensitivity", "--set", short, *example("four_leptons", public_data / "four_leptons"))
    result = json.loads((outputs("Sensitivity") / "sensitivity.json").read_text())
    assert result["significance_stat_only"] > 2.2  # the window gives 1.63
    assert sum(result["data"]) == 90


@pytest.mark.slow
def test_the_tautau_example_fits_its_regions_blind(project, public_data):
    short = "training.epochs=3,training.folds=2"
    law("Sensitivity", "--set", short, *example("tautau", public_data / "tautau"))
    result = json.loads((outputs("Sensitivity") / "sensitivity.json").read_text())
    assert list(result["regions"]) == ["sr_0", "sr_1", "sr_2", "zcr", "wcr"]
    assert sum(result["regions"]["wcr"]["data"]) == 3842
    assert not [line for line in result["warnings"] if "blinded" in line]


def example(name, data):
    return "--config", ROOT / "examples" / f"{name}.yaml", "--data-dir", data


@pytest.mark.slow
def test_cms_tutorial(project, public_data):
    short = "model.type=attention,training.epochs=4,training.folds=1"
    law("ExportModel", "--set", short, *example("cms_tutorial", public_data / "cms_tutorial"))
    assert metrics_of("EvaluateModel")["auc"]["single_top"] > 0.85


@pytest.mark.slow
def test_yeast_beats_term_frequencies(project, public_data):
    law("EvaluateModel", "--set", "training.epochs=6", *example("yeast_go", public_data / "yeast"))
    held_out = metrics_of("EvaluateModel")["held_out"]["test"]
    assert held_out["model"]["protein_f_max"] > held_out["frequencies"]["protein_f_max"]
    assert set(metrics_of()) == {"best_epoch", "val_loss"}  # a fold scores nothing


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "references"), [("daily_temperature", [3.63, 4.01]), ("sea_temperature", [0.52])]
)
def test_climate_forecasts_beat_ridge_and_climatology(project, public_data, name, references):
    law("EvaluateModel", *example(name, public_data / "climate"))
    errors = metrics_of("EvaluateModel")["headline"].values()
    assert all(0 < error < limit for error, limit in zip(errors, references, strict=True))


@pytest.mark.slow
def test_umls_triples_rank_above_counting(project, public_data):
    law("EvaluateModel", *example("umls", public_data / "umls"))
    held_out = metrics_of("EvaluateModel")["held_out"]
    assert held_out["auc_against_random_pairs"] > 0.75
    assert held_out["mrr"] > held_out["relation_frequency"]["mrr"]


@pytest.mark.slow
def test_the_encoded_text_mixture(project, public_data):
    subprocess.run(
        [sys.executable, ROOT / "examples/encode_text_tasks.py", public_data / "text", "encoded"],
        check=True,
    )
    law("EvaluateModel", *example("text_mixture", "encoded"))
    tasks = metrics_of("EvaluateModel")["tasks"]
    assert list(tasks) == ["emotion", "irony", "stance_climate", "copa", "rte"]
    assert (
        tasks["emotion"]["among_choices"]["model"]["accuracy"] > 160 / 374
    )  # the most common answer


@pytest.mark.slow
def test_raw_tweets_come_near_tf_idf(project, public_data):
    script, source = ROOT / "examples/tweet_tables.py", public_data / "text/tweeteval"
    subprocess.run([sys.executable, script, source, "tweets"], check=True)
    law("EvaluateModel", *example("tweets", "tweets"))
    tasks = metrics_of("EvaluateModel")["tasks"].values()
    assert np.mean([task["among_choices"]["model"]["accuracy"] for task in tasks]) > 0.65
