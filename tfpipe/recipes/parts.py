"""The pieces that a kind's input is preprocessed in, and the files that they become."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from tfpipe.base.json_types import Json
from tfpipe.sources.paths import DataFile


@dataclass(frozen=True)
class Part:
    """One branch of `Preprocess`. `settings` and `all_files` are all that its output depends on.

    `owner` is the process, split or task that it belongs to, and `role` its use there. Parts with
    the same files and `family` may be copied from each other. `side_files` never shape the model.
    """

    name: str
    files: Sequence[DataFile]
    settings: Json
    owner: str = ""
    role: str = "train"
    shapes_model: bool = True
    family: Json | None = None
    side_files: Sequence[DataFile] = ()

    @property
    def all_files(self) -> list[DataFile]:
        return [*self.files, *self.side_files]


class PreparedFiles:
    """The preprocessed file of every part, and of the `further` ones that a result asks for."""

    def __init__(
        self, files: Iterable[tuple[Part, Path]], further: Iterable[tuple[Part, Path]] = ()
    ) -> None:
        self._files = list(files)
        self.further = list(further)

    def __iter__(self) -> Iterator[tuple[Part, Path]]:
        return iter(self._files)

    @property
    def paths(self) -> list[Path]:
        return [path for _, path in self._files]

    @property
    def only(self) -> Path:
        """The file of a kind that has one part."""
        (path,) = self.paths
        return path

    def by_owner(self, role: str = "train") -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for part, path in self._files:
            if part.role == role:
                found.setdefault(part.owner, []).append(path)
        return found


# Finds the preprocessed files of a part's family.
Relatives: TypeAlias = Callable[[Part], list[Path]]
