"""The bytes that one worker decodes in a pass over a compressed file, by way of sharding."""

import tempfile
from pathlib import Path

import h5py
import numpy as np

import tfpipe
from tfpipe.base.arrays import Columns

ROWS = 1_000_003
WIDTH = 16
CHUNK = 4096
BATCH = 4096


def decoded_bytes(path: Path, sharding: str, workers: int) -> float:
    """The most bytes that any worker decodes. A chunk counts whole."""
    most = 0
    for index in range(workers):
        source = tfpipe.open_source(path, engine="h5py")
        chunks: list[int] = []

        def counted(start: int, stop: int, read=source.read, chunks=chunks) -> Columns:  # type: ignore[no-untyped-def]
            chunks.append(-(-stop // CHUNK) - start // CHUNK)
            return read(start, stop)

        source.read = counted  # type: ignore[method-assign]
        train = tfpipe.to_dataset(source, BATCH, shard=(index, workers), sharding=sharding)
        for _ in train.take(train.steps_per_epoch):
            pass
        most = max(most, sum(chunks))
    return most * CHUNK * WIDTH * 4


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := Path(folder, "rows.h5"), "w") as file:
            values = np.random.default_rng(0).random((ROWS, WIDTH), np.float32)
            file.create_dataset("x", data=values, chunks=(CHUNK, WIDTH), compression="gzip")
        for sharding in ("batches", "parts"):
            figures = (f"{n}: {decoded_bytes(path, sharding, n) / 1e6:.1f} MB" for n in (1, 2, 4))
            print(f"{sharding}, by workers: {', '.join(figures)}")
