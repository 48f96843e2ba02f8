"""`EvaluateModel`, `Sensitivity`, `Report` and `ExportModel`: what follows from the folds."""

from pathlib import Path
from typing import ClassVar

from tfpipe.tasks.base import FolderTarget, Task
from tfpipe.tasks.console import chosen_workers, exit_on_user_error
from tfpipe.tasks.invocation import within_invocation
from tfpipe.tasks.training import Preprocess, TrainModel

from tfpipe.workflow.deriving import derive, is_derived, result_of


class ResultTask(Task):
    """Its folder is made anew whenever the models or the labels have changed."""

    exclude_index = True
    # Which of the kind's results it writes. A user's subclass has another task family.
    result_name: ClassVar[str]

    @property
    def folder(self) -> Path:
        return self.opened.folder.path / self.task_family

    @property
    def files(self) -> tuple[str, ...]:
        with exit_on_user_error():
            return tuple(result_of(self.opened, self.result_name).files)

    def requires(self) -> dict[str, Task]:
        return {"models": TrainModel.req(self), "events": Preprocess.req(self)}

    def output(self) -> FolderTarget:
        return FolderTarget(self.folder, self.files)

    @within_invocation()
    def complete(self) -> bool:
        version = self.opened
        with exit_on_user_error():
            version.refuse_changes()
            done = super().complete() and is_derived(version, self.result_name, self.task_family)
        if done:
            self.announce("Up to date:", self.folder / self.files[0])
        return done

    def run(self) -> None:
        with within_invocation() as invocation:
            derive(self.opened, self.result_name, self.task_family, chosen_workers())
            if not invocation.is_ours:  # a task of the user's may load the version next
                self.opened.keep()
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
            follows = result_of(self.opened, self.result_name).follows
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
