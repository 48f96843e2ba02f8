"""What each task makes of a version of events. Its libraries are imported only when it runs."""

import logging
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.base.errors import ConfigError
from tfpipe.events.histograms import binning_file, rehearsal
from tfpipe.events.histograms.branches import BinningPieces, HistogramPieces
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.sweep import lookup_files
from tfpipe.events.histograms.views import NOMINAL, SourceFile, source_files
from tfpipe.events.reading.blind_training import refuse_blinded_events
from tfpipe.events.reading.catalogue import Catalogue
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.settings.whole import EventSettings
from tfpipe.events.statistics import stored
from tfpipe.events.statistics.toy_pieces import ToyPieces, table_file
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.sources.locations import Location

if TYPE_CHECKING:
    from tfpipe.events.results.scoring import FoldModels

logger = logging.getLogger(__name__)

_NOT_OF_THE_MODEL = ("analysis", "plots")


@cache
def _note_missing(module: str, extra: str, output: str) -> None:
    """Warn once of an output that lacks its library, before the training and not only after it."""
    if not find_spec(module):
        logger.warning(
            'There will be no %s: it needs the %s extra, pip install ".[%s]" in a checkout.',
            output,
            extra,
            extra,
        )


class EventResults:
    """The results that the tasks offer for a version of events, and how each is written.

    `plan` is that of a trained version. An untrained one has no scores to histogram.
    """

    def __init__(
        self,
        settings: EventSettings,
        catalogue: Callable[[], Catalogue],
        analyse: Callable[[PreparedFiles], Analysis],
    ) -> None:
        self._settings = settings
        self._catalogue = catalogue
        self._analyse = analyse
        self.plan = Plan(settings, has_scores=True)
        self._pieces: dict[str, HistogramPieces] = {}
        self._toys: dict[str, ToyPieces] = {}

    @cached_property
    def by_task(self) -> dict[str, Result]:
        """Each result by the name of its task."""
        scores = Result(
            ["scores.parquet", "metrics.json"], self._write_scores, ignores=_NOT_OF_THE_MODEL
        )
        export = Result(
            ["model.json", "model.keras", "saved_model"],
            self._write_export,
            check=lambda: _note_missing("tf2onnx", "onnx", "ONNX file"),
            ignores=_NOT_OF_THE_MODEL,
        )
        plan = self.plan
        fit_needs_models = plan.names_a_score or bool(plan.regions_fitting_the_score)
        return {
            "EvaluateModel": scores,
            "ExportModel": export,
            # Without a model, the table does without the scores that nothing has named.
            **self._histogram_results(needs_models=fit_needs_models and plan.has_scores),
            **self._fit_results(needs_models=fit_needs_models),
            "Report": self._report(),
        }

    def _of_table(self, result: Result, needs_models: bool) -> Result:
        """Mark a result as one that reads the table of histograms, or makes it."""
        return result._replace(
            needs_models=needs_models, runs_models=False, further_inputs=self._other_files
        )

    def _histogram_results(self, needs_models: bool) -> dict[str, Result]:
        binning = Result(
            [binning_file.FILE],
            self._write_binning,
            pieces=lambda record, prepared: self._histogram_pieces(record, prepared).binned,
            rehearse=lambda: self._rehearsed,
        )
        histograms = Result(
            ["histograms.parquet"],
            self._write_histograms,
            follows=["Binning"],
            pieces=self._histogram_pieces,
            rehearse=lambda: self._rehearsed,
        )
        plot = Result(["index.html", "plots"], self._write_plots, follows=["Histograms"])
        return {
            "Binning": self._of_table(binning, needs_models),
            "Histograms": self._of_table(histograms, needs_models),
            "Plot": self._of_table(plot, self.plan.names_a_score),
        }

    def _fit_results(self, needs_models: bool) -> dict[str, Result]:
        toys = Result(
            [stored.TOYS],
            self._write_toys,
            self._check_toys,
            follows=["Histograms"],
            pieces=lambda record, _: self._toy_pieces(record),
        )
        sensitivity = Result(
            [stored.SENSITIVITY],
            self._write_sensitivity,
            self._check_sensitivity,
            follows=["Histograms", "Toys"] if self.plan.analysis.toys else ["Histograms"],
            figures=stored.sensitivity_figures,
        )
        fit = Result(
            [stored.FIT, "index.html", "plots"],
            self._write_fit,
            lambda: self._check_fit("Fit"),
            follows=["Histograms"],
            figures=stored.fit_figures,
        )
        return {
            "Toys": self._of_table(toys, needs_models),
            "Sensitivity": self._of_table(sensitivity, needs_models),
            "Fit": self._of_table(fit, needs_models),
        }

    def _report(self) -> Result:
        follows = ["Histograms"]
        if self.plan.has_fit:
            follows += ["Sensitivity", "Fit"]
        return Result(
            ["report.html", "plots"],
            self._write_report,
            check=self.refuse_blinded_events,
            follows=follows,
            further_inputs=self._other_files,
        )

    @cached_property
    def sources(self) -> list[SourceFile]:
        return source_files(self._settings, self._catalogue())

    def _other_files(self) -> list[Location]:
        """The files of the variations, and those of all corrections and lumi masks."""
        others = (source for source in self.sources if source.variation != NOMINAL)
        paths = [file.path for source in others for file in source.file.files]
        return paths + self._lookups

    @cached_property
    def _lookups(self) -> list[Location]:
        samples = {source.sample: source for source in self.sources}.values()
        paths = (path for source in samples for path in lookup_files(self.plan, source))
        return list(dict.fromkeys(paths))

    @cached_property
    def _rehearsed(self) -> None:
        for line in rehearsal.check_names(self.plan, self.sources):
            logger.warning("warning: %s", line)

    def refuse_blinded_events(self) -> None:
        """Raise if any is trained on, and so drawn by the report. The files are read only once."""
        return self._refused_blinded_events

    @cached_property
    def _refused_blinded_events(self) -> None:
        refuse_blinded_events(self._settings, self._catalogue().files)

    def _histogram_pieces(
        self, record: Record, prepared: Callable[[], PreparedFiles]
    ) -> HistogramPieces:
        """The pieces of the histograms, kept until a training or `Binning` changes them."""
        models = record.model_states()
        binning = record.folder / "Binning" / binning_file.FILE
        state = repr([record.folder, models, binning.exists() and binning.stat().st_mtime_ns])
        if state not in self._pieces:
            plan = Plan(self._settings, has_scores=all(models))
            binned = BinningPieces(record, plan, self.sources, prepared)
            self._pieces = {state: HistogramPieces(binned, self.sources)}
        return self._pieces[state]

    def _toy_pieces(self, record: Record) -> ToyPieces:
        """The pieces of the toys, which are kept until the table changes."""
        table = table_file(record)
        state = repr([table, table.exists() and table.stat().st_mtime_ns])
        if state not in self._toys:
            self._toys = {state: ToyPieces(record, self.plan)}
        return self._toys[state]

    def _check_toys(self) -> None:
        self._check_fit("Toys")
        if not self.plan.analysis.toys:
            raise ConfigError("Toys needs their number. Add to the config: analysis: {toys: 2000}")

    def _check_sensitivity(self) -> None:
        self._check_fit("Sensitivity")
        _note_missing("uproot", "root", "datacard")

    def _check_fit(self, task: str) -> None:
        """Raise unless the config gives this task something to fit."""
        plan = self.plan
        data = self._settings.data
        if not plan.hypotheses:
            raise ConfigError(
                f"{task} needs to know the signal. Add to the config: analysis: {{signal: "
                f"{data.process_list()[0].class_name}}}"
            )
        if not plan.has_fit:
            raise ConfigError("analysis.regions: all have fit: false, so there is nothing to fit.")
        if "mu" in plan.analysis.systematics:
            raise ConfigError("analysis.systematics: mu is the signal strength. Rename that one.")
        if plan.regions_fitting_the_score and not plan.outputs.scores:
            objective = self._settings.objective()
            cause = objective.lack() or f"A {objective.name} gives no score for a class."
            raise ConfigError(
                f"{cause} The fit of {plan.regions_fitting_the_score[0]} needs a score, unless it "
                "names a `variable` in analysis.regions."
            )
        if not plan.analysis.blind and not data.with_role("data"):
            raise ConfigError("analysis.blind is false, but no process has role: data.")

    def _write_scores(self, record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.results.evaluation import evaluate

        evaluate(self._analyse(prepared), _models(record), folder)

    def _write_export(self, record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.results.export import export

        export(self._analyse(prepared), _models(record), record.folder / "EvaluateModel", folder)

    def _write_binning(self, record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.histograms.gathering import gather_binning

        gather_binning(self._histogram_pieces(record, lambda: prepared).binned, folder)

    def _write_histograms(self, record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.histograms.gathering import gather_histograms

        gather_histograms(self._histogram_pieces(record, lambda: prepared), folder)

    def _write_plots(self, record: Record, _: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.plots.page import write_plots

        write_plots(self.plan, record, folder)

    def _write_sensitivity(self, record: Record, _: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.statistics.sensitivity import write_sensitivity

        write_sensitivity(self.plan, record.folder, folder)

    def _write_toys(self, record: Record, _: PreparedFiles, folder: Path) -> None:
        self._toy_pieces(record).gather(folder)

    def _write_fit(self, record: Record, _: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.statistics.fit import write_fit

        write_fit(self.plan, record, folder)

    def _write_report(self, record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.report.sections import write_report

        write_report(self._analyse(prepared), _models(record), record, folder)


def _models(record: Record) -> "FoldModels":
    from tfpipe.events.results.scoring import FoldModels

    return FoldModels(record.fold_folders, record.settings)
