"""`Preprocess` and `TrainModel`."""

from collections.abc import Sequence

from tfpipe.tasks.base import FolderTarget, PlainPathTarget, Task
from tfpipe.tasks.batch import BatchWorkflow
from tfpipe.tasks.console import chosen_workers, exit_on_user_error, root_family
from tfpipe.tasks.local import AllAtOnceWorkflow

from tfpipe.training import cluster
from tfpipe.workflow.branches import preprocess_parts, train_folds
from tfpipe.workflow.version_folder import FOLD_FILES

# `req` would hand the chosen folds on as the branches to preprocess, and not wait for those.
ALL_BRANCHES = {"branch", "branches", "acceptance", "tolerance", "pilot", "no_poll"}
_NEED_TENSORFLOW = (
    "TrainModel",
    "EvaluateModel",
    "Report",
    "ExportModel",
    "Sensitivity",
    "Predict",
)


class Preprocess(Task, AllAtOnceWorkflow, BatchWorkflow):
    """Convert the input files to tfpipe's HDF5, one branch for each.

    Example:
        law run Preprocess --version v1 --branches 0:100
    """

    exclude_index = False

    def create_branch_map(self) -> dict[int, str]:
        with exit_on_user_error():
            return {index: part.name for index, part in enumerate(self.this_run.parts)}

    def output(self) -> PlainPathTarget:
        return PlainPathTarget(self.this_run.prepared_file(self.branch))

    def run(self) -> None:
        self.this_run.preprocess(self.branch)

    def is_one_of_many(self) -> bool:
        return self.is_branch()

    def run_branches(self, branches: Sequence[int]) -> None:
        workers = chosen_workers()
        # With several workers, luigi gives each task a process of its own.
        training_follows = (workers or 1) == 1 and root_family() in _NEED_TENSORFLOW
        run = self.this_run
        preprocess_parts(run, [run.parts[index] for index in branches], workers, training_follows)
        self._remember_overrides()

    def count_complete(self, branches: Sequence[int]) -> int:
        with exit_on_user_error():
            count = sum(map(self.this_run.is_preprocessed, branches))
            if count == len(branches):
                self._remember_overrides()
            return count

    def _remember_overrides(self) -> None:
        # Any later task notes them itself, once it has accepted them.
        if self.overrides and root_family() in (None, self.task_family) and cluster.is_chief():
            self.this_run.remember()

    def on_success(self) -> None:
        if self.is_workflow() and not self.awaits_jobs():
            self.announce("The preprocessed files are in", self.this_run.prepared_file(0).parent)


class TrainModel(Task, AllAtOnceWorkflow, BatchWorkflow):
    """Train one model for each fold.

    Example:
        law run TrainModel --version v1 --config my.yaml
    """

    exclude_index = False
    trains = True

    @property
    def priority(self) -> int:
        # Several workers must take the folds in the same order.
        return 0 if self.is_workflow() else self.this_run.recipe.folds - self.branch

    def create_branch_map(self) -> dict[int, int]:
        return {fold: fold for fold in range(self.this_run.recipe.folds)}

    def requires(self) -> Preprocess:
        return Preprocess.req(self, _exclude=ALL_BRANCHES)

    def workflow_requires(self) -> dict[str, Task]:
        return {
            **super().workflow_requires(),
            "preprocess": Preprocess.req(self, _exclude=ALL_BRANCHES),
        }

    def output(self) -> FolderTarget:
        folder, fold = self.this_run.folder, self.branch
        return FolderTarget(
            folder.fold(fold), FOLD_FILES, [folder.checkpoints(fold), folder.logs(fold)]
        )

    def complete(self) -> bool:
        with exit_on_user_error():
            self.this_run.refuse_changes()
        return super().complete()

    def run(self) -> None:
        self.run_branches([self.branch])

    def run_branches(self, branches: Sequence[int]) -> None:
        train_folds(self.this_run, branches, self.replicas, chosen_workers(), self.gpus)

    def count_complete(self, branches: Sequence[int]) -> int:
        return sum(map(self.this_run.folder.is_trained, branches))

    def workflow_complete(self) -> object:
        run = self.this_run
        with exit_on_user_error():
            run.refuse_changes()
        if all(map(run.folder.is_trained, self.branch_map)):
            self.announce("Nothing to do: the models are in", run.folder.fold(0).parent)
        return super().workflow_complete()

    def on_success(self) -> None:
        if (self.is_workflow() or self.is_root_task()) and not self.awaits_jobs():
            self.announce("The models are in", self.this_run.folder.fold(0).parent)
