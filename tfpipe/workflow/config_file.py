"""A YAML file as plain values, with the line of each, and without YAML 1.1's surprises."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import yaml

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.sources.schema import MAX_NESTING
from tfpipe.sources.text import open_text

MAX_CHARACTERS = 2**22
MAX_VALUES = 200_000

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")


# The keys and list indices that lead to a value.
SettingPlace: TypeAlias = tuple[str | int, ...]


class Document(NamedTuple):
    """The values of a YAML file, and the line on which each of them stands."""

    values: Any
    lines: dict[SettingPlace, int]

    def nearest_stated(self, place: SettingPlace) -> SettingPlace:
        """The place itself if the file has it, else the nearest section around it."""
        while place and place not in self.lines:
            place = place[:-1]
        return place

    def line_of(self, place: SettingPlace) -> int:
        """The line of a key, or of the nearest section around it."""
        return self.lines[self.nearest_stated(place)]


def read_yaml(path: Path) -> Document:
    """Read a config. `no` and `010` stay text, and no key may repeat."""
    try:
        with open_text(path) as file:
            text = file.read(MAX_CHARACTERS + 1)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"The config {path} cannot be read: {error}") from error
    if len(text) > MAX_CHARACTERS:
        raise ConfigError(f"{path} is longer than the limit of {MAX_CHARACTERS} characters.")
    return parse_yaml(text, path)


def parse_yaml(text: str, path: Path | str) -> Document:
    """Parse YAML text. `path` says in an error where the text is from."""
    # Editors and web pages leave tabs and no-break spaces where YAML allows only spaces.
    text = re.sub(r"(?m)[ \t]+$", "", text.replace("\xa0", " ").rstrip("\x1a"))
    try:
        root = _compose(text, path)
    except yaml.YAMLError as error:
        raise ConfigError(_explained(error, path)) from None
    lines: dict[SettingPlace, int] = {(): 1}
    values = None if root is None else _convert(root, (), lines, path)
    return Document(values, lines)


def _explained(error: yaml.YAMLError, path: Path | str) -> str:
    """The message for a syntax error, with its line, and a hint for the common ones."""
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", error)
    hint = ""
    if "\\t" in str(problem):
        hint = " Use spaces, not tabs."
    elif "escape" in str(problem) or "alias" in str(getattr(error, "context", "")):
        hint = " Put text with backslashes or a leading * in single quotes."
    place = f", line {mark.line + 1}" if mark else ""
    return f"{path}{place}: {problem}.{hint}"


def _compose(text: str, path: Path | str) -> yaml.Node | None:
    """Parse text into nodes, with libyaml if it accepts the text, else in Python.

    libyaml is twenty times as fast, but refuses `{key:}` and explains its errors less well.
    """
    try:
        _check_size(yaml.parse(text, yaml.CSafeLoader), path)
        return yaml.compose(text, yaml.CSafeLoader)
    except yaml.YAMLError:
        _check_size(yaml.parse(text, yaml.SafeLoader), path)
        return yaml.compose(text, yaml.SafeLoader)


def _check_size(events: Iterable[yaml.Event], path: Path | str) -> None:
    """Stop early at text that is far past a limit. `_convert` counts exactly, aliases included."""
    depth = nodes = 0
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.NodeEvent):
            nodes += 1
            _check_limits(depth, nodes // 2, path)  # every other node may be a key
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1


def _check_limits(depth: int, values: int, path: Path | str) -> None:
    if depth > MAX_NESTING or values > MAX_VALUES:
        raise ConfigError(
            f"{path} exceeds the limit of {MAX_NESTING} levels or {MAX_VALUES} values."
        )


def _convert(
    node: yaml.Node, place: SettingPlace, lines: dict[SettingPlace, int], path: Path | str
) -> Any:
    """Turn a node into plain values, and note the line of each in `lines`."""
    lines.setdefault(place, node.start_mark.line + 1)
    _check_limits(len(place), len(lines), path)
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else _plain(node.value)
    if isinstance(node, yaml.SequenceNode):
        return [_convert(item, (*place, i), lines, path) for i, item in enumerate(node.value)]
    merged: Json = {}
    written: Json = {}
    for key, value in node.value:
        where = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise ConfigError(f"{where}: a key must be plain text.")
        if key.value in written:
            raise ConfigError(f"{where}: {key.value!r} is set twice. Keep one.")
        lines[(*place, key.value)] = key.start_mark.line + 1
        converted = _convert(value, (*place, key.value), lines, path)
        if key.value != "<<":
            written[key.value] = converted
            continue
        sections = converted if isinstance(converted, list) else [converted]
        for section in sections:
            if not isinstance(section, dict):
                raise ConfigError(f"{where}: << needs a section to merge.")
            merged = section | merged
    return merged | written


def _plain(text: str) -> str | float | bool | None:
    """The value of a scalar that stands without quotes."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text) and len(text) < 100:
        return int(text)
    # `1.10` stays text, in case it is a name; a setting that needs a number converts it.
    is_float = _FLOAT.fullmatch(text)
    return float(text) if is_float and repr(float(text)) == text else text
