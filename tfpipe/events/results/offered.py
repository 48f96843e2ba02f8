"""What each task makes of a trained classifier. Its libraries are imported only when it runs."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.base.errors import ConfigError
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.settings.hypotheses import analysis_of
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result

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
    settings: EventSettings,
    varied_parts: Callable[[], Sequence[Part]],
    analyse: Callable[[PreparedFiles], Analysis],
) -> dict[str, Result]:
    def write_scores(record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.results.evaluation import evaluate

        evaluate(analyse(prepared), _models(record), folder)

    def write_page(record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.report.sections import write_report

        write_report(analyse(prepared), _models(record), record, folder)

    def write_export(record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.results.export import export

        export(analyse(prepared), _models(record), record.folder / "EvaluateModel", folder)

    def write_sensitivity(record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.events.statistics.sensitivity import write_sensitivity

        models = cache(partial(_models, record))
        write_sensitivity(analyse(prepared), prepared, models, record.folder, folder)

    def check_analysis() -> None:
        has_data = any(process.role == "data" for process in settings.data.process_list())
        if not analysis_of(settings).blind and not has_data:
            raise ConfigError("analysis.blind is false, but no process has role: data.")
        _note_missing("uproot", "root", "datacard")

    return {
        "EvaluateModel": Result(
            ("scores.parquet", "metrics.json"), write_scores, ignores=("analysis",)
        ),
        "ExportModel": Result(
            ("model.json", "model.keras", "saved_model"),
            write_export,
            check=lambda: _note_missing("tf2onnx", "onnx", "ONNX file"),
            ignores=("analysis",),
        ),
        "Sensitivity": Result(
            ("sensitivity.json",), write_sensitivity, check_analysis, varied_parts
        ),
        "Report": Result(
            ("report.html", "plots"),
            write_page,
            further_parts=varied_parts,
            follows=("Sensitivity",) if settings.analysis else (),
        ),
    }


def _models(record: Record) -> "FoldModels":
    from tfpipe.events.results.scoring import FoldModels

    return FoldModels(record.fold_folders, record.settings)
