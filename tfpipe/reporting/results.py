"""`EvaluateModel` and `Report` for a kind that has one model and a few figures."""

import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import yaml

from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.recipes.parts import Part, PreparedFiles
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.record import Record
from tfpipe.recipes.results import Result
from tfpipe.sources.locations import Location

FORMAT_VERSION = 1
_CHOSE_THE_EPOCH = "The test rows also chose the epoch, so the figures are slightly too good."


def scored_results(
    recipe: AnyRecipe,
    evaluate: Callable[[Record, PreparedFiles, Path], Json],
    report_module: str,
    further_parts: Callable[[], list[Part]] | None = None,
    further_inputs: Callable[[], list[Location]] | None = None,
) -> dict[str, Result]:
    """Return the results `EvaluateModel` and `Report` of a kind.

    Args:
        recipe: that of the kind.
        evaluate: returns the figures, with a `headline` of a few, and may write further files.
        report_module: has `describe(page, figures, folder)`, which writes them up. It is imported
            late, because Matplotlib is slow to load.
        further_parts, further_inputs: as for `Result`.
    """
    settings = recipe.settings
    remedy = recipe.validates_on_held_out()

    def write_scores(record: Record, prepared: PreparedFiles, folder: Path) -> None:
        figures = evaluate(record, prepared, folder)
        common = {"format_version": FORMAT_VERSION, "chose_the_epoch": remedy is not None}
        write_json(folder / "metrics.json", common | figures)

    def write_report(record: Record, prepared: PreparedFiles, folder: Path) -> None:
        from tfpipe.reporting.page import Page
        from tfpipe.reporting.plots import fold_curves, plot_style

        scores = record.folder / "EvaluateModel"
        title = f"{record.name}: {settings.kind}"
        if settings.synthetic:
            title += ", on synthetic data"
        with plot_style():
            page = Page(title, folder)
            describe = import_module(report_module).describe
            figures = json.loads((scores / "metrics.json").read_text())
            describe(page, figures, scores)
            page.section("Training", "The loss by epoch, and the settings with their defaults.")
            if remedy:
                page.warning(f"{_CHOSE_THE_EPOCH} {remedy}")
            page.plots([("learning_curves", fold_curves(record.fold_folders))], large=True)
            config = yaml.safe_dump(settings.as_dict(), sort_keys=False, allow_unicode=True)
            page.listing("Config", config)
            page.write()

    result = partial(Result, further_parts=further_parts, further_inputs=further_inputs)
    return {
        "EvaluateModel": result(["metrics.json"], write_scores),
        "Report": result(["report.html"], write_report),
    }
