"""Running all branches of a workflow within its own task."""

from collections.abc import Sequence

import law
from law.workflow.local import LocalWorkflowProxy
from tfpipe.tasks.invocation import Invocation, within_invocation
from tfpipe.tasks.law_private import forget_branches


class _AllAtOnceProxy(LocalWorkflowProxy):
    """Runs all branches of a local workflow in one call, and then finishes them."""

    @within_invocation()
    def complete(self) -> bool:
        return super().complete()

    @within_invocation()
    def output(self) -> object:
        self.task.get_branch_map()  # which notices an edited config
        return super().output()

    @within_invocation()
    def run(self) -> None:
        if not self.task.local_workflow_require_branches:
            self.task.run_branches(list(self.task.branch_map))
        self.task.finish_branches()


class AllAtOnceWorkflow(law.LocalWorkflow):
    """A workflow that runs all its local branches within its own task.

    luigi compares every task with every other, and folds that are one task can share their work. A
    branch can still be run, inspected or removed alone.
    """

    workflow_proxy_cls = _AllAtOnceProxy
    exclude_index = True
    _mapped_in: Invocation | None = None

    def get_branch_map(self, *arguments: bool, **options: bool) -> dict[int, object]:
        """Map the branches anew in each invocation, since the config may have been edited."""
        with within_invocation() as invocation:
            if self.is_workflow() and self._mapped_in is not invocation:
                if self._mapped_in is not None:
                    forget_branches(self)
                self._mapped_in = invocation
            return super().get_branch_map(*arguments, **options)

    @property
    def local_workflow_require_branches(self) -> bool:
        # A user's subclass may change what a branch needs, does or writes.
        return not type(self).__module__.startswith("tfpipe.")

    def run_branches(self, branches: Sequence[int]) -> None:
        raise NotImplementedError

    def finish_branches(self) -> None:
        """What follows once they have run."""

    def count_complete(self, branches: Sequence[int]) -> int:
        raise NotImplementedError

    def workflow_complete(self) -> object:
        branches = list(self.branch_map)
        if self.local_workflow_require_branches:
            return NotImplemented
        return self.count_complete(branches) >= self.workflow_proxy.threshold()
