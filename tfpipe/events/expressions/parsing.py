"""Expressions over columns. They are parsed as Python, but only ever interpreted from a fixed set
of operations, so a config cannot run code through them."""

import ast
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise

import numpy as np

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.events.expressions import operations
from tfpipe.events.expressions.operations import Value

MAX_LENGTH = 10_000
MAX_DEPTH = 200
MAX_DEFINITION_DEPTH = 32

_CONSTANTS = {"pi": math.pi, "true": True, "false": False}
_QUOTED = re.compile(r"`([^`]+)`")
_QUOTED_PREFIX = "_quoted_"


@dataclass(frozen=True, eq=False)
class Expression:
    """`names` are the columns or definitions that it reads."""

    text: str
    names: tuple[str, ...]
    tree: ast.expr

    def terms(self) -> list["Expression"]:
        """The operands of a top-level `and`, for a cut flow."""
        if not (isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.And)):
            return [self]
        return [
            Expression(ast.unparse(term), tuple(_names(term)), term) for term in self.tree.values
        ]

    def evaluate(self, look_up: Callable[[str], Value]) -> Value:
        """Compute it on whole columns. What has no value, such as a missing jet, is NaN."""
        if isinstance(self.tree, ast.Name):
            return look_up(self.tree.id)
        with np.errstate(all="ignore"):
            return _evaluate(self.tree, look_up)


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Check an expression against the allowed operations. Backticks quote an unusual name."""
    if len(text) > MAX_LENGTH:
        raise ConfigError(f"an expression may have {MAX_LENGTH} characters")
    quoted = _QUOTED.findall(text)
    source = _QUOTED.sub(lambda match: f"{_QUOTED_PREFIX}{quoted.index(match[1])}", text)
    if "#" in source:
        raise ConfigError("# is not allowed in an expression")
    try:
        tree = ast.parse(" ".join(source.split()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        hint = "write `and`, `or`, `not`" if re.search(r"&&|\|\||![^=]", source) else ""
        hint = hint or "put a column name with spaces or signs between backticks"
        raise ConfigError(f"{getattr(error, 'msg', 'too deeply nested')}: {hint}") from None
    tree = _checked(tree, quoted, 0)
    return Expression(text, tuple(dict.fromkeys(_names(tree))), tree)


def _checked(node: ast.expr, quoted: list[str], depth: int) -> ast.expr:
    """Rebuild the tree from allowed nodes only, with `a.b` and quoted names as plain names."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"an expression may be nested {MAX_DEPTH} deep")

    def inner(child: ast.expr) -> ast.expr:
        return _checked(child, quoted, depth + 1)

    match node:
        case ast.Constant(value=int() | float() as value) if (
            isinstance(value, float) or value < 2**63
        ):
            return node
        case ast.Name(id=name) if name in _CONSTANTS:
            return ast.Constant(_CONSTANTS[name])
        case ast.Name(id=name):
            number = name.removeprefix(_QUOTED_PREFIX)
            known = number != name and number.isdigit() and int(number) < len(quoted)
            return ast.Name(quoted[int(number)] if known else name)
        case ast.Attribute(value=ast.Name() | ast.Attribute() as owner, attr=field):
            return ast.Name(f"{ast.unparse(inner(owner))}.{field}")
        case ast.BinOp(op=ast.BitXor()):
            raise ConfigError("write ** for a power")
        case ast.BinOp() if type(node.op) in operations.BINARY:
            return ast.BinOp(inner(node.left), node.op, inner(node.right))
        case ast.UnaryOp():
            return ast.UnaryOp(node.op, inner(node.operand))
        case ast.BoolOp():
            return ast.BoolOp(node.op, [inner(value) for value in node.values])
        case ast.Compare() if all(type(op) in operations.COMPARISONS for op in node.ops):
            for between in node.comparators[:-1]:
                if isinstance(getattr(between, "op", None), ast.BitAnd | ast.BitOr):
                    raise ConfigError("& and | bind before comparisons: write `and`, `or`")
            return ast.Compare(
                inner(node.left), node.ops, [inner(operand) for operand in node.comparators]
            )
        case ast.Subscript() if not isinstance(node.slice, ast.Slice | ast.Tuple):
            return ast.Subscript(inner(node.value), inner(node.slice))
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name not in operations.FUNCTIONS:
                raise ConfigError(f"{name!r} is no function. {suggest(name, operations.FUNCTIONS)}")
            if len(node.args) not in operations.FUNCTIONS[name][0]:
                raise ConfigError(f"{name} does not take {len(node.args)} arguments")
            return ast.Call(ast.Name(name), [inner(argument) for argument in node.args], [])
    raise ConfigError(f"{ast.unparse(node)[:60]!r} is not among the allowed operations")


def _names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
        yield from _names(child)


def _evaluate(node: ast.expr, look_up: Callable[[str], Value]) -> Value:
    def value(child: ast.expr) -> Value:
        return _evaluate(child, look_up)

    match node:
        case ast.Constant():
            return np.asarray(node.value)
        case ast.Name(id=name):
            return operations.widen(look_up(name))
        case ast.BinOp():
            return operations.BINARY[type(node.op)](value(node.left), value(node.right))
        case ast.UnaryOp():
            return operations.UNARY[type(node.op)](value(node.operand))
        case ast.BoolOp():
            return reduce(operations.LOGIC[type(node.op)], map(value, node.values))
        case ast.Compare():
            pairs = zip(node.ops, pairwise(map(value, [node.left, *node.comparators])), strict=True)
            results = (operations.COMPARISONS[type(op)](*operands) for op, operands in pairs)
            return reduce(operations.LOGIC[ast.And], results)
        case ast.Subscript():
            return operations.index(value(node.value), value(node.slice))
        case ast.Call(func=ast.Name(id=name)):
            return operations.FUNCTIONS[name][1](*map(value, node.args))
    raise AssertionError(f"{node} passed the check")


def stored_names(names: list[str], definitions: Mapping[str, str]) -> list[str]:
    """The columns of the file behind these names. `x: x / 1000` reads the file's own `x`."""
    found: dict[str, None] = {}
    pending, seen = list(names), set()
    while pending:
        name = pending.pop(0)
        if name not in definitions:
            found[name] = None
        elif name not in seen:
            seen.add(name)
            uses = parse(definitions[name]).names
            found |= dict.fromkeys(used for used in uses if used == name)
            pending += uses
    return list(found)


def check_definitions(definitions: Mapping[str, str]) -> None:
    """Refuse definitions that go round in a circle or build on each other too deeply."""
    uses = {name: set(parse(text).names) - {name} for name, text in definitions.items()}
    for _ in range(MAX_DEFINITION_DEPTH):
        uses = {name: used for name, used in uses.items() if used & uses.keys()}
    if uses:
        raise ConfigError(
            f"the definitions {', '.join(uses)} depend on each other in a circle, or through more "
            f"than {MAX_DEFINITION_DEPTH} steps."
        )
