"""Doing the files or folds of a version, side by side where the machine allows it."""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from tfpipe.base import runtime
from tfpipe.base.forking import may_fork, run_forked, run_here
from tfpipe.base.session import as_guest
from tfpipe.recipes.parts import Part
from tfpipe.training import cluster, gpus
from tfpipe.workflow.inputs import fingerprint
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.lanes import lanes_for_files, lanes_for_training
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.shared_files import write_synthetic
from tfpipe.workflow.trainer import Trainer

logger = logging.getLogger(__name__)


@as_guest()
def preprocess_parts(
    version: OpenVersion, parts: Sequence[Part], workers: int | None, training_follows: bool
) -> None:
    """Make the files that are missing, on `workers` processes or as many as fit."""
    pending = [part for part in parts if not opens(version.shared.path(part))]
    write_synthetic(version.recipe)
    imports_meanwhile = training_follows and not gpus.visible_gpus()
    # Even one file gets a process, or tensorflow-io would start TensorFlow before the folds fork.
    for_each_file(
        lambda index: version.shared.make(pending[index]),
        len(pending),
        workers,
        import_training if imports_meanwhile else None,
    )


def for_each_file(
    work: Callable[[int], None],
    count: int,
    workers: int | None,
    meanwhile: Callable[[], object] | None = None,
) -> None:
    """Call `work` with each index below `count`, in forked processes where that is possible.

    This process calls `meanwhile` while the forked ones work.
    """
    if not may_fork_branches(workers):
        run_here(work, range(count))
    elif count:
        lanes = min(workers or lanes_for_files(), count)
        groups = [range(lane, count, lanes) for lane in range(lanes)]
        run_forked(work, groups, lanes, meanwhile=meanwhile)


@as_guest()
def train_folds(
    version: OpenVersion, folds: Sequence[int], replicas: int, workers: int | None, asked_gpus: int
) -> None:
    """Train the folds that are missing: `workers` at a time, each on one GPU, or as many as fit."""
    version.refuse_changes()
    pending = [fold for fold in folds if not version.folder.is_trained(fold)]
    if not pending:
        return
    step_key = fingerprint([version.record.name, list(folds)])
    cluster.meet(version.store / "shared" / "steps", step_key)
    if cluster.has_workers():
        gpus.divide_gpus()
    forks = may_fork_branches(workers)
    import_training()
    trainer = Trainer(version, pending, replicas, asked_gpus, takes_one_gpu=(workers or 1) > 1)
    with closing(trainer.board), trainer.recording():
        if forks:
            _train_forked(trainer, pending, replicas, workers)
        else:
            run_here(partial(trainer.train, draws_board=True), pending)
    trainer.log_summary()


def _train_forked(trainer: Trainer, folds: list[int], replicas: int, workers: int | None) -> None:
    lanes = lanes_for_training(trainer.jobs, replicas, workers)
    side_by_side = min(lanes.width, len(folds))
    if side_by_side > 1:
        logger.info("Training %d folds side by side", len(folds))
    # Even a single fold gets a process: its threads are then set for it alone, and it ends at once.
    work = partial(trainer.train_forked, side_by_side=side_by_side)
    groups = [[fold] for fold in folds]
    run_forked(work, groups, lanes.width, overlap=lanes.overlap, tick=trainer.board.draw)


def import_training() -> None:
    """Import what every fold needs, so that the forked ones share it."""
    modules = ("tfpipe.training.fold", "tfpipe.mixture.dataset", "tfpipe.reporting.plots")
    runtime.import_tensorflow(*modules)


def may_fork_branches(workers: int | None) -> bool:
    if cluster.has_workers() or runtime.tensorflow_has_started() or not may_fork():
        return False
    wants_several = (workers or 1) > 1
    # A user's code may have listed the GPUs. That starts CUDA, which survives no fork either.
    return wants_several or "tensorflow" not in sys.modules or not gpus.visible_gpus()
