"""`kind: events` for the tasks."""

from functools import cached_property, partial
from pathlib import Path

from tfpipe.base.errors import DataError
from tfpipe.base.summary import Summary
from tfpipe.events import synthetic
from tfpipe.events.analysis import Analysis
from tfpipe.events.check import check_events
from tfpipe.events.preparing.extraction import Extraction
from tfpipe.events.preparing.prepared import FORMAT, PreparedProcess, write_events
from tfpipe.events.processes import check_processes, process_list
from tfpipe.events.results.offered import event_results
from tfpipe.events.settings import EventSettings, ProcessSettings
from tfpipe.recipes.job import Job, Jobs
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.results import Result
from tfpipe.recipes.user_code import load_object
from tfpipe.sources.paths import MAX_FILES, DataFile

# These act when the preprocessed files are read, so changing them reuses the files.
_NOT_STORED = ("processes", "classes", "mix", "negative_weights", "missing")


class EventRecipe(Recipe[EventSettings]):
    settings_type = EventSettings

    def __init__(self, settings: EventSettings, data_dir: Path) -> None:
        data = settings.data
        if isinstance(data.processes, str):
            from tfpipe.events.order_trees import from_trees

            data = from_trees(data, load_object("data.processes", data.processes))
        check_processes(data)
        super().__init__(settings.model_copy(update={"data": data}), data_dir)
        self._processes = {process.name: process for process in process_list(data)}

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
                owner=process.name,
            )
            for process, file in self._files
        ]

    def preprocess(self, part: Part, target: Path) -> str:
        process, (file,) = self._processes[part.owner], part.files
        return write_events(Extraction(self.settings.data, process, file), file.path.name, target)

    def analysis(self, prepared: PreparedFiles) -> Analysis:
        files = prepared.by_owner().items()
        processes = [PreparedProcess(self._processes[name], paths) for name, paths in files]
        return Analysis(self.settings, processes)

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        return self.jobs(prepared).for_fold(fold)

    def jobs(self, prepared: PreparedFiles) -> Jobs:
        from tfpipe.events.models.demands import fold_demands
        from tfpipe.events.models.job import EventJob
        from tfpipe.events.preparing.survey import Survey

        survey = Survey(self.analysis(prepared))
        return Jobs(partial(EventJob, survey), fold_demands(survey))

    def check(self) -> tuple[list[Summary], list[str]]:
        return check_events(self.settings, self._files)

    def results(self) -> dict[str, Result]:
        return event_results(self.analysis)

    def write_synthetic(self, folder: Path) -> None:
        synthetic.write_collisions(folder)


RECIPE = EventRecipe
