import re

import analyses
import h5py
import numpy as np
import pytest
from batches import joined
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError
from tfpipe.proteins import ProteinDataset, round_file, write_relabelled
from tfpipe.proteins.files import open_proteins

IDS = {letter: 4 + index for index, letter in enumerate("LAGVSERTIDPKQNFYMHWCXBUZO.-|")} | {"_": 32}


def write_flat(path, sequences, labels, **extra):
    with h5py.File(path, "w") as file:
        file.create_dataset("seqs", data=sequences, dtype=h5py.string_dtype())
        lists = file.create_dataset("kws", (len(labels),), h5py.vlen_dtype("i4"))
        for row, own in enumerate(labels):
            lists[row] = own
        file.update(extra)
    return path


def write_groups(path, sequences, labels, width=5):
    with h5py.File(path, "w") as file:
        for row, (sequence, own) in enumerate(zip(sequences, labels, strict=True)):
            file[f"P{row}/SQ"], file[f"P{row}/GO_binary"] = (
                sequence,
                np.isin(np.arange(width), own).astype("u1"),
            )
    return path


def preprocessed(project, data):
    (project / "c.yaml").write_text(f"kind: proteins\ndata: {data}")
    return analyses.preprocessed(project / "c.yaml").prepared().paths


def read(paths, **options):
    return joined(
        ProteinDataset(paths, 3, **{"kind": "valid", "max_len": 5, "num_annotations": 5, **options})
    )


@pytest.mark.parametrize(
    ("padding", "expected"),
    [("pad", [0, 20, 15, 11, 2, 1, 1]), ("dash", [0, 20, 15, 11, 30, 30, 2])],
)
def test_padding_and_label_zero(tmp_path, padding, expected):
    tokens, labels = read(write_flat(tmp_path / "x.h5", ["MKT"], [[0]]), padding=padding)
    assert (tokens.tolist(), labels.tolist(), labels.dtype) == (
        [expected],
        [[1, 0, 0, 0, 0]],
        np.float32,
    )


@given(
    st.lists(
        st.tuples(
            st.text([*IDS, "J", "*", "é", "€"], max_size=9), st.lists(st.integers(0, 4), max_size=3)
        ),
        min_size=1,
        max_size=8,
    ),
    st.sampled_from([write_flat, write_groups]),
    st.booleans(),
)
def test_every_layout_matches_a_loop_over_letters(project, tmp_path_factory, proteins, write, pack):
    sequences, labels = map(list, zip(*proteins, strict=True))
    path = write(tmp_path_factory.mktemp("proteins") / "x.h5", sequences, labels)
    if pack:  # which takes the stop codon off
        sequences = [re.sub(r"\*+$|(?<=[A-Z])\.$", "", own) for own in sequences]
    found = read(
        preprocessed(project, f"{{files: {path}, num_annotations: 5}}") if pack else path,
        metadata=True,
    )
    assert found["tokens"].tolist() == [
        [0, *(IDS.get(c, 3) for c in own[:5]), 2, *[1] * 5][:7] for own in sequences
    ]
    assert found["labels"].tolist() == [[label in own for label in range(5)] for own in labels]
    assert [text.decode() for text in found["sequence"]] == sequences
    assert (found["length"].tolist(), found["row"].tolist()) == (
        list(map(len, sequences)),
        list(range(len(labels))),
    )


def test_training_crops_anywhere_anew_each_pass_and_repeatably(tmp_path):
    path = write_flat(tmp_path / "x.h5", ["LAGVSER"], [[]])
    options = {"max_len": 4, "num_annotations": 1, "seed": 1}
    tokens = joined(ProteinDataset(path, 100, **options), 20)[0]
    assert np.bincount(tokens[:, 1] - 4) / 2000 == pytest.approx([0.25] * 4, abs=0.04)
    assert (np.diff(tokens[:, 1:5]) == 1).all()
    strings = joined(
        ProteinDataset(path, 100, **options, tokenizer=False, start_step=19, shard=(1, 2)), 1
    )[0]
    assert [[IDS[chr(byte)] for byte in own] for own in strings] == tokens[-50:, 1:5].tolist()


def test_metadata_follows_its_row_through_windows(tmp_path):
    numbers = np.arange(6000)
    path = write_flat(
        tmp_path / "x.h5",
        ["A" * (1000 + n % 7) for n in numbers],
        [[n % 5] for n in numbers],
        inds=numbers * 2,
        prot_ids=numbers.astype("S"),
    )
    found = joined(
        ProteinDataset(
            path, 1000, max_len=5, num_annotations=5, metadata=True, memory_budget=2**22
        ),
        6,
    )
    rows = found["row"]
    assert sorted(rows) == list(numbers) != list(rows)
    for name, expected in {
        "ind": rows * 2,
        "length": 1000 + rows % 7,
        "prot_id": rows.astype("S"),
    }.items():
        assert found[name].tolist() == expected.tolist()


def test_a_users_tokenizer(tmp_path):
    path = write_flat(tmp_path / "x.h5", ["MK", "MKTAYIAK"], [[], []])

    def uneven(sequences):
        return {"input_ids": [list(own.encode()) for own in sequences]}

    assert read(path, tokenizer=lambda own: [[len(s)] for s in own])[0].tolist() == [[2], [5]]
    with pytest.raises(DataError, match="pad_token_id"):
        list(ProteinDataset(path, 2, max_len=5, tokenizer=uneven, kind="valid"))
    uneven.pad_token_id = 9
    assert read(path, tokenizer=uneven)[0].tolist() == [[77, 75, 9, 9, 9], list(b"MKTAY")]


def test_lower_case_warns_once(tmp_path):
    with pytest.warns(UserWarning, match="Lower-case") as caught:
        tokens, _ = read(write_flat(tmp_path / "x.h5", ["mK"] * 4, [[]] * 4))
    assert (tokens[0, 1:3].tolist(), len(caught)) == ([3, 15], 1)


def test_errors_name_the_protein(tmp_path):
    ids = {"prot_ids": [b"P1", b"P2"]}
    for path, message in [
        (
            write_flat(tmp_path / "label.h5", ["A", "A"], [[1], [5]], **ids),
            "'P2' in row 1 has the label 5",
        ),
        (write_flat(tmp_path / "bytes.h5", [b"A", b"A\xff"], [[], []], **ids), "'P2'.*no text"),
        (write_groups(tmp_path / "width.h5", ["A"], [[]], width=6), "'P0' has a GO_binary of 6"),
    ]:
        with pytest.raises(DataError, match=message):
            read(path)
    with pytest.raises(ConfigError, match="'tset' is unknown. Known: train, test"):
        read({"train": path, "test": path}, split="tset")


def test_fasta_and_uniprot_exports_share_a_vocabulary(project):
    (project / "a.fasta").write_bytes(b">sp|P1|ONE_YEAST a protein\r\nmk\r\nT\r\n\r\n>P2\r\nAA\r\n")
    (project / "terms.tsv").write_text(
        "EntryID\tterm\taspect\nP1\tGO:0000002\tF\nP1\tGO:0000001\tP\n"
    )
    (project / "b.tsv").write_text(
        "Entry\tSequence\tGene Ontology (GO)\nQ1\tLL\tone, two [GO:0000003]; x [GO:0000002]\n"
    )
    paths = preprocessed(project, "{files: a.fasta, annotations: terms.tsv}") + preprocessed(
        project, "{files: b.tsv}"
    )
    found = read(paths, metadata=True)
    assert (found["prot_id"].tolist(), found["sequence"].tolist()) == (
        [b"P1", b"P2", b"Q1"],
        [b"MKT", b"AA", b"LL"],
    )
    assert found["labels"].tolist() == [[1, 1, 0], [0, 0, 0], [0, 1, 1]]
    assert read(paths, vocabulary=["GO:0000003"])[1].tolist() == [[0], [0], [1]]
    with pytest.raises(ConfigError, match="valid_split 'dev' is unknown. Known: train, rare"):
        preprocessed(project, "{splits: {train: a.fasta, rare: b.tsv}, valid_split: dev}")


def test_relabelling_writes_each_row_once_in_order_or_nothing(tmp_path):
    original = write_flat(tmp_path / "x.h5", ["A", "C", "D"], [[0], [1], [2]], inds=[7, 8, 9])
    target, shards = round_file(original, 1), [([2, 0], np.eye(5)[[4, 3]]), ([1], [[0]]), ([], [])]
    assert round_file(original, 0) == original
    for broken, message in [
        (shards[:1], "not predicted"),
        (shards * 2, "more than once"),
        ([*shards, ([3], [[]])], "do not exist"),
        ([([0], np.full((1, 5), 0.7))], "threshold"),
    ]:
        with pytest.raises(DataError, match=message):
            write_relabelled(original, target, broken, num_annotations=5)
    assert list(tmp_path.iterdir()) == [original]
    write_relabelled(original, target, shards, num_annotations=5)
    with h5py.File(target) as file:
        assert (list(file["seqs"]), list(map(list, file["kws"])), list(file["inds"])) == (
            [b"A", b"C", b"D"],
            [[3], [0], [4]],
            [7, 8, 9],
        )


def test_an_open_source_with_more_labels_than_the_dataset_loses_none(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("seqs", data=["MKT"], dtype=h5py.string_dtype())
        file.create_dataset("kws", (1,), h5py.vlen_dtype("i8"))[0] = [1, 4]
    source = open_proteins([tmp_path / "x.h5"], 5)
    with pytest.raises(DataError, match="row 0 has the label 4, but num_annotations is 4"):
        list(ProteinDataset(source, 1, num_annotations=4, kind="valid"))


GAF_ROW = (
    "UniProtKB\t{}\tX\t{}\t{}\tPMID:1\tIDA\t\tF\t5' \"end\t\tprotein\ttaxon:1\t20200101\tS\t\t\n"
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Entry\tterms\nsp|P1|A_YEAST\ta\nP2\tb\n", [["a"], ["b"]]),
        ("Entry,terms\nP1,a;b\nP2,NA\n", [["a", "b"], []]),
        (
            'Entry,GO\nP1,"GO:0000001, IPR000001; kinase"\n',
            [["GO:0000001", "IPR000001", "kinase"], []],
        ),
        ("Entry\tQualifier\tGO\nP1\tenables\ta\nP2\tNOT|enables\tb\n", [["a"], []]),
        (
            "!gaf-version: 2.2\n!note\n"
            + GAF_ROW.format("P1", "enables", "GO:0000001")
            + GAF_ROW.format("P2", "NOT|enables", "GO:0000002"),
            [["GO:0000001"], []],
        ),
    ],
)
def test_annotations_lose_no_term_and_gain_none(project, text, expected):
    (project / "a.fasta").write_text(">sp|P1|A_YEAST\nMKT\n>sp|P2|B_YEAST\nMKT\n")
    (project / "terms.txt").write_text(text)
    paths = preprocessed(project, "{files: a.fasta, annotations: terms.txt}")
    terms = np.array(ProteinDataset(paths, 1).vocabulary)
    assert [terms[row > 0].tolist() for row in read(paths)[1]] == expected
