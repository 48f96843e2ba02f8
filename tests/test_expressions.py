import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError, Jagged
from tfpipe.events.expressions.binding import Binder
from tfpipe.events.expressions.names import Names
from tfpipe.events.expressions.parsing import (
    check_definitions,
    parse,
    refuse_unknown_calls,
    used_definitions,
)
from tfpipe.events.expressions.terms import Scope, columns_behind
from tfpipe.sources.arrow import leaves


def evaluate(text, columns, **define):
    rows = np.arange(len(next(iter(columns.values()))))
    return Scope(columns.__getitem__, rows).value(
        Binder(Names(columns, columns.__contains__, define)).term(text)
    )


def table(**columns):
    return {k: v for name, rows in columns.items() for k, v in leaves(name, pa.array(rows))}


def jagged(rows, width=None):
    """With a `width`, padded with nulls."""
    padded = [[*row, *[None] * (width - len(row))] if width else row for row in rows]
    return dict(leaves("", pa.array(padded, pa.list_(pa.float32()))))[""]


NAN = math.nan
BY_EVENT = {
    "n >= 2 and x**2 + n**2 > 9": lambda n, x, pt: n >= 2 and x**2 + n**2 > 9,
    "not n or -1 < x <= 2": lambda n, x, pt: not n or -1 < x <= 2,
    "n - 5": lambda n, x, pt: n - 5,
    "sqrt(pt[0]**2 + x**2)": lambda n, x, pt: math.hypot(pt[0], x) if pt else NAN,
    "pt[-2]": lambda n, x, pt: pt[-2] if len(pt) > 1 else NAN,
    "pt[1] != 3": lambda n, x, pt: len(pt) > 1 and pt[1] != 3,
    "count(pt) + 10 * count(pt > x)": lambda n, x, pt: len(pt) + 10 * sum(p > x for p in pt),
    "sum(pt[pt > 1] * n)": lambda n, x, pt: sum(p * n for p in pt if p > 1),
    "max(pt) - min(pt)": lambda n, x, pt: max(pt) - min(pt) if pt else NAN,
    "any(pt > 2) + 2 * all(pt > 0)": lambda n, x, pt: (
        any(p > 2 for p in pt) + 2 * all(p > 0 for p in pt)
    ),
    "where(n % 2 == 1, max(x, 0), abs(x) / 2)": lambda n, x, pt: max(x, 0) if n % 2 else abs(x) / 2,
    "(n & 2) + atan2(x, pi)": lambda n, x, pt: (n & 2) + math.atan2(x, math.pi),
    "prod(pt) + sum(pt[1:3]) + 7 * count(pt[:-1])": lambda n, x, pt: (
        math.prod(pt) + sum(pt[1:3]) + 7 * len(pt[:-1])
    ),
    "argmax(pt) + 10 * argmin(pt)": lambda n, x, pt: (
        pt.index(max(pt)) + 10 * pt.index(min(pt)) if pt else NAN
    ),
    "sort(pt)[1] + sort(pt, -abs(pt))[0]": lambda n, x, pt: (
        sorted(pt)[-2] + min(pt, key=abs) if len(pt) > 1 else NAN
    ),
    "merge(pt, pt[pt > 0] * 2)[-1]": lambda n, x, pt: [NAN, *pt, *(2 * p for p in pt if p > 0)][-1],
    "(n in [1, 2, 7]) + 2 * (x in pt) + 4 * (n not in (0, 3))": lambda n, x, pt: (
        (n in [1, 2, 7]) + 2 * (x in pt) + 4 * (n not in (0, 3))
    ),
    "count(where(pt > 0, pt, 0))": lambda n, x, pt: len(pt),
}
numbers = st.integers(-20, 20).map(lambda value: value / 4)


@given(
    st.lists(
        st.tuples(st.integers(0, 9), numbers, st.lists(numbers, max_size=4)), min_size=1, max_size=8
    ),
    st.sampled_from([None, 5]),
)
def test_whole_columns_agree_with_a_loop_over_events_whether_padded_or_not(events, width):
    n, x, pt = zip(*events, strict=True)
    columns = {"n": np.array(n, np.uint8), "x": np.array(x, np.float32), "pt": jagged(pt, width)}
    for text, reference in BY_EVENT.items():
        found = evaluate(text, columns).astype(float)
        np.testing.assert_allclose(
            found, [float(reference(*event)) for event in events], atol=1e-12, err_msg=text
        )


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "open('x')",
        "x.sum()",
        "(1).real",
        "[x for x in y]",
        "lambda: 1",
        "b'text'",
        "x[::2]",
        "x[n:]",
        "x if y else z",
        "(x := 1)",
        "sqrt(x=1)",
        "sqrt(*x)",
        "x is y",
        "x ^ 2",
        "a > 1 & b > 2",
        "a && b",
        "sqrt(1, 2)",
        "-" * 300 + "x",
        "x" * 10_001,
        "9" * 30,
    ],
    ids=lambda text: text[:20],
)
def test_nothing_but_the_fixed_operations_is_accepted(text):
    with pytest.raises(ConfigError):
        refuse_unknown_calls(parse(text), known=["pileup"])


def test_attributes_and_backticks_are_only_column_names():
    assert parse("x.__class__ + `lep pt [GeV]` * Jet.pt").names == (
        "x.__class__",
        "lep pt [GeV]",
        "Jet.pt",
    )


def test_backticks_tell_a_column_from_a_constant():
    assert evaluate("`pi` - pi", {"pi": np.array([4])}).tolist() == [4 - math.pi]


def test_integers_neither_wrap_nor_divide_by_zero_silently():
    columns = {"n": np.array([2**62, 0])}
    assert evaluate("n * 4", columns).tolist() == [2.0**64, 0]
    assert np.isnan(evaluate("5 % n", columns)[1])


def test_lists_of_different_lengths_are_refused():
    columns = {
        "a": Jagged.from_lengths(np.ones(2), [2, 0]),
        "b": Jagged.from_lengths(np.ones(2), [1, 1]),
    }
    with pytest.raises(DataError, match="different lengths"):
        evaluate("a + b", columns)


def test_definitions():
    define = {"ht": "sum(pt) + met", "pt": "pt / 1000", "unused": "other"}
    assert columns_behind([Binder(Names([], [].__contains__, define)).term("ht")]) == ["pt", "met"]
    assert list(used_definitions(["ht"], define)) == ["ht", "pt"]
    fields = {"Jet_pt": "a", "Jet_tag": "b", "Jet_other": "c", "best": "sort(Jet, tag)"}
    assert list(used_definitions(["best[0].mass"], fields)) == ["Jet_pt", "Jet_tag", "best"]
    with pytest.raises(ConfigError, match="a, b depend on each other"):
        check_definitions({"a": "b", "b": "a + 1"})


LINKED = table(
    Jet_pt=[[50.0, 30.0], [20.0], [], [9.0]],
    Jet_id=[[6, 1], [2], [], [0]],
    Jet_ok=[[True, False], [False], [], [True]],
    Muon_jet=[[1, 0], [-1], [], [5]],
    sample=["tt  #1", "dy", None, "w"],
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Jet_pt[Muon_jet[0]]", [30, NAN, NAN, NAN]),
        ("Jet[Muon_jet[0]].pt", [30, NAN, NAN, NAN]),
        ("Jet_id[0] & 2", [2, 2, NAN, 0]),
        ("(Jet_id[Muon_jet] & 4)[1]", [4, NAN, NAN, NAN]),
        ("count(Jet_pt[Muon_jet])", [2, 1, 0, 1]),
        ("~Jet_ok[0]", [False, True, True, False]),
        ("Jet_id[argmin(Jet_pt)]", [1, 2, NAN, 0]),
        ("count(Jet[ok])", [1, 0, 0, 1]),
        ('sample == "tt  #1"', [True, False, False, False]),
        ("sample != 'dy'", [True, False, False, True]),
        ("sample in ['dy', 'w']", [False, True, False, True]),
    ],
)
def test_items_of_integer_lists_and_text(text, expected):
    np.testing.assert_array_equal(evaluate(text, LINKED), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample == 1", "compares text with numbers"),
        ("sample + 1", "numbers are needed"),
        ("Jet > 1", "a collection. Name a field, as Jet.pt"),
        ("Jet[0].ptt", "no field 'ptt'. Did you mean 'pt'"),
        ("Jet[0].mass", "four-vector needs"),
        ("count(Jet[id > 1])", "both a field of Jet and a name of the event"),
        ("delta_r(Jett, Jet)", "Jett is no collection"),
        ("Jet_pt[Jet_pt[0] / 7]", "whole number"),
        ("circle", "depends on itself"),
    ],
)
def test_mistakes_with_objects_name_their_cause(text, message):
    with pytest.raises(DataError, match=message):
        evaluate(text, LINKED, id="1", circle="Jet[0].round", Jet_round="circle")


def test_a_null_within_one_field_keeps_the_objects_together():
    columns = table(Jet_pt=[[None, 5.0, 4.0]], Jet_tag=[[None, None, 0.5]])
    found = [evaluate(text, columns)[0] for text in ("count(Jet)", "Jet[0].tag", "Jet[1].tag")]
    np.testing.assert_array_equal(found, [2, NAN, 0.5])


def test_an_absent_lepton_vetoes_no_jet():
    columns = table(
        Jet=[[{"eta": 0.0, "phi": 3.1}, {"eta": 1.0, "phi": 0.0}]] * 2,
        Muon=[[{"eta": 0.1, "phi": -3.1}], []],
    )
    for text in (
        "clean(Jet, Muon, 0.4)",
        "clean(Jet, Muon[0], 0.4)",
        "Jet[min_delta_r(Jet, Muon) > 0.4]",
    ):
        assert evaluate(f"{text}.eta", columns).tolist() == [[1], [0, 1]]


def test_cartesian_and_defined_fields_make_four_vectors():
    columns = table(J_Px=[[3.0, -3.0]], J_Py=[[4.0, -4.0]], J_Pz=[[12.0, 0.0]], J_E=[[13.0, 7.0]])
    assert evaluate("sum(J).mass", columns).tolist() == [16]
    assert evaluate("J[1].pt", columns, J_Px="0 * J_Px").tolist() == [4]
