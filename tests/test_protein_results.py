"""Buckets, tokenizers, unlabelled sequences, and CAFA's measure."""

import json
from itertools import combinations

import keras
import numpy as np
import pandas as pd
import pytest
import tokenizers
from analyses import law, outputs
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tfpipe.proteins import ProteinDataset
from tfpipe.proteins.buckets import best_edges

LETTERS = "LAGVSERTIDPKQNFYMHWC"
PIECES = ["[PAD]", *LETTERS, "AA", "AAAA", "MK"]
SUBWORDS = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {
            "max_length": 2,
            "stride": 0,
            "strategy": "LongestFirst",
            "direction": "Right",
        },
        "model": {
            "type": "BPE",
            "vocab": {piece: number for number, piece in enumerate(PIECES)},
            "merges": ["A A", "AA AA", "M K"],
        },
    }
)


def test_sequences_without_labels_give_tokens_alone(tmp_path):
    (tmp_path / "new.fasta").write_text(">one\nMK\nT\n>two\nla\n")
    for data in (tmp_path / "new.fasta", ["MKT", "LA"]):
        (tokens,) = ProteinDataset(data, 2, max_len=4, kind="valid")
        assert tokens.numpy().tolist() == [[0, 20, 15, 11, 2, 1], [0, 4, 5, 2, 1, 1]]


def test_a_subword_tokenizer_loses_no_residue():
    sequences, tokenizer = ["AAAAMK", "WCWCWC", "L"], tokenizers.Tokenizer.from_str(SUBWORDS)
    (tokens,) = ProteinDataset(sequences, 3, max_len=6, tokenizer=tokenizer, kind="valid")
    assert ["".join(PIECES[n] for n in row if n) for row in tokens.numpy()] == sequences
    assert np.count_nonzero(tokens[0]) == 2


@given(st.lists(st.integers(1, 30), min_size=1, max_size=9), st.integers(1, 4))
def test_no_other_edges_pad_less(lengths, count):
    def cells(edges):
        return sum(min(edge for edge in edges if edge >= length) for length in lengths)

    others = ((*some, max(lengths)) for n in range(count) for some in combinations(set(lengths), n))
    edges = best_edges(np.array(lengths), count)
    assert len(edges) <= count
    assert cells(edges) == min(map(cells, others))


@pytest.mark.parametrize(("count", "size"), [(203, 8), (5, 8), (64, 4)])
def test_buckets_keep_passes_resume_and_shards(count, size):
    lengths = np.random.default_rng(0).integers(1, 60, count)

    def batches(steps, **options):
        sequences = ["M" * length for length in lengths]
        data = ProteinDataset(sequences, size, max_len=50, buckets=4, metadata=True, **options)
        return list(data.take(steps).as_numpy_iterator())

    whole = batches(-(-2 * count // size))
    rows = np.concatenate([batch["row"] for batch in whole])
    assert sorted(rows[:count]) == sorted(rows[count : 2 * count]) == list(range(count))
    assert len({batch["tokens"].shape for batch in whole}) <= 4
    for batch in (*whole, *batches(99, kind="valid")):
        kept = np.minimum(lengths[batch["row"]], 50)
        np.testing.assert_array_equal((batch["tokens"] != 1).sum(axis=1), kept + 2)
    halves = [batches(1, start_step=1, shard=(index, 2))[0]["tokens"] for index in (0, 1)]
    np.testing.assert_array_equal(np.concatenate(halves), whole[1]["tokens"])


def test_buckets_pad_yeast_by_less_than_15_percent(public_data):
    sequences = pd.read_csv(public_data / "yeast/uniprot.tsv", sep="\t").Sequence.tolist()
    data = ProteinDataset(sequences, 64, max_len=1024, buckets=8)
    tokens = np.concatenate(
        [batch.numpy().ravel() for batch in data.take(2 * data.steps_per_epoch)]
    )
    assert (tokens == 1).mean() < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("option", ["buckets: 3", "tokenizer: pieces.json"])
def test_from_fasta_to_a_cafa_table(project, option):
    rng = np.random.default_rng(0)
    plain = ["".join(rng.choice(list(LETTERS[:17]), rng.integers(8, 20))) for _ in range(400)]
    sequences = [text + ("WWWW", "CCCC")[n % 2] for n, text in enumerate(plain)]
    for name, rows in (("train", range(300)), ("test", range(297, 400))):
        (project / f"{name}.fasta").write_text("".join(f">p{n}\n{sequences[n]}\n" for n in rows))
    (project / "terms.tsv").write_text(
        "Entry\tterm\n" + "".join(f"p{n}\t{'wc'[n % 2]}\n" for n in range(400))
    )
    (project / "pieces.json").write_text(SUBWORDS)
    (project / "tfpipe.yaml").write_text(
        "kind: proteins\ntraining: {epochs: 8, batch_size: 16, learning_rate: 1e-2}\n"
        "data: {splits: {train: train.fasta, test: test.fasta}, annotations: terms.tsv, "
        f"max_len: 24, {option}}}"
    )
    law("Report")
    test = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())["held_out"]["test"]
    assert test["model"]["protein_f_max"] > 0.95
    assert test["frequencies"]["protein_f_max"] == pytest.approx(2 / 3, abs=0.01)
    assert 1 <= test["identical_to_training"] <= 3

    (project / "pieces.json").unlink()
    long = "".join(plain[:9]) + "WWWW"
    (project / "new.fasta").write_text(f">sp|Q1|LONG\n{long}\n")
    law("Predict", "--files", "new.fasta")
    written = pd.read_csv(outputs("Predict") / "new.tsv", sep="\t", header=None, index_col=[0, 1])[
        2
    ]
    found = tfpipe.load("v1").predict({"Q1": long}).set_index("term").score
    assert written["Q1", "w"] == pytest.approx(found["w"], abs=1e-3)
    assert found["w"] > 0.8
    if "buckets" in option:
        windows = [long[min(at, len(long) - 24) :][:24] for at in range(0, len(long), 12)]
        model = keras.models.load_model(outputs() / "fold_0/model.keras")
        (tokens,) = ProteinDataset(windows, 99, max_len=24, kind="valid")
        np.testing.assert_allclose(found, np.max(model(tokens), axis=0), atol=1e-5)
