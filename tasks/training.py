"""`Preprocess` and `TrainModel`."""

from collections.abc import Sequence
from importlib import import_module

from tfpipe.tasks.base import FolderTarget, PlainPathTarget, Task
from tfpipe.tasks.batch import BatchWorkflow
from tfpipe.tasks.console import chosen_workers, exit_on_user_error, root_family
from tfpipe.tasks.local import AllAtOnceWorkflow

from tfpipe.base.session import as_guest
from tfpipe.workflow.branches import preprocess_parts, train_folds
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.version_folder import FOLD_FILES

# `req` would hand the chosen folds on as the branches to preprocess, and not wait for those.
ALL_BRANCHES = {"branch", "branches", "acceptance", "tolerance", "pilot", "no_poll"}


def _is_for_a_later_task() -> bool:
    """Whether the command has asked for another task of ours, all of which go on to the models."""
    family = root_family()
    return family != "Preprocess" and family in import_module("tfpipe.tasks").__all__


class Preprocess(Task, AllAtOnceWorkflow, BatchWorkflow):
    """Convert the input files to tfpipe's HDF5, one branch for each.

    Example:
        law run Preprocess --version v1 --branches 0:100
    """

    exclude_index = False
    needs_little_memory = True

    def create_branch_map(self) -> dict[int, str]:
        with exit_on_user_error():
            return {index: part.name for index, part in enumerate(self.opened.parts)}

    def output(self) -> PlainPathTarget:
        version = self.opened
        return PlainPathTarget(version.shared.path(version.parts[self.branch]))

    def run(self) -> None:
        version = self.opened
        with as_guest():
            version.shared.make(version.parts[self.branch])

    def run_branches(self, branches: Sequence[int]) -> None:
        workers = chosen_workers()
        # With several workers, luigi gives each task a process of its own.
        training_follows = (workers or 1) == 1 and _is_for_a_later_task()
        version = self.opened
        parts = [version.parts[index] for index in branches]
        preprocess_parts(version, parts, workers, training_follows)

    def count_complete(self, branches: Sequence[int]) -> int:
        version = self.opened
        with exit_on_user_error():
            return sum(opens(version.shared.path(version.parts[index])) for index in branches)

    def on_success(self) -> None:
        if self.is_workflow() and not self.awaits_jobs():
            self.announce("The preprocessed files are in", self.opened.shared.folder)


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
        return 0 if self.is_workflow() else self.opened.recipe.folds - self.branch

    def create_branch_map(self) -> dict[int, int]:
        with exit_on_user_error():
            return {fold: fold for fold in range(self.opened.recipe.folds)}

    def requires(self) -> Preprocess:
        return Preprocess.req(self, _exclude=ALL_BRANCHES)

    def workflow_requires(self) -> dict[str, Task]:
        return {
            **super().workflow_requires(),
            "preprocess": Preprocess.req(self, _exclude=ALL_BRANCHES),
        }

    def output(self) -> FolderTarget:
        folder = self.opened.folder
        fold = self.branch
        return FolderTarget(
            folder.fold(fold), FOLD_FILES, [folder.checkpoints(fold), folder.logs(fold)]
        )

    def complete(self) -> bool:
        with exit_on_user_error():
            self.opened.refuse_changes()
        return super().complete()

    def run(self) -> None:
        self.run_branches([self.branch])

    def run_branches(self, branches: Sequence[int]) -> None:
        train_folds(self.opened, branches, self.replicas, chosen_workers(), self.gpus)

    def count_complete(self, branches: Sequence[int]) -> int:
        return sum(map(self.opened.folder.is_trained, branches))

    def workflow_complete(self) -> object:
        version = self.opened
        with exit_on_user_error():
            version.refuse_changes()
        if all(map(version.folder.is_trained, self.branch_map)):
            models = version.folder.fold(0).parent
            self.announce_nothing_to_do("Nothing to do: the models are in", models)
        return super().workflow_complete()

    def on_success(self) -> None:
        if (self.is_workflow() or self.is_root_task()) and not self.awaits_jobs():
            self.announce("The models are in", self.opened.folder.fold(0).parent)
