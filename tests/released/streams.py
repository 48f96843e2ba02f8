"""The stream of every dataset and option. As a script, it prints their digests on one device."""

import hashlib
import json
import sys
import warnings
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf
import yaml
from analyses import preprocessed

from tfpipe import Jagged, MultiDataset, open_source, to_dataset
from tfpipe.embeddings import (
    CBOWDataset,
    SkipGramDataset,
    cbow_table,
    from_parquet,
    random_walks,
    read_triples,
    skipgram_table,
)
from tfpipe.fields import FieldDataset
from tfpipe.multitask import MultiTaskDataset
from tfpipe.proteins import ProteinDataset

BATCHES = 40
WINDOWED = {"memory_budget": 2**22}


def numbers(*shape, first=0, below=9973):
    """Scattered whole numbers that no library's random generator decides."""
    index = first + np.arange(np.prod(shape), dtype=np.int64)
    return ((index * index * 31 + index * 7919) % 1_000_003 % below).reshape(shape)


def process(index, rows, width=3, dtype=np.float32):
    features = numbers(rows, width, first=index).astype(dtype)
    features[:, 0] = np.arange(rows)
    return {
        "features": features,
        "target": np.eye(3, dtype=np.float32)[np.full(rows, index)],
        "train_weights": (1 + numbers(rows, below=7)).astype(np.float32),
    }


def cloze(task, rows, multi_token):
    each = (3,) if multi_token else ()
    return {
        "text": numbers(rows, *each, 6, first=task, below=30),
        "target": numbers(rows, 3, *(6,) * multi_token, first=task + 5, below=9),
        "logit_mask": numbers(rows, *each, 6, first=9, below=2),
        "position": numbers(rows, *each, 2, 6, below=6),
        "mask": numbers(rows, *each, below=6),
        "label": numbers(rows, first=task, below=3),
    }


def write_inputs(folder):
    for index, rows in enumerate((50_000, 9_000, 700)):
        table = process(index, rows, 64)
        with h5py.File(folder / f"mapped_{index}.h5", "w") as file:
            file.update(table)
        with h5py.File(folder / f"chunked_{index}.h5", "w") as file:
            for name, values in table.items():
                chunks = (500, *values.shape[1:])
                file.create_dataset(name, data=values, chunks=chunks, compression=1)
        with h5py.File(folder / f"events_{index}.h5", "w") as file:
            file["x"], file["w"] = table["features"], table["train_weights"] - 2.5
            file["event"] = numbers(rows, first=index, below=10**6)
    narrow = {f"x{index}": numbers(200_000, first=index) for index in range(6)}
    pq.write_table(pa.table(narrow), folder / "narrow.parquet", 5_000)
    pairs = {"center": numbers(500), "context": numbers(500, first=3)}
    pq.write_table(pa.table(pairs), folder / "pairs.parquet")
    with h5py.File(folder / "proteins.h5", "w") as file:
        letters = "".join("ACDEFGHIKLMNPQRSTVWY"[at] for at in numbers(200, below=20))
        sequences = [letters[row : 2 * row + 5] for row in range(60)]
        file.create_dataset("seqs", data=sequences, dtype=h5py.string_dtype())
        labels = np.fromiter((np.arange(row % 4) * 2 for row in range(60)), object)
        file.create_dataset("kws", data=labels, dtype=h5py.vlen_dtype("i8"))
    with h5py.File(folder / "fields.h5", "w") as file:
        file["fields"] = numbers(30, 2, 6, 8).astype(np.float32)
    lines = (f"e{head}\tr{tail % 3}\te{tail}\n" for head, tail in numbers(80, 2, below=17))
    (folder / "triples.tsv").write_text("".join(lines))


def mixed(data, batch_size=64, **options):
    options = {"weights": {"a": 5, "b": 2, "c": 1}, "shuffle": True, "seed": 7} | options
    return MultiDataset(dict(zip("abc", data, strict=True)), batch_size, **options)


def process_cases(folder):
    plain = [process(index, rows) for index, rows in enumerate((900, 130, 5))]
    wider = [process(0, 900), process(1, 130, dtype=np.float64), process(2, 5, dtype=np.int16)]
    nested = [
        table
        | {
            "features": {
                "flat": np.asfortranarray(table["features"]),
                "lists": Jagged.from_lengths(numbers(lengths.sum()), lengths),
                "text": lengths.astype(str),
            }
        }
        for table in plain
        for lengths in [numbers(len(table["target"]), below=4)]
    ]
    mapped, chunked = (
        [open_source(folder / f"{storage}_{index}.h5") for index in range(3)]
        for storage in ("mapped", "chunked")
    )
    several = [open_source(folder / "mapped_*.h5"), chunked[1], process(2, 50, 64)]
    layouts = {
        "default": {},
        "grouped": {"interleave": False},
        "interleaved": {"interleave": True},
        "exact shares": {"exact_shares": True, "weights": {"a": 0.71, "b": 0.283, "c": 0.007}},
        "shard": {"shard": (1, 3)},
        "grouped shard": {"shard": (1, 2), "interleave": False},
        "exact shard": {"shard": (2, 3), "exact_shares": True},
        "late": {"start_step": 10**9, "exact_shares": True},
        "unshuffled": {"shuffle": False, "interleave": True},
        "valid": {"kind": "valid"},
        "valid shard": {"kind": "valid", "shard": (1, 2)},
    }
    for layout, options in layouts.items():
        for name, data in {"arrays": plain, "widened": wider, "nested": nested}.items():
            yield f"processes, {name}, {layout}", partial(mixed, data, **options)
        for name, data in {"maps": mapped, "windows": chunked, "several": several}.items():
            yield f"processes, {name}, {layout}", partial(mixed, data, 2048, **WINDOWED, **options)
    yield "processes, decoded whole", partial(mixed, chunked, 2048, interleave=True)


def table_cases(folder):
    sources = {
        "map": folder / "mapped_0.h5",
        "maps": folder / "mapped_*.h5",
        "chunks": folder / "chunked_0.h5",
        "row groups": folder / "narrow.parquet",
    }
    layouts = {
        "whole": {},
        "windows": WINDOWED,
        "windows, shard": WINDOWED | {"shard": (1, 2), "start_step": 1000},
        "windows, valid": WINDOWED | {"kind": "valid"},
    }
    for name, source in sources.items():
        for layout, options in layouts.items():
            yield f"table, {name}, {layout}", partial(to_dataset, source, 6000, seed=3, **options)


def task_cases(_):
    mixtures = {
        "single-token": [cloze(0, 300, False), cloze(1, 40, False), cloze(2, 7, False)],
        "both answers": [cloze(0, 300, False), cloze(1, 40, True), cloze(2, 7, True)],
        "plain": [process(index, rows) for index, rows in enumerate((300, 40, 7))],
    }
    layouts = {
        "temperature": {},
        "concatenated": {"reweight": False},
        "unimax": {"unimax": (200, 3)},
        "weights, shard": {"weights": [1, 2, 3], "shard": (1, 2), "start_step": 77},
        "valid": {"kind": "valid"},
    }
    for name, tasks in mixtures.items():
        for layout, options in layouts.items():
            dataset = partial(MultiTaskDataset, list("abc"), tasks, 32, seed=5, **options)
            yield f"tasks, {name}, {layout}", dataset


def field_dataset(folder, **options):
    statistics = {"mean": [8.0, 16.0], "std": [1024.0, 2048.0]}
    return FieldDataset(folder / "fields.h5", 4, n_history=1, seed=2, **statistics, **options)


def other_cases(folder):
    proteins = partial(ProteinDataset, folder / "proteins.h5", 8, max_len=12, num_annotations=6)
    yield "proteins, crops", partial(proteins, seed=4, metadata=True)
    yield "proteins, shard", partial(proteins, seed=4, shard=(1, 2), padding="dash")
    yield "proteins, valid", partial(proteins, kind="valid")
    yield "fields", partial(field_dataset, folder)
    yield "fields, crops", partial(field_dataset, folder, crop=(3, 4), random_crop=True)
    yield "fields, rolls, shard", partial(field_dataset, folder, roll=True, shard=(1, 2))
    walks = random_walks(read_triples(folder / "triples.tsv"), 5, 3, seed=6)
    thinned = {"sample": 0.02, "dynamic": True, "seed": 8}
    pairs, windows = skipgram_table(walks, 3, **thinned), cbow_table(walks, 3, **thinned)
    yield "skip-gram", partial(SkipGramDataset, *pairs[:2], 32, distance=pairs.distance, seed=1)
    yield "cbow", partial(CBOWDataset, windows.context, windows.center, 32, shard=(0, 2))
    yield "pairs of a worker", partial(from_parquet, folder / "pairs.parquet", 32, shard=(1, 2))


def fold_dataset(folder, kind, data, training):
    """The batches that `TrainModel` takes in the second fold."""
    processes = [
        {"name": "a", "files": ["events_0.h5", "events_2.h5"]},
        {"name": "b", "files": "events_1.h5", "share": 0.3},
        {"name": "c", "files": "events_2.h5"},
    ]
    data = {"processes": processes, "features": ["x"], "weight": "w", **data}
    training = {"batch_size": 1000, "seed": 11, **training}
    config = {"data": data, "model": {"layers": [64, 64]}, "training": training}  # its default
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    version = preprocessed(folder / "config.yaml")
    job = version.recipe.job(version.prepared(), min(1, version.recipe.folds - 1))
    return job.training_data(30) if kind == "train" else job.validation_data()


def fold_cases(folder):
    configs = {
        "ids": ({"event_id": "event"}, {}),
        "no ids, one fold": ({"negative_weights": "handle"}, {"folds": 1}),
        "windows": ({"selection": "x[1] > 2000"}, {"memory_budget": "5MB"}),
    }
    for name, config in configs.items():
        for kind in ("train", "valid"):
            yield f"fold, {name}, {kind}", partial(fold_dataset, folder, kind, *config)


def cases_of_the_second_release(folder):
    for name in ("mapped_0.h5", "chunked_0.h5"):
        options = WINDOWED | {"seed": 3, "shard": (1, 3), "sharding": "parts", "start_step": 9}
        yield f"table, {name}, own part", partial(to_dataset, folder / name, 6000, **options)
    proteins = partial(ProteinDataset, folder / "proteins.h5", 8, max_len=40, num_annotations=6)
    yield "proteins, buckets", partial(proteins, seed=4, buckets=3)
    signals = [
        {"name": f"m{mass}", "class": "s", "files": "events_2.h5", "define": {"mass": mass}}
        for mass in (300, 500)
    ]
    processes = [*signals, {"name": "b", "files": "events_1.h5"}]
    configs = {
        "parameters": ({"processes": processes, "parameters": "mass"}, {}),
        "modulo": ({"event_id": "event"}, {"fold_rule": "modulo"}),
    }
    for name, config in configs.items():
        yield f"fold, {name}, train", partial(fold_dataset, folder, "train", *config)


def digest(dataset):
    found = hashlib.sha256()
    for batch in dataset.take(BATCHES):
        for tensor in tf.nest.flatten(batch, expand_composites=True):
            values = tensor.numpy()
            found.update(f"{values.dtype} {values.shape}".encode())
            found.update(b"\0".join(values) if values.dtype.hasobject else values.tobytes())
    return found.hexdigest()[:16]


def measure(folder):
    """The digest of each stream, and some noise, whose last bits depend on the processor."""
    write_inputs(folder)
    groups = [process_cases, table_cases, task_cases, other_cases, fold_cases]
    groups.append(cases_of_the_second_release)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*too large to mix")
        digests = {name: digest(make()) for cases in groups for name, make in cases(folder)}
    noisy, plain = (
        next(iter(field_dataset(folder, noise_std=std, start_step=5)))[0] for std in (0.5, 0)
    )
    return {"digests": digests, "noise": np.ravel(noisy - plain)[::37].tolist()}


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]))))
