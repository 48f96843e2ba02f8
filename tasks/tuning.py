"""`Trials` and `Tune`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tfpipe.tasks.base import PlainPathTarget, Task
from tfpipe.tasks.console import chosen_workers, exit_on_user_error
from tfpipe.tasks.gathering import FinishingWorkflow
from tfpipe.tasks.invocation import within_invocation
from tfpipe.tasks.training import ALL_BRANCHES, Preprocess

from tfpipe.base.atomic import remove
from tfpipe.workflow.tuning.running import Runner
from tfpipe.workflow.tuning.search import Search, search_of
from tfpipe.workflow.tuning.summing_up import FILES, is_summed_up, sum_up


class _SearchTarget(PlainPathTarget):
    """The file of a trial or repeat, which counts as existing once it `is_done`.

    Removing it also removes its checkpoints, and the `summary`.
    """

    def __init__(self, path: Path, is_done: Callable[[], object], summary: Path) -> None:
        super().__init__(path)
        self._is_done = is_done
        self._extras = path.with_suffix(".checkpoints"), summary

    def exists(self, **_: object) -> bool:
        return bool(self._is_done())

    def remove(self, **_: object) -> None:
        for path in self._extras:
            remove(path)
        super().remove()


class _SearchTask(Task, FinishingWorkflow):
    """What `Trials` and `Tune` share: the search, and the preprocessed files that it needs."""

    exclude_index = True
    trains = True

    @property
    def search(self) -> Search:
        with exit_on_user_error():
            self.opened.refuse_changes()
            return search_of(self.opened)

    @property
    def folder(self) -> Path:
        return self.opened.folder.path / "Tune"

    def _runner(self) -> Runner:
        return Runner(self.search, self.replicas, chosen_workers(), self.gpus)

    def _earlier_tasks(self) -> dict[str, Task]:
        return {"preprocess": Preprocess.req(self, _exclude=ALL_BRANCHES)}

    def requires(self) -> dict[str, Task]:
        return self._earlier_tasks()

    def workflow_requires(self) -> dict[str, Task]:
        return {**super().workflow_requires(), **self._earlier_tasks()}

    def run(self) -> None:
        self.run_branches([self.branch])

    def control_output_postfix(self) -> str:
        """Name law's job files after the search, so that jobs of another are not taken for ours."""
        search = self.search
        return f"{super().control_output_postfix()}_{search.key[:8]}_{search.space.trials}"


class Trials(_SearchTask):
    """Train fold 0 with one choice from `tune.space` in each branch. `Tune` runs it.

    Example:
        law run Trials --version v1 --workflow slurm --parallel-jobs 6
    """

    exclude_index = False

    def create_branch_map(self) -> dict[int, int]:
        return {number: number for number in range(self.search.space.trials)}

    def output(self) -> _SearchTarget:
        search = self.search
        number = self.branch
        return _SearchTarget(
            search.trial_file(number), lambda: search.has_ended(number), self.folder
        )

    def run_branches(self, branches: Sequence[int]) -> None:
        self._runner().run_trials(branches)

    def count_complete(self, branches: Sequence[int]) -> int:
        return sum(map(self.search.has_ended, branches))


class Tune(_SearchTask):
    """Search for better settings, and write them as `best.yaml` with a page on all trials.

    Each branch trains the config and the best trial once more, to tell a gain from noise.

    Example:
        law run Tune --version v1 --set tune.trials=20
    """

    exclude_index = False

    def create_branch_map(self) -> dict[int, int]:
        return {index: index for index in range(self.search.space.tune.repeats)}

    def _earlier_tasks(self) -> dict[str, Task]:
        return {**super()._earlier_tasks(), "trials": Trials.req(self, _exclude=ALL_BRANCHES)}

    def output(self) -> _SearchTarget:
        search = self.search
        index = self.branch
        return _SearchTarget(search.repeat_file(index), lambda: search.repeat(index), self.folder)

    def run_branches(self, branches: Sequence[int]) -> None:
        self._runner().run_repeats(branches)

    def count_complete(self, branches: Sequence[int]) -> int:
        return sum(self.search.repeat(index) is not None for index in branches)

    def workflow_complete(self) -> object:
        with within_invocation(), exit_on_user_error():
            if is_summed_up(self.search, self.folder):
                self.announce_nothing_to_do("Up to date:", self.folder / FILES[0])
                return True
            # Some of the branches are complete without the folder, while others are missing.
            everything = range(self.search.space.tune.repeats)
            chosen = list(self.branch_map)
            is_missing_some = self.count_complete(everything) < len(everything)
            return is_missing_some and self.count_complete(chosen) == len(chosen)

    def finish_branches(self) -> None:
        if sum_up(self.search, self.folder):
            self.announce("Wrote best.yaml and", self.folder / FILES[0])
