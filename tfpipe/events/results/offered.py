"""What each task makes of a trained classifier. Its libraries are imported only when it runs."""

import logging
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.base.errors import ConfigError
from tfpipe.events.analysis import Analysis
from tfpipe.events.preparing.catalogue import Catalogue
from tfpipe.events.results.tables import EventTables
from tfpipe.events.settings import EventSettings
from tfpipe.events.statistics.hypotheses import analysis_of
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.results import Result, TrainedVersion

if TYPE_CHECKING:
    from tfpipe.events.results.scoring import FoldModels


@cache
def _note_missing(module: str, extra: str, output: str) -> None:
    """Before the training, and not only after it."""
    if not find_spec(module):
        logging.getLogger(__name__).warning(
            'There will be no %s: it needs the %s extra, pip install ".[%s]" in a checkout.',
            *(output, extra, extra),
        )


def event_results(
    settings: EventSettings, catalogue: Catalogue, analyse: Callable[[PreparedFiles], Analysis]
) -> dict[str, Result]:
    def load(version: TrainedVersion) -> tuple[Analysis, "FoldModels"]:
        from tfpipe.events.results.scoring import FoldModels

        return analyse(version.prepared), FoldModels(version.fold_folders, settings)

    def write_scores(version: TrainedVersion, folder: Path) -> None:
        from tfpipe.events.results.evaluation import evaluate

        analysis, models = load(version)
        evaluate(analysis, models, EventTables(analysis, catalogue.first_ids), folder)

    def write_page(version: TrainedVersion, folder: Path) -> None:
        from tfpipe.events.report.sections import write_report

        write_report(*load(version), version, folder)

    def write_export(version: TrainedVersion, folder: Path) -> None:
        from tfpipe.events.results.export import export

        export(*load(version), catalogue.first_ids, version.folder / "EvaluateModel", folder)

    def write_sensitivity(version: TrainedVersion, folder: Path) -> None:
        from tfpipe.events.statistics.sensitivity import write_sensitivity

        write_sensitivity(analyse(version.prepared), version, folder)

    def check_analysis() -> None:
        has_data = any(process.role == "data" for process in settings.data.process_list())
        if not analysis_of(settings).blind and not has_data:
            raise ConfigError("analysis.blind is false, but no process has role: data.")
        _note_missing("uproot", "root", "datacard")

    varied = catalogue.varied_parts if settings.analysis else list
    corrections = catalogue.corrections()
    of_scores = Result((), write_scores, ignores=("analysis",), corrections=corrections)
    return {
        "EvaluateModel": of_scores._replace(files=("scores.parquet", "metrics.json")),
        "ExportModel": of_scores._replace(
            files=("model.json", "model.keras", "saved_model"),
            write=write_export,
            check=lambda: _note_missing("tf2onnx", "onnx", "ONNX file"),
        ),
        "Sensitivity": Result(("sensitivity.json",), write_sensitivity, check_analysis, varied),
        "Report": Result(
            ("report.html", "plots"),
            write_page,
            further_parts=varied,
            corrections=corrections,
            follows=("Sensitivity",) if settings.analysis else (),
        ),
    }
