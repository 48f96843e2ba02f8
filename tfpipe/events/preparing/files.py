"""The files of each process, with their friends and the labels that tell them apart."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.errors import DataError
from tfpipe.events.data_settings import FriendSettings, ProcessSettings
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import DataFile, name_within

Finder = Callable[[Sequence[str], str], list[DataFile]]


class InputFile(NamedTuple):
    """`files` are the file itself, and then one for each friend."""

    process: ProcessSettings
    files: list[DataFile]

    @property
    def path(self) -> Location:
        return self.files[0].path


def input_files(
    process: ProcessSettings, common: Sequence[FriendSettings], find: Finder
) -> list[InputFile]:
    """The files of a friend are paired with those of the process in their order."""
    files = find(process.files, f"files of process {process.name!r}")
    columns = [files]
    for friend in (*common, *process.friends):
        found = (
            find(friend.files, f"friends of process {process.name!r}") if friend.files else files
        )
        if len(found) != len(files):
            raise DataError(
                f"Process {process.name!r} has {len(files)} files, but its friend {friend.files} "
                f"has {len(found)}. Each needs one; list several as {{files: [a, b]}}."
            )
        columns.append(found)
    return [InputFile(process, list(row)) for row in zip(*columns, strict=True)]


def file_labels(files: Sequence[InputFile], data_dir: Path) -> dict[Location, str]:
    """A file's name, or its path from the data folder where another file has that name.

    Without an `event_id`, the label decides the folds. So files that are not trained on give way.
    """
    trained = {file.path for file in files if file.process.role == "train"}
    labels = _labels(trained, trained, data_dir)
    others = {file.path for file in files} - trained
    taken = set(labels.values())
    for path, label in _labels(others, trained | others, data_dir).items():
        labels[path] = f"./{label}" if label in taken else label
    return labels


def _labels(
    paths: Iterable[Location], rivals: Iterable[Location], data_dir: Path
) -> dict[Location, str]:
    namesakes = defaultdict[str, list[Location]](list)
    for path in rivals:
        namesakes[path.name].append(path)
    clashing = {
        name
        for name, found in namesakes.items()
        if len(found) > 1 and len({path.resolve() for path in found}) > 1
    }
    return {p: name_within(p, data_dir) if p.name in clashing else p.name for p in paths}
