import subprocess
import sys
from collections import Counter

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from batches import batches, joined
from hypothesis import given, settings
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError
from tfpipe.embeddings import (
    CBOW,
    CBOWDataset,
    SkipGram,
    SkipGramDataset,
    cbow_table,
    from_parquet,
    random_walks,
    read_triples,
    resident,
    skipgram_table,
)
from tfpipe.order.permutation import shuffled_rows

ROWS = np.arange(50, dtype=np.int32)


@given(
    st.lists(st.lists(st.integers(0, 6), max_size=8), min_size=1, max_size=6),
    st.integers(1, 4),
    st.integers(1, 3),
)
def test_builders_match_a_loop(sentences, window, min_count):
    counts, rows = Counter(token for own in sentences for token in own), []
    for own in ([token for token in own if counts[token] >= min_count] for own in sentences):
        for at, center in enumerate(own):
            near = [
                (own[at + d], d) for d in range(-window, window + 1) if d and 0 <= at + d < len(own)
            ]
            rows += [(center, near)] * bool(near)
    for walks in (sentences, np.array([own + [-1] * (8 - len(own)) for own in sentences])):
        pairs = skipgram_table(walks, window, min_count=min_count)
        assert list(zip(*pairs, strict=True)) == [
            (center, *pair) for center, near in rows for pair in near
        ]
        table = zip(*cbow_table(walks, window, min_count=min_count), strict=True)
        assert [
            (center, [p for p in zip(c, d, strict=True) if p[0] != -1]) for c, d, center in table
        ] == rows


def test_subsampling_and_dynamic_windows_have_gensims_rates():
    tokens = np.random.default_rng(0).choice(3, (1, 200_000), p=[0.9, 0.095, 0.005])
    counts = np.bincount(tokens[0])
    threshold = 0.01 * counts.sum()
    expected = np.minimum((np.sqrt(counts / threshold) + 1) * threshold / counts, 1)
    assert np.bincount(cbow_table(tokens, 1, sample=0.01).center) / counts == pytest.approx(
        expected, rel=0.03
    )
    filled = cbow_table(tokens, 4, dynamic=True).context[4:-4] >= 0
    assert filled.mean(axis=0) == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.75, 0.5, 0.25], abs=0.01)
    assert (filled == filled[:, ::-1]).all()


def test_walks_follow_edges_and_stop_at_dead_ends(tmp_path):
    (tmp_path / "g.tsv").write_bytes(b"\xef\xbb\xbfa\tr\tb\r\na\ts\tnew york\r\n\r\nb\tr\ta\r\n")
    graph = read_triples(tmp_path / "g.tsv")
    walks = random_walks(graph, 400, 2, seed=1)
    seen = Counter(
        " ".join(graph.vocabulary[token] for token in walk if token >= 0) for walk in walks
    )
    assert dict(seen) == pytest.approx(
        dict.fromkeys(["a r b r a", "a s new york", "b r a r b", "b r a s new york"], 200), abs=35
    )
    assert (walks == random_walks(graph, 400, 2, seed=1)).all()
    (tmp_path / "bad.tsv").write_text("a\tr\tb\na\tr\n")
    with pytest.raises(DataError, match="bad.tsv, line 2"):
        read_triples(tmp_path / "bad.tsv")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_the_four_kinds_of_batch_keep_their_rows_together():
    slots = np.column_stack([ROWS + 1, 0 * ROWS - 1])
    center, context, distance = joined(
        SkipGramDataset(tf.constant(ROWS), OnlyDLPack(ROWS + 1), batch_size=20, distance=-ROWS), 5
    )
    assert (np.sort(center.reshape(2, 50)) == ROWS).all()
    assert (context.tolist(), distance.tolist()) == ((center + 1).tolist(), (-center).tolist())
    context, distance, center = joined(
        CBOWDataset(slots, ROWS, batch_size=20, distance=2 * slots), 2
    )
    assert (context.tolist(), distance.tolist()) == (
        slots[center].tolist(),
        (2 * slots[center]).tolist(),
    )
    assert [spec.shape for spec in CBOWDataset(slots, ROWS, 20).element_spec] == [(20, 2), (20,)]
    assert [spec.shape for spec in SkipGramDataset(ROWS, ROWS, 20).element_spec] == [(20,), (20,)]


@pytest.mark.parametrize(
    ("dataset", "first", "message"),
    [
        (SkipGramDataset, ROWS[1:], r"\(49,\).*\(50,\)"),
        (SkipGramDataset, ROWS / 2, "float64"),
        (CBOWDataset, ROWS, r"\(N, W\).*\(50,\)"),
    ],
)
def test_tables_that_do_not_fit(dataset, first, message):
    with pytest.raises(DataError, match=message):
        dataset(first, ROWS)


@settings(max_examples=12)
@given(
    st.integers(1, 100) | st.integers(1, 2**48), st.integers(0, 2**64 - 1), st.integers(0, 2**60)
)
def test_the_order_on_the_device_is_the_order_on_the_host(count, key, start):
    positions = start + np.arange(200)
    np.testing.assert_array_equal(
        resident.shuffled_rows(tf.constant(positions), count, key),
        shuffled_rows(positions, count, key),
    )


@pytest.mark.parametrize("options", [{"start_step": 10**9, "shard": (1, 2)}, {"kind": "valid"}])
def test_a_resident_table_gives_the_host_stream_on_its_device(options):
    dataset = SkipGramDataset(ROWS, ROWS + 1, 15, device="CPU:1", **options)
    batch_at = tf.function(dataset.batch_at, autograph=False)
    for step, expected in zip(dataset.step_numbers(), batches(dataset, 4), strict=False):
        found = batch_at(step[0])
        np.testing.assert_array_equal(found, expected)
    assert {(own.dtype, own.device[-5:]) for own in dataset.batch_at(0)} == {(tf.int32, "CPU:1")}
    assert {(table.dtype, table.device[-5:]) for table in dataset._resident.tables} == {
        (tf.int64, "CPU:1")
    }
    gathers = [
        op
        for op in batch_at.get_concrete_function(step[0]).graph.get_operations()
        if "Gather" in op.type
    ]
    assert {op.device[-5:] for op in gathers} == {"CPU:1"}
    with pytest.raises(ConfigError, match="GPU:7"):
        SkipGramDataset(ROWS, ROWS, device="GPU:7")


def test_each_replica_gathers_its_own_slice_inside_a_loop(two_replicas):
    dataset = SkipGramDataset(ROWS, ROWS, 15, device=two_replicas)

    @tf.function
    def sums():
        total = tf.zeros(15, tf.int32)
        for step in tf.range(4):
            total += tf.ensure_shape(
                two_replicas.gather(two_replicas.run(dataset.batch_at, (step,))[0], 0), [15]
            )
        return total

    np.testing.assert_array_equal(sums(), joined(dataset, 4)[0].reshape(4, 15).sum(axis=0))
    assert [own.device[-5:] for own in dataset._resident.tables[0].values] == ["CPU:0", "CPU:1"]


@pytest.mark.parametrize("mirrored", [False, True])
def test_fit_on_step_numbers_equals_fit_on_batches(two_replicas, mirrored):
    strategy, vectors = two_replicas if mirrored else tf.distribute.get_strategy(), []
    dataset = SkipGramDataset(ROWS, (ROWS + 1) % 50, 16, device=strategy if mirrored else "CPU:1")
    for on_device in (False, True):
        keras.utils.set_random_seed(0)
        with strategy.scope():
            model = SkipGram(np.ones(50), 8)
            start = model.vectors
            trainer, data = (
                (dataset.on_steps(model), dataset.step_numbers()) if on_device else (model, dataset)
            )
            trainer.compile(keras.optimizers.SGD(5.0))
        trainer.fit(data, steps_per_epoch=8, shuffle=False, verbose=0)
        vectors.append(model.vectors)
    assert np.abs(vectors[0] - start).max() > 1e-3
    np.testing.assert_allclose(*vectors, atol=1e-6)


def test_the_loss_masks_negatives_that_equal_the_positive_and_empty_slots():
    model = CBOW([0, 0, 1], 2, negatives=3, window=2)
    inputs, outputs, scales = np.random.default_rng(0).normal(size=(3, 5, 2))
    model.set_weights([inputs[:3], outputs[:3], scales])
    scores = model(
        (np.array([[0, 1, -1], [1, -1, -1]]), np.array([[-2, 1, 99], [2, 0, 0]]), np.array([2, 0]))
    )
    hidden = np.array([(inputs[0] * scales[0] + inputs[1] * scales[3]) / 2, inputs[1] * scales[4]])
    expected = (hidden * outputs[[2, 0]]).sum(axis=1)
    np.testing.assert_allclose(scores, expected, rtol=1e-5)
    loss = np.logaddexp(0, -expected).sum() + 3 * np.logaddexp(0, hidden[1] @ outputs[2])
    assert float(model.losses[0]) == pytest.approx(loss / 2, rel=1e-5)


def test_negatives_follow_the_count_to_the_three_quarters(tmp_path):
    model = SkipGram([81, 0, 16, 1])
    assert np.bincount(np.ravel(model.draw_negatives(20_000))) / 1e5 == pytest.approx(
        [27 / 36, 0, 8 / 36, 1 / 36], abs=0.006
    )
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.models.load_model(tmp_path / "model.keras").vectors, model.vectors
    )


@pytest.mark.parametrize("workers", [1, 3, 4])
def test_parquet_parts_are_balanced_and_leave_no_row_out(tmp_path, workers):
    with pytest.raises(DataError, match="holds no"):
        from_parquet(tmp_path)
    for name, rows in (("a/part.0", ROWS[:47]), ("b/part.0", ROWS[47:])):
        (tmp_path / name).parent.mkdir()
        pq.write_table(
            pa.table({"center": rows, "context": rows, "distance": -rows}),
            tmp_path / f"{name}.parquet",
        )
    valid = [
        from_parquet(tmp_path, 8, kind="valid", shard=(index, workers)) for index in range(workers)
    ]
    assert {len(batches(own)) for own in valid} == {7}
    assert np.concatenate([joined(own)[0] for own in valid]).tolist() == ROWS.tolist()
    train = [
        from_parquet(tmp_path, 8, distance=True, shard=(index, workers), device="CPU:1")
        for index in range(workers)
    ]
    assert {own.steps_per_epoch for own in train} == {7}
    assert set(np.concatenate([-joined(own, 7)[2] for own in train])) == set(ROWS)
    np.testing.assert_array_equal(train[-1].batch_at(9), batches(train[-1], 10)[9])


def test_lists_in_parquet_become_cbow_slots(tmp_path):
    pq.write_table(
        pa.table({"center": [1, 2], "context": [[5], [6, 7]]}), tmp_path / "part.parquet"
    )
    assert joined(from_parquet(tmp_path, 2, kind="valid"))[0].tolist() == [[5, -1], [6, 7]]


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["tfpipe, keras", "keras, tfpipe", "tfpipe, tensorflow, keras"])
def test_saved_models_load_in_a_new_process(tmp_path, imports):
    tokens, counts = np.arange(4), np.ones(4)
    models = {"cbow": CBOW(counts, 3, window=2), "skipgram": SkipGram(counts, 3)}
    models["cbow"].save(tmp_path / "cbow.keras")
    resident = SkipGramDataset(tokens, tokens, 2, device="CPU:0").on_steps(models["skipgram"])
    resident.save(tmp_path / "skipgram.keras")
    code = f"""import {imports}, numpy
for name in ("cbow", "skipgram"):
    numpy.save(name, keras.models.load_model(name + ".keras").vectors)"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for name, model in models.items():
        np.testing.assert_array_equal(np.load(tmp_path / f"{name}.npy"), model.vectors)


@pytest.mark.parametrize(
    "text",
    [
        "a, p, b\nb, p, c\n",
        "head\trelation\ttail\na\tp\tb\nb\tp\tc\n",
        '"a";"p";"b"\r\n\r\n"b";"p";"c"\r\n',
        "# a note\na p  b\nb p c",
        "subject,object,predicate,score\na,b,p,1\nb,c,p,0.5\n",
    ],
)
def test_triples_are_a_table_like_any_other(tmp_path, text):
    (tmp_path / "g.txt").write_text(text)
    graph = read_triples(tmp_path)
    assert (graph.vocabulary, graph.triples.tolist()) == (list("apbc"), [[0, 1, 2], [2, 1, 3]])


def test_rdf_and_doubtful_headers(tmp_path):
    path = tmp_path / "g.nt"
    path.write_text('<a> <p> "x, \\"y\\" ."@en . # note\n_:b <p> <a>.\n')
    assert read_triples(path).vocabulary == ["<a>", "<p>", '"x, \\"y\\" ."@en', "_:b"]
    rows = "".join(f"d{row}\ttreats\tg{row}\n" for row in range(30))
    for text, message in [
        ("<a> <p> <b> <graph> .\n", "line 1.*N-Quads"),
        ("@prefix ex: <e> .\n", "line 1.*Turtle"),
        ("a,p,b\nb,,c\n", "line 2"),
        (f"drug\teffect\tgene\n{rows}", "may be a header"),
    ]:
        path.write_text(text)
        with pytest.raises(DataError, match=message):
            read_triples(path)
    assert len(read_triples(path, csv={"header": True}).triples) == 30
