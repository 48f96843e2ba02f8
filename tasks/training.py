"""`Preprocess` and `TrainModel`."""

from typing import Any

import law
from tfpipe.tasks.base import FolderTarget, PlainPathTarget, Task
from tfpipe.tasks.batch import BatchWorkflow
from tfpipe.tasks.console import exit_on_user_error, several_workers

from tfpipe.run import FOLD_FILES

# `req` would hand the chosen folds on as the branches to preprocess.
ALL_BRANCHES = {"branch", "branches", "acceptance", "tolerance", "pilot"}


class Preprocess(Task, law.LocalWorkflow, BatchWorkflow):
    """Convert the input files to tfpipe's HDF5, one branch for each."""

    local_workflow_require_branches = True
    exclude_index = False

    def create_branch_map(self) -> dict[int, str]:
        with exit_on_user_error():
            return {index: part.name for index, part in enumerate(self.plan.parts)}

    def output(self) -> Any:
        return PlainPathTarget(self.plan.prepared[self.branch])

    def run(self) -> None:
        self.plan.preprocess(self.branch)

    def on_success(self) -> None:
        if self.is_workflow():
            self.announce("The preprocessed files are in", self.plan.prepared[0].parent)


class TrainModel(Task, law.LocalWorkflow, BatchWorkflow):
    """Train one model for each fold."""

    local_workflow_require_branches = True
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

    def run(self) -> None:
        self.plan.train(self.branch, self.replicas, alone=not several_workers())

    def workflow_complete(self) -> Any:
        with exit_on_user_error():
            self.plan.refuse_changes()
        if all(map(self.plan.is_trained, self.branch_map)):
            self.announce("Nothing to do: the models are in", self.plan.fold_folder(0).parent)
        return NotImplemented

    def on_success(self) -> None:
        if self.is_workflow() or self.is_root_task():
            self.announce("The models are in", self.plan.fold_folder(0).parent)
