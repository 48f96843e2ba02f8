"""Collections of objects, such as jets, and their four-vectors.

They hold no values. Asking one for a field gives the term that computes it, so only the fields that
an analysis uses are ever read, selected or sorted.
"""

import ast
from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from tfpipe.base.errors import DataError, suggest
from tfpipe.events.expressions import lists
from tfpipe.events.expressions.operations import BINARY, COMPARISONS, FUNCTIONS, real
from tfpipe.events.expressions.terms import Graph, Term

CARTESIAN = ("px", "py", "pz", "energy")

_SPELLINGS = {"energy": ("e",), "mass": ("m",)}
# For each field, what it follows from where it is not stored.
_FORMULAS = {
    "px": (("pt", "phi"), real(lambda pt, phi: pt * np.cos(phi))),
    "py": (("pt", "phi"), real(lambda pt, phi: pt * np.sin(phi))),
    "pz": (("pt", "eta"), real(lambda pt, eta: pt * np.sinh(eta))),
    "energy": (("pt", "pz", "mass"), real(lambda pt, pz, mass: np.sqrt(pt**2 + pz**2 + mass**2))),
    "pt": (("px", "py"), real(np.hypot)),
    "phi": (("py", "px"), real(np.arctan2)),
    "eta": (("pz", "pt"), real(lambda pz, pt: np.arcsinh(pz / pt))),
    "mass": (
        ("energy", "pt", "pz"),
        real(lambda energy, pt, pz: np.sqrt(np.maximum(energy**2 - pt**2 - pz**2, 0))),
    ),
}
KINEMATIC_NAMES = frozenset((*_FORMULAS, "e", "m"))

_DELTA_R = real(lambda eta, phi, eta2, phi2: np.hypot(eta - eta2, lists.wrapped(phi - phi2)))
_TRANSVERSE_MASS = real(lambda pt, phi, pt2, phi2: np.sqrt(2 * pt * pt2 * (1 - np.cos(phi - phi2))))


class Objects:
    """One object or a list of them per event. `stored(field)` gives each of the `fields`."""

    def __init__(
        self, graph: Graph, name: str, fields: Collection[str], stored: Callable[[str], Term]
    ) -> None:
        self.graph = graph
        self.name = name
        self.fields = fields
        self._stored = stored

    def has(self, field: str, needed_for: tuple[str, ...] = ()) -> bool:
        """Whether a field is stored or follows from others, without those it is `needed_for`."""
        if self.spelling(field):
            return True
        if field not in _FORMULAS or field in needed_for:
            return False
        sources, _ = _FORMULAS[field]
        return all(self.has(source, (*needed_for, field)) for source in sources)

    def field(self, field: str) -> Term:
        if not self.has(field):
            raise DataError(f"{self.name} has no field {field!r}. {self._advice(field)}")
        if spelling := self.spelling(field):
            return self._stored(spelling)
        sources, formula = _FORMULAS[field]
        return self.graph.apply(formula, *map(self.field, sources))

    def spelling(self, field: str) -> str | None:
        """Its name among the `fields`, unless it is unknown or follows from others."""
        if field in self.fields:
            return field
        spellings = (field, *_SPELLINGS.get(field, ())) if field in _FORMULAS else ()
        return next((found for found in self.fields if found.lower() in spellings), None)

    def meaning(self, field: str) -> str:
        """The reverse of `spelling`: `energy` for `E`."""
        return next((name for name in _FORMULAS if self.spelling(name) == field), field)

    @property
    def kinematic_fields(self) -> list[str]:
        return list(filter(None, map(self.spelling, _FORMULAS)))

    def _advice(self, field: str) -> str:
        if field in _FORMULAS:
            return "A four-vector needs pt, eta, phi and mass, or px, py, pz and energy."
        return suggest(field, self.fields)

    @property
    def any_field(self) -> Term:
        """A field that stands for the objects themselves, to count or number them."""
        return self.field(self.spelling("pt") or self.spelling("px") or min(self.fields))

    def chosen(self, choice: Term) -> "Objects":
        def stored(field: str) -> Term:
            return self.graph.apply(lists.take, self._stored(field), choice)

        return Objects(self.graph, self.name, self.fields, stored)


def merged(*parts: Objects) -> Objects:
    """The objects of all parts as one collection, with the fields that all of them have."""
    graph = parts[0].graph
    names = dict.fromkeys(field for part in parts for field in part.fields)
    fields = [field for field in names if all(part.has(field) for part in parts)]
    name = f"the merger of {' and '.join(part.name for part in parts)}"
    if not fields:
        raise DataError(f"{name} has no field that all of them have")

    def stored(field: str) -> Term:
        return graph.apply(lists.merge, *(part.field(field) for part in parts))

    return Objects(graph, name, fields, stored)


def _summed(parts: Sequence[Objects], add: Callable[..., Term]) -> Objects:
    """A sum of four-vectors. `add` gives each of its components from those of the parts."""
    fields = [field for field in (*CARTESIAN, "charge") if all(part.has(field) for part in parts)]
    name = f"the sum of {' and '.join(part.name for part in parts)}"
    if not fields:
        raise DataError(f"{name} needs pt and phi, or px and py")

    def stored(field: str) -> Term:
        return add(*(part.field(field) for part in parts))

    return Objects(parts[0].graph, name, fields, stored)


def added(one: Objects, other: Objects) -> Objects:
    return _summed([one, other], partial(one.graph.apply, BINARY[ast.Add]))


def total(objects: Objects) -> Objects:
    """The sum over the objects of each event."""
    return _summed([objects], partial(objects.graph.apply, FUNCTIONS["sum"].operation))


def _of_pair(operation: Callable[..., object], *fields: str) -> Callable[[Objects, Objects], Term]:
    """A function of two collections, which hands these fields of each to an operation."""

    def apply(one: Objects, other: Objects) -> Term:
        operands = (objects.field(field) for objects in (one, other) for field in fields)
        return one.graph.apply(operation, *operands)

    return apply


PAIR_FUNCTIONS = {
    "delta_r": _of_pair(_DELTA_R, "eta", "phi"),
    "delta_phi": _of_pair(FUNCTIONS["delta_phi"].operation, "phi"),
    "min_delta_r": _of_pair(lists.nearest, "eta", "phi"),
    "transverse_mass": _of_pair(_TRANSVERSE_MASS, "pt", "phi"),
}


def cleaned(objects: Objects, others: Objects, radius: Term) -> Objects:
    """The objects that lie further than `radius` from all the others."""
    graph = objects.graph
    distance = PAIR_FUNCTIONS["min_delta_r"](objects, others)
    apart = graph.apply(COMPARISONS[ast.Gt], distance, radius)
    return objects.chosen(graph.apply(lists.choose, apart, apart))
