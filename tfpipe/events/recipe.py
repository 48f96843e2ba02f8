"""`kind: events` for the tasks."""

from collections.abc import Collection, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.events.histograms import rehearsal
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.models.warm_start import check_start
from tfpipe.events.objectives.choice import check_objective
from tfpipe.events.reading import synthetic
from tfpipe.events.reading.blind_training import refuse_blind_training
from tfpipe.events.reading.catalogue import Catalogue, EventPart, first_of_each
from tfpipe.events.reading.check import Findings
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.prepared import PreparedFile, write_events
from tfpipe.events.reading.reader import Reading, read_as_process, read_preprocessed, request_of
from tfpipe.events.reading.recognition import Recogniser
from tfpipe.events.reading.samples import gather_processes
from tfpipe.events.results.figures import held_out_figures
from tfpipe.events.results.offered import EventResults
from tfpipe.events.results.prediction_inputs import configured_inputs, named_inputs
from tfpipe.events.results.tables import all_events
from tfpipe.events.settings.processes import check_processes
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.job import Job, Jobs
from tfpipe.recipes.parts import Part, PreparedFiles, Relatives
from tfpipe.recipes.prediction import Choices, PredictionInput, Predictor
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.recipes.user_code import load_object
from tfpipe.sources.locations import is_url
from tfpipe.sources.paths import DataFile

if TYPE_CHECKING:
    import order


class EventRecipe(Recipe[EventSettings]):
    """Connects the tasks to events: their files, the training of each fold, and the results."""

    settings_type = EventSettings
    prediction_formats = ("parquet", "root")
    prediction_choices = ("process", "friends", "at")

    def __init__(self, settings: EventSettings, data_dir: Path, rules: Json) -> None:
        data = settings.data
        if isinstance(data.processes, str):
            from tfpipe.events.settings.order_trees import from_trees

            data = from_trees(data, load_object("data.processes", data.processes))
        check_processes(data)
        super().__init__(settings.model_copy(update={"data": data}), data_dir, rules)
        check_objective(self.settings.objective())
        refuse_blind_training(self.settings)
        self._analyses: dict[tuple[Path, ...], Analysis] = {}
        self._results = EventResults(self.settings, lambda: self.catalogue, self.analysis)
        self._results.plan.check()

    @property
    def folds(self) -> int:
        if lack := self.settings.objective().lack():
            raise ConfigError(f"{lack} This task needs a training, unlike law run Plot.")
        return self.settings.training.folds

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.settings, self.find, self.data_dir, self.rules.get("first_ids", {}))

    def rules_to_record(self) -> Json:
        return {} if self.settings.data.event_id else {"first_ids": self.catalogue.ids_to_record()}

    def parts(self) -> list[EventPart]:
        return self.catalogue.parts

    def _read(self, part: Part, relatives: Sequence[Path] = (), engine: str = "h5py") -> Reading:
        assert isinstance(part, EventPart)
        return read_as_process(self.settings, part.file, preprocessed=relatives, engine=engine)

    def preprocess(self, part: Part, target: Path) -> str:
        return self.preprocess_with(part, [], target)

    def preprocess_with(self, part: Part, relatives: Sequence[Path], target: Path) -> str:
        assert isinstance(part, EventPart)
        origin = self._read(part, relatives, engine="auto").origin
        request = request_of(self.settings, part.file)
        line = write_events(origin, request, target, self.settings.hides(part.file.process))
        if isinstance(origin, PreparedFile):
            return f"{part.file.path.name} need not be read again; {line}"
        return f"Preprocessed {part.file.path.name}, {line}"

    def analysis(self, prepared: PreparedFiles) -> Analysis:
        """The events of these files. Their headers are read once."""
        paths = tuple(prepared.paths)
        if paths not in self._analyses:
            files = zip(self.catalogue.files, paths, strict=True)
            readings = (read_preprocessed(self.settings, file, path) for file, path in files)
            processes = gather_processes(self.settings.data, readings)
            self._analyses = {paths: Analysis(self.settings, processes)}
        return self._analyses[paths]

    def validate(self, changed: Collection[str], prepared: PreparedFiles) -> None:
        pairs = zip(self.parts(), prepared.paths, strict=True)
        unread = [part for part, path in pairs if not path.exists()]
        if not unread:
            self.analysis(prepared).yields()
        for part in first_of_each(unread):
            self._read(part)  # which finds a wrong name
        if any(place.startswith(("analysis", "plots", "data.processes")) for place in changed):
            rehearsal.check_names(self._results.plan, self._results.sources)
        if any(place.startswith(("analysis", "data")) for place in changed):
            self._results.refuse_blinded_events()

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        return self.jobs(prepared).for_fold(fold)

    def jobs(self, prepared: PreparedFiles) -> Jobs:
        """Survey the preprocessed events once, for the trainings of all folds."""
        from tfpipe.events.models.demands import fold_demands
        from tfpipe.events.models.job import EventJob, batch_summary
        from tfpipe.events.models.survey import Survey

        self._results.refuse_blinded_events()
        analysis = self.analysis(prepared)
        survey = Survey(analysis)
        training = resolved_training(self.settings, analysis.training_events)
        by_process = [process.held_out(analysis.fold_rule) for process in survey.processes]
        held_out = np.sum(by_process, axis=0)
        warnings = analysis.emptied() + analysis.fold_rule.unused_folds(held_out)
        notes: list[object] = [f"warning: {line}" for line in warnings]
        notes.append(batch_summary(survey, training))
        job_for_fold = partial(EventJob, survey, training)
        return Jobs(job_for_fold, fold_demands(survey, training), training, notes)

    def check_start(self, earlier: Record, record: Record, prepared: PreparedFiles) -> None:
        check_start(earlier, record, self.analysis(prepared))

    def check(self, relatives: Relatives) -> tuple[list[Summary], list[str]]:
        settings = self.settings
        only_trains = not settings.plots and not (settings.analysis and settings.analysis.regions)
        if only_trains and (lack := settings.objective().lack()):
            raise ConfigError(lack)
        self._results.refuse_blinded_events()
        readings = (self._read(part, relatives(part)) for part in self.parts())
        findings = Findings(settings, readings)
        further = rehearsal.check_events(self._results.plan, self._results.sources)
        return findings.tables(), findings.warnings() + further

    def results(self) -> dict[str, Result]:
        return self._results.by_task

    def prediction_inputs(
        self, record: Record, files: Sequence[DataFile] | None, choices: Choices
    ) -> Sequence[PredictionInput]:
        if files is None:
            return configured_inputs(self.settings, self.catalogue, choices)
        has_urls = any(is_url(file.path) for file in files)
        recogniser = Recogniser(record, self.find, looks_remotely=has_urls)
        return named_inputs(self.settings, recogniser, files, choices)

    def predictor(self, record: Record) -> Predictor:
        from tfpipe.events.results.prediction import EventPredictor

        return EventPredictor(self.settings, record, self.find)

    def table(self, prepared: PreparedFiles) -> pa.Table:
        return all_events(self.analysis(prepared))

    def process_trees(self, ecm: float) -> list["order.Process"]:
        from tfpipe.events.settings.order_trees import as_trees

        return as_trees(self.settings.data, ecm)

    def held_out_figures(self, folder: Path) -> dict[str, tuple[float | None, float | None]]:
        return held_out_figures(self.settings.objective(), folder)

    def write_synthetic(self, folder: Path) -> None:
        synthetic.write_collisions(folder)


RECIPE = EventRecipe
