"""Annotations, ontologies, clusters, embeddings and sequences, as people have them."""

import re
from pathlib import Path

import h5py
import keras
import numpy as np
import pandas as pd
import pytest
from analyses import outputs, preprocessed
from batches import joined
from kinds import checked, evaluated, reported, write_config
from variants_of import saved_forms

import tfpipe
from tfpipe import ConfigError, DataError
from tfpipe.proteins import ProteinDataset, write_relabelled
from tfpipe.proteins.ontology import read_ontology
from tfpipe.proteins.splits import Splits
from tfpipe.recipes.prediction import Choices
from tfpipe.workflow.opening import open_configured
from tfpipe.workflow.predicting import plan_predictions

IDS = {letter: 4 + index for index, letter in enumerate("LAGVSERTIDPKQNFYMHWCXBUZO.-|")}
# Each term with its aspect and its parents. F3 names a parent of another aspect, which is none.
TERMS = {
    "F0": ("function", []),
    "F1": ("function", ["F0"]),
    "F2": ("function", ["F0"]),
    "F3": ("function", ["F1", "F2"]),
    "F4": ("function", ["F3"]),
    "P0": ("process", []),
    "P1": ("process", ["P0"]),
    "P2": ("process", ["P1"]),
}


def write_ontology():
    lines = ["format-version: 1.2"]
    for term, (aspect, parents) in TERMS.items():
        lines += ["", "[Term]", f"id: {term}", f"name: {term}", f"namespace: {aspect}"]
        lines += [f"is_a: {parent} ! a name" for parent in parents[:1]]
        lines += [f"relationship: part_of {parent} ! a name" for parent in parents[1:]]
        lines += ["alt_id: old", "relationship: regulates F2"] * (term == "F1")
        lines += ["relationship: part_of P1"] * (term == "F3")
    lines += ["[Term]", "id: gone", "namespace: process", "is_obsolete: true"]
    lines += ["[Typedef]", "id: part_of", "namespace: external", "is_a: overlaps"]
    Path("go.obo").write_text("\n".join(lines) + "\n")


def write_fasta(path, sequences):
    Path(path).write_text("".join(f">{name}\n{text}\n" for name, text in sequences.items()))


def write_gaf(rows):
    lines = [f"DB\t{p}\tg\tenables\t{term}\tref\t{code}" + "\tx" * 8 for p, term, code in rows]
    Path("a.gaf").write_text("\n".join(["!gaf-version: 2.2", *lines]))


def write_vectors(path, vectors):
    with h5py.File(path, "w") as file:
        file.update({name: np.float16(vector) for name, vector in vectors.items()})


def terms_of(paths="p.fasta", **options):
    dataset = ProteinDataset(paths, 4, kind="valid", max_len=4, **options)
    return [[dataset.vocabulary[i] for i in np.flatnonzero(row)] for row in joined(dataset)[1]]


def tokens_of(data, **options):
    return joined(ProteinDataset(data, 2, max_len=5, kind="valid", **options)).tolist()


@pytest.mark.parametrize("other", ["MK", "MKTAYIAK"])
def test_a_tokenizer_of_the_users_gets_the_dashes(other):
    def tokenize(texts):
        return [[0, *map(IDS.get, text), 2] for text in texts]

    assert tokens_of(["MKT", other], padding="dash", tokenizer=tokenize)[0] == [
        0,
        20,
        15,
        11,
        30,
        30,
        2,
    ]
    assert tokens_of(["MKT", other], padding="dash", tokenizer=False)[0] == b"MKT--"


def test_a_stop_codon_at_the_end_is_no_residue(project):
    write_fasta("p.fasta", {"a # 3 # 98 # 1": "MK\nT*", "b": "mkt.", "c": "MKT\n*"})
    Path("p.tsv").write_text("Entry\tSequence\tterm\na\tMKT*\tx\n")
    plain = tokens_of(["MKT"])
    assert tokens_of("p.fasta") == tokens_of(["MKT*", "MKT.", "MKT**"]) == plain * 3
    assert joined(ProteinDataset("p.tsv", 1, max_len=5, kind="valid"))[0].tolist() == plain


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        (">b\nMK*T*", r"a stop codon \(\*\) within them.*: b\."),
        (">b\nMK--T", "gap of an alignment: b"),
        (">b\n1 MKT", "no amino acid: b"),
        (">b\n" + "ATGC" * 20, "DNA or RNA.*: b"),
        (">a\nMKT", "comes more than once.*: a"),
    ],
)
def test_a_doubtful_sequence_is_named(project, text, doubt):
    Path("p.fasta").write_text(f">a\nMKT\n{text}\n")
    with pytest.warns(UserWarning, match=f"p.fasta: 1 sequences have .*{doubt}"):
        assert len(tokens_of("p.fasta")) == 2


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ("not ND", [["IDA", "IEA"], ["ISS"]]),
        ("not IEA", [["IDA"], ["ISS"]]),
        ("experimental", [["IDA"], []]),
        (["iea", "ISS"], [["IEA"], ["ISS"]]),
        (["experimental", "ISS", "not IDA"], [[], ["ISS"]]),
    ],
)
def test_evidence_chooses_the_labels(project, evidence, expected):
    write_fasta("p.fasta", {"a": "MK", "b": "LA"})
    rows = [(p, code, code) for p, code in zip("aabb", ("IDA", "IEA", "ND", "ISS"), strict=True)]
    write_gaf(rows)
    pd.DataFrame(rows, columns=["id", "GO TERM", "GO EVIDENCE CODE"]).to_csv("q.csv", index=False)
    for table in ("a.gaf", "q.csv"):
        assert terms_of(annotations=table, evidence=evidence) == expected


def test_check_counts_the_evidence(project):
    write_fasta("p.fasta", {f"p{n}": "M" * (n + 1) for n in range(40)})
    write_gaf([(f"p{n}", code, code) for n in range(40) for code in ("IDA", "IEA", "ND")[n % 2 :]])
    write_config("proteins", {"files": "p.fasta", "annotations": "a.gaf"})
    (line,), (warning,) = checked()
    assert line.endswith("2 terms; evidence kept: 40 IEA, 20 IDA; left out: 40 ND")
    assert "40 of 60 annotations are IEA" in warning


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evidence": "IEAA"}, "no evidence code. Did you mean 'IEA'"),
        ({"evidence": "ND"}, "never a label"),
        ({"evidence": "IDA", "annotations": "t.tsv"}, "t.tsv has no column of evidence codes"),
        ({"evidence": "IDA"}, "a.gaf, line 2: 'ECO:1' is no evidence code"),
        ({"ontology": "t.tsv"}, r"t.tsv has no \[Term\]"),
        ({"ontology": "loop.obo"}, "is its own ancestor"),
        ({"annotations": {"c": ["x"]}}, "none of its 2 proteins has a label"),
        ({"embeddings": "t.tsv"}, "t.tsv holds no embeddings"),
        (
            {"embeddings": "some.h5"},
            "no vector for 1 proteins of .*p.fasta: 'b'.*without_embedding",
        ),
        ({"embeddings": ["some.h5", "sizes.h5"]}, "a has two vectors"),
        ({"embeddings": "sizes.h5"}, "b has 1 numbers, but the first protein has 2"),
        ({"embeddings": "residues.h5"}, r"shape \(3, 2\).*Average"),
        ({"embeddings": "nan.h5"}, "the vector of b holds NaN"),
    ],
)
def test_a_wrong_side_file_is_named(project, options, message):
    write_fasta("p.fasta", {"a": "MK", "b": "LA"})
    write_gaf([("a", "x", "ECO:1")])
    Path("t.tsv").write_text("Entry\tterm\na\tx\n")
    Path("loop.obo").write_text("[Term]\nid: x\nis_a: y\n[Term]\nid: y\nis_a: x\n")
    write_vectors("some.h5", {"a": [1, 2]})
    write_vectors("sizes.h5", {"a": [1, 2], "b": [1]})
    write_vectors("residues.h5", {"a": np.ones((3, 2))})
    write_vectors("nan.h5", {"a": [1], "b": [np.nan]})
    with pytest.raises((ConfigError, DataError), match=message):
        terms_of(**{"annotations": "a.gaf"} | options)


def test_an_ontology_adds_the_ancestors_however_it_is_saved(project):
    write_ontology()
    write_fasta("p.fasta", {"sp|a|NAME": "MK", "b": "LA"})
    annotations = {"a": ["F3", "gone"], "b": ["old", "P2"]}
    for path in saved_forms("go.obo"):
        with pytest.warns(UserWarning, match="1 annotations are left out.*: gone"):
            found = terms_of(annotations=annotations, ontology=path)
        assert found == [["F0", "F1", "F2", "F3"], ["F0", "F1", "P0", "P1", "P2"]]
    assert terms_of(annotations=annotations, vocabulary=["P2", "x", "F3"]) == [["F3"], ["P2"]]


def test_a_score_rises_through_all_ancestors(project):
    write_ontology()
    scores = np.array([[0.1, 0.2, 0.8, 0.3, 0.7, 0.4, 0.1, 0.5]])
    found = read_ontology(Path("go.obo")).propagated(scores, list(TERMS))
    assert found.tolist() == [[0.8, 0.7, 0.8, 0.7, 0.7, 0.5, 0.5, 0.5]]


def test_embeddings_come_beside_the_tokens_or_in_their_place(project):
    write_fasta("p.fasta", {"b": "MK", "lost": "W", "a": "LA"})
    write_vectors("e.h5", {"sp|a|NAME": [1, 2], "b": [3, 4], "c": [5, 6]})
    options = {"annotations": {"a": "x", "b": "y"}, "kind": "valid", "max_len": 2}
    with pytest.warns(UserWarning, match="'lost'. They are left out"):
        both = ProteinDataset("p.fasta", 4, embeddings="e.h5", without_embedding="drop", **options)
    ((inputs, labels),) = both.as_numpy_iterator()
    assert inputs["embedding"].tolist() == [[3, 4], [1, 2]]
    assert (inputs["tokens"][:, 1].tolist(), labels.tolist()) == ([20, 4], [[0, 1], [1, 0]])
    vectors, labels = joined(ProteinDataset("e.h5", 4, **options))
    assert (vectors[:, 0].tolist(), labels.tolist()) == ([3, 5, 1], [[0, 1], [0, 0], [1, 0]])


def test_a_relabelling_keeps_the_names_of_the_terms(project):
    write_fasta("p.fasta", {"a": "MK", "b": "LA"})
    Path("t.tsv").write_text("Entry\tterm\na\tz\nb\ty\n")
    write_config("proteins", {"files": "p.fasta", "annotations": "t.tsv"})
    (packed,) = preprocessed("tfpipe.yaml").prepared().paths
    write_relabelled(packed, "r1.h5", [([1, 0], np.array([[0, 1], [1, 1]]))])
    assert terms_of("r1.h5") == [["y", "z"], ["z"]]
    write_relabelled("r1.h5", "r2.h5", [([0, 1], [[0], []])])
    assert terms_of("r2.h5") == [["y"], []]
    write_relabelled("p.fasta", "r3.h5", [([0, 1], [[0], [1]])], vocabulary=["z", "y"])
    assert terms_of("r3.h5") == [["z"], ["y"]]


def write_families(count=400):
    """Families of four with alike vectors, in which a number above 0 means a term."""
    rng = np.random.default_rng(0)
    vectors = np.repeat(rng.normal(size=(count // 4, 6)), 4, axis=0) + rng.normal(
        0, 0.3, (count, 6)
    )
    names = [f"p{n:03}" for n in range(count)]
    write_vectors("e.h5", dict(zip(names, 50 + 10 * vectors, strict=True)))
    has = vectors[:, :4] + rng.normal(0, 0.4, (count, 4)) > [0, 0.5, 1, 0]
    rows = [f"{names[p]}\t{('old', 'F2', 'F3', 'P2')[t]}" for p, t in np.argwhere(has)]
    rows += [f"{name}\tF4" for name in names[::23]]  # which is too rare for the model
    Path("t.tsv").write_text("\n".join(["Entry\tterm", *rows]))
    pairs = [f"{names[n - n % 4]}\tsp|{name}|X\n" for n, name in enumerate(names)]
    Path("clusters.tsv").write_text("".join(pairs))
    write_ontology()
    return {"embeddings": "e.h5", "annotations": "t.tsv", "ontology": "go.obo", "min_count": 20}


def names_in(source):
    return {name.tobytes().decode() for name in source.read(0, len(source))["prot_id"]}


def test_a_cluster_stays_on_one_side_however_its_table_is_saved(project):
    data = write_families()
    found = set()
    for path in saved_forms("clusters.tsv"):
        write_config("proteins", data | {"clusters": path})
        version = preprocessed("tfpipe.yaml")
        splits = Splits(version.record.settings, version.prepared().by_owner())
        parts = [splits.train, splits.stopping(), splits.held_out(splits.terms)["test"]]
        families = [frozenset(int(name[1:]) // 4 for name in names_in(part)) for part in parts]
        assert sum(map(len, families)) == 100
        assert [len(part) for part in parts] == [4 * len(each) for each in families]
        found.add(tuple(families))
    assert len(found) == 1
    Path("clusters.tsv").write_text("p000\tp000\n")
    write_config("proteins", data | {"clusters": "clusters.tsv"})
    with pytest.raises(DataError, match="clusters.tsv has no cluster for 'p001'"):
        checked()


@pytest.mark.filterwarnings("ignore")
def test_from_embeddings_to_the_scores_of_cafaeval(project):
    from cafaeval.evaluation import cafa_eval

    training = {"epochs": 4, "steps_per_epoch": 25, "batch_size": 64, "test_fraction": 0.3}
    write_config("proteins", write_families(), model={"layers": [16]}, training=training)
    test = evaluated()["held_out"]["test"]
    plan = plan_predictions(open_configured("v1", project / "tfpipe.yaml"), "e.h5", "", Choices())
    plan.write([0], 1)
    Path("ours").mkdir()
    plan.outputs[0].rename("ours/scores.tsv")
    # The truth comes from the user's own table, which cafaeval propagates itself.
    tested = set(pd.read_csv(outputs("EvaluateModel") / "truth_test.tsv", sep="\t", header=None)[0])
    table = pd.read_csv("t.tsv", sep="\t")
    table[table.Entry.isin(tested)].to_csv("truth.tsv", sep="\t", header=False, index=False)
    bits = outputs("EvaluateModel") / "information_accretion.tsv"
    expected = cafa_eval("go.obo", "ours", "truth.tsv", str(bits))[0].groupby("ns")
    for aspect, curves in expected:
        model = test["aspects"][aspect]["model"]
        keys = ("protein_f_max", "s_min", "weighted_f_max", "weighted_s_min")
        best = [curves.f.max(), curves.s.min(), curves.f_w.max(), curves.s_w.min()]
        assert [model[key] for key in keys] == pytest.approx(best, abs=1e-9)
    function = test["aspects"]["function"]
    assert function["model"]["s_min"] < 0.8 * function["frequencies"]["s_min"]
    assert test["annotations_covered"] < 1
    assert "split at random, which flatters" in reported()

    version = preprocessed("tfpipe.yaml")
    trained_on = names_in(Splits(version.record.settings, version.prepared().by_owner()).train)
    own = table[table.Entry.isin(trained_on)].groupby("Entry").term.agg(set)
    with_f3 = sum(bool(terms & {"F3", "F4"}) for terms in own)
    with_parents = sum(bool(terms & {"F3", "F4"}) or {"old", "F2"} <= terms for terms in own)
    written = float(re.search(r"F3\t(.*)", bits.read_text())[1])
    assert written == pytest.approx(np.log2((with_parents + 1) / (with_f3 + 1)))

    Path("go.obo").unlink()
    vector = np.linspace(30, 70, 6)
    found = tfpipe.load("v1").predict({"new": vector}).set_index("term").score
    model = keras.models.load_model(outputs() / "fold_0/model.keras")
    raw = pd.Series(model(vector[None])[0], found.index)
    assert found["F0"] == pytest.approx(raw[["F0", "F1", "F2", "F3"]].max(), abs=1e-5)
    assert found["F3"] == pytest.approx(raw["F3"], abs=1e-5)
    with pytest.raises(DataError, match="trained on embeddings"):
        tfpipe.load("v1").predict(["MKT"])


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        ({"embeddings": "e.h5", "max_len": 9}, {}, "data.max_len has no effect with data.embed"),
        ({"files": "p.fasta"}, {"members": 2}, "model.members has no effect without data.embed"),
        ({"files": "e.h5"}, {}, "Name it in data.embeddings"),
    ],
)
def test_a_setting_of_the_other_baseline_is_refused(project, data, model, message):
    write_vectors("e.h5", {"a": [1]})
    write_config("proteins", data, model=model)
    with pytest.raises(ConfigError, match=message):
        checked()
