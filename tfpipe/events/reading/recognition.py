"""Which process a file belongs to that a user names, and which ids its rows have."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath

from tfpipe.base.errors import USER_ERRORS, ConfigError, suggest
from tfpipe.events.reading.catalogue import Catalogue
from tfpipe.events.reading.files import ProcessFile, with_their_friends
from tfpipe.events.reading.folds import first_id
from tfpipe.events.settings.data import DataSettings, ProcessSettings
from tfpipe.events.settings.effects import other_files_of
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.record import Record
from tfpipe.sources.locations import Location, file_state, is_url
from tfpipe.sources.paths import DataFile, Finder, identity_of


class Recogniser:
    """Tells a version's own files by where they lie, and copies of them by their content.

    The version's other files need not exist, since its folder is enough to predict.
    """

    def __init__(self, record: Record, find: Finder, looks_remotely: bool) -> None:
        assert isinstance(record.settings, EventSettings)
        self._settings = record.settings
        self._data = record.settings.data
        self._data_dir = record.data_dir
        self._inputs = record.training.inputs
        self._first_ids: dict[str, int] = record.training.rules.get("first_ids", {})
        self._find = find
        self._looks_remotely = looks_remotely

    def as_processes(
        self, file: DataFile, chosen: ProcessSettings | None, friends: Sequence[DataFile]
    ) -> list[ProcessFile]:
        """A file as each process that reads it, or as the `chosen` one, with these `friends`."""
        listed = self._listed.get(file.path.resolve(), [])
        recorded_name = None
        if listed:
            first = listed[0].first_id
        else:
            recorded_name = self._recorded_name(file.path)
            first = self._first_id(file.path, recorded_name)
        if chosen:
            processes = [chosen]
        elif listed:
            processes = [each.process for each in listed]
        else:
            place = self._place(recorded_name) if recorded_name else str(file.path.absolute())
            processes = [each for each in self._data.process_list() if self._names(each, place)]
        known = {each.process.name: each for each in listed}
        found = []
        for process in processes or [unknown_process(self._data)]:
            if process.name in known and not friends:
                found.append(known[process.name])
            else:
                files = with_given_friends(self._data, process, file, friends)
                found.append(ProcessFile(process, files, file.path.name, first, self._find))
        return found

    @cached_property
    def _listed(self) -> dict[Location, list[ProcessFile]]:
        """The configured files that exist, and those of the variations, by their real path."""
        processes = [p for p in self._data.process_list() if self._can_list(p)]
        data = self._data.model_copy(update={"processes": processes})
        settings = self._settings.model_copy(update={"data": data})
        catalogue = Catalogue(settings, self._find, self._data_dir, self._first_ids)
        listed = defaultdict[Location, list[ProcessFile]](list)
        for file in catalogue.files:
            listed[file.path.resolve()].append(file)
        for process in processes:
            for other in other_files_of(self._settings, process).values():
                with suppress(*USER_ERRORS):
                    for file in catalogue.other_files(process, other):
                        listed.setdefault(file.path.resolve(), [file])
        return listed

    def _can_list(self, process: ProcessSettings) -> bool:
        if any(map(is_url, process.files)) and not self._looks_remotely:
            return False
        try:
            with_their_friends(process, self._data.friends, self._find)
        except USER_ERRORS:
            return False
        return True

    @cached_property
    def _names_by_identity(self) -> dict[Location, str]:
        return {identity_of(name, self._data_dir): name for name in self._inputs}

    def _recorded_name(self, path: Location) -> str | None:
        """The name under which the training has read this file, or a copy of it."""
        if name := self._names_by_identity.get(path.resolve()):
            return name
        size = file_state(path).size
        digests = {name: state.digest for name, state in self._inputs.items() if state.size == size}
        if not digests or not isinstance(path, Path):
            return None
        digest = hashlib.sha256(path.read_bytes()).hexdigest() if any(digests.values()) else None
        same = [name for name in digests if digests[name] == digest]
        if not digest:  # a large file has none, and must have kept its name
            same = [name for name in same if PurePath(name).name == path.name]
        return max(same, key=lambda name: _common_end(name, path), default=None)

    def _first_id(self, path: Location, recorded_name: str | None) -> int:
        """The id of a file's first row. One that has changed keeps the ids of its namesake."""
        if self._data.event_id:
            return 0
        if recorded_name in self._first_ids:
            return self._first_ids[recorded_name]
        namesakes = [name for name in self._first_ids if name.rpartition("/")[2] == path.name]
        namesakes.sort(key=lambda name: _common_end(name, path), reverse=True)
        lengths = [_common_end(name, path) for name in namesakes[:2]]
        is_clear = len(lengths) == 1 or (len(lengths) == 2 and lengths[0] != lengths[1])
        return self._first_ids[namesakes[0]] if is_clear else first_id(path.name)

    def _place(self, name: str) -> str:
        """The full path or address that a name in the config or the record stands for."""
        if is_url(name):
            return name
        return os.path.normpath(self._data_dir / Path(name.replace("\\", "/")).expanduser())

    def _names(self, process: ProcessSettings, place: str) -> bool:
        """Whether its `files` name this place or a folder above it, even if they are gone."""
        path = PurePath(place if is_url(place) else os.path.normpath(place))
        for pattern in (PurePath(self._place(name)) for name in process.files):
            for above in (path, *path.parents):
                is_as_deep = "**" in str(pattern) or len(above.parts) == len(pattern.parts)
                if above == pattern or (is_as_deep and fnmatchcase(str(above), str(pattern))):
                    return True
        return False


def _common_end(name: str, path: Location) -> int:
    """How many of their last components two paths share."""
    name_parts = reversed(PurePath(name).parts)
    path_parts = reversed(PurePath(str(path.absolute())).parts)
    shared = 0
    for one, other in zip(name_parts, path_parts, strict=False):
        if one != other:
            break
        shared += 1
    return shared


def with_given_friends(
    data: DataSettings, process: ProcessSettings, file: DataFile, given: Sequence[DataFile]
) -> list[DataFile]:
    """The file, and for each friend of the process the next given file, or else itself again."""
    friends = data.friends + process.friends
    needed = sum(bool(friend.files) for friend in friends)
    if needed != len(given):
        raise ConfigError(
            f"{file.path} needs {needed} friend files, as the config's do, but has {len(given)}. "
            "Name them as the friends, or choose another process."
        )
    separate = iter(given)
    return [file, *(next(separate) if friend.files else file for friend in friends)]


def named_process(data: DataSettings, name: str | None) -> ProcessSettings | None:
    processes = {process.name: process for process in data.process_list()}
    if name is not None and name not in processes:
        raise ConfigError(f"There is no process {name!r}. {suggest(name, processes)}")
    return processes.get(name or "")


def unknown_process(data: DataSettings) -> ProcessSettings:
    """The process that reads a new file.

    It has the common selection, with the tree and definitions of the collision data. The file may
    well be simulated, so no lumi mask cuts it.
    """
    processes = data.process_list()
    alike = [process for process in processes if process.role == "data"] or processes
    shared = {
        key: getattr(alike[0], key)
        for key in ("group", "csv", "define", "friends", "corrections")
        if all(getattr(process, key) == getattr(alike[0], key) for process in alike)
    }
    own = {"name": "new", "files": "new", "role": "data", "lumi_mask": []}
    return ProcessSettings.model_validate(own | shared)
