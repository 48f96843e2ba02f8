"""Configs that build on others: through `extends`, and through `--set`."""

import copy
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.base.json_types import Json
from tfpipe.workflow.config_file import Document, parse_yaml, read_yaml

MAX_BASES = 16

_ASSIGNMENT = re.compile(r"\s*([^\W\d][\w.\[\]+-]*)\s*=(?!=)")


class Layer(NamedTuple):
    path: Path
    document: Document


def read_layers(path: Path) -> list[Layer]:
    """The config, and then each one that it extends."""
    layers = list[Layer]()
    while True:
        document = read_yaml(path)
        if not isinstance(document.values, dict):
            raise ConfigError(f"{path} holds no settings. `tfpipe init` writes an example.")
        layers.append(Layer(path, document))
        if (base := document.values.pop("extends", None)) is None:
            return layers
        place = f"{path}, line {document.line_of(('extends',))}: extends"
        if not isinstance(base, str):
            raise ConfigError(f"{place} names one file, got {base!r}.")
        path = path.parent / Path(base.replace("\\", "/")).expanduser()
        if not path.is_file():
            raise ConfigError(f"{place}: {path} does not exist.")
        if len(layers) > MAX_BASES or any(path.samefile(layer.path) for layer in layers):
            raise ConfigError(f"{place} goes round in a circle, or through over {MAX_BASES} files.")


def merged_values(layers: list[Layer]) -> Json:
    values: Json = {}
    for layer in reversed(layers):
        model, known = layer.document.values.get("model"), values.get("model")
        if isinstance(model, dict) and isinstance(known, dict):
            before = known.get("type", "mlp")
            if model.get("type", before) != before:
                del values["model"]  # another model takes other keys
        values = _merged(values, layer.document.values)
    return values


def _merged(base: Any, other: Any) -> Any:
    if not isinstance(base, dict) or not isinstance(other, dict):
        return other
    kept = {key: value for key, value in base.items() if other.get(key, True) is not None}
    given = {k: v for k, v in other.items() if v is not None or k not in base}
    return kept | {key: _merged(base.get(key), value) for key, value in given.items()}


def data_folder(layers: list[Layer]) -> Path:
    """The folder of the config that names the files."""
    with_data = [layer for layer in layers if "data" in layer.document.values] or layers[:1]
    naming = (
        layer
        for layer in with_data
        if any(
            place[0] == "data" and place[-1] == "files" for place in layer.document.lines if place
        )
    )
    return next(naming, with_data[-1]).path.parent


def parse_overrides(text: str) -> dict[str, str]:
    """From `a.b=1,c=[2, 3]` to the text of each value."""
    overrides = {}
    for assignment in _assignments(text) if text.strip() else ():
        if not (match := _ASSIGNMENT.match(assignment)):
            raise ConfigError(
                f"--set needs key=value, as in training.epochs=5,model.dropout=0; got {text!r}."
            )
        overrides[match[1]] = assignment[match.end() :].strip()
    return overrides


def _assignments(text: str) -> Iterator[str]:
    start = depth = 0
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[][(){},]""", text):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == "," and not depth and _ASSIGNMENT.match(text, token.end()):
            yield text[start : token.start()]
            start = token.end()
    yield text[start:]


def override_place(key: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", key)


def with_overrides(values: Json, overrides: dict[str, str]) -> Json:
    """An entry of a list is chosen by its number or its `name`. An empty value is the default."""
    values = copy.deepcopy(values) if overrides else values
    for key, text in overrides.items():
        *sections, last = override_place(key)
        section: Any = values
        for name in sections:
            slot = _slot(section, name, key)
            if isinstance(section, dict) and section.get(slot) is None:
                section[slot] = {}
            # A copy, since an anchor may share it with others.
            section[slot] = copy.copy(section[slot])
            section = section[slot]
        slot, value = _slot(section, last, key), parse_yaml(text, f"--set {key}").values
        if value is None and isinstance(section, dict) and slot in section:
            del section[slot]
        else:
            section[slot] = value
    return values


def _slot(section: object, name: str, key: str) -> Any:
    if isinstance(section, dict):
        return name
    if not isinstance(section, list):
        raise ConfigError(f"--set {key}: {section!r} is a value, and has no {name!r}.")
    names = [str(entry.get("name")) if isinstance(entry, dict) else None for entry in section]
    if name in names:
        return names.index(name)
    if name.isdigit() and int(name) < len(section):
        return int(name)
    raise ConfigError(
        f"--set {key}: there is no entry {name!r}. {suggest(name, filter(None, names))}"
    )
