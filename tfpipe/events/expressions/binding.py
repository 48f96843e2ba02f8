"""What the names in an expression stand for in one file: columns, definitions and collections."""

import ast
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, TypeAlias, TypeVar

from tfpipe.base.errors import DataError, blaming
from tfpipe.events.expressions import lists, objects, operations
from tfpipe.events.expressions.names import Names
from tfpipe.events.expressions.objects import Objects
from tfpipe.events.expressions.parsing import BUILT_IN, Expression, parse, parse_if_possible
from tfpipe.events.expressions.terms import Graph, Term

Bound: TypeAlias = Term | Objects

Labelled = TypeVar("Labelled", bound=Bound)

SEPARATORS = "._/"


class Place(NamedTuple):
    """Where a name stands: in which definition, and in the brackets of which objects."""

    definition: str | None = None
    owner: Objects | None = None


@contextmanager
def naming_the_depth_limit() -> Iterator[None]:
    """Turn a `RecursionError` into an error that says what to do.

    Each definition keeps within its own limit, but a chain of them may go past Python's.
    """
    try:
        yield
    except RecursionError:
        raise DataError(
            "with its definitions, an expression is nested too deeply: the limit is Python's of "
            f"{sys.getrecursionlimit()} calls, and each term of a sum takes one. Group long sums "
            "in parentheses."
        ) from None


class Binder:
    """Turns expressions into terms. `shifts_read` are the shifts that those have met so far."""

    def __init__(self, names: Names, graph: Graph | None = None) -> None:
        self.names = names
        self.graph = graph or Graph()
        self.shifts_read: set[str] = set()
        self._definitions: dict[str, Bound | None] = {}  # `None` while one is being bound

    @property
    def definitions_read(self) -> Collection[str]:
        return self._definitions.keys()

    def defined_terms(self) -> dict[str, Term]:
        """The definitions read so far, without those of collections."""
        return {name: each for name, each in self._definitions.items() if isinstance(each, Term)}

    def knows(self, name: str) -> bool:
        return name in self.names.define or self.names.holds(name)

    def term(self, expression: str | Expression, owner: Objects | None = None) -> Term:
        expression = parse(expression) if isinstance(expression, str) else expression
        with blaming(repr(expression.text)), naming_the_depth_limit():
            term = self._term(expression.tree, Place(owner=owner))
        return _labelled(term, expression.text)

    def named(self, text: str, owner: Objects | None = None) -> Term:
        """The term of a setting that holds a name, however odd, or else an expression."""
        expression = None if self.knows(text) else parse_if_possible(text)
        if expression and expression.names and self.names.functions.keys() >= {*expression.calls}:
            return self.term(expression, owner)
        return self._term(ast.Name(text), Place())

    def collection(self, name: str) -> Objects | None:
        """The objects of this name, if it is a definition of some or the start of columns."""
        if name not in self.names.define:
            return self._prefixed(name, Place())
        found = self._name(name, Place())
        return found if isinstance(found, Objects) else None

    def _name(self, name: str, place: Place) -> Bound:
        """Look a name up: as a field, a definition, an output, a column, and last as a prefix."""
        if place.owner is not None and place.owner.has(name):
            if name != place.definition and self.knows(name):
                raise DataError(
                    f"{name!r} is both a field of {place.owner.name} and a name of the event. Put "
                    "the collection in front of the field, or rename the other."
                )
            return place.owner.field(name)
        place = place._replace(owner=None)
        is_stored = self.names.holds(name)
        if name in self.names.define and name != place.definition:
            return self._definition(name)
        if name in self.names.outputs and name != place.definition:
            if is_stored:
                raise DataError(
                    f"{name!r} is both a column of the file and an output of the model. For the "
                    f"column, add `{name}: {name}` to data.define."
                )
            return self.graph.column(self.names.outputs[name])
        root, _, field = name.rpartition(".")
        if root in self.names.define and not self._is_open(root):
            owner = self._name(root, place)
            if isinstance(owner, Objects):
                return owner.field(field)
        if is_stored:
            return self.graph.column(name)
        if prefixed := self._prefixed(name, place):
            return prefixed
        if root and (prefixed := self._prefixed(root, place)):
            return prefixed.field(field)
        return self.graph.column(name)

    def _is_open(self, name: str) -> bool:
        """Whether this definition is being bound."""
        return name in self._definitions and self._definitions[name] is None

    def _definition(self, name: str) -> Bound:
        if name not in self._definitions:
            self._definitions[name] = None
            text = self.names.define[name]
            try:
                with blaming(repr(text)):
                    bound = self._bind(parse(text).tree, Place(definition=name))
                self._definitions[name] = _labelled(bound, text)
            except DataError:
                del self._definitions[name]
                raise
        found = self._definitions[name]
        if found is None:
            raise DataError(f"{name!r} depends on itself")
        return found

    def _prefixed(self, prefix: str, place: Place) -> Objects | None:
        """The collection of the columns and definitions that start like `Jet_`, if any do."""
        starts = tuple(prefix + separator for separator in SEPARATORS)
        defined = (name for name in self.names.define if name != place.definition)
        members = [name for name in (*self.names.columns, *defined) if name.startswith(starts)]
        names = {name[len(prefix) + 1 :]: name for name in members}  # by their field

        def stored(field: str) -> Term:
            return self._term(ast.Name(names[field]), place)

        return Objects(self.graph, prefix, names, stored) if names else None

    def _term(self, node: ast.expr, place: Place) -> Term:
        return as_term(self._bind(node, place), node)

    def _objects(self, node: ast.expr, place: Place) -> Objects:
        found = self._bind(node, place)
        if isinstance(node, ast.Name) and isinstance(found, Term):  # as MET beside MET_phi
            found = self._prefixed(node.id, place._replace(owner=None)) or found
        if isinstance(found, Term):
            raise DataError(
                f"{ast.unparse(node)} is no collection: that is a definition of one, or the start "
                "of columns such as Jet_pt or Jet.pt"
            )
        return found

    def _bind(self, node: ast.expr, place: Place) -> Bound:
        """Resolve a node of a checked tree, and all below it."""
        graph = self.graph
        match node:
            case ast.Constant(value=int() | float() | str() as value):
                return graph.constant(value)
            case ast.Name(id=name):
                return self._name(name, place)
            case ast.Attribute():
                return self._objects(node.value, place).field(node.attr)
            case ast.BinOp():
                left = self._bind(node.left, place)
                right = self._bind(node.right, place)
                has_objects = isinstance(left, Objects) or isinstance(right, Objects)
                if has_objects and isinstance(node.op, ast.Add):
                    summands = (self._objects(side, place) for side in (node.left, node.right))
                    return objects.added(*summands)
                operands = as_term(left, node.left), as_term(right, node.right)
                return graph.apply(operations.BINARY[type(node.op)], *operands)
            case ast.UnaryOp():
                return graph.apply(operations.UNARY[type(node.op)], self._term(node.operand, place))
            case ast.BoolOp():
                terms = [self._term(value, place) for value in node.values]
                return self._joined(type(node.op), terms)
            case ast.Compare():
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                terms = [self._compare(op, *sides, place) for op, sides in pairs]
                return self._joined(ast.And, terms)
            case ast.Subscript():
                return self._subscript(node, place)
            case ast.Call(func=ast.Name(id=name)) if name in BUILT_IN:
                return self._call(name, node.args, place)
            case ast.Call(func=ast.Name(id=name)):
                function = self.names.function(name, len(node.args))
                return graph.apply(function, *(self._term(each, place) for each in node.args))
        raise AssertionError(f"{node} passed the check")

    def _joined(self, logic: type, terms: list[Term]) -> Term:
        return reduce(lambda *two: self.graph.apply(operations.LOGIC[logic], *two), terms)

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, place: Place) -> Term:
        """One comparison. `in` or `not in` with a written list compares with each of its items."""
        if isinstance(right, ast.List):
            logic, single = (ast.Or, ast.Eq()) if isinstance(op, ast.In) else (ast.And, ast.NotEq())
            terms = [self._compare(single, left, item, place) for item in right.elts]
            while len(terms) > 1:  # in pairs, as a chain of a thousand runs would be too deep
                terms = [self._joined(logic, terms[at : at + 2]) for at in range(0, len(terms), 2)]
            return terms[0]
        operands = self._term(left, place), self._term(right, place)
        return self.graph.apply(operations.COMPARISONS[type(op)], *operands)

    def _subscript(self, node: ast.Subscript, place: Place) -> Bound:
        graph = self.graph
        items = self._bind(node.value, place)
        listed = items.any_field if isinstance(items, Objects) else items
        if isinstance(node.slice, ast.Slice):
            lower = ast.literal_eval(node.slice.lower) if node.slice.lower else 0
            upper = ast.literal_eval(node.slice.upper) if node.slice.upper else sys.maxsize // 2
            limits = graph.constant(lower), graph.constant(upper)
            return self._chosen(items, graph.apply(lists.choose_slice, listed, *limits))
        key = self._term(node.slice, _inside(items, place))
        return self._chosen(items, graph.apply(lists.choose, listed, key))

    def _chosen(self, items: Bound, choice: Term) -> Bound:
        if isinstance(items, Objects):
            return items.chosen(choice)
        return self.graph.apply(lists.take, items, choice)

    def _call(self, name: str, nodes: list[ast.expr], place: Place) -> Bound:
        """Call a built-in function, whose meaning may depend on whether it gets objects."""
        graph = self.graph
        first = self._bind(nodes[0], place)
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
        operation = lists.merge if name == "merge" else operations.FUNCTIONS[name].operation
        others = (self._term(node, place) for node in nodes[1:])
        return graph.apply(operation, as_term(first, nodes[0]), *others)


def _labelled(bound: Labelled, text: str) -> Labelled:
    """Let an error in the values name the innermost expression that it comes from."""
    if isinstance(bound, Term):
        bound.text = bound.text or text
    return bound


def _inside(items: Bound, place: Place) -> Place:
    return place._replace(owner=items) if isinstance(items, Objects) else place


def as_term(bound: Bound, node: ast.expr) -> Term:
    if isinstance(bound, Objects):
        text = ast.unparse(node)
        field = "pt" if bound.has("pt") else min(bound.fields)
        raise DataError(f"{text} is no column, but a collection. Name a field, as {text}.{field}")
    return bound
