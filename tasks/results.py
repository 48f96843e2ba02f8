"""`EvaluateModel`, `Report` and `ExportModel`: what follows from a trained event classifier."""

from pathlib import Path
from typing import Any, ClassVar

from tfpipe.tasks.base import FolderTarget, Task
from tfpipe.tasks.console import exit_on_user_error
from tfpipe.tasks.training import Preprocess, TrainModel

from tfpipe.errors import ConfigError
from tfpipe.events.analysis import Analysis
from tfpipe.events.recipe import EventRecipe
from tfpipe.runtime import start_tensorflow


class ResultTask(Task):
    """Its folder is made anew whenever the models or the labels have changed."""

    exclude_index = True
    files: ClassVar[tuple[str, ...]]

    @property
    def folder(self) -> Path:
        return self.plan.folder / self.task_family

    @property
    def recipe(self) -> EventRecipe:
        recipe = self.plan.recipe
        with exit_on_user_error():
            if not isinstance(recipe, EventRecipe):
                raise ConfigError(
                    f"{self.task_family} needs kind: events, but {self.plan.config} has "
                    f"{recipe.settings.kind}. TrainModel writes its metrics.json."
                )
        return recipe

    def requires(self) -> Any:
        return {"models": TrainModel.req(self), "events": Preprocess.req(self)}

    def output(self) -> Any:
        return FolderTarget(self.folder, self.files)

    def complete(self) -> bool:
        with exit_on_user_error():
            self.plan.refuse_changes()
            done = (
                bool(self.recipe) and super().complete() and self.plan.is_derived(self.task_family)
            )
        if done:
            self.announce("Up to date:", self.folder / self.files[0])
        return done

    def run(self) -> None:
        start_tensorflow()
        analysis = self.recipe.analysis(self.plan.prepared)
        self.plan.derive(self.task_family, lambda draft: self.write(analysis, draft))
        self.announce("Wrote", self.folder / self.files[0])

    def write(self, analysis: Analysis, folder: Path) -> None:
        raise NotImplementedError


class EvaluateModel(ResultTask):
    """Score every event with the fold model that never saw it."""

    exclude_index = False
    files = ("scores.parquet", "metrics.json")

    def write(self, analysis: Analysis, folder: Path) -> None:
        from tfpipe.events.evaluation import evaluate

        evaluate(analysis, self.plan.fold_folders, folder)


class _AfterEvaluation(ResultTask):
    exclude_index = True

    def requires(self) -> Any:
        return {"scores": EvaluateModel.req(self), "events": Preprocess.req(self)}

    @property
    def evaluation(self) -> Path:
        return EvaluateModel.req(self).folder


class Report(_AfterEvaluation):
    """Write one HTML page about the classifier, and each of its plots as a file."""

    exclude_index = False
    files = ("report.html", "plots")

    def write(self, analysis: Analysis, folder: Path) -> None:
        from tfpipe.events.report import write_report

        origin = "synthetic events" if analysis.settings.synthetic else self.plan.config.name
        title = f"Classifier {self.version} ({origin})"
        write_report(analysis, title, self.plan.fold_folders, self.evaluation, folder)


class ExportModel(_AfterEvaluation):
    """Write all folds as one model, in the Keras, SavedModel and ONNX formats."""

    exclude_index = False
    files = ("model.json", "model.keras", "saved_model")

    def write(self, analysis: Analysis, folder: Path) -> None:
        from tfpipe.events.export import export

        export(analysis, self.plan.fold_folders, self.evaluation, folder)
