"""`kind: events` for the tasks."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import pyarrow as pa

from tfpipe.base.errors import blaming
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.events import synthetic
from tfpipe.events.analysis import Analysis
from tfpipe.events.check import Findings
from tfpipe.events.data_settings import ProcessSettings
from tfpipe.events.models.budget import resolved_training
from tfpipe.events.models.warm_start import check_start
from tfpipe.events.preparing.catalogue import Catalogue, gather_processes
from tfpipe.events.preparing.extraction import Extraction, extract_file
from tfpipe.events.preparing.prepared import PreparedFile, among, write_events
from tfpipe.events.preparing.request import Request
from tfpipe.events.processes import check_processes
from tfpipe.events.results.figures import held_out_figures
from tfpipe.events.results.offered import event_results
from tfpipe.events.results.prediction_inputs import prediction_inputs
from tfpipe.events.results.tables import EventTables
from tfpipe.events.settings import EventSettings
from tfpipe.events.statistics.hypotheses import hypotheses
from tfpipe.recipes.job import Job, Jobs
from tfpipe.recipes.parts import Part, PreparedFiles, Relatives
from tfpipe.recipes.prediction import Choices, PredictionInput, Predictor
from tfpipe.recipes.recipe import Recipe
from tfpipe.recipes.results import Recorded, Result
from tfpipe.recipes.user_code import load_object
from tfpipe.sources.paths import DataFile


class EventRecipe(Recipe[EventSettings]):
    settings_type = EventSettings
    prediction_formats = ("parquet", "root")
    prediction_choices = ("process", "friends", "at")

    def __init__(self, settings: EventSettings, data_dir: Path) -> None:
        data = settings.data
        if isinstance(data.processes, str):
            from tfpipe.events.order_trees import from_trees

            data = from_trees(data, load_object("data.processes", data.processes))
        check_processes(data)
        super().__init__(settings.model_copy(update={"data": data}), data_dir)
        if settings.analysis:
            hypotheses(self.settings)  # which checks the names in it

    @property
    def folds(self) -> int:
        return self.settings.training.folds

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.settings, self.find, self.data_dir, self.released_rules)

    def parts(self) -> list[Part]:
        return self.catalogue.parts

    def preprocess(self, part: Part, target: Path) -> str:
        request = Request.model_validate(part.settings)
        line = write_events(self._extraction(part, "auto"), request, target)
        return f"{part.files[0].path.name}{_use(part)}, {line}"

    def _extraction(self, part: Part, engine: str) -> Extraction:
        with blaming(f"Process {part.owner!r}{_use(part)}"):
            return extract_file(Request.model_validate(part.settings), part.files, engine)

    def copy_from_relative(self, part: Part, relatives: list[Path], target: Path) -> str | None:
        request = Request.model_validate(part.settings)
        if (relative := among(relatives, request)) is None:
            return None
        line = write_events(relative, request, target)
        return f"{part.files[0].path.name} need not be read again; {line}"

    def analysis(self, prepared: PreparedFiles) -> Analysis:
        processes = gather_processes(self.settings.data, self.catalogue.labels, prepared)
        return Analysis(self.settings, processes)

    def job(self, prepared: PreparedFiles, fold: int) -> Job:
        return self.jobs(prepared).for_fold(fold)

    def jobs(self, prepared: PreparedFiles) -> Jobs:
        from tfpipe.events.models.demands import fold_demands
        from tfpipe.events.models.job import EventJob, batch_summary
        from tfpipe.events.preparing.survey import Survey

        analysis = self.analysis(prepared)
        if not self.released_rules:  # whose training goes on as it began
            analysis.yields()
        survey = Survey(analysis)
        training = resolved_training(self.settings, sum(p.events for p in analysis.trained))
        notes = [
            *(f"warning: {line}" for line in analysis.emptied()),
            batch_summary(survey, training),
        ]
        return Jobs(
            partial(EventJob, survey, training), fold_demands(survey, training), training, notes
        )

    def check_start(self, earlier: Recorded, inputs: dict[str, Json]) -> None:
        check_start(earlier, self.settings, inputs, self.released_rules)

    def check(self, relatives: Relatives) -> tuple[list[Summary], list[str]]:
        findings = Findings(self.settings, self._origins(relatives))
        if self.settings.analysis:
            for part in self.catalogue.varied_parts(first_files=True):
                self._extraction(part, "h5py")  # which finds a wrong name
        return findings.tables(), findings.warnings()

    def _origins(
        self, relatives: Relatives
    ) -> Iterator[tuple[ProcessSettings, str, Extraction | PreparedFile]]:
        for file, part in zip(self.catalogue.files, self.parts(), strict=True):
            stored = among(relatives(part), Request.model_validate(part.settings))
            yield (
                file.process,
                self.catalogue.labels[file.path],
                stored or self._extraction(part, "h5py"),
            )

    def results(self) -> dict[str, Result]:
        return event_results(self.settings, self.catalogue, self.analysis)

    def prediction_inputs(
        self, files: Sequence[DataFile] | None, choices: Choices
    ) -> list[PredictionInput]:
        return prediction_inputs(self.settings.data, lambda: self.catalogue, files, choices)

    def predictor(self, version: Recorded) -> Predictor:
        from tfpipe.events.results.prediction import EventPredictor

        return EventPredictor(self.settings, self.data_dir, version)

    def table(self, prepared: PreparedFiles) -> pa.Table:
        return EventTables(self.analysis(prepared), self.catalogue.first_ids).everything()

    def held_out_figures(self, folder: Path) -> dict[str, tuple[float | None, float | None]]:
        return held_out_figures(folder)

    def write_synthetic(self, folder: Path) -> None:
        synthetic.write_collisions(folder)


def _use(part: Part) -> str:
    """The systematic that a part is for, if any."""
    return "" if part.role in ("train", "evaluate", "data") else f" for {part.role}"


RECIPE = EventRecipe
