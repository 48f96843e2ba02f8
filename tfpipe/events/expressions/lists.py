"""Reducing the list of each event, and choosing among its items."""

from typing import NamedTuple

import numpy as np

from tfpipe.base import arrays
from tfpipe.base.arrays import Array, Jagged, expand_ranges
from tfpipe.base.errors import DataError
from tfpipe.events.expressions.values import (
    Operation,
    Value,
    absent_of,
    items,
    keeping,
    line_up,
    nan_if_absent,
    present_items,
    require_numbers,
    truth,
    with_absent,
)


def as_list(value: Value, operation: str) -> Jagged:
    if not isinstance(value, Jagged):
        raise DataError(f"{operation} needs a list per event, but got a single value")
    return value


def reduced(lists: Jagged, function: np.ufunc, empty: float | np.generic) -> Array:
    """Reduce the present items of each list by `function`. A list without any gives `empty`."""
    require_numbers(lists)
    lists = present_items(lists)
    filled = lists.lengths > 0
    values = np.asarray(lists.values)
    out = np.full(len(lists), empty, np.result_type(values.dtype, empty))
    if filled.any():
        out[filled] = function.reduceat(values, lists.offsets[:-1][filled], dtype=out.dtype)
    return out


def reduction(name: str, function: np.ufunc, empty: np.generic) -> Operation:
    return lambda value: reduced(as_list(value, name), function, empty)


def count(value: Value) -> Array:
    """The number of true items in a list of conditions, and else that of all present items."""
    lists = present_items(as_list(value, "count"))
    return reduced(lists, np.add, np.int64(0)) if lists.dtype == bool else lists.lengths


def length(value: Value) -> Array:
    return present_items(as_list(value, "count")).lengths


def quantifier(name: str, function: np.ufunc, empty: bool) -> Operation:
    """The operation `any` or `all`."""

    def apply(value: Value) -> Array:
        lists = present_items(as_list(value, name))
        return reduced(Jagged(truth(np.asarray(lists.values)), lists.offsets), function, empty)

    return apply


def place_of_extreme(name: str, function: np.ufunc) -> Operation:
    """The operation that finds the first place of an extreme. `function` passes over NaN."""

    def apply(value: Value) -> Array:
        lists = as_list(value, name)
        best = reduced(lists, function, np.float64(np.nan))
        found = np.ma.filled(lists.values == best.repeat(lists.lengths), False)
        places = keeping(_numbered(lists), found)
        firsts = np.append(items(places), 0)[places.offsets[:-1]]
        return with_absent(firsts - lists.offsets[:-1], places.lengths == 0)

    return apply


def merge(*operands: Value) -> Jagged:
    """Join lists: each event gets the items of each in turn."""
    lists = [as_list(operand, "merge") for operand in operands]
    offsets = np.sum([each.offsets for each in lists], axis=0)
    starts = offsets[:-1]
    places = []
    for each in lists:
        places.append(expand_ranges(starts, each.lengths))
        starts = starts + each.lengths
    origins = np.empty(offsets[-1], np.int64)
    origins[np.concatenate(places)] = np.arange(offsets[-1])
    return Jagged(arrays.concatenate([each.values for each in lists])[origins], offsets)


class Choice(NamedTuple):
    """Items of lists with these `offsets`, by their place among the items of all events.

    `places` has one per event or a list per event, and is masked where there is no such item.
    """

    offsets: Array
    places: Value


def take(value: Value, choice: Choice) -> Value:
    """The chosen items of a list, which may be another field of the objects that were chosen."""
    lists = as_list(value, "[]")
    places = choice.places
    if not line_up(lists.offsets, choice.offsets):
        raise DataError("a list in [] must be a condition on the same items")
    if not isinstance(places, Jagged):
        return _items_at(lists, places)
    if not isinstance(places.values, np.ma.MaskedArray):
        return Jagged(lists.values[items(places)], places.offsets)
    return Jagged(nan_if_absent(_items_at(lists, places.values)), places.offsets)


def _items_at(lists: Jagged, places: Array) -> Array:
    found = ~np.ma.getmaskarray(places)
    taken = np.ma.masked_all(len(places), lists.dtype)
    taken.data[:] = "" if lists.dtype.hasobject else 0
    taken[found] = lists.values[np.ma.getdata(places)[found]]
    return taken


def _numbered(lists: Jagged) -> Jagged:
    """The same lists, with each item replaced by its place among the items of all events."""
    return Jagged(np.arange(len(lists.values)), lists.offsets)


def _present_places(lists: Jagged) -> Jagged:
    absent = absent_of(lists.values)
    return _numbered(lists) if absent is None else keeping(_numbered(lists), ~absent)


def choose(value: Value, key: Value) -> Choice:
    """Choose items as in `lists[condition]`, `lists[number]` or `lists[numbers]`."""
    lists = as_list(value, "[]")
    require_numbers(key)
    if isinstance(key, Jagged) and key.dtype == bool:
        return Choice(key.offsets, keeping(_numbered(key), np.ma.filled(items(key), False)))
    if isinstance(key, Jagged):
        events = np.arange(len(key)).repeat(key.lengths)
        places = _linked(lists.offsets[events], lists.lengths[events], items(key))
        absent = absent_of(key.values)
        found = Jagged(places, key.offsets)
        return Choice(lists.offsets, found if absent is None else keeping(found, ~absent))
    if key.dtype == bool or (key.dtype.kind == "f" and not key.ndim):
        raise DataError("an index in [] must be a whole number")
    if key.ndim:
        if type(key) is np.ndarray and key.dtype.kind == "i":
            key = np.where(key < 0, key + lists.lengths, key)
        return Choice(lists.offsets, _linked(lists.offsets[:-1], lists.lengths, key))
    # A constant counts the present items only, and from the end if it is negative.
    present = _present_places(lists)
    numbers = key + present.lengths * (key < 0)
    ranks = _linked(present.offsets[:-1], present.lengths, numbers)
    return Choice(lists.offsets, _items_at(present, ranks))


def _linked(starts: Array, lengths: Array, numbers: Array) -> Array:
    """The places of the items with these numbers, masked where there is no such item.

    Files mark a link to no item with a negative number, so none counts from the end here.
    """
    numbers = np.ma.filled(numbers, -1)
    if numbers.dtype.kind == "f":
        numbers = np.nan_to_num(numbers, nan=-1, posinf=-1, neginf=-1)
        if (numbers != np.round(numbers)).any():
            raise DataError("an index in [] must be a whole number")
    return with_absent(starts + numbers.astype(np.int64), (numbers < 0) | (numbers >= lengths))


def choose_slice(value: Value, start: Array, stop: Array) -> Choice:
    lists = as_list(value, "[:]")
    present = _present_places(lists)
    first, last = (
        np.clip(bound + present.lengths * (bound < 0), 0, present.lengths)
        for bound in (start, stop)
    )
    lengths = np.maximum(last - first, 0)
    places = present.values[expand_ranges(present.offsets[:-1] + first, lengths)]
    return Choice(lists.offsets, Jagged.from_lengths(places, lengths))


def choose_descending(value: Value) -> Choice:
    """Choose the items from the largest down. Ties keep their order, and NaN comes last."""
    lists = as_list(value, "sort")
    require_numbers(lists)
    present = _present_places(lists)
    places = np.asarray(present.values)
    keys = -np.ma.getdata(items(lists))[places].astype(np.float64)
    lengths = present.lengths
    # Lists of one length are the rows of a matrix, which sort far faster than all items together.
    lengths_to_sort = np.flatnonzero(np.bincount(lengths)[2:]) + 2  # those from 2 up that occur
    for length in lengths_to_sort:
        starts = present.offsets[:-1][lengths == length, None]
        rows = starts + np.arange(length)
        places[rows] = places[starts + np.argsort(keys[rows], axis=1, kind="stable")]
    return Choice(lists.offsets, Jagged(places, present.offsets))


def nearest(eta: Value, phi: Value, other_eta: Value, other_phi: Value) -> Value:
    """The delta R from each object to the nearest of the others; infinite if there is none."""
    offsets, etas, phis = _directions(eta, phi)
    others = _directions(other_eta, other_phi)
    events = np.arange(len(offsets) - 1).repeat(np.diff(offsets))
    partners = np.diff(others.offsets)[events]
    paired = expand_ranges(others.offsets[events], partners)
    squares = (etas.repeat(partners) - others.eta[paired]) ** 2
    squares += wrapped(phis.repeat(partners) - others.phi[paired]) ** 2
    pairs = Jagged.from_lengths(squares, partners)
    least = np.sqrt(reduced(pairs, np.fmin, np.float64(np.inf)))
    least[np.isnan(least)] = np.inf
    least[np.isnan(etas + phis)] = np.nan
    if isinstance(eta, Jagged):
        return Jagged(with_absent(least, absent_of(eta.values)), eta.offsets)
    return least


class _Directions(NamedTuple):
    """The eta and phi of the objects of all events, and where those of each event begin."""

    offsets: Array
    eta: Array
    phi: Array


def _directions(eta: Value, phi: Value) -> _Directions:
    """Flatten the directions of some objects. A single object counts as a list of one."""
    if isinstance(eta, Jagged) and isinstance(phi, Jagged) and line_up(eta.offsets, phi.offsets):
        offsets = eta.offsets
        eta = eta.values
        phi = phi.values
    else:
        offsets = np.arange(len(eta) + 1)
    if isinstance(eta, Jagged) or isinstance(phi, Jagged):
        raise DataError("eta and phi are lists of different lengths")
    return _Directions(offsets, nan_if_absent(eta), nan_if_absent(phi))


def wrapped(angle: Array) -> Array:
    """An angle brought into [-pi, pi)."""
    return (angle + np.pi) % (2 * np.pi) - np.pi
