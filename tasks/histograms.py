"""`Binning` and `Histograms`, and the tasks that read their table."""

import luigi
from luigi.parameter import ParameterVisibility
from tfpipe.tasks.base import Task
from tfpipe.tasks.console import exit_on_user_error
from tfpipe.tasks.gathering import GatheringTask
from tfpipe.tasks.luigi_private import GivesWay
from tfpipe.tasks.results import ResultTask
from tfpipe.tasks.training import ALL_BRANCHES

from tfpipe.workflow.deriving import result_of


class _ServesAnother(ResultTask):
    """A result that may be made for a later task, and uses the models that there are.

    Whether it has them trained is up to the last task.
    """

    for_task = luigi.Parameter(
        default="",
        positional=False,
        visibility=ParameterVisibility.HIDDEN,
        description="the task that this one is run for, which tfpipe sets itself",
    )

    exclude_index = True
    exclude_params_index = {"for_task"}  # noqa: RUF012 (law joins these sets itself)

    @property
    def last_task(self) -> str:
        return self.for_task or self.result_name

    def needs_models(self) -> bool:
        with exit_on_user_error():
            return result_of(self.opened, self.last_task).needs_models


class Binning(GivesWay, _ServesAnother, GatheringTask):
    """Choose the regions, their bins and the hidden events, with one branch for each file.

    Example:
        law run Binning --version v1
    """

    result_name = "Binning"

    def earlier_tasks(self) -> dict[str, Task]:
        return self.scores_required()


class Histograms(GivesWay, _ServesAnother, GatheringTask):
    """Fill the table of all histograms, with one branch for each file.

    Example:
        law run Histograms --version v1 --workflow slurm
    """

    result_name = "Histograms"

    def earlier_tasks(self) -> dict[str, Task]:
        return {"binning": Binning.req(self, _exclude=ALL_BRANCHES), **self.scores_required()}


class Plot(GivesWay, ResultTask):
    """Draw the data against the prediction, for every variable in every region.

    Example:
        law run Plot --version v1
    """

    result_name = "Plot"

    def requires(self) -> dict[str, Task]:
        return {"histograms": Histograms.req(self, for_task=self.result_name)}


class Toys(GivesWay, _ServesAnother, GatheringTask):
    """Compute limits from the pseudo-experiments of `analysis.toys`, with a branch for each 100.

    Example:
        law run Toys --version v1 --workflow slurm
    """

    result_name = "Toys"
    needs_little_memory = True

    def earlier_tasks(self) -> dict[str, Task]:
        histograms = Histograms.req(self, for_task=self.last_task, _exclude=ALL_BRANCHES)
        return {"histograms": histograms}


class Sensitivity(_ServesAnother):
    """Compute the significance and limit, and write the model for pyhf and Combine.

    Example:
        law run Sensitivity --version v1
    """

    exclude_index = False
    result_name = "Sensitivity"

    def requires(self) -> dict[str, Task]:
        return self.scores_required() | _followed(self, self.last_task)


class Fit(GivesWay, _ServesAnother):
    """Fit the signal strength in all regions, with pulls, impacts and post-fit plots.

    Example:
        law run Fit --version v1
    """

    result_name = "Fit"

    def requires(self) -> dict[str, Task]:
        return self.scores_required() | _followed(self, self.last_task)


class Report(ResultTask):
    """Write one HTML page about the model, and each of its plots as a file.

    Example:
        law run Report --version v1
    """

    exclude_index = False
    result_name = "Report"

    def requires(self) -> dict[str, Task]:
        return self.scores_required() | _followed(self, self.result_name)


def _followed(task: ResultTask, last_task: str) -> dict[str, Task]:
    """The tasks whose results this one reads."""
    return {
        earlier.result_name.lower(): earlier.req(task, for_task=last_task)
        for earlier in (Histograms, Toys, Sensitivity, Fit)
        if earlier.result_name in task.result.follows
    }
