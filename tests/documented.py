"""The code blocks of the manual, and the synthetic files and names that they take for granted."""

import re
import textwrap
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
from analyses import ROOT, law, outputs, write_analysis

import tfpipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.S | re.M)
    return list(map(textwrap.dedent, found))


def with_added(config, lines):
    """As a reader adds the lines of a block to a config: lists grow, and other values are set."""
    if isinstance(config, dict) and isinstance(lines, dict):
        return config | {key: with_added(config.get(key), value) for key, value in lines.items()}
    return config + lines if isinstance(config, list) else lines


def write_hdf5(name, **columns):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(name, "w") as file:
        for key, values in columns.items():
            if isinstance(values, tuple):  # the same list in every row
                rows = file.create_dataset(key, (len(values),), h5py.vlen_dtype("i4"))
                for row, items in enumerate(values):
                    rows[row] = items
            else:
                file[key] = values


def training():
    def make_model():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    rows = {
        "features": np.eye(256, 2, dtype="f4"),
        "target": np.ones(256),
        "train_weights": np.ones(256),
    }
    data, strategy = {"a": rows, "b": rows}, tf.distribute.get_strategy()
    valid, stopping = (
        tfpipe.MultiDataset(data, kind="valid"),
        keras.callbacks.EarlyStopping(min_delta=9),
    )
    return {"data": data, "held_out": data, "valid": valid, "early_stopping": stopping} | {
        "model": make_model(),
        "strategy": strategy,
        "steps": 2,
    }


def formats():
    write_hdf5("runs/a.h5", pt=np.arange(8.0), jet_pt=([1, 2],) * 8)
    return {}


def proteins():
    write_hdf5("train.h5", seqs=["MKT", "LA"], kws=([1], [2, 3]))
    write_hdf5("per-protein.h5", a=np.ones(3), b=np.zeros(3))
    Path("proteins.fasta").write_text(">a\nMKT\n>b\nLA\n")
    Path("terms.tsv").write_text("Entry\tterm\na\tx\nb\ty; z\n")
    return {"r": 0, "model": lambda tokens: np.zeros((len(tokens), 7533))}


def fields():
    for name in ("train", "valid"):
        write_hdf5(f"era5/{name}/2000.h5", fields=np.random.default_rng(0).random((4, 1, 120, 240)))
    return {}


def embeddings():
    Path("triples.tsv").write_text("a\tr\tb\nb\tr\tc\nc\tr\ta\n")
    return {"center": np.arange(4), "context": np.arange(4), "step": 0} | {
        "strategy": tf.distribute.MirroredStrategy(["CPU:0"])
    }


def multitask():
    return {name: {"x": np.arange(9)} for name in ("copa", "rte", "irony")} | {
        "encode": lambda text: list(text.encode()),
        "reviews": [{"review": "ok", "stars": 3}],
        "pairs": [{"a": "x", "b": "y", "same": 0}],
    }


def results():
    import onnxruntime
    import uproot

    write_analysis(Path(), training={"folds": 1, "epochs": 1})
    law("ExportModel")
    Path("store").symlink_to(outputs().parent.parent)
    for name in ("model.onnx", "saved_model"):
        Path(name).symlink_to(outputs("ExportModel") / name)
    Path("data").mkdir()
    with h5py.File("signal.h5") as file, uproot.recreate("data/new.root") as new:
        columns = {name: file[name][()] for name in file}
        new.mktree("Events", {k: (v.dtype, v.shape[1:]) for k, v in columns.items()}).extend(
            columns
        )
    inputs = {"features": np.ones((2, 4), "f4"), "ids": np.arange(2)}
    return {"onnxruntime": onnxruntime, "tensorflow": tf, **inputs}


SETTINGS = {
    "clusters": training,
    "migrating": training,
    **{make.__name__: make for make in (formats, proteins, fields, embeddings, multitask, results)},
}


def after_the_readme(names):
    scores = keras.ops.argmax(names["model"](names["synthetic"](1, 1_000)["features"]), 1)
    assert np.mean(scores) > 0.88  # the best cut gives 0.92


def after_datasets(names):
    assert list(names["train"].batch_sizes) == [64, 192]
    scores = keras.ops.argmax(names["model"](names["held_out"]["background"]["features"]), 1)
    assert np.mean(scores) < 0.06  # the best cut gives 0.036


def after_migrating(names):
    assert names["model"].optimizer.iterations.numpy() == 2  # 256 rows at 128 in each batch


def after_clusters(names):
    # Four steps in each epoch. The stopping ends the second, and the loop adds its two.
    assert (names["checkpoint"].step, names["model"].optimizer.iterations.numpy()) == (8, 10)


def after_own_model(names):
    assert names["build"]((5,), (3,)).count_params() == 6 * 64 + 65 * 64 + 65 * 3


def after_formats(names):
    with h5py.File(next(Path("runs").iterdir())) as file:
        assert names["source"].take([7, 2, 7])["pt"].tolist() == file["pt"][()][[7, 2, 7]].tolist()
    assert next(iter(names["train"]))["jet_pt"].shape == (4096, 6)


def after_proteins(names):
    assert (names["tokens"].shape, names["labels"].shape) == ((256, 514), (256, 3))
    assert names["inputs"]["embedding"].shape == (256, 3)
    assert set(np.sum(names["labels"], axis=1)) == {1, 2}
    assert Path(names["target"]).is_file()


def after_fields(names):
    with h5py.File("era5/train/2000.h5") as file:
        np.testing.assert_allclose(names["valid"].mean, [file["fields"][()].mean()], rtol=1e-6)


def after_embeddings(names):
    saved = keras.models.load_model("model.keras")
    np.testing.assert_array_equal(saved.vectors, names["model"].vectors)
    assert saved.vectors.shape == (4, 64)


def after_multitask(names):
    np.testing.assert_allclose(list(names["train"].weights), [1 / 3] * 3)
    texts = {bytes(row[row > 0].tolist()) for row in names["batch"]["tokens"].numpy()}
    assert texts == {b"ok", b"x y", b"y x"}


def after_results(names):
    expected = keras.models.load_model(outputs() / "fold_0/model.keras")(names["features"])
    np.testing.assert_allclose(names["scores"], expected, atol=1e-5)
    assert len(names["events"]) == 900


# What must hold once the code of a page has run, given the names that it has left.
CHECKS = {
    "README": after_the_readme,
    "datasets": after_datasets,
    "own-model": after_own_model,
    "migrating": after_migrating,
    "clusters": after_clusters,
    "formats": after_formats,
    "proteins": after_proteins,
    "fields": after_fields,
    "embeddings": after_embeddings,
    "multitask": after_multitask,
    "results": after_results,
}
