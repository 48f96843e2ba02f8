"""Which files `Predict` scores, and as which processes each is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfpipe.base.errors import ConfigError, DataError, listing
from tfpipe.events.reading.catalogue import Catalogue
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.parameters import scored_points
from tfpipe.events.reading.reader import lookups_of, request_of
from tfpipe.events.reading.recognition import Recogniser, named_process, with_given_friends
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.prediction import Choices, PredictionInput
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import DataFile, find_files


@dataclass(frozen=True, kw_only=True)
class EventInput(PredictionInput):
    """One table, as each process that selects from it, and the parameters to score it `at`."""

    readers: Sequence[ProcessFile]
    at: Mapping[str, float] | None


def configured_inputs(
    settings: EventSettings, catalogue: Catalogue, choices: Choices
) -> list[EventInput]:
    """An input for each table of the config, or of the chosen process."""
    data = settings.data
    chosen = named_process(data, choices.process)
    files = catalogue.files_of(chosen) if chosen else catalogue.files
    if choices.friends and not chosen:
        raise ConfigError("--friends needs --files or --process, to say whose friends they are.")
    if choices.friends:
        files = [
            file._replace(files=with_given_friends(data, file.process, file.files[0], friends))
            for file, friends in zip(files, _friends(choices, len(files)), strict=True)
        ]
    tables: dict[tuple[Location, str | None], list[ProcessFile]] = {}
    for file in files:
        group = file.process.group or data.group
        tables.setdefault((file.path.resolve(), group), []).append(file)
    return [_input(settings, readers, choices) for readers in tables.values()]


def named_inputs(
    settings: EventSettings, recogniser: Recogniser, files: Sequence[DataFile], choices: Choices
) -> list[EventInput]:
    """An input for each of the user's files."""
    chosen = named_process(settings.data, choices.process)
    pairs = zip(files, _friends(choices, len(files)), strict=True)
    return [
        _input(settings, recogniser.as_processes(file, chosen, friends), choices)
        for file, friends in pairs
    ]


def _friends(choices: Choices, count: int) -> list[list[DataFile]]:
    """The files that the user has named as friends, as a list for each of `count` inputs."""
    found = [find_files(pattern) for pattern in choices.friends]
    if any(len(files) != count for files in found):
        counts = listing(map(len, found))
        raise DataError(f"Each friend needs {count} files, one for each input; got {counts}.")
    return [[files[index] for files in found] for index in range(count)]


def _input(settings: EventSettings, readers: Sequence[ProcessFile], choices: Choices) -> EventInput:
    """The input for one table and its readers, with all that its scores depend on."""
    data = settings.data
    groups = {file.process.group or data.group for file in readers}
    if len(groups) > 1:
        names = listing(file.process.name for file in readers)
        raise ConfigError(
            f"{readers[0].path} holds the trees of {names}. Choose one as the process."
        )
    # Labels, cross sections and other processes have no part in the scores.
    requests = [request_of(settings, file, data.features) for file in readers]
    depends_on = {
        "requests": [request.as_dict() for request in requests],
        "trained": [data.is_trained(file.process) for file in readers],
        "points": scored_points(data),
        "at": choices.at,
    }
    files = {file.path: file for reader in readers for file in reader.files}
    for lookups in map(lookups_of, requests, readers):
        files |= {file.path: file for file in lookups.files}
    is_blind = any(settings.hides(file.process) for file in readers)
    return EventInput(
        list(files.values()), depends_on, groups.pop(), is_blind, readers=readers, at=choices.at
    )
