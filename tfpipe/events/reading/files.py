"""The files of each process: their friends, and the labels and ids that tell them apart."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from tfpipe.base.errors import DataError
from tfpipe.events.settings.data import FriendSettings, ProcessSettings
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import DataFile, Finder

_SAMPLED_BYTES = 2**16


class ProcessFile(NamedTuple):
    """A file as one process reads it.

    Attributes:
        process: whose tree, selection, definitions and weight apply.
        files: the file itself, and then one for each friend.
        label: what the results call it.
        first_id: the id of its first row, which serves where there is no `event_id`.
        find: finds the files of its corrections and its lumi mask.
    """

    process: ProcessSettings
    files: list[DataFile]
    label: str
    first_id: int
    find: Finder

    @property
    def path(self) -> Location:
        return self.files[0].path


def with_their_friends(
    process: ProcessSettings, common: Sequence[FriendSettings], find: Finder
) -> list[list[DataFile]]:
    """Each file of a process, followed by its friends. Those are paired with it by their order."""
    files = find(process.files, f"files of process {process.name!r}")
    columns = [files]
    for friend in (*common, *process.friends):
        setting = f"friends of process {process.name!r}"
        found = find(friend.files, setting) if friend.files else files
        if len(found) != len(files):
            raise DataError(
                f"Process {process.name!r} has {len(files)} files, but its friend {friend.files} "
                f"has {len(found)}. Each needs one; list several as {{files: [a, b]}}."
            )
        columns.append(found)
    return [list(row) for row in zip(*columns, strict=True)]


def file_labels(
    trained: Collection[Location], others: Collection[Location], data_dir: Path
) -> dict[Location, str]:
    """A file's name, or where another file has that name, enough of its path to tell them apart.

    Without an `event_id`, the label decides the folds. So files that are not trained on give way.
    """
    labels = _labels(trained, trained, data_dir)
    by_identity = {path.resolve(): label for path, label in labels.items()} if others else {}
    taken = set(labels.values())
    for path, label in _labels(others, [*trained, *others], data_dir).items():
        free_label = f"./{label}" if label in taken else label
        labels.setdefault(path, by_identity.get(path.resolve(), free_label))
    return labels


def _labels(
    paths: Collection[Location], rivals: Collection[Location], data_dir: Path
) -> dict[Location, str]:
    """A label for each of the `paths` that tells it apart from all the `rivals`."""
    namesakes = defaultdict[str, set[Location]](set)
    for path in rivals:
        namesakes[path.name].add(path)
    labels: dict[Location, str] = {}
    for name, group in namesakes.items():
        is_unique = len(group) == 1 or len({path.resolve() for path in group}) == 1
        if is_unique:
            labels |= dict.fromkeys(group, name)
        else:
            labels |= _path_labels(group, data_dir)
    return {path: labels[path] for path in paths}


def _path_labels(namesakes: Collection[Location], data_dir: Path) -> dict[Location, str]:
    """Label files by their path from the data folder, or outside it by their last few folders."""
    labels: dict[Location, str] = {}
    outside: dict[Location, tuple[str, ...]] = {}
    for path in namesakes:
        if not isinstance(path, Path):
            labels[path] = str(path)
        elif inside := _within(path, data_dir):
            labels[path] = inside
        else:
            outside[path] = (path.parent.resolve() / path.name).parts
    deepest = max(map(len, outside.values()), default=0)
    for depth in range(2, deepest + 1):
        ends = {path: str(PurePath(*parts[-depth:])) for path, parts in outside.items()}
        new_labels = set(ends.values()) - set(labels.values())
        if len(new_labels) == len(set(outside.values())):
            return labels | ends
    return labels


def _within(path: Path, folder: Path) -> str | None:
    """The path from a folder to a file inside it, as they are written or else through links."""
    plain = Path(os.path.normpath(path)), Path(os.path.normpath(folder))
    real = path.parent.resolve() / path.name, folder.resolve()
    for file, root in (plain, real):
        if file.is_relative_to(root):
            return str(file.relative_to(root))
    return None


def counterparts(
    others: Sequence[Location], nominal: Sequence[ProcessFile]
) -> list[ProcessFile | None]:
    """Pair each file of a variation with the nominal one whose events it may hold again.

    That is the only one with its content, else the only one with its name, else the next in order.
    """
    by_content = defaultdict[bytes | None, list[ProcessFile]](list)
    by_name = defaultdict[str, list[ProcessFile]](list)
    for file in nominal:
        by_content[_sampled_content(file.path)].append(file)
        by_name[file.path.name].append(file)
    by_content.pop(None, None)

    def recognised(path: Location) -> ProcessFile | None:
        candidates = (by_content[_sampled_content(path)], by_name[path.name])
        return next((files[0] for files in candidates if len(files) == 1), None)

    found = list(map(recognised, others))
    taken = {file.path for file in found if file}
    left = [file for file in nominal if file.path not in taken]
    if len(left) != found.count(None):
        return found
    return [file or left.pop(0) for file in found]


def _sampled_content(path: Location) -> bytes | None:
    """A hash of the size and both ends of a local file, which costs the same at any size."""
    if not isinstance(path, Path) or not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - _SAMPLED_BYTES))
        return hashlib.sha256(b"%d" % size + start + file.read()).digest()
