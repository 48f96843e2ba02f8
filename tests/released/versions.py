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

from released import RECORDS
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


WRITERS = {
    "events": write_events,
    "proteins": write_proteins,
    "fields": write_fields,
    "embeddings": write_embeddings,
    "multitask": write_multitask,
}


def write_project(kind, folder):
    config = {"kind": kind, "training": TRAINING} | WRITERS[kind](folder)
    (folder / "tfpipe.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def run(task, version):
    return law(task, *CONFIG, "--version", version)


def pack(kind, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    times = {str(path.relative_to(folder)): path.stat().st_mtime_ns for path in files}
    (folder / "times.json").write_text(json.dumps(times))  # an archive rounds them
    with tarfile.open(RECORDS / f"{kind}.tar.xz", "w:xz") as archive:
        archive.add(folder, ".")


def unpack(kind):
    shutil.unpack_archive(RECORDS / f"{kind}.tar.xz", filter="data")
    for name, time in json.loads(Path("times.json").read_text()).items():
        os.utime(name, ns=(time, time))
