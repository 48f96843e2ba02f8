"""What the tasks share that each write one folder, and those of them that need only the models."""

from pathlib import Path
from typing import ClassVar

from tfpipe.tasks.base import FolderTarget, Task
from tfpipe.tasks.console import chosen_workers, exit_on_user_error
from tfpipe.tasks.invocation import within_invocation
from tfpipe.tasks.training import ALL_BRANCHES, Preprocess, TrainModel

from tfpipe.recipes.results import Result
from tfpipe.workflow.deriving import derive, is_derived, is_trained, result_of


class ResultTask(Task):
    """A task that writes one folder, anew whenever the models or the labels have changed."""

    exclude_index = True
    # Which of the kind's results it writes. A user's subclass has another task family.
    result_name: ClassVar[str]

    @property
    def folder(self) -> Path:
        return self.opened.folder.path / self.task_family

    @property
    def result(self) -> Result:
        with exit_on_user_error():
            return result_of(self.opened, self.result_name)

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(self.result.files)

    def needs_models(self) -> bool:
        return self.result.needs_models

    def scores_required(self) -> dict[str, Task]:
        """The tasks that give the scores; none if it does without models and there are none."""
        if not self.needs_models() and not is_trained(self.opened):
            return {}
        # The scores are made on this machine, whatever this task is submitted to.
        events = Preprocess.req(self, _exclude={*ALL_BRANCHES, "workflow", "effective_workflow"})
        return {"scores": EvaluateModel.req(self), "events": events}

    def output(self) -> FolderTarget:
        return FolderTarget(self.folder, self.files)

    def is_up_to_date(self) -> bool:
        version = self.opened
        with exit_on_user_error():
            version.refuse_changes()
            if self.needs_models() and not is_trained(version):
                return False
            is_there = FolderTarget(self.folder, self.files).exists()
            done = is_there and is_derived(version, self.result_name, self.task_family)
        if done:
            self.announce_nothing_to_do("Up to date:", self.folder / self.files[0])
        return done

    @within_invocation()
    def complete(self) -> bool:
        return self.is_up_to_date()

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

    def requires(self) -> dict[str, Task]:
        return {"models": TrainModel.req(self), "events": Preprocess.req(self)}


class ExportModel(ResultTask):
    """Write all folds as one model, in the Keras, SavedModel and ONNX formats.

    Example:
        law run ExportModel --version v1
    """

    exclude_index = False
    result_name = "ExportModel"

    def requires(self) -> dict[str, Task]:
        return self.scores_required()
