"""Running the trials of a search, and then the repeats that judge its winner."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.base import runtime
from tfpipe.base.atomic import locked, remove, sole_writer
from tfpipe.base.errors import ConfigError, DataError
from tfpipe.base.forking import run_forked, run_here
from tfpipe.base.json_types import Json
from tfpipe.base.session import as_guest
from tfpipe.order.hashing import derive_key
from tfpipe.training import cluster, gpus
from tfpipe.workflow.branches import import_training, may_fork_branches
from tfpipe.workflow.inputs import fingerprint, input_files
from tfpipe.workflow.lanes import lanes_for_training, share_threads
from tfpipe.workflow.trainer import starting_point
from tfpipe.workflow.tuning.search import Search, write
from tfpipe.workflow.tuning.trials import Trial, is_hopeless

if TYPE_CHECKING:
    from tfpipe.workflow.tuning.measuring import Measured

logger = logging.getLogger(__name__)


class Runner:
    """Runs the trials and repeats of a search.

    Every training of a search is one of fold 0, on the version's preprocessed files.
    """

    def __init__(self, search: Search, replicas: int, workers: int | None, asked_gpus: int) -> None:
        if cluster.has_workers():
            raise ConfigError("A trial trains on one machine. Run Tune without TF_CONFIG.")
        self._search = search
        self._replicas = replicas
        self._workers = workers
        self._asked_gpus = asked_gpus
        self._prepared = search.version.prepared()

    def run_trials(self, numbers: Sequence[int]) -> None:
        pending = [number for number in numbers if not self._search.has_ended(number)]
        self._side_by_side(self._run_trial, pending, "Trials")

    def run_repeats(self, indices: Sequence[int]) -> None:
        pending = [index for index in indices if not self._search.repeat(index)]
        self._side_by_side(self._run_repeat, pending, "Repeats of the config and the best trial")

    @as_guest()
    def _side_by_side(self, work: Callable[[int], None], branches: list[int], noun: str) -> None:
        """Prepare what all trainings share, and call `work` for each branch, forked if possible."""
        if not branches:
            return
        version = self._search.version_with({})
        inputs = list(input_files(version.recipe).values())
        self._search.version.shared.refuse_changed_inputs(inputs)
        forks = may_fork_branches(self._workers)
        import_training()
        self._earlier = starting_point(version, version.with_training(), self._prepared)
        self._jobs = version.recipe.jobs(self._prepared)
        width = 1
        if forks:
            lanes = lanes_for_training(self._jobs, self._replicas, self._workers)
            width = min(lanes.width, len(branches))
        logger.info("%s to run: %d, %d at a time", noun, len(branches), width)

        def forked(branch: int) -> None:
            share_threads(self._jobs.demands, self._replicas, width)
            work(branch)

        if forks:
            run_forked(forked, [[branch] for branch in branches], width)
        else:
            run_here(work, branches)

    @contextmanager
    def _training(self, branch: int) -> Iterator[None]:
        """Provide what one training needs: a GPU, a strategy and the user's modules."""
        takes_one_gpu = (self._workers or 1) > 1
        with gpus.claim_gpu(branch) if takes_one_gpu else nullcontext():
            runtime.start_tensorflow()
            from tfpipe.training.strategy import make_strategy, require_gpus

            require_gpus(self._asked_gpus)
            self._strategy = make_strategy(self._replicas)
            # Run anew, the user's modules hand no optimizer or layer from one trial to the next.
            with self._search.code.unimported().imported():
                yield

    def _run_trial(self, number: int) -> None:
        search = self._search
        file = search.trial_file(number)
        with sole_writer(file):
            trial = self._begun_trial(number)
            if trial.state != "begun":  # by another command, meanwhile
                return
            started = time.monotonic()
            checkpoints = file.with_suffix(".checkpoints")
            with self._training(number):
                trial = self._ended_trial(trial, checkpoints)
            seconds = round(time.monotonic() - started, 1)
            write(file, trial._replace(seconds=seconds)._asdict())
            remove(checkpoints)
        logger.info("%s", _describe(trial))

    def _begun_trial(self, number: int) -> Trial:
        """Return the trial of this number, drawing its values if it is new.

        Its values are written first, so that it goes on with them after a kill.
        """
        from tfpipe.workflow.tuning.suggesting import suggested_values

        search = self._search
        with locked(search.folder / ".values.lock"):
            if trial := search.trial(number):
                return trial
            seed = search.config.settings.training.seed
            trial = Trial(number, suggested_values(search.space, seed, number, search.trials()))
            write(search.trial_file(number), trial._asdict())
        return trial

    def _ended_trial(self, trial: Trial, checkpoints: Path) -> Trial:
        """Train a trial, and return it as finished, stopped or failed."""

        def should_stop(lowest_loss: float, progress: float) -> bool:
            return trial.number > 0 and is_hopeless(lowest_loss, progress, self._search.trials())

        try:
            measured, epochs = self._measure(trial.values, None, checkpoints, should_stop)
        except (ConfigError, DataError) as error:
            if trial.number == 0:  # the config itself cannot be trained
                raise
            return trial._replace(state="failed", error=str(error))
        return trial._replace(
            state="stopped" if measured.was_stopped else "finished",
            loss=measured.loss,
            curve=measured.curve,
            epochs=epochs,
        )

    def _run_repeat(self, index: int) -> None:
        """Train the config and the best trial from other initial weights, and write the losses."""
        from tfpipe.workflow.tuning.measuring import losses_by_part

        search = self._search
        file = search.repeat_file(index)
        best = search.best()
        assert best is not None
        checkpoints = file.with_suffix(".checkpoints")
        with sole_writer(file):
            if search.repeat(index):
                return
            found: Json = {}
            with self._training(index):
                # Both are judged on the config's own batches, so that their parts are the same.
                judge = self._jobs.for_fold(0)
                for name, values in {"config": {}, "best": best.values}.items():
                    # If the config itself is the best, one training stands for both.
                    if name == "config" or values:
                        measured, _ = self._measure(values, index, checkpoints / name, _never)
                        parts = losses_by_part(measured.model, judge)
                    found[name] = {"loss": measured.loss, "parts": parts}
            write(file, {"values": best.values, **found})
            remove(checkpoints)

    def _measure(
        self,
        values: Json,
        repeat: int | None,
        checkpoints: Path,
        should_stop: Callable[[float, float], bool],
    ) -> tuple[Measured, int]:
        """Train fold 0 with these values. Returns the outcome, and the epochs that were planned."""
        from tfpipe.workflow.tuning.measuring import measure

        jobs = self._search.version_with(values).recipe.jobs(self._prepared)
        training = jobs.training
        if repeat is not None:  # the job keeps its seed, by which some kinds split their rows
            seed = derive_key(training.seed, "repeat", repeat)
            training = training.model_copy(update={"seed": seed})
        key = fingerprint([self._search.key, values])
        job = jobs.for_fold(0)
        measured = measure(
            job, training, self._strategy, checkpoints, key, self._earlier, should_stop
        )
        return measured, training.epochs


def _never(lowest_loss: float, progress: float) -> bool:
    return False


def _describe(trial: Trial) -> str:
    values = ", ".join(f"{key}={value}" for key, value in trial.values.items()) or "the config"
    if trial.state == "failed":
        return f"warning: trial {trial.number} ({values}) failed: {trial.error}"
    stopped = f", stopped in epoch {len(trial.curve)}" if trial.state == "stopped" else ""
    return f"Trial {trial.number} ({values}): val_loss {trial.loss:.5g}{stopped}"
