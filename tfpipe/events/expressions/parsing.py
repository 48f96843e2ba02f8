"""Parsing expressions over columns.

They are parsed as Python, but only ever interpreted from a fixed set of operations, so a config
cannot run code through them.
"""

import ast
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.events.expressions import operations
from tfpipe.events.expressions.objects import KINEMATIC_NAMES, PAIR_FUNCTIONS

MAX_LENGTH = 10_000
MAX_DEPTH = 200
MAX_DEFINITION_DEPTH = 32

_DEPTH_LIMIT = f"{MAX_DEPTH} nested operations, and each term of a sum counts as one"
_CONSTANTS = {"pi": math.pi, "true": True, "false": False}
_QUOTED = re.compile(r"""`[^`]+`|"[^"]*"|'[^']*'""")
_QUOTED_PREFIX = "_quoted_"
_ARGUMENT_COUNTS = {
    **{name: function.argument_counts for name, function in operations.FUNCTIONS.items()},
    **dict.fromkeys(PAIR_FUNCTIONS, (2,)),
    "sort": (1, 2),
    "clean": (3,),
    "merge": tuple(range(2, 10)),
}
BUILT_IN = _ARGUMENT_COUNTS.keys()


class LimitError(ConfigError):
    """Text that is an expression beyond doubt, but too large a one."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"an expression may have {limit}. Split it into definitions.")


@dataclass(frozen=True, eq=False)
class Expression:
    """A parsed and checked expression.

    `names` are the columns, definitions or collections that it reads.
    """

    text: str
    names: tuple[str, ...]
    tree: ast.expr

    @property
    def is_name(self) -> bool:
        return isinstance(self.tree, ast.Name)

    @cached_property
    def calls(self) -> list[str]:
        """The functions that it calls beyond the built-in ones, which its config must define."""
        called = (node.func for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return [name for name in map(ast.unparse, called) if name not in BUILT_IN]

    def terms(self) -> list["Expression"]:
        """The operands of a top-level `and`, for a cut flow."""
        if not (isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.And)):
            return [self]
        return [
            Expression(ast.unparse(term), tuple(_names(term)), term) for term in self.tree.values
        ]


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    """Check an expression against the allowed operations. Backticks quote an unusual name."""
    if len(text) > MAX_LENGTH:
        raise LimitError(f"{MAX_LENGTH} characters")
    quoted = _QUOTED.findall(text)
    source = _QUOTED.sub(lambda match: f" {_QUOTED_PREFIX}{quoted.index(match[0])} ", text)
    if "#" in source:
        raise ConfigError("# is not allowed in an expression")
    try:
        tree = ast.parse(" ".join(source.split()), mode="eval").body
    except (RecursionError, MemoryError):
        raise LimitError(_DEPTH_LIMIT) from None
    except (SyntaxError, ValueError) as error:
        if "too many nested" in str(error):
            raise LimitError(_DEPTH_LIMIT) from None
        if re.search(r"&&|\|\||![^=]", source):
            hint = "write `and`, `or`, `not`"
        else:
            hint = "put a column name with spaces or signs between backticks"
        raise ConfigError(f"{getattr(error, 'msg', error)}: {hint}") from None
    tree = _checked(tree, quoted, 0)
    return Expression(text, tuple(dict.fromkeys(_names(tree))), tree)


def refuse_unknown_calls(expression: Expression, known: Collection[str]) -> None:
    for name in expression.calls:
        if name not in known:
            hint = suggest(name, [*sorted(known), *BUILT_IN])
            raise ConfigError(f"{name!r} is no function, nor among the corrections. {hint}")


def parse_if_possible(text: str) -> Expression | None:
    """Parse an expression, or return `None` for text that may be the odd name of a column."""
    try:
        return parse(text)
    except LimitError as error:
        raise ConfigError(f"{text[:40]!r}...: {error}") from None
    except ConfigError:
        return None


def _checked(node: ast.expr, quoted: list[str], depth: int) -> ast.expr:
    """Rebuild the tree from allowed nodes only, with `a.b` and quoted names as plain names."""
    if depth > MAX_DEPTH:
        raise LimitError(_DEPTH_LIMIT)

    def inner(child: ast.expr) -> ast.expr:
        return _checked(child, quoted, depth + 1)

    match node:
        case ast.Constant(value=float()):
            return node
        case ast.Constant(value=int() as value) if value < 2**63:
            return node
        case ast.Name(id=name):
            return _plain_name(name, quoted)
        case ast.Attribute(attr=field) if not isinstance(node.value, ast.Constant):
            owner = inner(node.value)
            if isinstance(owner, ast.Name):
                return ast.Name(f"{owner.id}.{field}")
            return ast.Attribute(owner, field)
        case ast.BinOp(op=ast.BitXor()):
            raise ConfigError("write ** for a power")
        case ast.BinOp() if type(node.op) in operations.BINARY:
            return ast.BinOp(inner(node.left), node.op, inner(node.right))
        case ast.UnaryOp():
            return ast.UnaryOp(node.op, inner(node.operand))
        case ast.BoolOp():
            return ast.BoolOp(node.op, [inner(value) for value in node.values])
        case ast.Compare(
            ops=[ast.In() | ast.NotIn()],
            comparators=[ast.List(elts=[_, *_] as items) | ast.Tuple(elts=[_, *_] as items)],
        ):
            return ast.Compare(inner(node.left), node.ops, [ast.List(list(map(inner, items)))])
        case ast.Compare() if all(type(op) in operations.COMPARISONS for op in node.ops):
            _refuse_bits_in_a_chain(node)
            left = inner(node.left)
            return ast.Compare(left, node.ops, [inner(operand) for operand in node.comparators])
        case ast.Subscript(slice=ast.Slice() as part):
            if not re.fullmatch(r"(-?\d{1,9})?:(-?\d{1,9})?", ast.unparse(part)):
                raise ConfigError("a slice takes two whole numbers, as in [1:3] or [:2]")
            return ast.Subscript(inner(node.value), part)
        case ast.Subscript() if not isinstance(node.slice, ast.Tuple):
            return ast.Subscript(inner(node.value), inner(node.slice))
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            if name in BUILT_IN and len(node.args) not in _ARGUMENT_COUNTS[name]:
                raise ConfigError(f"{name} does not take {len(node.args)} arguments")
            return ast.Call(ast.Name(name), [inner(argument) for argument in node.args], [])
    raise ConfigError(f"{ast.unparse(node)[:60]!r} is not among the allowed operations")


def _plain_name(name: str, quoted: list[str]) -> ast.expr:
    """The node for a name, which may be a constant or stand in for something quoted."""
    if name in _CONSTANTS:
        return ast.Constant(_CONSTANTS[name])
    number = name.removeprefix(_QUOTED_PREFIX)
    if number == name or not number.isdigit() or int(number) >= len(quoted):
        return ast.Name(name)
    text = quoted[int(number)]
    content = text[1:-1]
    return ast.Name(content) if text.startswith("`") else ast.Constant(content)


def _refuse_bits_in_a_chain(node: ast.Compare) -> None:
    """Raise for `a > 1 & b > 2`, which Python reads as `a > (1 & b) > 2`."""
    for between in node.comparators[:-1]:
        if isinstance(getattr(between, "op", None), ast.BitAnd | ast.BitOr):
            raise ConfigError("& and | bind before comparisons: write `and`, `or`")


def _names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    # Of a call, only the arguments are read, and not the name of the function.
    children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    for child in children:
        yield from _names(child)


def is_pattern(text: str) -> bool:
    """Whether a feature stands for many names. `a*b` might also be a product."""
    return ("*" in text or "?" in text) and re.fullmatch(r"[\w./*?]+", text) is not None


def used_definitions(texts: Iterable[str], definitions: Mapping[str, str]) -> dict[str, str]:
    """The definitions that these names, patterns and expressions may read, whatever the file."""
    used: dict[str, str] = {}
    names: set[str] = set()
    fields = set(KINEMATIC_NAMES)
    pending = list(texts) if definitions else []

    def is_used(name: str) -> bool:
        """Whether it is read as it is, or as a field of a collection, like `pt` of `Jet_pt`."""
        if name in names:
            return True
        cuts = (match.start() for match in re.finditer(r"[._/]", name))
        return any(name[:at] in names and name[at + 1 :].lower() in fields for at in cuts)

    patterns = list(filter(is_pattern, pending))
    for pattern in patterns:
        names |= {name for name in definitions if fnmatchcase(name, pattern)}
    while pending:
        for text in pending:
            expression = None if text.isidentifier() else parse_if_possible(text)
            read = [text]
            if expression:
                read += expression.names
                nodes = ast.walk(expression.tree)
                fields |= {node.attr.lower() for node in nodes if isinstance(node, ast.Attribute)}
            for name in read:
                root, _, field = name.rpartition(".")
                names |= {name, root}
                fields.add(field.lower())
        found = {name: text for name, text in definitions.items() if is_used(name)}
        pending = [found[name] for name in found.keys() - used.keys()]
        used = found
    return used


def check_definitions(definitions: Mapping[str, str]) -> None:
    """Refuse definitions that go round in a circle or build on each other too deeply."""
    uses = {name: set(parse(text).names) - {name} for name, text in definitions.items()}
    for _ in range(MAX_DEFINITION_DEPTH):  # each round drops those that build on no other
        uses = {name: used for name, used in uses.items() if used & uses.keys()}
    if uses:
        raise ConfigError(
            f"the definitions {', '.join(uses)} depend on each other in a circle, or through more "
            f"than {MAX_DEFINITION_DEPTH} steps."
        )
