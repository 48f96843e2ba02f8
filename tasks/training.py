"""`Preprocess` and `TrainModel`."""

from collections.abc import Sequence
from typing import Any

from tfpipe.tasks.base import FolderTarget, PlainPathTarget, Task
from tfpipe.tasks.batch import BatchWorkflow
from tfpipe.tasks.console import chosen_workers, exit_on_user_error, root_family
from tfpipe.tasks.local import AllAtOnceWorkflow

from tfpipe.branches import preprocess_files, train_folds
from tfpipe.run import FOLD_FILES

# `req` would hand the chosen folds on as the branches to preprocess.
ALL_BRANCHES = {"branch", "branches", "acceptance", "tolerance", "pilot"}
_NEED_TENSORFLOW = ("TrainModel", "EvaluateModel", "Report", "ExportModel")


class Preprocess(Task, AllAtOnceWorkflow, BatchWorkflow):
    """Convert the input files to tfpipe's HDF5, one branch for each."""

    exclude_index = False

    def create_branch_map(self) -> dict[int, str]:
        with exit_on_user_error():
            return {index: part.name for index, part in enumerate(self.plan.parts)}

    def output(self) -> Any:
        return PlainPathTarget(self.plan.prepared_file(self.branch))

    def is_one_of_many(self) -> bool:
        return self.is_branch()

    def run_branches(self, branches: Sequence[int]) -> None:
        workers = chosen_workers()
        # With several workers, luigi gives each task a process of its own.
        training_follows = (workers or 1) == 1 and root_family() in _NEED_TENSORFLOW
        preprocess_files(self.plan, branches, workers, training_follows)

    def count_complete(self, branches: Sequence[int]) -> int:
        with exit_on_user_error():
            return sum(map(self.plan.is_preprocessed, branches))

    def on_success(self) -> None:
        if self.is_workflow():
            self.announce("The preprocessed files are in", self.plan.prepared_file(0).parent)


class TrainModel(Task, AllAtOnceWorkflow, BatchWorkflow):
    """Train one model for each fold."""

    exclude_index = False
    trains = True

    @property
    def priority(self) -> int:
        # Several workers must take the folds in the same order.
        return 0 if self.is_workflow() else self.plan.recipe.folds - self.branch

    def create_branch_map(self) -> dict[int, int]:
        return {fold: fold for fold in range(self.plan.recipe.folds)}

    def requires(self) -> Any:
        return Preprocess.req(self, _exclude=ALL_BRANCHES)

    def workflow_requires(self) -> Any:
        return {
            **super().workflow_requires(),
            "preprocess": Preprocess.req(self, _exclude=ALL_BRANCHES),
        }

    def output(self) -> Any:
        plan, fold = self.plan, self.branch
        return FolderTarget(plan.fold_folder(fold), FOLD_FILES, [plan.checkpoint_folder(fold)])

    def complete(self) -> bool:
        with exit_on_user_error():
            self.plan.refuse_changes()
        return super().complete()

    def run_branches(self, branches: Sequence[int]) -> None:
        train_folds(self.plan, branches, self.replicas, chosen_workers())

    def count_complete(self, branches: Sequence[int]) -> int:
        return sum(map(self.plan.is_trained, branches))

    def workflow_complete(self) -> Any:
        plan = self.plan
        with exit_on_user_error():
            plan.refuse_changes()
        if all(map(plan.is_trained, self.branch_map)):
            self.announce("Nothing to do: the models are in", plan.fold_folder(0).parent)
        return super().workflow_complete()

    def on_success(self) -> None:
        if self.is_workflow() or self.is_root_task():
            self.announce("The models are in", self.plan.fold_folder(0).parent)
