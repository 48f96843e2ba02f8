"""`Predict`, the task that applies a trained version to files."""

from collections.abc import Sequence

import luigi
from tfpipe.tasks.base import PlainPathTarget, Task
from tfpipe.tasks.batch import BatchWorkflow
from tfpipe.tasks.console import chosen_workers, exit_on_user_error
from tfpipe.tasks.invocation import within_invocation
from tfpipe.tasks.local import AllAtOnceWorkflow
from tfpipe.tasks.training import ALL_BRANCHES, TrainModel

from tfpipe.recipes.prediction import Choices
from tfpipe.workflow.inputs import fingerprint
from tfpipe.workflow.overrides import parse_options
from tfpipe.workflow.predicting import Predictions, plan_predictions, split_patterns


class PredictionTarget(PlainPathTarget):
    """An output that exists only while its input and the models are those it was made from."""

    def __init__(self, predictions: Predictions, index: int) -> None:
        super().__init__(predictions.outputs[index])
        self._predictions = predictions
        self._index = index

    def exists(self, **_: object) -> bool:
        return self._predictions.is_done(self._index)


class Predict(Task, AllAtOnceWorkflow, BatchWorkflow):
    """Apply a version to some files, one branch and one output for each.

    Example:
        law run Predict --version v1 --files 'data/*.root' --format root
    """

    files = luigi.Parameter(
        default="", description="files, folders or globs, with commas; default: the config's"
    )
    format = luigi.Parameter(
        default="",
        description="events: parquet, or root for a friend tree; proteins: tsv or parquet",
    )
    process = luigi.Parameter(
        default="", description="the process whose tree, selection and definitions apply"
    )
    friends = luigi.Parameter(
        default="", description="a glob for each friend that has files of its own, with commas"
    )
    steps = luigi.OptionalIntParameter(
        default=None, description="fields: the steps to forecast; default: data.n_future"
    )
    task = luigi.Parameter(default="", description="multitask: the task that the files belong to")
    neighbours = luigi.OptionalIntParameter(
        default=None, description="embeddings: the nearest names to list; default: 10"
    )
    options = luigi.Parameter(
        default="", description="for a kind of another package: its own, as KEY=VALUE,..."
    )

    exclude_index = False

    def is_for_new_files(self) -> bool:
        return bool(self.files)

    @property
    def predictions(self) -> Predictions:
        choices = Choices(
            process=self.process or None,
            friends=tuple(split_patterns(self.friends)),
            steps=self.steps,
            task=self.task or None,
            neighbours=self.neighbours,
        )
        with within_invocation() as invocation, exit_on_user_error():
            wanted = (self.opened, self.files, self.format, choices, self.options)
            if wanted not in invocation.predictions:
                choices = choices._replace(options=parse_options(self.options))
                planned = plan_predictions(self.opened, self.files, self.format, choices)
                invocation.predictions[wanted] = planned
            return invocation.predictions[wanted]

    def create_branch_map(self) -> dict[int, str]:
        return {index: path.name for index, path in enumerate(self.predictions.outputs)}

    def _models(self) -> dict[str, Task]:
        if not self.opened.is_from_config:
            return {}
        return {"models": TrainModel.req(self, _exclude=ALL_BRANCHES)}

    def requires(self) -> dict[str, Task]:
        return self._models()

    def workflow_requires(self) -> dict[str, Task]:
        return {**super().workflow_requires(), **self._models()}

    def output(self) -> PredictionTarget:
        return PredictionTarget(self.predictions, self.branch)

    def run(self) -> None:
        self.run_branches([self.branch])

    def run_branches(self, branches: Sequence[int]) -> None:
        self.predictions.write(branches, chosen_workers())

    def count_complete(self, branches: Sequence[int]) -> int:
        predictions = self.predictions
        with exit_on_user_error():
            count = sum(map(predictions.is_done, branches))
        if self.effective_workflow == "local" and predictions.left_over():
            return 0  # running removes them, and makes nothing twice
        if count == len(predictions.outputs):
            self.announce("The predictions are in", predictions.folder)
        return count

    def control_output_postfix(self) -> str:
        """Name law's job files after the outputs, so that other jobs are not taken for these."""
        outputs = fingerprint([path.name for path in self.predictions.outputs])
        return f"{super().control_output_postfix()}_{outputs[:8]}"

    def on_success(self) -> None:
        if not self.awaits_jobs():
            self.announce("The predictions are in", self.predictions.folder)
