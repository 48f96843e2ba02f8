"""What each task makes of a trained classifier. Its libraries are imported only when it runs."""

from collections.abc import Callable
from pathlib import Path

from tfpipe.events.analysis import Analysis
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.results import Result, TrainedVersion


def event_results(analyse: Callable[[PreparedFiles], Analysis]) -> dict[str, Result]:
    def write_scores(version: TrainedVersion, folder: Path) -> None:
        from tfpipe.events.results.evaluation import evaluate

        evaluate(analyse(version.prepared), version.fold_folders, folder)

    def write_page(version: TrainedVersion, folder: Path) -> None:
        from tfpipe.events.results.report import write_report

        analysis, scores = analyse(version.prepared), version.folder / "EvaluateModel"
        origin = "synthetic events" if analysis.settings.synthetic else version.config.name
        title = f"Classifier {version.name} ({origin})"
        write_report(analysis, title, version.fold_folders, scores, folder)

    def write_export(version: TrainedVersion, folder: Path) -> None:
        from tfpipe.events.results.export import export

        analysis, scores = analyse(version.prepared), version.folder / "EvaluateModel"
        export(analysis, version.fold_folders, scores, folder)

    return {
        "EvaluateModel": Result(("scores.parquet", "metrics.json"), write_scores),
        "Report": Result(("report.html", "plots"), write_page),
        "ExportModel": Result(("model.json", "model.keras", "saved_model"), write_export),
    }
