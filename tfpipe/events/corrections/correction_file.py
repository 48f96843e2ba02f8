"""Finding a correction in a JSON file of correctionlib."""

import json
import math
from typing import Any, NamedTuple, TypeAlias

from tfpipe.base.errors import ConfigError, import_extra, suggest
from tfpipe.base.json_types import Json
from tfpipe.sources.locations import Location
from tfpipe.sources.text import read_json

# correctionlib is an extra, so its classes cannot be named: a plain or a compound correction.
Evaluator: TypeAlias = Any

_PLAIN = "corrections"
_COMPOUND = "compound_corrections"


class Description(NamedTuple):
    """One correction. `content` is that of its file, less all that it does not need."""

    path: Location
    name: str
    content: Json

    @property
    def place(self) -> str:
        return f"{self.name} in {self.path}"

    def texts_of(self, parameter: str) -> list[str]:
        """The keys of all categories of one of its inputs."""
        keys: list[str] = []

        def collect(node: Json) -> Json:
            if node.get("nodetype") == "category" and node["input"] == parameter:
                keys.extend(str(case["key"]) for case in node["content"])
            return node

        json.loads(json.dumps(self.content), object_hook=collect)  # which visits every node
        return list(dict.fromkeys(keys))

    def evaluator(self, forgives: bool) -> Evaluator:
        """Load it into correctionlib. If it `forgives`, it gives NaN outside its range."""
        library = import_extra("correctionlib", "corrections", "data.corrections")
        text = json.dumps(self.content)
        if forgives:
            text = json.dumps(json.loads(text, object_hook=_with_nan_outside))
        try:
            found = library.CorrectionSet.from_string(text)
        except (RuntimeError, ValueError, IndexError) as error:
            raise ConfigError(f"correctionlib cannot read {self.place}: {error}") from None
        return found.compound[self.name] if self.content[_COMPOUND] else found[self.name]


def describe_correction(path: Location, name: str | None) -> Description:
    """Read one correction from a file. Without a `name`, the file must hold only one."""
    content = read_json(path)
    try:
        plain = {each["name"]: each for each in content[_PLAIN]}
        compound = {each["name"]: each for each in content.get(_COMPOUND) or ()}
        stacks = {each: list(compound[each]["stack"]) for each in compound}
    except (KeyError, TypeError):
        raise ConfigError(f"{path} is no file of correctionlib: it lists no corrections.") from None
    names = [*plain, *compound]
    if name is None and len(names) == 1:
        name = names[0]
    if name is None or name not in names:
        problem = f"no correction {name!r}" if name else f"{len(names)} corrections; give a `name`"
        raise ConfigError(f"{path} has {problem}. {suggest(name or '', names)}")
    is_compound = name not in plain
    needed = stacks[name] if is_compound else [name]
    kept = {
        _PLAIN: [correction for each, correction in plain.items() if each in needed],
        _COMPOUND: [compound[name]] if is_compound else [],
    }
    return Description(path, name, content | kept)


def _with_nan_outside(node: Json) -> Json:
    if node.get("flow") == "error":
        return node | {"flow": math.nan}
    if node.get("nodetype") == "category" and node.get("default") is None:
        return node | {"default": math.nan}
    return node
