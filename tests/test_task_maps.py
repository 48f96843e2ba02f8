"""Raw tasks in a mixture, through a map and padding; and a pretrained encoder that they feed."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from analyses import ROOT
from batches import joined
from hypothesis import given, settings
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError
from tfpipe.multitask import MultiTaskDataset

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"


def test_raw_tasks_with_other_columns_mix():
    words = [{"text": "a bb", "mood": 1}, {"text": "a bb ccc dddd", "mood": 0}]
    pairs = {"left": np.array([7]), "right": np.array([8]), "task": np.array(["mine"])}
    ready = {"ids": np.array([[5, 6]]), "label": np.array([2.5]), "more": [[4]]}
    maps = {
        "words": lambda rows: {
            "ids": [[len(word) for word in text.split()] for text in rows["text"]],
            "label": rows["mood"],
        },
        "pairs": lambda rows: {"ids": rows["left"][:, None], "label": rows["right"]},
    }
    options = {"map": maps, "pad": {"ids": (3, -1), "more": 2}, "kind": "valid"}
    with pytest.warns(UserWarning, match="'words': pad cuts rows of 'ids' to 3, such as one of 4"):
        mixture = MultiTaskDataset(["words", "pairs", "ready"], [words, pairs, ready], 3, **options)
    assert {name: values.tolist() for name, values in joined(mixture).items()} == {
        "ids": [[1, 2, -1], [1, 2, 3], [7, -1, -1], [5, 6, -1]],
        "ids_mask": [[1, 1, 0], [1, 1, 1], [1, 0, 0], [1, 1, 0]],
        "more": [[0, 0], [0, 0], [0, 0], [4, 0]],
        "more_mask": [[0, 0], [0, 0], [0, 0], [1, 0]],
        "label": [1, 0, 8, 2.5],
        "task": [0, 0, 1, 2],
    }


def test_cloze_items_of_two_lengths_are_padded_along_their_length():
    def item(length):
        fields = {
            "text": np.ones(length, int),
            "target": [3, 4],
            "logit_mask": np.ones(length, int),
        }
        return [fields | {"position": np.ones((2, length), int), "mask": 1, "label": 1}]

    pad = dict.fromkeys(("text", "target", "loss_mask", "position_id"), 3)
    found = joined(MultiTaskDataset(["a", "b"], [item(1), item(3)], 2, pad=pad, kind="valid"))
    assert found["target"].tolist() == [[4, 0, 0], [4, 4, 4]]
    assert found["position_id"][0].tolist() == [[1, 0, 0]] * 2


def test_lists_that_are_empty_at_first_stay_whole_numbers():
    def late(rows):
        return {"t": [[x] if x > 80 else [] for x in rows["x"]]}

    found = joined(
        MultiTaskDataset(["a"], [{"x": np.arange(99)}], 9, map=late, pad={"t": 1}, kind="valid")
    )
    assert (found["t"].dtype, found["t"][-1, 0]) == (np.int64, 98)


def noisy(rows, rng):
    return {"x": rows["x"], "noise": rng.random(len(rows["x"]))}


def stream(sizes, steps, function=noisy, batch_size=12, **options):
    tasks = [{"x": np.arange(size)} for size in sizes]
    mixture = MultiTaskDataset(
        list("abc")[: len(sizes)], tasks, batch_size, map=function, **options
    )
    return joined(mixture.take(steps))


@settings(max_examples=8)
@given(st.lists(st.integers(1, 150), min_size=1, max_size=3), st.integers(0, 30))
def test_a_map_draws_from_the_position_alone(sizes, start):
    whole = stream(sizes, 40)
    plain = stream(sizes, 40, None)
    assert all((whole[name] == plain[name]).all() for name in plain)
    assert len(set(whole["noise"])) == 480  # so anew for each pass and task
    part = stream(sizes, 10, start_step=start, shard=(1, 3))["noise"].reshape(10, 4)
    np.testing.assert_array_equal(part, whole["noise"].reshape(40, 12)[start : start + 10, 4:8])


def test_the_seed_changes_the_draws_in_training_alone():
    for kind, are_equal in (("train", False), ("valid", True)):
        one, other = (stream([70], 6, kind=kind, seed=seed)["noise"][:70] for seed in (0, 1))
        assert (one == other).all() == are_equal


def changing(later):
    """A map that gives whole numbers for the first rows, and `later` for the others."""
    return lambda rows: {"x": rows["x"] if rows["x"].max() < 64 else later(rows["x"])}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": lambda rows: {"x": rows["x"][1:]}}, "'a': its map gave 63 rows of 'x' for 64"),
        ({"map": lambda rows: rows["x"]}, "must return a dict of columns"),
        ({"map": changing(lambda x: x / 2)}, "as float64, but at first as int64"),
        (
            {"map": changing(lambda x: [[1] * n for n in x])},
            "If its rows differ in length, pass pad",
        ),
        ({"map": {"a": lambda rows: {"y": rows["x"]}}}, "Give each task a map"),
        ({"map": {"c": dict}}, "map names 'c', which is no task"),
        ({"map": [dict]}, "one for each of a, b"),
        ({"pad": {"x": 3}}, "pad needs a column of lists"),
        ({"pad": {"y": 3}}, "no task has a column 'y'"),
        ({"pad": 3}, "pad must be a dict"),
    ],
)
def test_a_wrong_map_or_padding_is_named(options, message):
    with pytest.raises((ConfigError, DataError), match=message):
        list(MultiTaskDataset(["a", "b"], [{"x": np.arange(99)}] * 2, 8, kind="valid", **options))


def from_the_hub(model, name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(model, name)
    except OSError as error:
        pytest.skip(f"needs {model} from the Hugging Face hub: {error}")


@pytest.mark.slow
def test_the_examples_encoder_computes_what_the_published_onnx_file_does(monkeypatch):
    import keras
    import onnxruntime

    session = onnxruntime.InferenceSession(
        from_the_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )
    for name in ("config.json", "model.safetensors"):
        folder = os.path.dirname(from_the_hub(MINI_LM, name))
    monkeypatch.syspath_prepend(ROOT / "examples")
    from bert_encoder import BertEncoder

    tokens = np.array([[101, 2054, 1037, 2154, 102], [101, 2748, 102, 0, 0]])
    given = {"input_ids": tokens, "attention_mask": 1 * (tokens > 0), "token_type_ids": 0 * tokens}
    hidden = session.run(None, given)[0]
    inputs = [keras.Input((5,), dtype=dtype) for dtype in ("int64", "bool")]
    found = keras.Model(inputs, BertEncoder(folder, 1)(*inputs))([tokens, tokens > 0])
    np.testing.assert_allclose(found, [hidden[0].mean(0), hidden[1, :3].mean(0)], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "least"),
    [
        pytest.param(["--steps=60", "--trained-blocks=1"], (0.55, 0.4), marks=pytest.mark.slow),
        # What a frozen MiniLM with logistic regression has.
        pytest.param([], (0.717, 0.644), marks=pytest.mark.soak),
    ],
)
def test_a_pretrained_encoder_learns_from_the_mixture(public_data, options, least):
    from_the_hub(MINI_LM, "model.safetensors")
    command = [sys.executable, ROOT / "examples/pretrained_mixture.py", public_data / "text"]
    output = subprocess.check_output([*command, *options], text=True)
    emotion = json.loads(output.splitlines()[-1])["emotion"]
    assert emotion["accuracy"] > least[0]
    assert emotion["macro_f1"] > least[1]
