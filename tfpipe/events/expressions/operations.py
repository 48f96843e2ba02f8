"""The operations of expressions, on flat and jagged columns. They compute in int64 and float64."""

import ast
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array, Column, Jagged
from tfpipe.base.errors import DataError

Value: TypeAlias = Column  # a constant is an array without axes
Operation: TypeAlias = Callable[..., Value]


def as_lists(column: Column) -> Column:
    """View a column with a fixed number of values per event as lists."""
    if isinstance(column, Jagged) or column.ndim != 2:
        return column
    return Jagged(column.reshape(-1), np.arange(len(column) + 1) * column.shape[1])


def without_nulls(column: Column) -> Column:
    """A null number becomes NaN, and a null list is empty."""
    if isinstance(column, Jagged):
        return Jagged(without_nulls(column.values), column.offsets)
    if column.dtype.kind not in "biuf":
        found = "text" if column.dtype.hasobject else column.dtype.name
        raise DataError(f"numbers are needed, but the column holds {found}")
    if np.ma.is_masked(column):
        return np.ma.filled(column.astype(np.float64), np.nan)
    return np.asarray(column)


def widen(column: Column) -> Value:
    column = as_lists(without_nulls(column))
    values = column.values if isinstance(column, Jagged) else column
    if isinstance(values, Jagged) or values.ndim > 1:
        raise DataError("a column may hold one number or one list per event, but not nested lists")
    if values.dtype == np.uint64 and len(values) and values.max() >= 2**63:
        raise DataError(f"{values.max()} is too large for 64-bit signed arithmetic")
    if values.dtype != bool:
        values = values.astype(np.float64 if values.dtype.kind == "f" else np.int64, copy=False)
    return Jagged(values, column.offsets) if isinstance(column, Jagged) else values


def truth(values: Array) -> Array:
    """Not zero and not NaN."""
    return values if values.dtype == bool else (values != 0) & (values == values)


def _itemwise(function: Callable[..., Any]) -> Operation:
    """Extend a function to lists; a value of the event applies to each of its items."""

    def apply(*operands: Any) -> Value:
        lists = [operand for operand in operands if isinstance(operand, Jagged)]
        if not lists:
            return np.asarray(function(*operands))
        if any(not np.array_equal(other.offsets, lists[0].offsets) for other in lists[1:]):
            raise DataError("it combines lists of different lengths")

        def flat(operand: Any) -> Any:
            if isinstance(operand, Jagged):
                return operand.values
            return np.repeat(operand, lists[0].lengths) if operand.ndim else operand

        return Jagged(function(*map(flat, operands)), lists[0].offsets)

    return apply


def _arithmetic(function: Callable[..., Array]) -> Operation:
    def apply(*operands: Array) -> Array:
        numbers = [
            operand.astype(np.int64) if operand.dtype == bool else operand for operand in operands
        ]
        result = np.asarray(function(*numbers))
        if result.dtype.kind == "i":
            # NumPy's integers wrap around, and divide by zero to 0, without a word.
            check = function(*(number.astype(np.float64) for number in numbers))
            if not (np.abs(check) < 2.0**63).all():
                return check
        return result

    return _itemwise(apply)


def _real(function: Callable[..., Array]) -> Operation:
    return _itemwise(
        lambda *operands: function(*(np.asarray(operand, np.float64) for operand in operands))
    )


def _bitwise(function: Callable[..., Array]) -> Operation:
    def apply(*operands: Array) -> Array:
        if any(operand.dtype.kind == "f" for operand in operands):
            raise DataError("&, | and ~ need integers or conditions: write `and`, `or`, `not`")
        return function(*operands)

    return _itemwise(apply)


def _lists(value: Value, operation: str) -> tuple[Jagged, Array]:
    if not isinstance(value, Jagged):
        raise DataError(f"{operation} needs a list per event, but got a single number")
    return value, np.asarray(value.values)


def _reduced(lists: Jagged, values: Array, function: np.ufunc, empty: float | np.generic) -> Array:
    filled = lists.lengths > 0
    out = np.full(len(lists), empty, np.result_type(values.dtype, empty))
    if filled.any():
        out[filled] = function.reduceat(values, lists.offsets[:-1][filled], dtype=out.dtype)
    return out


def _sum(value: Value) -> Array:
    lists, values = _lists(value, "sum")
    return _reduced(lists, values, np.add, np.int64(0))


def _count(value: Value) -> Array:
    lists, values = _lists(value, "count")
    return _sum(lists) if values.dtype == bool else lists.lengths


def _extreme(function: np.ufunc, name: str) -> Operation:
    def apply(*operands: Value) -> Value:
        if len(operands) == 2:
            return _itemwise(function)(*operands)
        return _reduced(*_lists(operands[0], name), function, np.float64(np.nan))

    return apply


def _quantifier(function: np.ufunc, name: str, empty: bool) -> Operation:
    def apply(value: Value) -> Value:
        lists, values = _lists(value, name)
        return _reduced(lists, truth(values), function, empty)

    return apply


def index(value: Value, key: Value) -> Value:
    """`lists[i]`, NaN where there is no such item; or `lists[condition]`, the items that pass."""
    lists, values = _lists(value, "[]")
    if isinstance(key, Jagged):
        if key.dtype != bool or not np.array_equal(key.offsets, lists.offsets):
            raise DataError("a list in [] must be a condition on the same items")
        return Jagged.from_lengths(values[np.asarray(key.values)], _sum(key))
    if key.dtype.kind != "i":
        raise DataError("an index in [] must be a whole number")
    place = np.where(key < 0, key + lists.lengths, key)
    present = (place >= 0) & (place < lists.lengths)
    out = np.full(len(lists), np.nan)
    out[present] = values[(lists.offsets[:-1] + place)[present]]
    return out


BINARY: dict[type, Operation] = {
    ast.Add: _arithmetic(np.add),
    ast.Sub: _arithmetic(np.subtract),
    ast.Mult: _arithmetic(np.multiply),
    ast.FloorDiv: _arithmetic(np.floor_divide),
    ast.Mod: _arithmetic(np.mod),
    ast.Div: _real(np.divide),
    ast.Pow: _real(lambda base, exponent: base**exponent),
    ast.BitAnd: _bitwise(np.bitwise_and),
    ast.BitOr: _bitwise(np.bitwise_or),
}
UNARY: dict[type, Operation] = {
    ast.UAdd: _arithmetic(np.positive),
    ast.USub: _arithmetic(np.negative),
    ast.Not: _itemwise(lambda values: ~truth(values)),
    ast.Invert: _bitwise(np.invert),
}
LOGIC: dict[type, Operation] = {
    ast.And: _itemwise(lambda one, other: truth(one) & truth(other)),
    ast.Or: _itemwise(lambda one, other: truth(one) | truth(other)),
}
COMPARISONS: dict[type, Operation] = {
    ast.Eq: _itemwise(np.equal),
    # Like every other comparison, it fails where a value is missing.
    ast.NotEq: _itemwise(lambda one, other: (one < other) | (one > other)),
    ast.Lt: _itemwise(np.less),
    ast.LtE: _itemwise(np.less_equal),
    ast.Gt: _itemwise(np.greater),
    ast.GtE: _itemwise(np.greater_equal),
}

_ONE_ARGUMENT = ("sqrt", "exp", "log", "log2", "log10", "log1p", "floor", "ceil", "sign", "round")
_ANGLES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

# For each name, the numbers of arguments that it takes, and the operation.
FUNCTIONS: dict[str, tuple[tuple[int, ...], Operation]] = {
    **{name: ((1,), _real(getattr(np, name))) for name in (*_ONE_ARGUMENT, *_ANGLES)},
    **{
        f"{a}{name}": ((1,), _real(getattr(np, f"arc{name}")))
        for name in _ANGLES
        for a in ("a", "arc")
    },
    **dict.fromkeys(("atan2", "arctan2"), ((2,), _real(np.arctan2))),
    "hypot": ((2,), _real(np.hypot)),
    "delta_phi": ((2,), _real(lambda one, other: (one - other + np.pi) % (2 * np.pi) - np.pi)),
    "abs": ((1,), _arithmetic(np.abs)),
    "isfinite": ((1,), _itemwise(np.isfinite)),
    "where": ((3,), _itemwise(lambda test, one, other: np.where(truth(test), one, other))),
    "count": ((1,), _count),
    "sum": ((1,), _sum),
    "min": ((1, 2), _extreme(np.minimum, "min")),
    "max": ((1, 2), _extreme(np.maximum, "max")),
    "any": ((1,), _quantifier(np.logical_or, "any", False)),
    "all": ((1,), _quantifier(np.logical_and, "all", True)),
}
