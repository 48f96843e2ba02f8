"""The operators and functions of expressions, on whole columns."""

import ast
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Jagged
from tfpipe.base.errors import DataError
from tfpipe.events.expressions import lists
from tfpipe.events.expressions.values import (
    Operation,
    Value,
    absent_of,
    itemwise,
    require_numbers,
    truth,
    with_absent,
)


class BuiltIn(NamedTuple):
    """A function that every expression may call, with any of these numbers of arguments."""

    argument_counts: tuple[int, ...]
    operation: Operation


def _numeric(function: Callable[..., Array]) -> Operation:
    """An operation on numbers, which refuses text."""

    def apply(*operands: Array) -> Array:
        for operand in operands:
            require_numbers(operand)
        return function(*operands)

    return itemwise(apply)


def _arithmetic(function: Callable[..., Array]) -> Operation:
    """An operation that keeps integers exact, and gives floats where they would overflow."""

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

    return _numeric(apply)


def real(function: Callable[..., Array]) -> Operation:
    """An operation in float64."""

    def apply(*operands: Array) -> Array:
        return function(*(np.asarray(operand, np.float64) for operand in operands))

    return _numeric(apply)


def _bits(values: Array, function: np.ufunc) -> Array:
    """An operand of `&`, `|` or `~` as integers or conditions."""
    require_numbers(values)
    if values.dtype == bool:
        return np.ma.filled(values, False)
    if values.dtype.kind == "f":  # as a linked item is; `~` could not tell if it was a condition
        values = np.ma.masked_invalid(values)
        if function is np.invert or np.ma.filled(values != np.round(values), False).any():
            raise DataError("&, | and ~ need integers or conditions: write `and`, `or`, `not`")
        return with_absent(np.ma.filled(values, 0).astype(np.int64), absent_of(values))
    return values


def _bitwise(function: np.ufunc) -> Operation:
    def apply(*operands: Array) -> Array:
        bits = [_bits(operand, function) for operand in operands]
        masks = [mask for mask in map(absent_of, bits) if mask is not None]
        result = np.asarray(function(*map(np.ma.getdata, bits)))
        absent = reduce(np.logical_or, masks, np.zeros(result.shape, bool)) if masks else None
        return with_absent(result, absent)

    return itemwise(apply, prepare=np.asanyarray)


def _equality(wanted: bool) -> Operation:
    """The operation `==` or `!=`. Like every comparison, both fail where a value is missing."""

    def apply(one: Array, other: Array) -> Array:
        if one.dtype.hasobject != other.dtype.hasobject:
            raise DataError("it compares text with numbers")
        if one.dtype.hasobject:
            return np.ma.filled(one == other if wanted else one != other, False)
        return one == other if wanted else (one < other) | (one > other)

    return itemwise(apply)


def _extreme(function: np.ufunc, name: str) -> Operation:
    """The operation `min` or `max`, of two values or of the items of one list."""
    of_two = _numeric(function)
    of_list = lists.reduction(name, function, np.float64(np.nan))

    def apply(*operands: Value) -> Value:
        return of_two(*operands) if len(operands) == 2 else of_list(*operands)

    return apply


def _where(test: Array, one: Array, other: Array) -> Array:
    if one.dtype.hasobject != other.dtype.hasobject:
        raise DataError("where chooses between text and numbers")
    return np.where(truth(test), one, other)


def _membership(comparison: Operation, quantifier: Operation) -> Operation:
    """The operation `in` or `not in`, for a list of the event."""

    def apply(value: Value, items: Value) -> Value:
        if isinstance(value, Jagged):
            raise DataError("`in` looks for one value of the event in a list")
        return quantifier(comparison(value, lists.as_list(items, "in")))

    return apply


_ANY = lists.quantifier("any", np.logical_or, False)
_ALL = lists.quantifier("all", np.logical_and, True)

BINARY: dict[type, Operation] = {
    ast.Add: _arithmetic(np.add),
    ast.Sub: _arithmetic(np.subtract),
    ast.Mult: _arithmetic(np.multiply),
    ast.FloorDiv: _arithmetic(np.floor_divide),
    ast.Mod: _arithmetic(np.mod),
    ast.Div: real(np.divide),
    ast.Pow: real(lambda base, exponent: base**exponent),
    ast.BitAnd: _bitwise(np.bitwise_and),
    ast.BitOr: _bitwise(np.bitwise_or),
}
UNARY: dict[type, Operation] = {
    ast.UAdd: _arithmetic(np.positive),
    ast.USub: _arithmetic(np.negative),
    ast.Not: itemwise(lambda values: ~truth(values)),
    ast.Invert: _bitwise(np.invert),
}
LOGIC: dict[type, Operation] = {
    ast.And: itemwise(lambda one, other: truth(one) & truth(other)),
    ast.Or: itemwise(lambda one, other: truth(one) | truth(other)),
}
COMPARISONS: dict[type, Operation] = {
    ast.Eq: _equality(True),
    ast.NotEq: _equality(False),
    ast.Lt: _numeric(np.less),
    ast.LtE: _numeric(np.less_equal),
    ast.Gt: _numeric(np.greater),
    ast.GtE: _numeric(np.greater_equal),
    ast.In: _membership(_equality(True), _ANY),
    ast.NotIn: _membership(_equality(False), _ALL),
}

_ONE_ARGUMENT = ("sqrt", "exp", "log", "log2", "log10", "log1p", "floor", "ceil", "sign", "round")
_ANGLES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

FUNCTIONS: dict[str, BuiltIn] = {
    **{name: BuiltIn((1,), real(getattr(np, name))) for name in (*_ONE_ARGUMENT, *_ANGLES)},
    **{
        f"{prefix}{name}": BuiltIn((1,), real(getattr(np, f"arc{name}")))
        for name in _ANGLES
        for prefix in ("a", "arc")
    },
    **dict.fromkeys(("atan2", "arctan2"), BuiltIn((2,), real(np.arctan2))),
    "hypot": BuiltIn((2,), real(np.hypot)),
    "delta_phi": BuiltIn((2,), real(lambda one, other: lists.wrapped(one - other))),
    "abs": BuiltIn((1,), _arithmetic(np.abs)),
    "isfinite": BuiltIn((1,), _numeric(np.isfinite)),
    "where": BuiltIn((3,), itemwise(_where)),
    "count": BuiltIn((1,), lists.count),
    "sum": BuiltIn((1,), lists.reduction("sum", np.add, np.int64(0))),
    "prod": BuiltIn((1,), lists.reduction("prod", np.multiply, np.float64(1))),
    "min": BuiltIn((1, 2), _extreme(np.minimum, "min")),
    "max": BuiltIn((1, 2), _extreme(np.maximum, "max")),
    "argmin": BuiltIn((1,), lists.place_of_extreme("argmin", np.fmin)),
    "argmax": BuiltIn((1,), lists.place_of_extreme("argmax", np.fmax)),
    "any": BuiltIn((1,), _ANY),
    "all": BuiltIn((1,), _ALL),
}
