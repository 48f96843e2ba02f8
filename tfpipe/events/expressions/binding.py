"""What the names in an expression stand for in one file: columns, definitions and collections."""

import ast
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from tfpipe.base.arrays import Columns
from tfpipe.base.errors import ConfigError, DataError, blaming
from tfpipe.events.expressions import lists, objects, operations
from tfpipe.events.expressions.objects import Objects
from tfpipe.events.expressions.parsing import Expression, parse, parse_if_possible
from tfpipe.events.expressions.terms import Graph, Scope, Term

Bound: TypeAlias = Term | Objects

Labelled = TypeVar("Labelled", bound=Bound)

_SEPARATORS = "._/"


class _Place(NamedTuple):
    """Where a name stands: in which definition or shift, and in the brackets of which objects."""

    definition: str | None = None
    shift: str | None = None
    owner: Objects | None = None


@contextmanager
def naming_the_depth_limit() -> Iterator[None]:
    """Each definition keeps within its own limit, but a chain of them may go past Python's."""
    try:
        yield
    except RecursionError:
        raise DataError(
            "with its definitions, an expression is nested too deeply: the limit is Python's of "
            f"{sys.getrecursionlimit()} calls, and each term of a sum takes one. Group long sums "
            "in parentheses."
        ) from None


class Binder:
    """`holds` may know more spellings than `columns`. Any other name is taken for a column too.

    A shift replaces a column before the definitions see it, or else adjusts a definition.
    """

    def __init__(
        self,
        columns: Collection[str],
        define: Mapping[str, str],
        shifts: Mapping[str, str] | None = None,
        holds: Callable[[str], bool] | None = None,
    ) -> None:
        self._columns, self._define, self._shifts = columns, define, shifts or {}
        self._holds = holds or columns.__contains__
        self._graph = Graph()
        self._bound: dict[_Place, Bound | None] = {}

    @property
    def unused_shifts(self) -> list[str]:
        return [name for name in self._shifts if _Place(shift=name) not in self._bound]

    def knows(self, name: str) -> bool:
        return name in self._define or self._holds(name)

    def term(self, expression: str | Expression, owner: Objects | None = None) -> Term:
        expression = parse(expression) if isinstance(expression, str) else expression
        with blaming(repr(expression.text)), naming_the_depth_limit():
            term = self._term(expression.tree, _Place(owner=owner))
        return _labelled(term, expression.text)

    def named(self, text: str, owner: Objects | None = None) -> Term:
        """A setting that holds a name, however odd, or else an expression."""
        expression = None if self.knows(text) else parse_if_possible(text)
        if expression is not None and expression.names:
            return self.term(expression, owner)
        return self._term(ast.Name(text), _Place())

    def collection(self, name: str) -> Objects | None:
        found = (
            self._name(name, _Place()) if name in self._define else self._prefixed(name, _Place())
        )
        return found if isinstance(found, Objects) else None

    def _name(self, name: str, place: _Place) -> Bound:
        if place.owner is not None and place.owner.has(name):
            if name != place.definition and self.knows(name):
                raise DataError(
                    f"{name!r} is both a field of {place.owner.name} and a name of the event. Put "
                    "the collection in front of the field, or rename the other."
                )
            return place.owner.field(name)
        place, is_stored = place._replace(owner=None), self._holds(name)
        defined = name in self._define and name != place.definition
        defined &= not (place.shift and is_stored)
        if name in self._shifts and not place.shift and not (defined and is_stored):
            return self._once(_Place(shift=name), self._shifts[name])
        if defined:
            return self._once(_Place(definition=name), self._define[name])
        root, _, field = name.rpartition(".")
        if root in self._define and not place.shift and not self._is_open(root):
            owner = self._name(root, place)
            if isinstance(owner, Objects):
                return owner.field(field)
        if is_stored:
            return self._graph.column(name)
        if prefixed := self._prefixed(name, place):
            return prefixed
        if root and (prefixed := self._prefixed(root, place)):
            return prefixed.field(field)
        return self._graph.column(name)

    def _is_open(self, name: str) -> bool:
        return self._bound.get(_Place(definition=name), False) is None

    def _once(self, place: _Place, text: str) -> Bound:
        if place not in self._bound:
            self._bound[place] = None
            try:
                with blaming(repr(text)):
                    self._bound[place] = _labelled(self._bind(parse(text).tree, place), text)
            except DataError:
                del self._bound[place]
                raise
        if (bound := self._bound[place]) is None:
            raise DataError(f"{place.definition or place.shift!r} depends on itself")
        return bound

    def _prefixed(self, prefix: str, place: _Place) -> Objects | None:
        starts = tuple(prefix + separator for separator in _SEPARATORS)
        defined = (name for name in self._define if name != place.definition)
        names = {
            n[len(prefix) + 1 :]: n for n in (*self._columns, *defined) if n.startswith(starts)
        }

        def stored(field: str) -> Term:
            return self._term(ast.Name(names[field]), place)

        return Objects(self._graph, prefix, names, stored) if names else None

    def _term(self, node: ast.expr, place: _Place) -> Term:
        return _as_term(self._bind(node, place), node)

    def _objects(self, node: ast.expr, place: _Place) -> Objects:
        found = self._bind(node, place)
        if isinstance(node, ast.Name) and isinstance(found, Term):  # as MET beside MET_phi
            found = self._prefixed(node.id, place._replace(owner=None)) or found
        if isinstance(found, Term):
            raise DataError(
                f"{ast.unparse(node)} is no collection: that is a definition of one, or the start "
                "of columns such as Jet_pt or Jet.pt"
            )
        return found

    def _bind(self, node: ast.expr, place: _Place) -> Bound:
        graph = self._graph
        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return graph.constant(value)
            case ast.Name(id=name):
                return self._name(name, place)
            case ast.Attribute():
                return self._objects(node.value, place).field(node.attr)
            case ast.BinOp():
                left, right = self._bind(node.left, place), self._bind(node.right, place)
                both = isinstance(left, Objects) or isinstance(right, Objects)
                if both and isinstance(node.op, ast.Add):
                    return objects.added(
                        *(self._objects(n, place) for n in (node.left, node.right))
                    )
                operands = _as_term(left, node.left), _as_term(right, node.right)
                return graph.apply(operations.BINARY[type(node.op)], *operands)
            case ast.UnaryOp():
                return graph.apply(operations.UNARY[type(node.op)], self._term(node.operand, place))
            case ast.BoolOp():
                return self._joined(type(node.op), [self._term(v, place) for v in node.values])
            case ast.Compare():
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                return self._joined(ast.And, [self._compare(op, *two, place) for op, two in pairs])
            case ast.Subscript():
                return self._subscript(node, place)
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node.args, place)
        raise AssertionError(f"{node} passed the check")

    def _joined(self, logic: type, terms: list[Term]) -> Term:
        return reduce(lambda *two: self._graph.apply(operations.LOGIC[logic], *two), terms)

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, place: _Place) -> Term:
        if isinstance(right, ast.List):
            logic, single = (ast.Or, ast.Eq()) if isinstance(op, ast.In) else (ast.And, ast.NotEq())
            terms = [self._compare(single, left, item, place) for item in right.elts]
            while len(terms) > 1:  # in pairs, as a chain of a thousand runs would be too deep
                terms = [self._joined(logic, terms[at : at + 2]) for at in range(0, len(terms), 2)]
            return terms[0]
        operands = self._term(left, place), self._term(right, place)
        return self._graph.apply(operations.COMPARISONS[type(op)], *operands)

    def _subscript(self, node: ast.Subscript, place: _Place) -> Bound:
        graph, items = self._graph, self._bind(node.value, place)
        listed = items.any_field if isinstance(items, Objects) else items
        if isinstance(node.slice, ast.Slice):
            bounds = ((node.slice.lower, 0), (node.slice.upper, sys.maxsize // 2))
            limits = (graph.constant(ast.literal_eval(b) if b else end) for b, end in bounds)
            return self._chosen(items, graph.apply(lists.choose_slice, listed, *limits))
        key = self._term(node.slice, _inside(items, place))
        return self._chosen(items, graph.apply(lists.choose, listed, key))

    def _chosen(self, items: Bound, choice: Term) -> Bound:
        if isinstance(items, Objects):
            return items.chosen(choice)
        return self._graph.apply(lists.take, items, choice)

    def _call(self, name: str, nodes: list[ast.expr], place: _Place) -> Bound:
        graph, first = self._graph, self._bind(nodes[0], place)
        if name == "sort":
            if len(nodes) == 2:
                key = self._term(nodes[1], _inside(first, place))
            else:
                key = first.field("pt") if isinstance(first, Objects) else first
            return self._chosen(first, graph.apply(lists.choose_descending, key))
        if name == "clean":
            items, nearby = (self._objects(node, place) for node in nodes[:2])
            return objects.cleaned(items, nearby, self._term(nodes[2], place))
        of_objects = isinstance(first, Objects)
        if name in objects.PAIR_FUNCTIONS and (of_objects or name not in operations.FUNCTIONS):
            return objects.PAIR_FUNCTIONS[name](*(self._objects(node, place) for node in nodes))
        if isinstance(first, Objects):
            if name == "merge":
                return objects.merged(*(self._objects(node, place) for node in nodes))
            if name == "sum":
                return objects.total(first)
            if name == "count":
                return graph.apply(lists.length, first.any_field)
        operation = lists.merge if name == "merge" else operations.FUNCTIONS[name][1]
        others = (self._term(node, place) for node in nodes[1:])
        return graph.apply(operation, _as_term(first, nodes[0]), *others)


def _labelled(bound: Labelled, text: str) -> Labelled:
    """Let an error in the values name the innermost expression that it comes from."""
    if isinstance(bound, Term):
        bound.text = bound.text or text
    return bound


def _inside(items: Bound, place: _Place) -> _Place:
    return place._replace(owner=items) if isinstance(items, Objects) else place


def _as_term(bound: Bound, node: ast.expr) -> Term:
    if isinstance(bound, Objects):
        text = ast.unparse(node)
        field = "pt" if bound.has("pt") else min(bound.fields)
        raise DataError(f"{text} is no column, but a collection. Name a field, as {text}.{field}")
    return bound


def number(text: str) -> float:
    """The value of arithmetic on numbers."""
    if names := parse(text).names:
        raise ConfigError(f"only arithmetic on numbers is allowed, but {names[0]!r} is a name")
    one_event = Scope(Columns().__getitem__, np.arange(1))
    return float(one_event.value(Binder((), {}).term(text))[0])
