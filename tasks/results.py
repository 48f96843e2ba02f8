"""`EvaluateModel`, `Sensitivity`, `Report` and `ExportModel`: what follows from the folds."""

from pathlib import Path
from typing import ClassVar

from tfpipe.tasks.base import FolderTarget, Task
from tfpipe.tasks.console import chosen_workers, exit_on_user_error
from tfpipe.tasks.training import Preprocess, TrainModel

from tfpipe.workflow.deriving import derive


class ResultTask(Task):
    """Its folder is made anew whenever the models or the labels have changed."""

    exclude_index = True
    # Which of the kind's results it writes. A user's subclass has another task family.
    result_name: ClassVar[str]

    @property
    def folder(self) -> Path:
        return self.this_run.folder.path / self.task_family

    @property
    def files(self) -> tuple[str, ...]:
        with exit_on_user_error():
            return tuple(self.this_run.result(self.result_name).files)

    def requires(self) -> dict[str, Task]:
        return {"models": TrainModel.req(self), "events": Preprocess.req(self)}

    def output(self) -> FolderTarget:
        return FolderTarget(self.folder, self.files)

    def complete(self) -> bool:
        run = self.this_run
        with exit_on_user_error():
            run.refuse_changes()
            done = super().complete() and run.is_derived(self.result_name, self.task_family)
        if done:
            self.announce("Up to date:", self.folder / self.files[0])
        return done

    def run(self) -> None:
        derive(self.this_run, self.result_name, self.task_family, chosen_workers())
        self.announce("Wrote", self.folder / self.files[0])


class EvaluateModel(ResultTask):
    """Score the model on data that it never saw; each event with the model of its fold.

    Example:
        law run EvaluateModel --version v1
    """

    exclude_index = False
    result_name = "EvaluateModel"


class _AfterEvaluation(ResultTask):
    exclude_index = True

    def requires(self) -> dict[str, Task]:
        needed = {"scores": EvaluateModel.req(self), "events": Preprocess.req(self)}
        with exit_on_user_error():
            follows = self.this_run.result(self.result_name).follows
        return needed | ({"sensitivity": Sensitivity.req(self)} if "Sensitivity" in follows else {})


class Sensitivity(_AfterEvaluation):
    """Compute the expected significance and limit, and write the model for pyhf and Combine.

    Example:
        law run Sensitivity --version v1
    """

    exclude_index = False
    result_name = "Sensitivity"


class Report(_AfterEvaluation):
    """Write one HTML page about the model, and each of its plots as a file.

    Example:
        law run Report --version v1
    """

    exclude_index = False
    result_name = "Report"


class ExportModel(_AfterEvaluation):
    """Write all folds as one model, in the Keras, SavedModel and ONNX formats.

    Example:
        law run ExportModel --version v1
    """

    exclude_index = False
    result_name = "ExportModel"
