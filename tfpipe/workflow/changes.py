"""How the present config, code and files differ from what a version was trained with."""

from collections.abc import Iterator

from tfpipe.base.errors import USER_ERRORS
from tfpipe.base.json_types import Json
from tfpipe.recipes.code_snapshot import CodeSnapshot, module_name
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.record import Record
from tfpipe.sources.locations import file_state
from tfpipe.sources.paths import identity_of
from tfpipe.workflow.inputs import digests_of, input_files


def training_changes(record: Record, recipe: AnyRecipe, code: CodeSnapshot) -> list[str]:
    """A line for each setting, module and file that would give another model."""
    before = record.settings.significant()
    now = recipe.settings.significant()
    lines = [
        describe_change(place, before, now)
        for place in changed_places(before, now)
        if not _name_the_same_files(recipe, place, before.get(place), now.get(place))
    ]
    lines += code_changes(record.training.code, code)
    if not recipe.settings.synthetic:
        lines += _input_changes(record, recipe)
    return lines


def changed_places(before: Json, now: Json) -> list[str]:
    return [place for place in before | now if before.get(place) != now.get(place)]


def describe_change(place: str, before: Json, now: Json) -> str:
    return f"{place}: {before.get(place, 'unset')} -> {now.get(place, 'unset')}"


def code_changes(before: CodeSnapshot, now: CodeSnapshot) -> Iterator[str]:
    for path in changed_places(before.sources, now.sources):
        yield f"{module_name(path)}: the code of this module has changed"


def every_setting(values: object, place: str = "") -> Json:
    """Plain settings as `{place: value}`. A process goes by its name, as it does in `--set`."""
    if isinstance(values, dict):
        inner = {f"{place}.{key}".lstrip("."): value for key, value in values.items()}
    elif names := _names_of_entries(values):
        assert isinstance(values, list)
        inner = {f"{place}.{name}": entry for name, entry in zip(names, values, strict=True)}
    else:
        return {place: values}
    found = {place: names} if isinstance(values, list) else {}
    for inner_place, value in inner.items():
        found |= every_setting(value, inner_place)
    return found


def _names_of_entries(values: object) -> list[str]:
    """The names in a list of sections, if each has its own."""
    if not isinstance(values, list):
        return []
    names = [entry["name"] for entry in values if isinstance(entry, dict) and "name" in entry]
    return names if len(set(names)) == len(values) else []


def _name_the_same_files(recipe: AnyRecipe, place: str, before: object, now: object) -> bool:
    """Whether two values of a setting are only two spellings of one list of files."""
    if place.endswith(".file"):
        before = [before]
        now = [now]
    if not place.startswith("data.") or not isinstance(before, list) or not isinstance(now, list):
        return False

    def files_of(patterns: list[object]) -> list[tuple[object, object]]:
        files = recipe.find(list(map(str, patterns)), place)
        return [(file.path.resolve(), file.partition) for file in files]

    try:
        return files_of(before) == files_of(now)
    except USER_ERRORS:
        return False


def _input_changes(record: Record, recipe: AnyRecipe) -> Iterator[str]:
    """Yield a line for each input file that is new, gone or changed."""
    recorded = record.training.inputs
    files = input_files(recipe)
    if files.keys() != recorded.keys():  # which may be no more than their spelling
        names = {identity_of(name, recipe.data_dir): name for name in recorded}
        files = {names.get(path.resolve(), name): path for name, path in files.items()}
        recorded = {name: recorded[name] for name in names.values()}
    touched = []
    for name in recorded | files:
        if name not in recorded:
            yield f"{name}: new input file"
        elif name not in files:
            yield f"{name}: no longer an input"
        elif file_state(files[name]) != (recorded[name].size, recorded[name].modified_ns):
            touched.append(name)
    digests = digests_of([files[name] for name in touched])
    for name, digest in zip(touched, digests, strict=True):
        if digest is None or digest != recorded[name].digest:
            yield f"{name}: the file has changed"
