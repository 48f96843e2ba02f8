"""Drawn pairs, sparse updates, ranks and names."""

import json
from collections import Counter

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from analyses import command, law, outputs
from hypothesis import given
from hypothesis import strategies as st

import tfpipe
from tfpipe.embeddings import CBOW, SkipGram, SkipGramDataset
from tfpipe.embeddings.evaluation import filtered_ranks
from tfpipe.embeddings.passage_model import PassageModel
from tfpipe.embeddings.passages import PLACES, passage_dataset
from tfpipe.embeddings.vectors import Vectors, text_keys
from tfpipe.pipeline.options import StreamOptions
from tfpipe.training.keras_private import FusedAdam


def pairs_of(batches, window):
    return Counter(
        (row[window + at], row[window + at + distance])
        for batch in batches
        for row, before, after in zip(*(column.numpy().tolist() for column in batch), strict=True)
        for at in range(PLACES)
        for distance in range(-before[at], after[at] + 1)
        if distance
    )


def corpus_of(lengths):
    """Each word is new, so a pair says where it stood."""
    sentences = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    return sentences, np.concatenate([[*one, -1] for one in sentences]).astype(np.int32)


@given(st.lists(st.integers(1, 70), min_size=1, max_size=6), st.integers(1, 40), st.integers(2, 5))
def test_a_pass_holds_each_pair_of_the_words_that_stay_once(lengths, window, every):
    sentences, corpus = corpus_of(lengths)
    chances = 1.0 * (np.arange(sum(lengths)) % every > 0)
    kept = [one[chances[one] > 0] for one in sentences]
    expected = Counter(
        (a, b)
        for s in kept
        for i, a in enumerate(s)
        for j, b in enumerate(s)
        if 0 < abs(i - j) <= window
    )
    batches = passage_dataset(corpus, chances, window, False, 3, StreamOptions("valid", 0))
    assert pairs_of(batches, window) == expected


def test_each_pass_draws_anew_and_a_late_start_draws_the_same():
    _, corpus = corpus_of([6399])

    def one_pass(start, chance, dynamic):
        options = StreamOptions("train", 0, start)
        return pairs_of(
            passage_dataset(corpus, np.full(6399, chance), 4, dynamic, 200, options).take(1), 4
        )

    first, second = (one_pass(start, 0.5, False) for start in (0, 1))
    stayed = [{a for a, _ in pairs} for pairs in (first, second)]
    assert len(stayed[0] & stayed[1]) == pytest.approx(6399 / 4, rel=0.1)
    assert all((b, a) in first for a, b in first)
    both = passage_dataset(corpus, np.full(6399, 0.5), 4, False, 200, StreamOptions("train", 0))
    assert pairs_of(both.take(2), 4) == first + second
    distances = Counter(abs(a - b) for a, b in one_pass(0, 1.0, True))
    assert [distances[d] / 12798 for d in (1, 2, 3, 4)] == pytest.approx(
        [1, 0.75, 0.5, 0.25], abs=0.03
    )


@pytest.mark.parametrize("type_", [SkipGram, CBOW])
@pytest.mark.parametrize("window", [None, 2])
def test_the_loss_on_passages_is_that_of_their_pairs(type_, window):
    (sentence,), corpus = corpus_of([9])
    model = type_(np.eye(10)[9], 3, negatives=5, window=window)  # every negative is token 9
    inputs, targets = np.random.default_rng(0).normal(size=(2, 10, 3))
    for table, values in zip(model.tables, (inputs, targets), strict=False):
        table.set_weights([values])
    near = [[j for j in sentence if 0 < abs(i - j) <= 2] for i in sentence]
    rows = [(inputs[near[i]].mean(0), i) for i in sentence]
    rows = rows if type_ is CBOW else [(inputs[i], j) for i in sentence for j in near[i]]
    losses = [
        np.logaddexp(0, -h @ targets[t]) + 5 * np.logaddexp(0, h @ targets[9]) for h, t in rows
    ]
    trained = PassageModel(model, 2, 5)
    trained(
        next(iter(passage_dataset(corpus, np.ones(10), 2, False, 1, StreamOptions("valid", 0))))
    )
    assert float(sum(trained.losses)) == pytest.approx(np.mean(losses), rel=1e-5)


def test_a_step_moves_only_its_rows_of_a_large_table_and_as_adam_does():
    def trained(tokens, batches):
        model = SkipGram(np.eye(1, tokens, 7)[0], 2)
        for table in model.tables:
            table.set_weights([np.resize(np.linspace(-1, 1, 16), (tokens, 2))])
        model.compile(keras.optimizers.Adam(0.1) if tokens > 8 else FusedAdam(0.1))
        for batch in batches:
            model.train_step(tuple(map(np.array, batch)))
        return model.vectors[:8]

    one, other = ([1, 1, 2], [3, 4, 3]), ([5], [6])
    np.testing.assert_allclose(trained(6000, [one, one]), trained(8, [one, one]), rtol=1e-4)
    np.testing.assert_array_equal(trained(6000, [one, other])[:3], trained(6000, [one])[:3])


def test_filtered_ranks_against_a_loop():
    rng = np.random.default_rng(0)
    triples = np.unique(rng.integers([0, 12, 0], [12, 14, 12], (120, 3)), axis=0)
    held_out, training = triples[::5], np.delete(triples, np.s_[::5], 0)
    vectors, targets = rng.normal(size=(2, 14, 4))
    counts, known, ranks = rng.integers(1, 50, 14), set(map(tuple, triples.tolist())), []
    for h, r, t in held_out.tolist():
        for seen, asked, made in (
            (h, t, [(h, r, e) for e in range(12)]),
            (t, h, [(e, r, t) for e in range(12)]),
        ):
            scores = targets @ (vectors[seen] + vectors[r]) + 0.75 * np.log(counts)
            ranks.append(
                1 + sum(scores[e] > scores[asked] for e in range(12) if made[e] not in known)
            )
    found = filtered_ranks(
        Vectors([], vectors, targets, np.ones((1, 1))), counts, training[9:], held_out, training[:9]
    )
    assert found["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert found["hits_at_1"] == pytest.approx(np.mean(np.array(ranks) == 1))


@given(st.lists(st.text("a_ \t%20", min_size=1, max_size=4), unique=True))
def test_names_keep_keys_of_their_own(names):
    keys = text_keys(names)
    assert len(set(keys)) == len(names)
    assert all(len(key.split()) == 1 for key in keys)
    assert all(key == name for key, name in zip(keys, names, strict=True) if name.split() == [name])


def test_check_reads_the_triples(project):
    (project / "t.tsv").write_text("this is no\ntable of triples at all\n")
    (project / "tfpipe.yaml").write_text("kind: embeddings\ndata: {triples: t.tsv}")
    assert "t.tsv" in command("check", succeeds=False)


@pytest.mark.slow
def test_from_sentences_to_neighbours(project):
    rng = np.random.default_rng(0)
    lines = [" ".join(f"{'ab'[n % 2]}{w}" for w in rng.zipf(1.3, 12) % 20) for n in range(3000)]
    (project / "text.txt").write_text("\n".join(lines))
    (project / "names.txt").write_text("a3\nunheard of\n")
    (project / "tfpipe.yaml").write_text(
        "kind: embeddings\ndata: {sentences: text.txt}\nmodel: {size: 8}"
    )
    law("Report", "--replicas", 2)
    law("Predict", "--files", "names.txt", "--neighbours", 5)
    pairs = json.loads((outputs("EvaluateModel") / "metrics.json").read_text())["pairs"]
    assert pairs["auc"] == pytest.approx(0.75, abs=0.03)  # half of the random pairs share a topic
    stored = pd.read_csv(
        outputs() / "fold_0/vectors.txt", sep=" ", skiprows=1, header=None, index_col=0
    )
    counts = Counter(" ".join(lines).split())
    assert [counts[word] for word in stored.index] == sorted(counts.values(), reverse=True)
    for table in (
        pd.read_parquet(outputs("Predict") / "names.parquet"),
        tfpipe.load("v1").predict(["a3", "unheard of"], neighbours=5),
    ):
        assert table.known.tolist() == [True, False]
        assert [name[0] for name in table.neighbours[0]] == ["a"] * 5
        np.testing.assert_allclose(table.vector[0], stored.loc["a3"], rtol=1e-6)


def test_a_resident_table_gives_the_same_batches_under_xla():
    numbers = np.arange(1000)
    pairs = SkipGramDataset(numbers, numbers, batch_size=300, device="CPU:0")
    compiled = tf.function(pairs.batch_at, jit_compile=True)
    for step, (center, _) in enumerate(SkipGramDataset(numbers, numbers, batch_size=300).take(5)):
        np.testing.assert_array_equal(compiled(tf.constant(step, tf.int64))[0], center)
    # This needs the value of each argument on which the compiled code would depend.
    assert compiled.experimental_get_compiler_ir(tf.TensorSpec([], tf.int64))()
