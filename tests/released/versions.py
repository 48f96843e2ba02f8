"""A tiny project of each kind, packed with the store that a release made of it."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import h5py
import numpy as np
import yaml
from analyses import law, write_analysis

from released import FIRST, RECORDS, SECOND
from released.streams import cloze, numbers

# Stored names depend on the inputs' paths and times. This path is the same in any folder.
CONFIG = ("--config", "/proc/self/cwd/tfpipe.yaml")
TRAINING = {"batch_size": 16, "epochs": 3, "steps_per_epoch": 70, "checkpoint_every": 100}


def write_events(folder):
    model = {"layers": [8], "dropout": 0.2, "batch_norm": True}
    data = {"define": {"n": "event % 3"}, "categorical": ["n"], "spectators": ["w"]}
    return yaml.safe_load(write_analysis(folder, data, model, TRAINING).read_text())


def write_proteins(folder):
    letters = "".join("ACDEFGHIKLMNPQRSTVWY"[at] for at in numbers(200, below=20))
    records = (f">p{row}\n{letters[row : row + 9 + row % 13]}\n" for row in range(120))
    (folder / "proteins.fasta").write_text("".join(records))
    terms = (f"p{row}\tterm_{letters[row] < 'K'}\n" for row in range(120))
    (folder / "terms.tsv").write_text("Entry\tterm\n" + "".join(terms))
    data = {"files": "proteins.fasta", "annotations": "terms.tsv", "max_len": 12}
    return {"data": data, "model": {"embedding_size": 3, "filters": 4, "kernel_size": 3}}


def write_fields(folder):
    with h5py.File(folder / "fields.h5", "w") as file:
        file["fields"] = numbers(60, 2, 4, 6).astype(np.float32)
    data = {"files": "fields.h5", "roll": True, "noise_std": 0.1}
    return {"data": data, "model": {"filters": [3]}}


def write_embeddings(folder):
    lines = [f"e{head}\tr{tail % 3}\te{tail}\n" for head, tail in numbers(90, 2, below=17)]
    (folder / "train.tsv").write_text("".join(lines[:80]))
    (folder / "test.tsv").write_text("".join(lines[80:]))
    data = {"triples": "train.tsv", "held_out_triples": "test.tsv", "walks_per_entity": 6}
    return {"data": data, "model": {"size": 4}}


def write_multitask(folder):
    for task, name in enumerate("ab"):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.update(cloze(task, 60, bool(task)))
    tasks = [{"name": name, "files": f"{name}.h5"} for name in "ab"]
    return {"data": {"tasks": tasks}, "model": {"size": 4}}


def write_ensemble(folder):
    """The default model of the second release, for a config that names none."""
    config = write_events(folder)
    del config["model"]
    config["training"] = {"folds": 2, "checkpoint_every": 100}
    return config


def write_anomaly(folder):
    return {"kind": "fields", "data": write_fields(folder)["data"]}


def write_corpus(folder):
    lines = (" ".join(f"w{word}" for word in row) for row in numbers(300, 9, below=40))
    (folder / "text.txt").write_text("\n".join(lines))
    return {"kind": "embeddings", "data": {"sentences": "text.txt"}, "model": {"size": 4}}


def write_bag(folder):
    return {"kind": "multitask", "data": write_multitask(folder)["data"]}


OWN_MODEL = """import keras
import helper

class Scale(keras.layers.Layer):
    def call(self, x):
        return x * helper.SCALE

def build(inputs, outputs):
    layers = [Scale(), keras.layers.Dense(4, "tanh"), keras.layers.Dense(outputs[0])]
    return keras.Sequential([keras.Input(inputs), *layers])
"""


def write_study(folder):
    """No ids, files of one name, the user's model, collision data and each form of systematic."""
    names = ("sig.csv", "2017/tt.csv", "2018/tt.csv", "other/tt.csv", "data.csv")
    for index, name in enumerate(names):
        x, y, w = numbers(3, 200, first=1000 * index, below=100) / 100
        columns = np.column_stack([x + 0.4 * (index == 0), y, 0.5 + w])
        (folder / name).parent.mkdir(exist_ok=True)
        np.savetxt(folder / name, columns, "%.2f", ",", header="x,y,w", comments="")
    (folder / "my_model.py").write_text(OWN_MODEL)
    (folder / "helper.py").write_text("SCALE = 0.5\n")
    processes = [
        {"name": "sig", "files": "sig.csv", "xsec": 20, "selection": "y > 0.1"},
        {"name": "tt", "files": ["2017/tt.csv", "2018/tt.csv"], "xsec": 200},
        {"name": "data", "files": "data.csv", "role": "data"},
    ]
    systematics = {
        "lumi": 1.02,
        "scale": {"up": "nominal_weight * (1 + y / 10)"},
        "shift": {"up": {"x": "x * 1.05"}, "down": {"x": "x * 0.95"}},
    }
    return {
        "kind": "events",
        "data": {"processes": processes, "features": ["x", "y"], "weight": "w"},
        "model": "my_model:build",
        "training": TRAINING | {"folds": 2, "learning_rate": 0.02},
        "analysis": {"signal": "sig", "bins": 3, "systematics": systematics},
    }


KINDS = {
    "events": write_events,
    "proteins": write_proteins,
    "fields": write_fields,
    "embeddings": write_embeddings,
    "multitask": write_multitask,
}
NEWER = {
    "ensemble": write_ensemble,
    "anomaly": write_anomaly,
    "corpus": write_corpus,
    "bag": write_bag,
    "study": write_study,
}
PROJECTS = {FIRST: KINDS, SECOND: KINDS | NEWER}


def write_project(name, folder):
    config = {"kind": name, "training": TRAINING} | (KINDS | NEWER)[name](folder)
    (folder / "tfpipe.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def run(task, version, *arguments):
    return law(task, *CONFIG, "--version", version, *arguments)


def pack(release, name, folder):
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    files = [path for path in folder.rglob("*") if path.is_file()]
    times = {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in files}
    times.pop("times.json", None)
    (folder / "times.json").write_text(json.dumps(times))  # an archive rounds them
    with tarfile.open(RECORDS / release / f"{name}.tar.xz", "w:xz") as archive:
        archive.add(folder, ".")


def unpack(release, name):
    shutil.unpack_archive(RECORDS / release / f"{name}.tar.xz", filter="data")
    for path, time in json.loads(Path("times.json").read_text()).items():
        os.utime(path, ns=(time, time))
