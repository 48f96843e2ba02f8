import gzip

import h5py
import numpy as np
import pytest
from analyses import preprocessed
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError, open_source
from tfpipe.sources.csv import source as csv


@pytest.fixture
def read(tmp_path):
    def read(content, columns=None, **options):
        (tmp_path / "x.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        source = open_source(tmp_path / "x.csv", columns, **options)
        return {name: own.tolist() for name, own in source.take(range(len(source))).items()}

    return read


@given(
    rows=st.lists(
        st.tuples(
            st.integers(-(2**63), 2**63 - 1),
            st.floats(-1e9, 1e9),
            st.sampled_from(["mu", "a b", "é", "x;y,z", 'say "hi"', "two\nlines"]),
        ),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    above=st.sampled_from(["", "# made by a script, today\n", "Run 2 export\n\n"]),
    switches=st.sets(st.sampled_from(["quote", "pad", "blank", "trailing", "gzip"])),
)
def test_a_table_reads_the_same_however_it_was_saved(
    read, rows, separator, decimal, line_end, encoding, above, switches
):
    rows = [(1, 0.25, "e"), *rows]

    def line(cells):
        quoted = [
            '"' + c.replace('"', '""') + '"'
            if "quote" in switches or set(c) & {separator, '"', "\n"}
            else c
            for c in cells
        ]
        return (
            separator.join(quoted)
            + separator * ("trailing" in switches)
            + "\n" * (1 + ("blank" in switches))
        )

    names = [f" {name} " if "pad" in switches else name for name in ("id", "x", "tag")]
    text = (
        above
        + line(names)
        + "".join(line([str(n), repr(x).replace(".", decimal), tag]) for n, x, tag in rows)
    )
    content = text.replace("\n", line_end).encode(encoding)
    found = read(gzip.compress(content) if "gzip" in switches else content)
    assert found == dict(zip(("id", "x", "tag"), map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2.5\n,\n3,4\n,\n",
        "Title,\n,\na,b\n1,2.5\n3,4",
        "sep=;\na;b\n1;2,5\n3;4\n",
        "# a b\n1  2.5\n3  4\n",
        "# first, a note\n# a,b\n1,2.5\n# a pause\n3,4\n",
        "a, b\n+1, 2.5\n3, 4e0\n",
        "a,b\n1,2.5,\n3,4,\n",
        "a,b,\n1,2.5\n3,4\n",
    ],
)
def test_ordinary_files(read, text):
    assert read(text) == {"a": [1, 3], "b": [2.5, 4]}


def test_types_and_nulls(read):
    found = read(
        f"big,gap,flag,code\n{2**64 - 1},,TRUE,007\n1,{2**53 + 1},false,010\n", text=["code"]
    )
    assert found == {
        "big": [2**64 - 1, 1],
        "gap": [None, 2**53 + 1],
        "flag": [True, False],
        "code": ["007", "010"],
    }
    assert read("a,b\n,1\n2,3\n", ["a"]) == {"a": [None, 2]}
    assert read("x\n1,5\n2\n3,25\n") == {"x": [1.5, 2, 3.25]}
    assert read(",x\n0,5\n1,6\n") == {"column_1": [0, 1], "x": [5, 6]}
    assert read("color,n\n#ff0000,1\nred,2\n") == {"color": ["#ff0000", "red"], "n": [1, 2]}
    assert read("a,b\n") == {"a": [], "b": []}


def test_letter_case_is_forgiven_only_when_unambiguous(read):
    assert read("MET,pt,Pt\n1,2,3\n", ["met", "Pt"]) == {"met": [1], "Pt": [3]}
    with pytest.raises(DataError, match="no column 'PT'"):
        read("MET,pt,Pt\n1,2,3\n", ["PT"])


def test_a_comma_that_could_be_either_is_not_guessed(read):
    with pytest.warns(UserWarning, match="'45,318' could mark decimals or thousands"):
        assert read("id\tmass\na\t45,318\nb\t9,100\n")["mass"] == ["45,318", "9,100"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# note\na,b\n1,2\n\n3,4O\n5,6\n", r"line 5, column 2 \('b'\): '4O'"),
        ("a,b\n1,2\n3,4\n5\n", "line 4: 1 cells"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4: 3 cells"),
        ("a;b\n1,5;2\n1.234;3\n2,5;4\n", "line 3.*'1.234'"),
        ('a,b\n1,"open\n2,x\n3,y\n', "line 2.*quote"),
        ("a,b\n1,2\n#DIV/0!,4\n5,6\n", "line 3.*'#DIV/0!'"),
        ("1,2\n3,4\n", "no header"),
        ("a,a\n1,2\n", "two columns"),
        (f"a\n1\n{2**64}\n", "line 3"),
        ("\n\n", "empty"),
    ],
)
def test_faults_name_the_place(read, text, message):
    with pytest.raises(DataError, match=f"x.csv.*{message}"):
        read(text)


def test_types_widen_and_lines_count_across_chunks(read, monkeypatch):
    monkeypatch.setattr(csv, "_CHUNK", 5000)
    lines = "a,b\n" + "".join(f"{row},\n" for row in range(3000))
    assert read(lines + "0.5,late\n") == {"a": [*range(3000), 0.5], "b": [""] * 3000 + ["late"]}
    with pytest.raises(DataError, match="line 3002"):
        read(lines + "oops,\n")


def test_files_may_differ_in_whole_and_fractional_numbers(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,7\n")
    (tmp_path / "2.csv").write_text("b,a\n8,2.5\n")
    np.testing.assert_array_equal(open_source(tmp_path).take([1, 0])["a"], [2.5, 1])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Entry,terms\nP0,a;b\nP1,a;b\nP2,c;d\n", {"Entry": ["P0", "P1", "P2"]}),
        ("name\nrun 0\nrun 1\n", {"name": ["run 0", "run 1"]}),
        ("Full name\nAda Byron\nEmmy Noether\n", {"Full name": ["Ada Byron", "Emmy Noether"]}),
        ("id,,,x\ne0,u,v,w\ne1,u,v,w\n", {"id": ["e0", "e1"], "x": ["w", "w"]}),
        ("id,,,x\n1,2,3,4\n5,6,7,8\n", {"id": [1, 5], "x": [4, 8]}),
        (",,,Jets\nid,a,b,x\n1,2,3,4\n", {"id": [1], "x": [4]}),
        (",0,1\n0,5.5,6\n1,7.5,8\n", {"0": [5.5, 7.5]}),
        ("country,2019,2020\nDE,1.5,2\nFR,2.5,3\n", {"2019": [1.5, 2.5]}),
        ("a,b\n" + "0,x\n" * 300_000 + "1,µ±\n", {"b": ["x"] * 300_000 + ["µ±"]}),
    ],
    ids=range(9),
)
def test_the_header_is_found_without_hints(read, text, expected):
    for encoding in ("utf-8", "cp1252", "utf-16-le"):
        found = read(text.encode(encoding))
        assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize(
    "text",
    [
        "0.5,10.25,g\n1.5,11.25,g\n",
        "g,1\nh,2\n",
        "0.5,g\n",
        "P1\tGO:0000001\nP2\tGO:0000002\n",
        "a,cat\nb,dog\nc,cat\n",
        "Title\n\n1,2,x\n3,4,y\n",
        "terms\na;b\nc;d\n",
        "7\n8\n",
    ],
)
def test_a_first_row_that_looks_like_data_is_refused_with_the_remedy(read, text):
    with pytest.raises(DataError, match=r"x.csv.*no header.*csv: \{columns"):
        read(text)


def test_what_is_stated_is_not_guessed(read):
    assert read("0.5,g\n1.5,g\n", csv={"columns": ["x", "t"]}) == {"x": [0.5, 1.5], "t": ["g", "g"]}
    assert read("x,t\n1,g\n", csv={"columns": ["x", "t"]}) == {"x": [1], "t": ["g"]}
    assert read("a,b\n1,2\n", csv={"columns": ["x", "y"], "header": True}) == {"x": [1], "y": [2]}
    assert read("7,8\n1,2\n", csv={"header": True}) == {"7": [1], "8": [2]}
    assert read("a:b\n1:2\n", csv={"skip": 1, "header": False, "separator": ":"}) == {
        "column_1": [1],
        "column_2": [2],
    }
    assert read("m\tn\n45,318\t1\n", csv={"decimal": ",", "separator": "tab"})["m"] == [45.318]
    with pytest.raises(DataError, match="more cells than the 1 names"):
        read("1,2\n3,4\n", csv={"columns": ["x"], "separator": ","})
    with pytest.raises(ConfigError, match="no option 'sep'"):
        read("a\n1\n", csv={"sep": ","})


def test_a_config_states_the_layout_for_all_files_or_for_a_process(project):
    (project / "a.csv").write_text("1;2\n3;4\n")
    (project / "b.csv").write_text("a note\n6;5\n")
    (project / "tfpipe.yaml").write_text(
        "data: {features: x, csv: {columns: [x, y]}, processes: [{name: a, files: a.csv}, "
        "{name: b, files: b.csv, csv: {skip: 1, columns: [y, x]}}]}"
    )
    paths = preprocessed().prepared().paths
    for path, expected in zip(paths, [[[1], [3]], [[5]]], strict=True):
        with h5py.File(path) as file:
            assert file["features"][()].tolist() == expected
