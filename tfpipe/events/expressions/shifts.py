"""Shifts: a name gets another value than its nominal one, and what derives from it follows."""

import ast
from collections.abc import Mapping

import numpy as np

from tfpipe.base.errors import DataError, blaming
from tfpipe.events.expressions.binding import SEPARATORS, Binder, Bound, Place, as_term
from tfpipe.events.expressions.missing import Missing, declared_for
from tfpipe.events.expressions.names import Names
from tfpipe.events.expressions.objects import Objects
from tfpipe.events.expressions.parsing import parse
from tfpipe.events.expressions.terms import Term

# For a field of a four-vector, the sets of other fields that fix it too. It must move with the
# first of such a set, or the object would have two momenta.
_ALSO_FIXED_BY: dict[str, list[tuple[str, ...]]] = {
    "px": [("pt",), ("phi",)],
    "py": [("pt",), ("phi",)],
    "pz": [("eta",), ("pt", "eta")],
    "pt": [("px",), ("py",)],
    "energy": [("mass",), ("pt", "mass")],
}


class ShiftedBinder(Binder):
    """Binds names under some shifts. The expression of a shift itself reads nominal values."""

    def __init__(self, names: Names, shifts: Mapping[str, str], missing: Missing) -> None:
        self._missing = missing
        self._nominal = Binder(names)
        super().__init__(names, self._nominal.graph)
        self._shifts = shifts
        self._keys = {self._as_stored(key): key for key in shifts}

    def _as_stored(self, name: str) -> str:
        """The column that a name is another spelling of, as `Jet.pt` is of `Jet_pt`."""
        root, _, field = name.rpartition(".")
        if not root or self.knows(name) or root in self.names.define:
            return name
        spellings = (root + separator + field for separator in SEPARATORS)
        return next(filter(self.knows, spellings), name)

    def _replacement(self, name: str) -> Bound:
        """The shifted value of a name."""
        key = self._keys[name]
        self.shifts_read.add(key)
        expression = parse(self._shifts[key])
        with blaming(f"the shift of {key}, {expression.text!r}"):
            bound = self._nominal._bind(expression.tree, Place())
            is_computed_from_itself = not {key, name}.isdisjoint(expression.names)
            if isinstance(bound, Term) and is_computed_from_itself:
                return self._nominal._bind(self._unless_missing(key, expression.tree), Place())
        return bound

    def _unless_missing(self, key: str, shifted: ast.expr) -> ast.expr:
        """Leave a `missing` value unshifted, since -999 times 1.01 would pass for a value."""
        declared = declared_for(key, self._missing)
        if not declared:
            return shifted
        as_stored = {*declared, *np.array(declared, np.float32).tolist()}
        values = ast.List([ast.Constant(value) for value in sorted(as_stored)])
        is_missing = ast.Compare(ast.Name(key), [ast.In()], [values])
        return ast.Call(ast.Name("where"), [is_missing, ast.Name(key), shifted], [])

    def _name(self, name: str, place: Place) -> Bound:
        is_field = place.owner is not None and place.owner.has(name)
        if name in self._keys and not is_field:
            return self._replacement(name)
        return super()._name(name, place)

    def _definition(self, name: str) -> Bound:
        bound = super()._definition(name)
        if isinstance(bound, Objects) and any(key.startswith(f"{name}.") for key in self._keys):
            return self._with_shifted_fields(name, bound, nominal=bound)
        return bound

    def _prefixed(self, prefix: str, place: Place) -> Objects | None:
        objects = super()._prefixed(prefix, place)
        nominal = self._nominal._prefixed(prefix, place)
        if objects is None or nominal is None:
            return None
        # Under a definition of that name, `Jet.pt` is a field of the definition.
        name = "" if prefix in self.names.define else prefix
        return self._with_shifted_fields(name, objects, nominal)

    def _with_shifted_fields(self, name: str, objects: Objects, nominal: Objects) -> Objects:
        """The same objects, but with the shifts that name `name.field`."""
        start = f"{name}."
        shifted = [key.removeprefix(start) for key in self._keys if key.startswith(start)]

        def value_of(field: str) -> Term:
            if field not in shifted:
                return objects.field(field)
            key = f"{name}.{field}"
            return as_term(self._replacement(key), ast.Name(key))

        def has_moved(field: str) -> bool:
            return value_of(field) is not nominal.field(field)

        def checked_value_of(field: str) -> Term:
            is_named = field in shifted or self._column_of(objects, field) in self._keys
            if not is_named and not has_moved(field):
                for causes in _ALSO_FIXED_BY.get(result.meaning(field), ()):
                    given = [result.spelling(cause) for cause in causes]
                    if all(given) and given[0] and has_moved(given[0]):
                        raise self._two_momenta(result, given[0], field)
            return value_of(field)

        fields = list(dict.fromkeys([*objects.fields, *shifted]))
        result = Objects(self.graph, objects.name, fields, checked_value_of)
        return result

    def _column_of(self, objects: Objects, field: str) -> str:
        spellings = (objects.name + separator + field for separator in SEPARATORS)
        return next(filter(self.knows, spellings), field)

    def _two_momenta(self, objects: Objects, moved: str, unmoved: str) -> DataError:
        kept = self._column_of(objects, unmoved)
        columns = ", ".join(self._column_of(objects, field) for field in objects.kinematic_fields)
        return DataError(
            f"the shift moves {self._column_of(objects, moved)}, but the four-vectors of "
            f"{objects.name} also read {kept}, which stays. Shift all that are to move, out of "
            f"{columns}. If {kept} is meant to stay, add `{kept}: {kept}` to the shift."
        )


def binder_for(names: Names, shifts: Mapping[str, str], missing: Missing) -> Binder:
    return ShiftedBinder(names, shifts, missing) if shifts else Binder(names)
