"""Configs that build on others: through `extends`, and through `--set`."""

import argparse
import copy
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.base.json_types import Json
from tfpipe.workflow.config_file import Document, parse_yaml, read_yaml

MAX_BASES = 16

# A key starts with a section. The names after that are the user's, and may hold almost any sign.
_ASSIGNMENT = re.compile(r"\s*([^\W\d]\w*(?:[.\[][^=,]*?)?)\s*=(?!=)")


class Layer(NamedTuple):
    """One file in a chain of `extends`, with the `data_dir` that it states, if any."""

    path: Path
    document: Document
    data_dir: Path | None


def read_layers(path: Path) -> list[Layer]:
    """The config, and then each one that it extends."""
    layers: list[Layer] = []
    while True:
        document = read_yaml(path)
        if not isinstance(document.values, dict):
            raise ConfigError(f"{path} holds no settings. `tfpipe init` writes an example.")
        layers.append(Layer(path, document, _taken_path(path, document, "data_dir")))
        base = _taken_path(path, document, "extends")
        if base is None:
            return layers
        place = f"{path}, line {document.line_of(('extends',))}: extends"
        path = base
        if not path.is_file():
            raise ConfigError(f"{place}: {path} does not exist.")
        if len(layers) > MAX_BASES or any(path.samefile(layer.path) for layer in layers):
            raise ConfigError(f"{place} goes round in a circle, or through over {MAX_BASES} files.")


def _taken_path(config: Path, document: Document, key: str) -> Path | None:
    """Remove a key that is no setting, but says where something lies as seen from this config."""
    name = document.values.pop(key, None)
    if not isinstance(name, str | None):
        noun = "file" if key == "extends" else "folder"
        line = document.line_of((key,))
        raise ConfigError(f"{config}, line {line}: {key} names one {noun}, got {name!r}.")
    if name is None:
        return None
    return config.parent / Path(name.replace("\\", "/")).expanduser()


def merged_values(layers: list[Layer]) -> Json:
    """Merge the layers into the values of one config. Each wins over those that it extends."""
    values: Json = {}
    for layer in reversed(layers):
        model = layer.document.values.get("model")
        known = values.get("model")
        if isinstance(model, dict) and isinstance(known, dict):
            before = known.get("type", "mlp")
            if model.get("type", before) != before:
                del values["model"]  # another model takes other keys
        values = _merged(values, layer.document.values)
    return values


def _merged(base: Any, other: Any) -> Any:
    """Lay `other` over `base`, section by section. An empty value removes the key from `base`."""
    if not isinstance(base, dict) or not isinstance(other, dict):
        return other
    kept = {key: value for key, value in base.items() if other.get(key, True) is not None}
    given = {key: value for key, value in other.items() if value is not None or key not in base}
    return kept | {key: _merged(base.get(key), value) for key, value in given.items()}


def data_folder(layers: list[Layer]) -> Path:
    """The first `data_dir` that is stated, else the folder of the config that names the files."""
    if stated := [layer.data_dir for layer in layers if layer.data_dir]:
        return stated[0]
    with_data = [layer for layer in layers if "data" in layer.document.values] or layers[:1]
    naming = filter(_names_files, with_data)
    return next(naming, with_data[-1]).path.parent


def _names_files(layer: Layer) -> bool:
    places = layer.document.lines
    return any(place[0] == "data" and place[-1] == "files" for place in places if place)


class JoinOverrides(argparse.Action):
    """Joins the values of a repeated `--set`, of which argparse would keep only the last."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        option_string: str | None = None,
    ) -> None:
        texts = [getattr(namespace, self.dest), str(values).strip()]
        setattr(namespace, self.dest, ",".join(text for text in texts if text))


def parse_options(text: str) -> Json:
    """The values of `--options`, which are written like those of `--set`."""
    texts = parse_overrides(text, "--options")
    return {key: parse_yaml(value, f"--options {key}").values for key, value in texts.items()}


def parse_overrides(text: str, flag: str = "--set") -> dict[str, str]:
    """Split `a.b=1,c=[2, 3]` into the text of each value, by its key."""
    overrides = {}
    start = 0
    while text[start:].strip():
        assignment = _ASSIGNMENT.match(text, start)
        if not assignment:
            raise ConfigError(
                f"{flag} needs key=value, as in training.epochs=5,model.dropout=0; got {text!r}."
            )
        key = assignment[1]
        end = _end_of_value(text, assignment.end())
        overrides[key] = text[assignment.end() : end].strip()
        start = end + 1
    return overrides


def _end_of_value(text: str, start: int) -> int:
    """The first comma outside brackets and quotes that another key follows."""
    depth = 0
    for token in re.compile(r"""'[^']*'|"[^"]*"|[][(){},]""").finditer(text, start):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == "," and not depth and _ASSIGNMENT.match(text, token.end()):
            return token.start()
    return len(text)


def override_place(key: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", key)


def with_overrides(values: Json, overrides: dict[str, str]) -> Json:
    """Return a copy of a config's values with the overrides applied.

    An entry of a list is chosen by its number or its `name`. An empty value is the default.
    """
    values = dict(values)
    for key, text in overrides.items():
        _assign(values, key, parse_yaml(text, f"--set {key}").values, key)
    return values


def _assign(section: Any, rest: str, value: object, key: str) -> None:
    """Set what is left of a key, below a section that may be changed in place."""
    if not isinstance(section, dict | list):
        raise ConfigError(f"--set {key}: {section!r} is a value, and has no {rest!r}.")
    known = _slots(section)
    name, rest = _first_name(rest, known)
    if name not in known and value is None:
        return
    if name not in known and isinstance(section, list):
        names = [name for name in known if not name.isdigit()]
        raise ConfigError(f"--set {key}: there is no entry {name!r}. {suggest(name, names)}")
    slot = known.get(name, name)
    if rest:
        inner = section[slot] if name in known else None
        # A copy, since an anchor or the caller may share it.
        section[slot] = {} if inner is None else copy.copy(inner)
        _assign(section[slot], rest, value, key)
    elif value is None and isinstance(section, dict):
        del section[slot]
    else:
        section[slot] = value


def _slots(section: Json | list[object]) -> dict[str, Any]:
    """The key or index that each name in a section stands for."""
    if isinstance(section, dict):
        return {name: name for name in section}
    slots = {str(index): index for index in range(len(section))}
    for index, entry in reversed(list(enumerate(section))):
        if isinstance(entry, dict) and "name" in entry:
            slots[str(entry["name"])] = index
    return slots


def _first_name(rest: str, known: Iterable[str]) -> tuple[str, str]:
    """Split a key after its first name. One that is known may itself hold dots and brackets."""

    def is_first_name(name: str) -> bool:
        next_character = rest[len(name) : len(name) + 1]
        return rest.startswith(name) and next_character in ("", ".", "[", "]")

    up_to_a_separator = re.split(r"[.\[\]]", rest)[0]
    name = max(filter(is_first_name, known), key=len, default=up_to_a_separator)
    after_name = rest[len(name) :].removeprefix("]")
    return name, after_name[1:]  # without the separator
