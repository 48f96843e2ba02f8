"""A result that is made in branches, here or on a batch system, and then gathered."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfpipe.tasks.base import PlainPathTarget, Task, say_once
from tfpipe.tasks.batch import BatchWorkflow
from tfpipe.tasks.console import chosen_workers, exit_on_user_error
from tfpipe.tasks.invocation import within_invocation
from tfpipe.tasks.local import AllAtOnceWorkflow
from tfpipe.tasks.results import ResultTask

from tfpipe.base.atomic import remove
from tfpipe.recipes.pieces import Pieces
from tfpipe.workflow.deriving import is_trained
from tfpipe.workflow.gathering import gather, make_pieces, pieces_of, rehearse
from tfpipe.workflow.inputs import fingerprint


class PieceTarget(PlainPathTarget):
    """The file of one branch, which counts as existing only while it is up to date.

    Removing it also removes what was `gathered` from it.
    """

    def __init__(self, pieces: Pieces, index: int, gathered: Path) -> None:
        super().__init__(pieces.path(index))
        self._pieces = pieces
        self._index = index
        self._gathered = gathered

    def exists(self, **_: object) -> bool:
        return self._pieces.is_done(self._index)

    def remove(self, **_: object) -> None:
        remove(self._gathered)
        super().remove()


class FinishingWorkflow(AllAtOnceWorkflow, BatchWorkflow):
    """A workflow that calls `finish_branches` after its batch jobs, as after local branches."""

    exclude_index = True

    @contextmanager
    def slurm_workflow_run_context(self) -> Iterator[None]:
        yield
        if not self.is_controlling_remote_jobs():
            self.finish_branches()

    htcondor_workflow_run_context = slurm_workflow_run_context

    def on_success(self) -> None:
        self.awaits_jobs()  # which tells the user if the jobs are still to be waited for


class GatheringTask(ResultTask, FinishingWorkflow):
    """A result whose folder is written once every branch has written its piece."""

    exclude_index = True

    @property
    def pieces(self) -> Pieces:
        with exit_on_user_error():
            return pieces_of(self.opened, self.result_name)

    def earlier_tasks(self) -> dict[str, Task]:
        """What must be complete before any branch."""
        raise NotImplementedError

    def create_branch_map(self) -> dict[int, str]:
        return dict(enumerate(self.pieces.names))

    def requires(self) -> dict[str, Task]:
        return self.earlier_tasks()

    def workflow_requires(self) -> dict[str, Task]:
        with exit_on_user_error():
            rehearse(self.opened, self.result_name)
        is_submitting = self.effective_workflow != "local" and not self.cancel_jobs
        if is_submitting and self.needs_models() and not is_trained(self.opened):
            say_once(
                f"warning: {self.version} will first be trained on this machine. To train it in "
                f"jobs, run TrainModel with --workflow {self.effective_workflow} before."
            )
        return {**super().workflow_requires(), **self.earlier_tasks()}

    def output(self) -> PieceTarget:
        return PieceTarget(self.pieces, self.branch, self.folder)

    def _has_what_it_needs(self) -> bool:
        """Whether the models and the earlier gathered results are complete.

        Until then, a piece may look right only because what it was made from is outdated too.
        """
        if self.needs_models() and not is_trained(self.opened):
            return False
        earlier = self.earlier_tasks().values()
        return all(task.complete() for task in earlier if isinstance(task, GatheringTask))

    @within_invocation()
    def complete(self) -> bool:
        with exit_on_user_error():
            self.opened.refuse_changes()
            # A workflow that polls its jobs has waited for the earlier tasks itself.
            is_alone = self.is_root_task() or self.local_workflow_require_branches
            if not self.output().exists():
                return False
            return not is_alone or self._has_what_it_needs()

    def count_complete(self, branches: Sequence[int]) -> int:
        with exit_on_user_error():
            return sum(map(self.pieces.is_done, branches))

    def workflow_complete(self) -> object:
        with within_invocation():
            if self.is_up_to_date():
                return True
            everything = range(len(self.pieces.names))
            # Some of the branches are complete without the folder, while others are missing.
            return (
                len(self.branch_map) < len(everything)
                and self._has_what_it_needs()
                and self.count_complete(list(self.branch_map)) == len(self.branch_map)
                and self.count_complete(everything) < len(everything)
            )

    def run(self) -> None:
        self.run_branches([self.branch])

    def run_branches(self, branches: Sequence[int]) -> None:
        make_pieces(self.opened, self.result_name, branches, chosen_workers())

    def finish_branches(self) -> None:
        if gather(self.opened, self.result_name, self.task_family):
            self.announce("Wrote", self.folder / self.files[0])

    def control_output_postfix(self) -> str:
        """Name law's job files after the settings, so that other jobs are not taken for these."""
        settings = fingerprint(self.opened.record.settings.as_dict())
        return f"{super().control_output_postfix()}_{settings[:8]}"
