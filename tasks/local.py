"""Running all branches of a workflow within its own task."""

from collections.abc import Sequence

import law
from law.workflow.local import LocalWorkflowProxy


class _AllAtOnceProxy(LocalWorkflowProxy):
    def run(self) -> None:
        if not self.task.local_workflow_require_branches:
            self.task.run_branches(list(self.task.branch_map))


class AllAtOnceWorkflow(law.LocalWorkflow):
    """luigi compares every task with every other, and folds that are one task can share their work.

    A branch can still be run, inspected or removed alone.
    """

    workflow_proxy_cls = _AllAtOnceProxy
    exclude_index = True

    @property
    def local_workflow_require_branches(self) -> bool:
        # A user's subclass may change what a branch needs, does or writes.
        return not type(self).__module__.startswith("tfpipe.")

    def run_branches(self, branches: Sequence[int]) -> None:
        raise NotImplementedError

    def count_complete(self, branches: Sequence[int]) -> int:
        raise NotImplementedError

    def workflow_complete(self) -> object:
        if self.local_workflow_require_branches:
            return NotImplemented
        return self.count_complete(list(self.branch_map)) >= self.workflow_proxy.threshold()
