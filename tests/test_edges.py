"""Edge lists, numbered triples, further known triples, and tables of words."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from analyses import outputs
from hypothesis import given
from hypothesis import strategies as st
from kinds import evaluated, write_config
from variants_of import saved_forms

import tfpipe
from tfpipe import DataError
from tfpipe.embeddings import cbow_table, random_walks, read_edges, read_triples, skipgram_table


def edges_in(text, **options):
    Path("e.txt").write_text(text)
    found = set()
    for path in saved_forms("e.txt"):
        pairs, weights, names = read_edges(path, **{"directed": True} | options)
        named = np.array(names)[pairs].tolist()
        found.add(tuple((*pair, weight) for pair, weight in zip(named, weights, strict=True)))
    (edges,) = found
    return list(edges)


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n",
        "1,2,\n2,3,\n",
        "# Directed graph, with 3 nodes\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
        "% sym unweighted\n% 2 3 3\n1 2 \n2 3 \n",
        "from,to,\n1,2,\n2,3,\n",
        "1,,2\n2,,3\n",
        "left;right\n1;2\n2;3\n",
        "Target,Source,Weight,Type\n2,1,1,Directed\n3,2,1.0,Directed\n",
        ",source,target\n0,1,2\n1,2,3\n",
        "protein1 protein2 combined_score\n1 2 1\n2 3 1\n",
    ],
)
def test_an_edge_list_as_programs_write_it(project, text):
    assert edges_in(text) == [("1", "2", 1), ("2", "3", 1)]


def test_names_weights_and_directions(project):
    assert edges_in("node1\tnode2\n#a b\tnode1\n") == [("node1", "node2", 1), ("#a b", "node1", 1)]
    text = "a,b,0.5\nb,b,2\n"
    assert edges_in(text, directed=False) == [("a", "b", 0.5), ("b", "b", 2), ("b", "a", 0.5)]
    assert edges_in(text, weighted=False) == [("a", "b", 1), ("b", "b", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,1\nb,c,-1\n", "line 2: the weight '-1' is no number of at least 0"),
        ("a\tknows\tb\nb\tknows\tc\n", "line 1: the weight 'b'"),
        ("1 2 1 1970\n2 3 1 1971\n", "has 4 columns"),
        ("a,b\n,c\nb,c\n", "line 2: .* lacks a source"),
        ("gene,disease\n" + "a,b\n" * 30, "may be a header"),
        ("%%MatrixMarket matrix\n3 3 1\n1 2 1\n", "Matrix Market"),
        ("1,2.0\n2,3.0\n", "the nodes 2.0 and 2"),
        ("a\nb\n", "one column"),
        ("# nothing\n", "e.txt"),
    ],
)
def test_what_is_no_edge_list_is_named(project, text, message):
    with pytest.raises(DataError, match=message):
        edges_in(text)


def test_a_walk_follows_the_weights(project):
    Path("e.txt").write_text("big end 1e18\na b 1\na c 3\na never 0\nb a 1e-9\n")
    edges = read_edges("e.txt", directed=True)
    walks = np.array([*edges.vocabulary, "-"])[random_walks(edges, 4000, 2)]
    counts = Counter(map(" ".join, walks))
    expected = {"big end -": 4000, "a b a": 1000, "a c -": 3000, "b a b": 1000, "b a c": 3000}
    assert counts == pytest.approx(expected, abs=110)


def test_from_edges_to_neighbours(project):
    rng = np.random.default_rng(0)
    lines = [f"{g}{a},{g}{b}\n" for g in "xy" for a, b in rng.integers(8, size=(40, 2))]
    Path("e.csv").write_text("".join(["source,target\n", *lines]))
    training = {"epochs": 2, "batch_size": 256, "learning_rate": 0.05, "stopping_fraction": 0.1}
    write_config("embeddings", {"edges": "e.csv"}, model={"size": 4}, training=training)
    metrics = evaluated()
    assert metrics["pairs"]["auc"] > 0.7
    assert not metrics["chose_the_epoch"]
    (nearest,) = tfpipe.load("v1").predict(["x0"], neighbours=7).neighbours
    assert set(nearest) == {f"x{n}" for n in range(1, 8)}


def test_a_numbered_relation_is_not_the_entity_of_that_number(project):
    Path("t.tsv").write_text("0\t0\t1\n1\t7\t0\n")
    Path("test.tsv").write_text("1\t7\t1\n")
    graph = read_triples("t.tsv")
    assert graph.vocabulary == ["0", "relation:0", "1", "relation:7"]
    assert read_triples("test.tsv", graph.vocabulary).triples.tolist() == [[2, 3, 2]]
    assert read_triples("test.tsv").vocabulary == ["1", "7"]
    Path("t.tsv").write_text("a\tplace\tb\nplace\tis\tb\n")
    with pytest.warns(UserWarning, match="'place' name both a relation and an entity"):
        read_triples("t.tsv")


def test_known_triples_give_the_published_baseline_of_umls(project, public_data):
    folder = public_data / "umls"
    data = {"triples": f"{folder}/train.txt", "held_out_triples": f"{folder}/test.txt"}
    training = {"epochs": 1, "steps_per_epoch": 1}
    write_config("embeddings", data | {"walks_per_entity": 200, "window": 1}, training=training)
    plain = evaluated()["held_out"]
    model = (outputs() / "fold_0/model.keras").stat().st_mtime_ns
    filtered = evaluated(**{"data.known_triples": f"{folder}/valid.txt"})["held_out"]
    assert (outputs() / "fold_0/model.keras").stat().st_mtime_ns == model
    baselines = [each["relation_frequency"]["mrr"] for each in (plain, filtered)]
    assert baselines == pytest.approx([0.502, 0.661], abs=1e-3)
    assert filtered["ranked_triples"] == plain["ranked_triples"] == 661


@given(
    st.lists(st.lists(st.sampled_from(["a", "b", "ü", "-1"]), min_size=1, max_size=4), min_size=1)
)
def test_a_table_of_words(sentences):
    table = skipgram_table(sentences, 1, vocabulary=["unused", "b"])
    center, context, _ = table
    words = np.array(table.vocabulary)
    expected = [
        (word, row[other])
        for row in sentences
        for place, word in enumerate(row)
        for other in (place - 1, place + 1)
        if 0 <= other < len(row)
    ]
    assert list(zip(words[center], words[context], strict=True)) == expected
    assert table.vocabulary[:2] == ["unused", "b"]
    in_order = list(dict.fromkeys(word for row in sentences for word in row))
    assert cbow_table(sentences).vocabulary == in_order


def test_a_line_must_be_split_into_words():
    with pytest.raises(DataError, match="Split the lines first"):
        skipgram_table(["a b c"])
