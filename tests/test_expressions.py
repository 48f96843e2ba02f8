import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfpipe import ConfigError, DataError, Jagged
from tfpipe.events.expressions.parsing import check_definitions, parse, stored_names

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
}
numbers = st.integers(-20, 20).map(lambda value: value / 4)


@given(
    st.lists(
        st.tuples(st.integers(0, 9), numbers, st.lists(numbers, max_size=4)), min_size=1, max_size=8
    )
)
def test_whole_columns_agree_with_a_loop_over_events(events):
    n, x, pt = zip(*events, strict=True)
    lists = Jagged.from_lengths(
        np.array([p for own in pt for p in own], np.float32), [len(own) for own in pt]
    )
    columns = {"n": np.array(n, np.uint8), "x": np.array(x, np.float32), "pt": lists}
    for text, reference in BY_EVENT.items():
        found = parse(text).evaluate(columns.__getitem__).astype(float)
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
        "'text'",
        "x[1:]",
        "x if y else z",
        "(x := 1)",
        "sqrt(x=1)",
        "sqrt(*x)",
        "x in y",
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
        parse(text)


def test_attributes_and_backticks_are_only_column_names():
    assert parse("x.__class__ + `lep pt [GeV]` * Jet.pt").names == (
        "x.__class__",
        "lep pt [GeV]",
        "Jet.pt",
    )


def test_backticks_tell_a_column_from_a_constant():
    assert parse("`pi` - pi").evaluate({"pi": np.array([4])}.__getitem__).tolist() == [4 - math.pi]


def test_integers_neither_wrap_nor_divide_by_zero_silently():
    columns = {"n": np.array([2**62, 0])}
    assert parse("n * 4").evaluate(columns.__getitem__).tolist() == [2.0**64, 0]
    assert np.isnan(parse("5 % n").evaluate(columns.__getitem__)[1])


def test_lists_of_different_lengths_are_refused():
    columns = {
        "a": Jagged.from_lengths(np.ones(2), [2, 0]),
        "b": Jagged.from_lengths(np.ones(2), [1, 1]),
    }
    with pytest.raises(DataError, match="different lengths"):
        parse("a + b").evaluate(columns.__getitem__)


def test_definitions():
    assert stored_names(["ht"], {"ht": "sum(pt) + met", "pt": "pt / 1000", "unused": "other"}) == [
        "pt",
        "met",
    ]
    with pytest.raises(ConfigError, match="a, b depend on each other"):
        check_definitions({"a": "b", "b": "a + 1"})
