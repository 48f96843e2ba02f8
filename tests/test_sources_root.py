"""The baskets of ROOT files, as tfpipe reads them itself, against uproot and what was written."""

import os
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import DataError, Jagged, open_source
from tfpipe.sources import root_baskets
from tfpipe.sources.handles import map_file
from tfpipe.sources.root_baskets import baskets_of

CODECS = [None, uproot.ZLIB(1), uproot.LZMA(1), uproot.ZSTD(1), uproot.LZ4(1)]
TYPES = ["?", "i1", "u2", "i4", "u8", "f4", "f8"]


def as_lists(column):
    if isinstance(column, Jagged):
        assert column.values.dtype.isnative
        return [each.tolist() for each in np.split(column.values, column.offsets[1:-1])]
    assert column.dtype.isnative
    return column.tolist()


def write(path, codec, type_, sizes):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 4, sum(sizes))
    flat = rng.integers(0, 3, sum(sizes)).astype(type_)
    lists = ak.unflatten(rng.integers(0, 3, lengths.sum()).astype(type_), lengths)
    with uproot.recreate(path, compression=codec) as file:
        tree = file.mktree("events", {"flat": flat.dtype, "lists": lists.type.content})
        for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
            tree.extend({"flat": flat[stop - size : stop], "lists": lists[stop - size : stop]})
    return {"flat": flat.tolist(), "lists": lists.tolist()}


@given(
    st.sampled_from(CODECS),
    st.sampled_from(TYPES),
    st.lists(st.integers(1, 400), min_size=1, max_size=4),
    st.data(),
)
def test_any_range_is_what_was_written(tmp_path_factory, codec, type_, sizes, data):
    written = write(path := tmp_path_factory.mktemp("root") / "x.root", codec, type_, sizes)
    start = data.draw(st.integers(0, sum(sizes) - 1))
    stop = data.draw(st.integers(start + 1, sum(sizes)))
    with uproot.open(path) as file:
        for name, values in written.items():
            found = baskets_of(file["events"][name], map_file(path)).read(start, stop)
            assert as_lists(found) == values[start:stop]
            assert getattr(found, "values", found).dtype == type_


def test_lists_without_offsets_follow_their_counts(tmp_path, monkeypatch):
    """ROOT writes them so with `kGenerateOffsetMap`, which uproot cannot."""
    written = write(tmp_path / "x.root", None, "f4", [30, 20])
    unpacked = root_baskets._unpacked_basket
    monkeypatch.setattr(
        root_baskets, "_unpacked_basket", lambda *a: unpacked(*a)._replace(starts=None)
    )
    assert as_lists(open_source(tmp_path / "x.root").read(7, 41)["lists"]) == written["lists"][7:41]


@pytest.mark.parametrize("entries", [50.0, 60])
def test_a_tree_that_counts_in_floats_or_has_a_short_branch(tmp_path, monkeypatch, entries):
    written = write(tmp_path / "x.root", None, "f4", [30, 20])
    monkeypatch.setattr(uproot.TTree, "num_entries", entries)
    source = open_source(tmp_path / "x.root", ["flat"])
    if entries == 50:
        assert [v for _, table in source.scan() for v in table["flat"]] == written["flat"]
    else:
        with pytest.raises(DataError, match="flat has only 50 entries"):
            list(source.scan())


def test_a_tree_without_a_weight_as_geant4_writes_it(tmp_path, monkeypatch):
    written = write(tmp_path / "x.root", None, "f4", [5])
    model = uproot.models.TTree.Model_TTree_v20
    postprocess = model.postprocess

    def without_weight(tree, *arguments):
        del tree.members["fWeight"]
        return postprocess(tree, *arguments)

    monkeypatch.setattr(model, "postprocess", without_weight)
    assert open_source(tmp_path / "x.root").read(0, 5)["flat"].tolist() == written["flat"]


def test_a_basket_of_several_blocks(tmp_path):
    values = np.arange(2_200_000) % 1000  # a block holds 16 MB
    with uproot.recreate(tmp_path / "x.root") as file:
        file.mktree("events", {"x": "i8"}).extend({"x": values})
    np.testing.assert_array_equal(
        open_source(tmp_path / "x.root").read(0, len(values))["x"], values
    )


def damage(path, name, basket):
    with uproot.open(path) as file:
        branch = file["events"][name]
        place = branch.member("fBasketSeek")[basket] + branch.member("fBasketBytes")[basket] // 2
    content = bytearray(path.read_bytes())
    content[place] ^= 4
    path.write_bytes(content)


@pytest.mark.parametrize("codec", [uproot.ZLIB(1), uproot.LZMA(1), uproot.LZ4(1)], ids=repr)
@pytest.mark.parametrize("name", ["flat", "lists"])
def test_a_damaged_basket_is_refused(tmp_path, codec, name):
    write(path := tmp_path / "x.root", codec, "i4", [2000, 2000])
    damage(path, name, 1)
    with pytest.raises(DataError, match="x.root, rows 2000 to 2009, cannot be read"):
        open_source(path, [name]).read(2000, 2010)


@pytest.mark.parametrize("name", ["flat", "lists"])
def test_a_damaged_first_basket_is_not_taken_for_an_unknown_type(tmp_path, name):
    write(path := tmp_path / "x.root", uproot.LZ4(1), "i4", [2000])
    damage(path, name, 0)
    with pytest.raises(DataError, match="x.root.* cannot be read.*damaged"):
        open_source(path).read(0, 10)


@pytest.mark.skipif("TFPIPE_DATA" not in os.environ, reason="TFPIPE_DATA is not set")
def test_the_public_files_give_what_uproot_reads():
    forms = set()
    for path in sorted(Path(os.environ["TFPIPE_DATA"]).rglob("*.root")):
        with uproot.open(path) as file:
            for tree in file.values(filter_classname="TTree"):
                start, stop = tree.num_entries // 3, min(tree.num_entries, 3000)
                for branch in tree.values(filter_branch=lambda each: not each.branches):
                    if start < stop and (baskets := baskets_of(branch, map_file(path))):
                        expected = branch.array(entry_start=start, entry_stop=stop)
                        assert repr(as_lists(baskets.read(start, stop))) == repr(expected.tolist())
                        forms.add(getattr(branch.interpretation, "header_bytes", None))
    assert forms >= {None, 0, 10}
