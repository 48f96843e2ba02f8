"""Which files an analysis reads, and what it asks of each: the parts of `Preprocess`."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.events.analysis_settings import OtherFiles
from tfpipe.events.data_settings import DataSettings, ProcessSettings
from tfpipe.events.folds import first_id
from tfpipe.events.preparing.files import Finder, InputFile, file_labels, input_files
from tfpipe.events.preparing.prepared import FORMAT, PreparedFile
from tfpipe.events.preparing.request import Request, request_for
from tfpipe.events.preparing.samples import PreparedProcess
from tfpipe.events.settings import EventSettings
from tfpipe.events.statistics.hypotheses import WEIGHTS, variations_of
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.sources.locations import Location
from tfpipe.sources.paths import MAX_FILES

# What did not enter the name of a preprocessed file in release 99a01e5.
_NOT_IN_RELEASED_NAME = ("processes", "classes", "mix", "negative_weights", "missing")


class Catalogue:
    """With `released_rules`, files of one name get the same ids, as they did in 99a01e5."""

    def __init__(
        self, settings: EventSettings, find: Finder, data_dir: Path, released_rules: bool
    ) -> None:
        self._settings, self._find, self._released_rules = settings, find, released_rules
        data = settings.data
        self.files = [f for p in data.process_list() for f in input_files(p, data.friends, find)]
        if (count := len(self.files)) > MAX_FILES:  # training maps them all
            raise DataError(f"{count} files are above the limit of {MAX_FILES}. Merge some.")
        self.labels = file_labels(self.files, data_dir)

    def first_id(self, path: Location) -> int:
        return first_id(path.name if self._released_rules else self.labels.get(path, path.name))

    @property
    def first_ids(self) -> dict[str, int]:
        return {label: self.first_id(path) for path, label in self.labels.items()}

    def corrections(self) -> list[str]:
        """Why the scores of release 99a01e5 may be wrong for this config."""
        doubts = {
            "the yield of one fold": self._settings.training.folds == 1,
            "files of one name": any(path.name != label for path, label in self.labels.items()),
            "preprocessing": not all(part.reuses_released for part in self.parts),
        }
        return [name for name, applies in doubts.items() if applies]

    def _request(self, process: ProcessSettings) -> Request:
        return request_for(self._settings.data, process, self._settings.training.fold_rule)

    def _parts(self, files: Sequence[InputFile], request: Request, role: str) -> Iterator[Part]:
        process = files[0].process
        settings, family = {"format": FORMAT, **request.as_dict()}, request.of_rows()
        for file in files:
            ids = {} if request.event_id else {"first_id": self.first_id(file.path)}
            yield Part(
                f"{process.name}-{file.path.stem}",
                file.files,
                settings | ids,
                process.name,
                role,
                shapes_model=role == "train",
                family=family | ids,
            )

    def _files_of(self, process: ProcessSettings) -> list[InputFile]:
        return [file for file in self.files if file.process is process]

    @cached_property
    def parts(self) -> list[Part]:
        data, parts = self._settings.data, list[Part]()
        shared = {k: v for k, v in data.brief().items() if k not in _NOT_IN_RELEASED_NAME}
        for process in data.process_list():
            released = {
                **shared,
                "format": ("events", 1),
                "own": [process.selection, process.group],
            }
            parts += [
                part._replace(
                    released=released, reuses_released=self._release_was_right(process, part)
                )
                for part in self._parts(
                    self._files_of(process), self._request(process), process.role
                )
            ]
        return parts

    def _release_was_right(self, process: ProcessSettings, part: Part) -> bool:
        """It counted the nulls in Parquet's lists, and noted no weight that was not finite."""
        path, data = part.files[0].path, self._settings.data
        added = (
            process.weight,
            process.define,
            process.friends,
            process.sum_of_weights,
            process.csv,
        )
        return (
            process.role == "train"
            and not any(added)
            and not (process.xsec and data.weight)
            and self._settings.training.fold_rule == "hash"
            and bool(data.event_id or self.first_id(path) == first_id(path.name))
            and path.suffix.lower() in (".h5", ".hdf5", ".root", ".csv", ".tsv", ".gz")
        )

    def varied_parts(self, first_files: bool = False) -> list[Part]:
        """What the systematics need. A part's role is the name of its variation, or `WEIGHTS`."""
        data, parts = self._settings.data, list[Part]()
        for process in data.process_list():
            files, request, weights = self._files_of(process), self._request(process), {}
            bare, define = (
                request.model_copy(update={"spectators": []}),
                data.define | process.define,
            )
            wanted: list[tuple[list[InputFile], Request, str]] = []
            for name, change in variations_of(self._settings, process).items():
                if isinstance(change, OtherFiles):
                    other = replaced(process, change)
                    wanted.append(
                        (input_files(other, data.friends, self._find), self._request(other), name)
                    )
                elif isinstance(change, dict):
                    shifted = bare.model_copy(update={"shifts": change})
                    wanted.append((files, shifted.using(define, data.defaults), name))
                else:
                    weights[weight_name(name)] = change
            if weights:  # all in one reading
                nominal = {"nominal_weight": request.weight or "1"}
                reweighted = bare.model_copy(update={"spectators": list(weights)})
                wanted.append(
                    (files, reweighted.using(nominal | define | weights, data.defaults), WEIGHTS)
                )
            for chosen, asked, role in wanted:
                parts += self._parts(chosen[:1] if first_files else chosen, asked, role)
        return parts


def weight_name(variation: str) -> str:
    return f"weight for {variation}"


def replaced(process: ProcessSettings, other: OtherFiles) -> ProcessSettings:
    """The process with other files. A number for its sum of weights cannot hold for those."""
    changes: Json = {name: value for name, value in other if value}
    if isinstance(process.sum_of_weights, float) and other.sum_of_weights is None:
        raise DataError(
            f"The files {other.files} stand in for process {process.name!r}, and need their own "
            "sum_of_weights."
        )
    in_same_file = [friend for friend in process.friends if not friend.files]
    return process.model_copy(update={"friends": in_same_file} | changes)


def gather_processes(
    data: DataSettings, labels: Mapping[Location, str], prepared: PreparedFiles
) -> list[PreparedProcess]:
    files: dict[str, dict[str, PreparedFile]] = {}
    for part, path in prepared:
        source = part.files[0].path
        files.setdefault(part.owner, {})[labels.get(source, str(source))] = PreparedFile(path)
    return [PreparedProcess(data, p, files[p.name]) for p in data.process_list() if p.name in files]
