"""Which files an analysis reads, and those of its processes as the parts of `Preprocess`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.events.corrections.lookups import Lookups
from tfpipe.events.reading.files import (
    ProcessFile,
    counterparts,
    file_labels,
    with_their_friends,
)
from tfpipe.events.reading.folds import first_id
from tfpipe.events.reading.prepared import FORMAT
from tfpipe.events.reading.reader import lookups_of, request_of
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.systematics import OtherFiles
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.parts import Part
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import MAX_FILES, Finder, identity_of, name_within


@dataclass(frozen=True, kw_only=True)
class EventPart(Part):
    """One file, as one process reads it."""

    file: ProcessFile


class Catalogue:
    """The files of all processes and variations, each with its label and first id.

    Args:
        settings: those of the version.
        find: expands a `files` setting.
        data_dir: the folder that those are relative to.
        recorded_ids: the first id of each file that the version has trained on, by its name.
    """

    def __init__(
        self, settings: EventSettings, find: Finder, data_dir: Path, recorded_ids: Mapping[str, int]
    ) -> None:
        """Find the files of all processes, and give each its label and first id."""
        self._settings = settings
        self._find = find
        self._data_dir = data_dir
        data = settings.data
        found = [
            (process, files)
            for process in data.process_list()
            for files in with_their_friends(process, data.friends, find)
        ]
        if len(found) > MAX_FILES:  # training maps them all
            raise DataError(f"{len(found)} files are above the limit of {MAX_FILES}. Merge some.")
        trained = {files[0].path: None for process, files in found if data.is_trained(process)}
        others = [files[0].path for _, files in found if files[0].path not in trained]
        labels = file_labels(trained, others, data_dir)
        first_ids = dict.fromkeys(labels, 0)
        if not data.event_id:
            first_ids = _first_ids(labels, recorded_ids, data_dir)
        self.files = [
            ProcessFile(process, files, labels[files[0].path], first_ids[files[0].path], find)
            for process, files in found
        ]

    def ids_to_record(self) -> dict[str, int]:
        trained = (file for file in self.files if self._settings.data.is_trained(file.process))
        return {name_within(file.path, self._data_dir): file.first_id for file in trained}

    def files_of(self, process: ProcessSettings) -> list[ProcessFile]:
        return [file for file in self.files if file.process.name == process.name]

    def other_files(self, process: ProcessSettings, other: OtherFiles) -> list[ProcessFile]:
        """The files that stand in for those of a process.

        They may hold its events again, which must then meet the model that never saw them. Without
        an `event_id`, each therefore takes the ids of its nominal counterpart.
        """
        data = self._settings.data
        stand_in = _with_other_files(process, other)
        found = with_their_friends(stand_in, data.friends, self._find)
        paths = [files[0].path for files in found]
        labels = file_labels(paths, [], self._data_dir)
        if data.event_id:
            first_ids = [0] * len(paths)
        else:
            pairs = zip(paths, counterparts(paths, self.files_of(process)), strict=True)
            first_ids = [file.first_id if file else first_id(labels[path]) for path, file in pairs]
        return [
            ProcessFile(stand_in, files, labels[files[0].path], first, self._find)
            for files, first in zip(found, first_ids, strict=True)
        ]

    @cached_property
    def parts(self) -> list[EventPart]:
        parts: list[EventPart] = []
        for process in self._settings.data.process_list():
            parts += self._parts(self.files_of(process))
        return parts

    @cached_property
    def _shaping_lookups(self) -> set[Location]:
        """The files of the corrections and lumi masks that the model depends on."""
        paths: set[Location] = set()
        for process in self._settings.shaping_data().process_list():
            lookups = Lookups(process.corrections or {}, process.lumi_mask or [], self._find)
            paths.update(file.path for file in lookups.files)
        return paths

    def _parts(self, files: Sequence[ProcessFile]) -> Iterator[EventPart]:
        """A part for each file of one process. Their requests differ in their first id alone."""
        if not files:
            return
        process = files[0].process
        request = request_of(self._settings, files[0])
        # Files that were made before friends were checked must not be taken over.
        checked = {"is_paired": True} if request.friends else {}
        settings = {"format": FORMAT, **request.as_dict(), **checked}
        family = request.of_rows() | checked
        lookups = lookups_of(request, files[0]).files
        shaping = [each for each in lookups if each.path in self._shaping_lookups]
        for file in files:
            ids = {"first_id": file.first_id}
            yield EventPart(
                f"{process.name}-{file.path.stem}",
                [*file.files, *shaping],
                settings | ids,
                process.name,
                process.role,
                shapes_model=self._settings.data.is_trained(process),
                family=family | ids,
                side_files=[each for each in lookups if each not in shaping],
                file=file,
            )


def _first_ids(
    labels: Mapping[Location, str], recorded: Mapping[str, int], data_dir: Path
) -> dict[Location, int]:
    """The id of each file's first row.

    A file has one set of ids, under whichever name it is found, and keeps recorded ones.
    """
    by_identity = {identity_of(name, data_dir): first for name, first in recorded.items()}
    first_ids = {}
    for path, label in labels.items():
        first = by_identity.setdefault(path.resolve(), first_id(label))
        first_ids[path] = recorded.get(name_within(path, data_dir), first)
    return first_ids


def first_of_each(parts: Sequence[EventPart]) -> list[EventPart]:
    """One part for each process, which is enough to find a wrong name."""
    # Read backwards, the first part of each process is the last to be stored.
    by_process = {part.owner: part for part in reversed(parts)}
    return list(reversed(by_process.values()))


def _with_other_files(process: ProcessSettings, other: OtherFiles) -> ProcessSettings:
    """The process as it reads other files. A number for its sum of weights cannot hold there."""
    changes: Json = {name: value for name, value in other if value}
    if isinstance(process.sum_of_weights, float) and other.sum_of_weights is None:
        raise DataError(
            f"The files {other.files} stand in for process {process.name!r}, and need their own "
            "sum_of_weights."
        )
    in_same_file = [friend for friend in process.friends if not friend.files]
    return process.model_copy(update={"friends": in_same_file} | changes)
