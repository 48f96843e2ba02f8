"""Encode TweetEval and FewGLUE as cloze items for text_mixture.yaml, with a word-level vocabulary.

An item is a prompt with a blank, then a start token and the answer, as in GLM. Prompts that are too
long lose their first words.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

LENGTH = 64
PAD, UNKNOWN, BLANK, START = range(4)


class Item(NamedTuple):
    prompt: list[str]
    choices: list[list[str]]
    label: int


def words(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())


def lines(path: Path) -> list[str]:
    return path.read_text("utf-8").rstrip("\n").split("\n")


def read_tasks(folder: Path) -> dict[str, list[Item]]:
    tasks = {}
    for task in sorted((folder / "tweeteval").iterdir()):
        choices = [[line.split()[1]] for line in lines(task / "mapping.txt")]
        for split in ("train", "val"):
            rows = zip(
                lines(task / f"{split}_text.txt"), lines(task / f"{split}_labels.txt"), strict=True
            )
            tasks[f"{task.name}_{split}"] = [
                Item([*words(text), task.name], choices, int(label)) for text, label in rows
            ]
    tasks["rte_train"] = [
        Item(
            [*words(f"{row['premise']} ? {row['hypothesis']}"), "rte"],
            [["yes"], ["no"]],
            int(row["label"] != "entailment"),
        )
        for row in map(json.loads, lines(folder / "fewglue/RTE/train.jsonl"))
    ]
    tasks["copa_train"] = [
        Item(
            words(f"{row['premise']} {row['question']}"),
            [words(row["choice1"]), words(row["choice2"])],
            row["label"],
        )
        for row in map(json.loads, lines(folder / "fewglue/COPA/train.jsonl"))
    ]
    return tasks


def encode_choice(prompt: list[int], answer: list[int]) -> dict[str, np.ndarray]:
    prompt = [*prompt[-(LENGTH - len(answer) - 1) :], BLANK]
    prefix = len(prompt)
    place = np.arange(LENGTH)
    in_answer = (place >= prefix) & (place < prefix + len(answer))
    text = np.full(LENGTH, PAD)
    target = np.full(LENGTH, PAD)
    text[:prefix] = prompt
    text[in_answer] = [START, *answer[:-1]]
    target[in_answer] = answer
    position = [np.minimum(place, prefix - 1), (place - prefix + 1) * in_answer]
    return {
        "text": text,
        "target": target,
        "logit_mask": in_answer,
        "position": np.array(position),
        "mask": np.array(prefix),
    }


def encode(item: Item, numbers: dict[str, int], multi_token: bool) -> dict[str, np.ndarray]:
    prompt, *answers = (
        [numbers.get(word, UNKNOWN) for word in own] for own in (item.prompt, *item.choices)
    )
    choices = [encode_choice(prompt, answer) for answer in answers]
    if multi_token:
        fields = {field: np.stack([choice[field] for choice in choices]) for field in choices[0]}
    else:
        fields = choices[0] | {"target": np.array([answer[0] for answer in answers])}
    return fields | {"label": np.array(item.label)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="the folder with tweeteval/ and fewglue/")
    parser.add_argument("target", type=Path, help="the folder to write HDF5 files into")
    options = parser.parse_args()

    tasks = read_tasks(options.source)
    training = [item for name, items in tasks.items() if name.endswith("_train") for item in items]
    counts = Counter(word for item in training for word in item.prompt)
    known = {word for word, count in counts.items() if count >= 3}
    known |= {word for item in training for choice in item.choices for word in choice}
    numbers = {word: number for number, word in enumerate(sorted(known), START + 1)}
    options.target.mkdir(parents=True, exist_ok=True)
    for name, items in tasks.items():
        rows = [encode(item, numbers, multi_token=name.startswith("copa")) for item in items]
        with h5py.File(options.target / f"{name}.h5", "w") as file:
            file.update(
                {field: np.array([row[field] for row in rows], np.int32) for field in rows[0]}
            )
        print(f"{name}: {len(rows)} items")


if __name__ == "__main__":
    main()
