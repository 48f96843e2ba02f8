"""The model's inputs, and the other values of an event, as checked arrays."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array, Column, Jagged
from tfpipe.base.errors import DataError, blaming
from tfpipe.events.expressions import lists, values
from tfpipe.events.expressions.binding import Binder
from tfpipe.events.expressions.terms import Scope, Term
from tfpipe.events.reading.request import Request
from tfpipe.events.settings.data import ObjectSettings

MAX_CATEGORY = 2**24  # the inputs are float32

_STACK_BYTES = 2**18


class Input(NamedTuple):
    """A column of the input matrix. `role` is "number", "category" or "mask".

    `origin` is its name in the config, and `mask` the input that says whether its slot is filled.
    """

    name: str
    role: str
    origin: str
    mask: str | None = None


def slot_inputs(name: str, settings: ObjectSettings) -> list[Input]:
    """The inputs of a collection: each field of every slot, and then the masks."""
    masks = [f"{name}[{slot}].mask" for slot in range(settings.max)]
    fields = [
        Input(f"{name}[{slot}].{field}", "number", field, mask)
        for field in settings.fields
        for slot, mask in enumerate(masks)
    ]
    return fields + [Input(mask, "mask", name) for mask in masks]


class InputTerms:
    """How each input follows from the columns of one file."""

    def __init__(self, request: Request, features: Sequence[str], binder: Binder) -> None:
        self._parameters = request.parameters
        self._features = {name: binder.named(name) for name in features}
        self._categorical = {name: binder.named(name) for name in request.categorical}
        self._objects = [
            _Slots(name, settings, binder, name in request.define)
            for name, settings in request.objects.items()
        ]

    @property
    def terms(self) -> list[Term]:
        in_slots = (term for slots in self._objects for term in slots.terms.values())
        return [*self._features.values(), *self._categorical.values(), *in_slots]

    def inputs(self, blank: Scope) -> list[Input]:
        """The columns of the input matrix, given a scope without rows that shows the shapes."""
        found = []
        for name, term in self._features.items():
            shape = _fixed_size(f"feature {name!r}", blank.value(term)).shape[1:]
            for place in product(*map(range, shape)):
                full_name = f"{name}{list(place)}" if place else name
                found.append(Input(full_name, "number", name))
        found += [Input(name, "category", name) for name in self._categorical]
        for slots in self._objects:
            found += slot_inputs(slots.name, slots.settings)
        return found + [Input(name, "number", name) for name in self._parameters]

    def matrix(self, scope: Scope, width: int) -> Array:
        """The inputs of these rows. The parameters are 0 for now."""
        count = len(scope.rows)
        groups = []
        for name, term in self._features.items():
            column = _fixed_size(f"feature {name!r}", scope.value(term))
            groups.append(column.reshape(count, np.prod(column.shape[1:], dtype=int)))
        for name, term in self._categorical.items():
            groups.append(_categories(name, scope.value(term), scope.rows)[:, None])
        for slots in self._objects:
            with blaming(f"objects.{slots.name}"):
                groups += slots.columns(scope)
        return _stack([*groups, np.zeros((count, len(self._parameters)))], width)


def _stack(groups: list[Array], width: int) -> Array:
    """Join columns as float32, a few rows at a time so that the writes stay in the cache."""
    out = np.empty((len(groups[0]), width), np.float32)
    step = max(1024, _STACK_BYTES // (4 * max(1, width)))
    with np.errstate(over="ignore"):
        for start in range(0, len(out), step):
            pieces = [group[start : start + step] for group in groups]
            np.concatenate(pieces, axis=1, out=out[start : start + step], casting="unsafe")
    return out


def _fixed_size(what: str, column: Column) -> Array:
    """A column as numbers of one shape per event, with NaN for a null."""
    if isinstance(column, Jagged):
        raise DataError(
            f"{what} is a list per event. Reduce it with count, sum, min, max, any or [0], or put "
            "it under `objects`."
        )
    with blaming(what):
        values.require_numbers(column)
    return values.nan_if_absent(column) if np.ma.is_masked(column) else np.asarray(column)


def per_event(what: str, column: Column) -> Array:
    """A column as one number per event, with NaN for a null. `what` names it in errors."""
    return _fixed_size(what, values.as_lists(column))


def _categories(name: str, column: Column, rows: Array) -> Array:
    found = per_event(f"categorical {name!r}", column)
    wide = found.astype(np.float64)
    wrong = np.isfinite(wide) & ((wide != np.round(wide)) | (np.abs(wide) > MAX_CATEGORY))
    if wrong.any():
        raise DataError(
            f"categorical {name!r} is {found[wrong][0]} in row {rows[wrong][0]}, but categories "
            f"are whole numbers within ±{MAX_CATEGORY}."
        )
    return found


def event_ids(name: str, column: Column, rows: Array) -> Array:
    """A column as 64-bit ids. A float must hold its integer exactly."""
    ids = per_event(f"event_id {name!r}", column)
    if ids.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(ids.dtype).nmant + 1)
        wrong = ~(np.abs(ids) < exact) | (ids != np.round(ids))
        if wrong.any():
            raise DataError(
                f"event_id {name!r} is {ids[wrong][0]} in row {rows[wrong][0]}, which is no "
                "exact integer. Store it as an integer column."
            )
    return ids if ids.dtype == np.uint64 else ids.astype(np.int64, copy=False)


def spectator(name: str, column: Column, what: str = "spectator") -> Array:
    """One number or text per event."""
    if not isinstance(column, Jagged) and column.ndim == 1 and column.dtype.hasobject:
        return np.ma.filled(column, "")
    return per_event(f"{what} {name!r}", column)


class _Slots:
    """Fills the slots of one entry of `data.objects`.

    A field is a column or definition, or belongs to the collection of the slots' name.
    """

    def __init__(self, name: str, settings: ObjectSettings, binder: Binder, defined: bool) -> None:
        self.name = name
        self.settings = settings
        self.terms = {}
        texts = list(settings.fields)
        if settings.sort_by:
            texts.append(settings.sort_by)
        with blaming(f"objects.{name}"):
            owner = binder.collection(name)
            for text in texts:
                if owner and owner.has(text) and (defined or not binder.knows(text)):
                    self.terms[text] = owner.field(text)
                else:
                    self.terms[text] = binder.named(text, owner if defined else None)

    def columns(self, scope: Scope) -> Iterator[Array]:
        """Yield each field and then the mask, all of shape (events, slots)."""
        settings = self.settings
        fields = self._aligned_fields(scope)
        places, filled = self._chosen_items(fields)
        with np.errstate(over="ignore"):
            for text in settings.fields:
                flat = values.nan_if_absent(values.items(fields[text]))
                yield np.append(flat, settings.pad).astype(np.float32)[places]
        yield filled

    def _aligned_fields(self, scope: Scope) -> dict[str, Jagged]:
        """The lists of every field and of `sort_by`, which must be equally long in each event."""
        first_name = self.settings.fields[0]
        fields = {text: _numbers(text, scope.value(term)) for text, term in self.terms.items()}
        offsets = fields[first_name].offsets
        if not all(values.line_up(offsets, each.offsets) for each in fields.values()):
            fields = {text: values.present_items(each) for text, each in fields.items()}
            offsets = fields[first_name].offsets
        for text, each in fields.items():
            if not values.line_up(offsets, each.offsets):
                raise DataError(f"the lists of {text!r} and {first_name!r} differ in length.")
        return fields

    def _chosen_items(self, fields: dict[str, Jagged]) -> tuple[Array, Array]:
        """The place of each slot's item, and whether it has one.

        An empty slot points behind the last item, where `columns` puts the padding.
        """
        settings = self.settings
        first = fields[settings.fields[0]]
        # An object is absent if all its fields are. Otherwise, one that is absent is NaN.
        masks = [values.absent_of(fields[text].values) for text in settings.fields]
        known = [mask for mask in masks if mask is not None]
        absent = np.all(known, axis=0) if len(known) == len(masks) else None
        keys = np.zeros(len(first.values))
        if settings.sort_by:
            sign = -1 if settings.ascending else 1
            keys = values.nan_if_absent(values.items(fields[settings.sort_by])).astype(float) * sign
        order = lists.choose_descending(Jagged(values.with_absent(keys, absent), first.offsets))
        assert isinstance(order.places, Jagged)
        return order.places.pad(settings.max, len(keys))


def _numbers(text: str, column: Column) -> Jagged:
    column = values.as_lists(column)
    if not isinstance(column, Jagged) or column.ndim != 2 or column.dtype.kind not in "biuf":
        raise DataError(f"{text!r} must be one list of numbers per event.")
    return column
