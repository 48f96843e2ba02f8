"""The job of `benchmarks.command` as a physicist would write it: `tf.data` per process, and `fit`.

Usage: python by_hand.py CONFIG OUTPUT_FOLDER
"""

import json
import sys
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf


def read(path: Path, features: list[str]) -> tuple[Any, Any, Any]:
    with h5py.File(path) as file:
        inputs = np.column_stack([file[name][()] for name in features])
        return inputs, file["weight"][()], file["event"][()]


def build(mean: Any, variance: Any, classes: int) -> Any:
    model = keras.Sequential([keras.Input(mean.shape)])
    model.add(keras.layers.Normalization(mean=mean, variance=variance))
    for _ in range(2):
        model.add(keras.layers.Dense(64, use_bias=False))
        model.add(keras.layers.BatchNormalization(momentum=0.9))
        model.add(keras.layers.Activation("elu"))
        model.add(keras.layers.Dropout(0.1))
    model.add(keras.layers.Dense(classes))
    model.compile("adam", keras.losses.CategoricalCrossentropy(from_logits=True))
    return model


def join(*parts: Any) -> Any:
    return tuple(tf.concat(column, 0) for column in zip(*parts, strict=True))


def train_fold(processes: list[Any], fold: int, training: dict[str, int], folder: Path) -> None:
    batch_size = training["batch_size"]
    classes = len(processes)
    train = []
    valid = []
    for index, (inputs, weight, event) in enumerate(processes):
        seen = event % training["folds"] != fold
        aside = event // training["folds"] % 5 == 0
        for split, rows in ((train, seen & ~aside), (valid, seen & aside)):
            target = np.eye(classes, dtype=np.float32)[np.full(rows.sum(), index)]
            split.append((inputs[rows], target, weight[rows] / weight[rows].mean()))
    streams = tuple(
        tf.data.Dataset.from_tensor_slices(part)
        .shuffle(len(part[0]))
        .repeat()
        .batch(batch_size // classes)
        for part in train
    )
    batches = tf.data.Dataset.zip(streams).map(join).prefetch(tf.data.AUTOTUNE)
    seen = np.concatenate([part[0] for part in train])
    model = build(seen.mean(axis=0, dtype=float), seen.var(axis=0, dtype=float), classes)
    history = model.fit(
        batches,
        epochs=training["epochs"],
        steps_per_epoch=-(-len(seen) // batch_size),
        validation_data=tuple(map(np.concatenate, zip(*valid, strict=True))),
        validation_batch_size=batch_size,
        shuffle=False,
        verbose=0,
    )
    folder.mkdir(parents=True)
    model.save(folder / "model.keras")
    (folder / "history.json").write_text(json.dumps(history.history))


def main(path: Path, output: Path) -> None:
    config = json.loads(path.read_text())
    data = config["data"]
    training = config["training"]
    processes = [
        read(path.parent / process["files"], data["features"]) for process in data["processes"]
    ]
    for fold in range(training["folds"]):
        train_fold(processes, fold, training, output / f"fold_{fold}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
