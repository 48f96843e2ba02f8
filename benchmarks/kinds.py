"""The loaders for proteins, fields, embeddings and mixtures, against their PyTorch counterparts."""

import itertools
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.harness import Contender, Scenario, expect, free_indices, synthetic_rows
from tfpipe.embeddings import SkipGramDataset
from tfpipe.fields import FieldDataset
from tfpipe.multitask import MultiTaskDataset
from tfpipe.proteins import ProteinDataset
from tfpipe.proteins.files import open_proteins
from tfpipe.proteins.packed import write_packed

LABELS = 7533
LETTERS = "LAGVSERTIDPKQNFYMHWC"


class Items(Dataset):
    def __init__(self, count: int, get: Any) -> None:
        self._count = count
        self._get = get

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        return self._get(index)


def _loader(count: int, get: Any, batch_size: int, workers: int = 2) -> Iterator[Any]:
    loader = DataLoader(
        Items(count, get),
        batch_size,
        True,
        num_workers=workers,
        drop_last=True,
        persistent_workers=workers > 0,
    )
    return itertools.chain.from_iterable(itertools.repeat(loader))


def proteins(folder: Path, scale: int) -> Iterator[Scenario]:
    rng = np.random.default_rng(0)
    rows = 500_000 * scale
    flat = folder / "flat.h5"
    packed = folder / "packed.h5"
    residues = "".join(rng.choice(list(LETTERS), 100_000))
    lengths = rng.lognormal(5.7, 0.6, 50_000).astype(int)
    sequences = np.array([residues[at : at + length] for at, length in enumerate(lengths)], object)
    labels = np.fromiter(
        (rng.integers(LABELS, size=1 + n % 15) for n in lengths), h5py.vlen_dtype("i8")
    )
    with h5py.File(flat, "w") as file:
        file.create_dataset("seqs", data=np.resize(sequences, rows), dtype=h5py.string_dtype())
        file.create_dataset("kws", data=np.resize(labels, rows), dtype=h5py.vlen_dtype("i8"))
    write_packed((block for _, block in open_proteins([flat], LABELS).scan()), packed, None)
    table = bytes(LETTERS.find(chr(byte)) + 4 for byte in range(256))

    def encode(file: Any, row: int) -> Any:
        sequence = file["seqs"][row]
        tokens = np.ones(514, np.int32)
        hot = np.zeros(LABELS, np.float32)
        start = np.random.randint(max(len(sequence) - 512, 0) + 1)
        ids = [0, *sequence[start : start + 512].translate(table), 2]
        tokens[: len(ids)] = ids
        hot[file["kws"][row]] = 1
        return tokens, hot

    def opening(row: int) -> Any:
        with h5py.File(flat) as file:
            return encode(file, row)

    def kept_open() -> Iterator[Any]:
        datasets = cache(lambda: dict(h5py.File(flat)))  # opened in each worker
        return _loader(rows, lambda row: encode(datasets(), row), 256)

    def check(batch: Any) -> None:
        assert ((expect(batch[0], (256, 514), np.int32) == 2).sum(axis=1) == 1).all()
        assert expect(batch[1], (256, LABELS), np.float32).any(axis=1).all()

    contenders = [
        Contender("tfpipe", "packed file", partial(ProteinDataset, packed, 256)),
        Contender("tfpipe", "flat file", partial(ProteinDataset, flat, 256)),
        Contender("usual", "DataLoader, opening per item", partial(_loader, rows, opening, 256)),
        Contender("peer", "DataLoader, file kept open", kept_open),
        Contender(
            "limit",
            "filling the label matrix",
            lambda: (np.full((256, LABELS), 0, "f4") for _ in itertools.count()),
        ),
    ]
    yield Scenario("Proteins, 0.5M, batch 256", 256, contenders, check, seconds=3)


def fields(folder: Path, scale: int) -> Iterator[Scenario]:
    frames = 40
    shape = (69, 121, 240)
    channels = list(range(69))
    values = synthetic_rows(frames * 69 * 121, 240).reshape(frames, *shape)
    for year in range(2 * scale):
        with h5py.File(folder / f"{year}.h5", "w") as file:
            file["fields"] = values
            offset = file["fields"].id.get_offset()
    mean = np.full((1, 69, 1, 1), 5.0)
    std = np.full((1, 69, 1, 1), 2.0)
    files = cache(lambda year: h5py.File(folder / f"{year}.h5")["fields"])
    count = 2 * scale * (frames - 1)

    def sample(index: int) -> Any:
        year, frame = divmod(index, frames - 1)
        pair = (files(year)[at : at + 1, channels, :120, :240] for at in (frame, frame + 1))
        return tuple(
            ((np.nan_to_num(frames_read) - mean) / std).astype(np.float32) for frames_read in pair
        )

    def copies() -> Iterator[Any]:
        maps = [np.memmap(path, "f4", "r", offset, (frames, *shape)) for path in folder.iterdir()]
        out = np.empty((2, 69, 120, 240), np.float32)
        for rows in free_indices(count, 2)():
            for year, frame in (divmod(index, frames - 1) for index in rows):
                out[...] = maps[year][frame : frame + 2, :, :120]
            yield out

    def check(batch: Any) -> None:
        for windows in batch:
            assert abs(expect(windows, (2, 1, 69, 120, 240), np.float32).mean() + 2.5) < 0.01

    contenders = [
        Contender(
            "tfpipe",
            "FieldDataset",
            partial(FieldDataset, folder, 2, crop=(120, 240), mean=mean, std=std),
        ),
        Contender("usual", "h5py per sample", partial(_loader, count, sample, 2, 0)),
        Contender("peer", "a two-worker DataLoader", partial(_loader, count, sample, 2)),
        Contender("limit", "copying from a memory map", copies),
    ]
    yield Scenario("Fields (69, 121, 240), batch 2", 2, contenders, check)


def embeddings(folder: Path, scale: int) -> Iterator[Scenario]:
    rows = 20 * 10**6 * scale
    size = 2**16
    center = np.random.default_rng(0).integers(10**6, size=rows, dtype=np.int32)
    context = center + 1
    tables = (torch.from_numpy(center), torch.from_numpy(context))
    indices = free_indices(rows, size)

    def rows_of(batch: Any) -> Any:
        batch = torch.as_tensor(batch)
        return tuple(table[batch] for table in tables)

    def check(batch: Any) -> None:
        assert (expect(batch[0], (size,), np.int32) + 1 == np.asarray(batch[1])).all()
        assert not np.array_equal(batch[0], center[:size])

    contenders = [
        Contender("tfpipe", "SkipGramDataset", partial(SkipGramDataset, center, context, size)),
        Contender(
            "usual",
            "DataLoader over indices",
            partial(DataLoader, range(rows), size, True, collate_fn=rows_of),
        ),
        Contender(
            "peer",
            "torch.randperm and slicing",
            lambda: map(rows_of, torch.randperm(rows).split(size)),
        ),
        Contender(
            "limit",
            "np.take",
            lambda: ((center.take(picked), context.take(picked)) for picked in indices()),
        ),
    ]
    yield Scenario(
        "Skip-gram, 20M pairs, batch 65,536", size, contenders, check, whole_pass=rows // size
    )


def mixture(folder: Path, scale: int) -> Iterator[Scenario]:
    sizes = np.array([400, 2500, 9000, 100_000, 390_000]) * scale
    shapes = {
        "text": (128,),
        "target": (2,),
        "logit_mask": (128,),
        "position": (2, 128),
        "mask": (),
        "label": (),
    }
    tasks = [
        {name: np.ones((size, *shape), np.int32) for name, shape in shapes.items()}
        for size in sizes
    ]
    weights = np.minimum(sizes, 200_000) ** 0.8 / (np.minimum(sizes, 200_000) ** 0.8).sum()

    def item(index: int) -> Any:
        rng = np.random.RandomState(index)
        task = rng.choice(len(tasks), p=weights)
        row = rng.choice(sizes[task])
        fields = {name: values[row] for name, values in tasks[task].items()}
        target = np.repeat(fields["target"][fields["label"]], 128)
        return {
            "text": fields["text"],
            "target": target,
            "loss_mask": fields["logit_mask"],
            "position_id": fields["position"],
            "attention_mask": fields["mask"],
            "task": task,
        }

    def check(batch: Any) -> None:
        expect(batch["target"], (256, 128), np.int32)
        expect(batch["position_id"], (256, 2, 128), np.int32)
        assert abs((np.asarray(batch["task"]) == 4).mean() - weights[4]) < 0.15

    indices = free_indices(sizes[-1], 256)
    contenders = [
        Contender(
            "tfpipe", "MultiTaskDataset", partial(MultiTaskDataset, list("abcde"), tasks, 256)
        ),
        Contender("usual", "a RandomState per item", partial(_loader, sizes.sum(), item, 256, 0)),
        Contender("peer", "a two-worker DataLoader", partial(_loader, sizes.sum(), item, 256)),
        Contender(
            "limit",
            "np.take from one task",
            lambda: ([column.take(rows, 0) for column in tasks[-1].values()] for rows in indices()),
        ),
    ]
    yield Scenario("Five cloze tasks, batch 256", 256, contenders, check)
