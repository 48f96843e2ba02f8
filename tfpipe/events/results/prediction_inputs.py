"""Which files `Predict` scores, and as which process each is read."""

import hashlib
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from tfpipe.base.errors import ConfigError, DataError, listing, suggest
from tfpipe.base.json_types import Json
from tfpipe.events.data_settings import DataSettings, ProcessSettings
from tfpipe.events.preparing.catalogue import Catalogue
from tfpipe.events.preparing.files import InputFile
from tfpipe.recipes.prediction import Choices, PredictionInput
from tfpipe.sources.locations import Location, file_state
from tfpipe.sources.paths import DataFile, find_files, name_within


def prediction_inputs(
    data: DataSettings,
    catalogue: Callable[[], Catalogue],
    files: Sequence[DataFile] | None,
    choices: Choices,
) -> list[PredictionInput]:
    chosen = named_process(data, choices.process)
    settings: Json = {"processes": [choices.process] if chosen else [], "at": choices.at}
    if files is None:
        known = [file for file in catalogue().files if chosen in (None, file.process)]
        return _configured(data, catalogue(), known, settings)
    friends = [find_files(pattern) for pattern in choices.friends]
    if any(len(found) != len(files) for found in friends):
        counts = listing(map(len, friends))
        raise DataError(f"Each friend needs {len(files)} files, one for each input; got {counts}.")
    inputs = [PredictionInput(row, settings) for row in zip(files, *friends, strict=True)]
    all_friends = [*data.friends, *(f for process in data.process_list() for f in process.friends)]
    if not friends and any(friend.files for friend in all_friends):
        paired = {file.path.resolve(): _separate_files(data, file) for file in catalogue().files}
        return [i._replace(files=paired.get(i.files[0].path.resolve(), i.files)) for i in inputs]
    return inputs


def _configured(
    data: DataSettings, catalogue: Catalogue, files: list[InputFile], settings: Json
) -> list[PredictionInput]:
    """One for each table, also where several processes select from it."""
    tables: dict[tuple[Location, str | None], list[InputFile]] = {}
    for file in files:
        tables.setdefault((file.path, file.process.group or data.group), []).append(file)
    inputs = []
    for (path, group), readers in tables.items():
        known = {
            "processes": [file.process.name for file in readers],
            "first_id": catalogue.first_id(path),
        }
        inputs.append(PredictionInput(_separate_files(data, readers[0]), settings | known, group))
    return inputs


def _separate_files(data: DataSettings, file: InputFile) -> list[DataFile]:
    friends = zip(data.friends + file.process.friends, file.files[1:], strict=True)
    return [file.files[0], *(found for friend, found in friends if friend.files)]


def named_process(data: DataSettings, name: str | None) -> ProcessSettings | None:
    processes = {process.name: process for process in data.process_list()}
    if name is not None and name not in processes:
        raise ConfigError(f"There is no process {name!r}. {suggest(name, processes)}")
    return processes.get(name or "")


def name_in_version(path: Location, data_dir: Path, inputs: dict[str, Json]) -> str:
    """The name under which a version knows a file, also if it has been copied or renamed."""
    path, size = path.absolute(), file_state(path).size
    name = name_within(path, data_dir)
    alike = {known: state["digest"] for known, state in inputs.items() if state["size"] == size}
    if name in inputs or not alike or not isinstance(path, Path):
        return name
    # The digest is `None` for a large file, which must then have kept its name.
    digest = hashlib.sha256(path.read_bytes()).hexdigest() if any(alike.values()) else None
    same = [k for k in alike if alike[k] == digest and (digest or PurePath(k).name == path.name)]
    return next((known for known in same if str(path).endswith(f"/{known}")), (*same, name)[0])


def processes_reading(data: DataSettings, name: str) -> list[ProcessSettings]:
    """Those whose `files` name it, or a folder above it. The files themselves may be gone."""
    places = [str(place) for place in (PurePath(name), *PurePath(name).parents)]

    def matches(place: str, pattern: str) -> bool:
        pattern = str(PurePath(pattern.replace("\\", "/")))
        is_as_deep = "**" in pattern or place.count("/") == pattern.count("/")
        return place == pattern or (is_as_deep and fnmatchcase(place, pattern))

    return [
        process
        for process in data.process_list()
        if any(matches(place, pattern) for pattern in process.files for place in places)
    ]


def unknown_process(data: DataSettings) -> ProcessSettings:
    """For new files: the common selection, with the tree and definitions of the collision data."""
    processes = data.process_list()
    alike = [process for process in processes if process.role == "data"] or processes
    shared = {
        key: getattr(alike[0], key)
        for key in ("group", "csv", "define", "friends")
        if all(getattr(process, key) == getattr(alike[0], key) for process in alike)
    }
    return ProcessSettings.model_validate({"name": "new", "files": "new", "role": "data", **shared})
