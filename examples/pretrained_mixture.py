"""Fine-tune a pretrained encoder on a mixture of three tasks, in a plain Keras `fit`.

    python examples/pretrained_mixture.py DIR [--model NAME_OR_FOLDER]

DIR holds `tweeteval/`. It needs the `text` extra, and `pip install safetensors`.

Data: TweetEval (Barbieri et al. 2020, cardiffnlp/tweeteval).
Model: all-MiniLM-L6-v2 of sentence-transformers, Apache-2.0.
"""

import argparse
import json
from pathlib import Path

import keras
import numpy as np
from bert_encoder import BertEncoder, model_file
from keras import layers, ops
from sklearn.metrics import f1_score
from tokenizers import Tokenizer

from tfpipe.multitask import MultiTaskDataset

# The number of classes of each task.
TASKS = {"emotion": 4, "irony": 2, "stance_climate": 3}
LENGTH = 40
BATCH_SIZE = 32


def read_task(folder: Path, split: str) -> dict[str, list]:
    tweets = (folder / f"{split}_text.txt").read_text("utf-8").removesuffix("\n").split("\n")
    labels = (folder / f"{split}_labels.txt").read_text().split()
    return {"tweet": tweets, "label": list(map(int, labels))}


def load_tokenizer(model: str) -> Tokenizer:
    """It cuts a long tweet and keeps its end token. The padding is left to the mixture."""
    definition = json.loads(model_file(model, "tokenizer.json").read_text("utf-8"))
    cutting = {"max_length": LENGTH, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    tokenizer = Tokenizer.from_str(
        json.dumps(definition | {"padding": None, "truncation": cutting})
    )
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1


def mixture(data: Path, model: str, split: str) -> MultiTaskDataset:
    """Raw tweets go in, and are tokenised as they are drawn."""
    tokenizer = load_tokenizer(model)

    def tokenise(rows: dict) -> dict:
        encodings = tokenizer.encode_batch(rows["tweet"].tolist())
        return {"tokens": [encoding.ids for encoding in encodings], "label": rows["label"]}

    return MultiTaskDataset(
        list(TASKS),
        [read_task(data / "tweeteval" / task, split) for task in TASKS],
        BATCH_SIZE,
        map=tokenise,
        pad={"tokens": LENGTH},
        kind="train" if split == "train" else "valid",
    )


def inputs_and_labels(batch: dict) -> tuple[dict, object]:
    return {name: batch[name] for name in ("tokens", "tokens_mask", "task")}, batch["label"]


def classifier(encoder: BertEncoder) -> keras.Model:
    """One encoder for all tasks, and a linear head for each, of which a row uses its own."""
    inputs = {
        "tokens": keras.Input((LENGTH,), dtype="int64", name="tokens"),
        "tokens_mask": keras.Input((LENGTH,), dtype="bool", name="tokens_mask"),
        "task": keras.Input((), dtype="int32", name="task"),
    }
    vectors = layers.Dropout(0.1)(encoder(inputs["tokens"], inputs["tokens_mask"]))
    most = max(TASKS.values())
    heads = layers.EinsumDense("bd,dtc->btc", (len(TASKS), most), bias_axes="tc")(vectors)
    is_a_class = np.arange(most) < np.array(list(TASKS.values()))[:, None]
    heads = ops.where(is_a_class, heads, -1e9)
    logits = ops.einsum("btc,bt->bc", heads, ops.one_hot(inputs["task"], len(TASKS)))
    return keras.Model(inputs, logits)


def scores(model: keras.Model, held_out: MultiTaskDataset) -> dict[str, dict[str, float]]:
    chosen = model.predict(held_out.map(inputs_and_labels), verbose=0).argmax(axis=1)
    labels = np.concatenate([batch["label"] for batch in held_out])
    tasks = np.concatenate([batch["task"] for batch in held_out])
    figures = {}
    for index, task in enumerate(TASKS):
        truth = labels[tasks == index]
        guess = chosen[tasks == index]
        macro_f1 = f1_score(truth, guess, average="macro")
        figures[task] = {"accuracy": float(np.mean(truth == guess)), "macro_f1": float(macro_f1)}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, metavar="DIR")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--trained-blocks", type=int, default=3)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0, help="of the heads and the dropout")
    options = parser.parse_args()

    keras.utils.set_random_seed(options.seed)
    model = classifier(BertEncoder(options.model, options.trained_blocks))
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, options.steps * 0.9, warmup_target=3e-4, warmup_steps=options.steps // 10
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(rate), loss)
    train = mixture(options.data, options.model, "train")
    # The held-out rows take no part in the training, and choose no epoch.
    model.fit(train.map(inputs_and_labels), steps_per_epoch=options.steps, shuffle=False, verbose=2)
    print(json.dumps(scores(model, mixture(options.data, options.model, "val"))))


if __name__ == "__main__":
    main()
