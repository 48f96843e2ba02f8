"""Tasks of raw text, and scores among choices."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import yaml
from analyses import command, law, outputs
from kinds import write_config
from sklearn.metrics import f1_score
from untrained import trained

import tfpipe
from tfpipe import DataError
from tfpipe.multitask.items import TaskReader
from tfpipe.multitask.scoring import ChoiceScorer
from tfpipe.multitask.settings import TaskSettings
from tfpipe.multitask.wordpieces import train_tokenizer
from tfpipe.sources.paths import find_files

TOKENIZER = train_tokenizer(["a b c d e f so good very bad"], [])
WORDS = [*TOKENIZER.tokens, "__", ">>"]


def reader(max_len=12, **settings):
    task = {
        "name": "t",
        "files": "t.csv",
        "pattern": "{text} so ___ f",
        "answers": ["good", "very bad"],
    }
    return TaskReader(TaskSettings(**task | settings), 0, max_len, TOKENIZER)


def words(tokens):
    return " ".join(WORDS[token] for token in tokens if token)


def test_an_item_is_the_prompt_and_then_the_answer():
    (items,) = reader(8).from_memory(["A b", "a b c d e"])
    rows = items.rows(1)
    assert list(map(words, rows["text"])) == ["a b so __ f >> very", "c d e so __ f >> very"]
    assert list(map(words, rows["target"] * rows["loss_mask"])) == ["very bad"] * 2
    assert (rows["attention_mask"].tolist(), items.shortened) == ([5, 6], 1)


def test_a_users_text_is_never_a_pattern():
    (items,) = reader(40).from_memory(["{text} ___"])
    assert items.prompts[0].split() == ["{text}", "___", "so", "f"]


@pytest.mark.parametrize(
    ("answers", "labels"),
    [
        (["good", "bad"], "1,0"),
        (["good", "bad"], "Bad,good"),
        ({"false": "good", "true": "bad"}, "True,False"),
    ],
)
def test_labels_as_people_write_them(tmp_path, answers, labels):
    (path := tmp_path / "t.csv").write_text("text,label\n007,{}\nb,{}\n".format(*labels.split(",")))
    (items,) = reader(answers=answers).from_files(find_files(path))
    assert (items.fields["label"].tolist(), items.prompts[0][:3]) == ([1, 0], "007")
    path.write_text("text,label\na,7\n")
    with pytest.raises(DataError, match=r"t\.csv.*row 0 has the label '7'"):
        list(reader(answers=answers).from_files(find_files(path)))


def test_a_choice_scores_the_sum_of_its_tokens():
    (items,) = reader().from_memory(["a", "b c"])
    answers = np.sort([WORDS.index(word) for word in ("good", "very", "bad", "a")])
    inputs = {"text": (12,), "position_id": (2, 12), "attention_mask": ()}
    inputs = {name: keras.Input(shape, dtype="int32", name=name) for name, shape in inputs.items()}
    table = keras.layers.Embedding(len(WORDS), 4, "normal")
    unused = keras.ops.cast(
        inputs["position_id"][:, 0] + inputs["attention_mask"][:, None], "float32"
    )
    model = keras.Model(inputs, table(inputs["text"]) + 0 * unused[..., None])
    chances = np.exp(table.get_weights()[0])
    chances /= chances.sum(axis=1, keepdims=True)

    def after(one, other):
        return np.log(chances[WORDS.index(one), list(answers).index(WORDS.index(other))])

    expected = [after(">>", "good"), after(">>", "very") + after("very", "bad")]
    np.testing.assert_allclose(ChoiceScorer(model, answers, {})(items), [expected] * 2, rtol=1e-5)


USER_MODEL = """import keras
def build(inputs, outputs, description):
    table, pool = keras.layers.Embedding(description["tokens"], 16), keras.layers.GlobalMaxPool1D()
    return lambda tokens: keras.layers.Dense(*outputs)(pool(table(tokens)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, "mine:build"])
def test_from_text_to_answers(project, model):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=500)
    texts = [f"w{rng.integers(30)} {('rain', 'sunshine')[n]} w{rng.integers(30)}" for n in labels]
    labels[::10] = 1 - labels[::10]
    table = pd.DataFrame({"text": texts, "label": labels})
    table[:400].to_csv("train.csv", index=False)
    table[400:].to_json("test.jsonl", orient="records", lines=True)
    table.to_parquet("all.parquet")
    tasks = [
        {
            "name": "mood",
            "files": "train.csv",
            "valid_files": "test.jsonl",
            "answers": ["sad", "very glad"],
        },
        {"name": "wet", "files": "all.parquet", "answers": {0: "yes", 1: "no"}},
    ]
    data = {"tasks": [task | {"pattern": "{text}: ___"} for task in tasks], "max_len": 12}
    config = {
        "kind": "multitask",
        "data": data,
        "model": model,
        "training": {"learning_rate": 0.02},
    }
    (project / "tfpipe.yaml").write_text(yaml.safe_dump(config))
    (project / "mine.py").write_text(USER_MODEL)
    assert "1,000 texts" in command("check")
    law("Report")
    law("Predict", "--files", "test.jsonl", "--task", "mood")
    scores = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())["tasks"]
    mood, chosen = (
        scores["mood"]["among_choices"],
        pd.read_parquet(outputs("Predict") / "test.parquet").choice,
    )
    assert mood["model"]["accuracy"] == (chosen == labels[400:]).mean() > 0.86
    assert mood["model"]["macro_f1"] == pytest.approx(
        f1_score(labels[400:], chosen, average="macro")
    )
    assert (
        mood["majority"]["accuracy"] == (labels[400:] == np.bincount(labels[:400]).argmax()).mean()
    )
    found = tfpipe.load("v1").predict(["Rain again", "such sunshine"], task="wet")
    assert found.answer.tolist() == ["yes", "no"]


def test_a_choice_that_the_model_cannot_predict_gets_nulls(project):
    rows = [{"why": "wet", "a": "take coat", "b": "take hat", "label": n % 2} for n in range(30)]
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    task = {"name": "c", "files": "rows.csv", "pattern": "{why} so ___", "answers": ["{a}", "{b}"]}
    write_config("multitask", {"tasks": [task], "max_len": 16}, training={"epochs": 1})
    trained()
    new = {"why": ["wet"] * 3, "a": ["take hat", "take wet", "coat"], "b": ["coat", "hat", "hut"]}
    with pytest.warns(UserWarning, match="2 of 3 rows get no scores.*rows 1, 2, counted from 0"):
        found = tfpipe.load("v1").predict(new)
    assert found.isna().all(axis=1).tolist() == found.isna().any(axis=1).tolist() == [0, 1, 1]
