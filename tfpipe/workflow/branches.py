"""Doing the files or folds of a run, side by side where the machine allows it."""

import logging
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from tfpipe.base import runtime
from tfpipe.base.atomic import publishing, remove, sole_writer
from tfpipe.base.forking import may_fork, run_forked, run_here
from tfpipe.base.json_types import Json
from tfpipe.base.resources import scheduled_cores, usable_cores
from tfpipe.training import cluster
from tfpipe.workflow import provenance
from tfpipe.workflow.lanes import Lanes, lanes_for_files, lanes_for_folds
from tfpipe.workflow.run import Run, write_synthetic

logger = logging.getLogger(__name__)


def preprocess_files(
    run: Run, indices: Sequence[int], workers: int | None, training_follows: bool
) -> None:
    """Make the files that are missing, on `workers` processes or as many as fit."""
    pending = [index for index in indices if not run.is_preprocessed(index)]
    write_synthetic(run.recipe)
    if not _may_fork(workers):
        run_here(run.preprocess, pending)
    elif pending:  # even one file, or tensorflow-io would start TensorFlow before the folds fork
        count = min(workers or lanes_for_files(), len(pending))
        groups = [pending[lane::count] for lane in range(count)]
        if training_follows and not cluster.visible_gpus():
            run_forked(run.preprocess, groups, count, meanwhile=_import_training)
        else:
            run_forked(run.preprocess, groups, count)


def train_folds(run: Run, folds: Sequence[int], replicas: int, workers: int | None) -> None:
    """Train the folds that are missing: `workers` at a time, each on one GPU, or as many as fit."""
    run.refuse_changes()
    pending = [fold for fold in folds if not run.is_trained(fold)]
    if not pending:
        return
    forks = _may_fork(workers)
    _import_training()
    trainer = _Trainer(run, replicas, takes_one_gpu=(workers or 1) > 1)
    if not forks:
        run_here(partial(trainer.train, side_by_side=1), pending)
        return
    if workers or cluster.visible_gpus():
        lanes = Lanes(workers or 1)
    else:
        budget = run.recipe.settings.training.memory_budget
        lanes = lanes_for_folds(trainer.demands, replicas, budget)
    side_by_side = min(lanes.width, len(pending))
    if side_by_side > 1:
        logger.info("Training %d folds side by side", len(pending))
    # Even a single fold gets a process: its threads are then set for it alone, and it ends at once.
    work = partial(trainer.train_forked, side_by_side=side_by_side)
    run_forked(work, [[fold] for fold in pending], lanes.width, overlap=lanes.overlap)


def _import_training() -> None:
    runtime.import_tensorflow("tfpipe.training.fold", "tfpipe.mixture.dataset")


def _may_fork(workers: int | None) -> bool:
    if cluster.has_workers() or runtime.tensorflow_has_started() or not may_fork():
        return False
    # A user's code may have listed the GPUs. That starts CUDA, which survives no fork either.
    return (workers or 1) > 1 or "tensorflow" not in sys.modules or not cluster.visible_gpus()


class _Trainer:
    """Does once what all folds share: reading the data, and noting the state of the inputs."""

    def __init__(self, run: Run, replicas: int, takes_one_gpu: bool) -> None:
        self._run, self._replicas, self._takes_one_gpu = run, replicas, takes_one_gpu
        self._inputs = provenance.describe_inputs(run.recipe)
        settings = run.recipe.settings.significant()
        self._key = provenance.fingerprint([settings, [path.name for path in run.prepared.paths]])
        self._job_for, self.demands = run.recipe.jobs(run.prepared)

    def train_forked(self, fold: int, side_by_side: int) -> None:
        if not cluster.visible_gpus():
            cores = usable_cores()
            all_granted = 0 if cores == scheduled_cores() else cores
            # Operations give the same bits in any order, so this pool may follow the neighbours.
            shared = all_granted if self._replicas > 1 else max(1, cores // side_by_side)
            runtime.set_threads(1 if self.demands.one_thread else all_granted, shared)
        self.train(fold, side_by_side)

    def train(self, fold: int, side_by_side: int) -> None:
        run = self._run
        with sole_writer(run.fold_folder(fold)) if cluster.is_chief() else nullcontext():
            run.refuse_changes()
            if run.is_trained(fold):  # by another command, meanwhile
                return
            locks = run.store / "shared" / "locks"
            with cluster.claim_gpu(locks) if self._takes_one_gpu else nullcontext():
                self._train(fold, show_bar=side_by_side == 1 and not self._takes_one_gpu)

    def _train(self, fold: int, show_bar: bool) -> None:
        runtime.start_tensorflow()
        from tfpipe.training.fold import train_fold, write_fold
        from tfpipe.training.strategy import collect, make_strategy

        run, strategy = self._run, make_strategy(self._replicas)
        job = self._job_for(fold)
        trained = train_fold(
            job,
            run.recipe.settings.training,
            strategy,
            fold=fold,
            checkpoints=run.checkpoint_folder(fold),
            key=self._key,
            show_bar=show_bar,
        )
        if cluster.is_chief():
            with publishing(run.fold_folder(fold)) as draft:
                metrics = write_fold(job, trained, draft)
                provenance.write_record(draft, run.recipe, self._inputs)
            remove(run.checkpoint_folder(fold))
            logger.info("Fold %d: %s", fold, _figures(metrics))
        collect(strategy, 0)  # every worker's task is complete only once the chief has written


def _figures(metrics: Json) -> str:
    return ", ".join(
        f"{name} ({_figures(value)})" if isinstance(value, dict) else f"{name} {value:.4g}"
        for name, value in metrics.items()
        if isinstance(value, dict | int | float)
    )
