"""`kind: events` for the tasks."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from tfpipe.errors import DataError
from tfpipe.events import synthetic
from tfpipe.events.analysis import Analysis
from tfpipe.events.check import check_events
from tfpipe.events.extraction import Extraction
from tfpipe.events.prepared import FORMAT, PreparedProcess, write_events
from tfpipe.events.processes import process_list, resolve_processes
from tfpipe.events.settings import EventSettings, ProcessSettings
from tfpipe.sources.paths import MAX_FILES, DataFile
from tfpipe.summary import Summary
from tfpipe.training.recipe import Job, Jobs, Part, Recipe

# These act when the preprocessed files are read, so changing them reuses the files.
_NOT_STORED = ("processes", "classes", "mix", "negative_weights", "missing")


class EventRecipe(Recipe[EventSettings]):
    settings_type = EventSettings

    def __init__(self, settings: EventSettings, data_dir: Path) -> None:
        super().__init__(
            settings.model_copy(update={"data": resolve_processes(settings.data)}), data_dir
        )

    @property
    def folds(self) -> int:
        return self.settings.training.folds

    @cached_property
    def _files(self) -> list[tuple[ProcessSettings, DataFile]]:
        files = [
            (process, file)
            for process in process_list(self.settings.data)
            for file in self.find(process.files, f"files of process {process.name!r}")
        ]
        if len(files) > MAX_FILES:  # training maps them all
            raise DataError(f"{len(files)} files are above the limit of {MAX_FILES}. Merge some.")
        return files

    def parts(self) -> list[Part]:
        shared = {k: v for k, v in self.settings.data.as_dict().items() if k not in _NOT_STORED}
        return [
            Part(
                f"{process.name}-{file.path.stem}",
                [file],
                {**shared, "format": FORMAT, "own": [process.selection, process.group]},
            )
            for process, file in self._files
        ]

    def preprocess(self, index: int, target: Path) -> str:
        process, file = self._files[index]
        return write_events(Extraction(self.settings.data, process, file), file.path.name, target)

    def analysis(self, prepared: Sequence[Path]) -> Analysis:
        paths: dict[str, list[Path]] = {}
        for (process, _), path in zip(self._files, prepared, strict=True):
            paths.setdefault(process.name, []).append(path)
        processes = process_list(self.settings.data)
        return Analysis(self.settings, [PreparedProcess(own, paths[own.name]) for own in processes])

    def job(self, prepared: Sequence[Path], fold: int) -> Job:
        return self.jobs(prepared).for_fold(fold)

    def jobs(self, prepared: Sequence[Path]) -> Jobs:
        from tfpipe.events.demands import fold_demands
        from tfpipe.events.job import EventJob
        from tfpipe.events.survey import Survey

        survey = Survey(self.analysis(prepared))
        return Jobs(partial(EventJob, survey), fold_demands(survey))

    def check(self) -> tuple[list[Summary], list[str]]:
        return check_events(self.settings, self._files)

    def write_synthetic(self, folder: Path) -> None:
        synthetic.write_collisions(folder)


RECIPE = EventRecipe
