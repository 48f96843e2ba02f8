"""What needs law's private names."""

import law


def forget_branches(workflow: law.BaseWorkflow) -> None:
    """Drop the branches and outputs that a workflow has cached.

    luigi hands out the same task again after a config has been edited, with all it has kept.
    """
    workflow._branch_map = None
    workflow._branch_tasks = None
    workflow.branches = workflow._initial_branches
    workflow.workflow_proxy._cached_output = None
