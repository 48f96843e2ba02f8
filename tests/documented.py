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
    for name in ("swissprot.h5", "train.h5"):
        write_hdf5(name, seqs=["MKT", "LA"], kws=([1], [2, 3]))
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
    return {name: {"x": np.arange(9)} for name in ("copa", "rte", "irony")}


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
