"""Training the folds of a version, and publishing each with its record."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from tfpipe.base import runtime
from tfpipe.base.atomic import publishing, remove, sole_writer
from tfpipe.base.errors import USER_ERRORS, ConfigError
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.recipes.outside_code import note_outside_modules, outside_modules
from tfpipe.recipes.parts import PreparedFiles
from tfpipe.recipes.record import Record
from tfpipe.training import cluster, gpus
from tfpipe.training.board import Board
from tfpipe.training.checkpoint_files import CheckpointFolder
from tfpipe.workflow import migrations, record_files
from tfpipe.workflow.changes import changed_places
from tfpipe.workflow.inputs import input_files
from tfpipe.workflow.kinds import recipe_of
from tfpipe.workflow.lanes import share_threads
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.opening import finished_record
from tfpipe.workflow.version_folder import check_name

logger = logging.getLogger(__name__)


class Trainer:
    """Trains the folds of a version, and publishes each with its record.

    Making it does once what all folds share, which is to survey the data and to complete the
    record.
    """

    def __init__(
        self,
        version: OpenVersion,
        folds: Sequence[int],
        replicas: int,
        asked_gpus: int,
        takes_one_gpu: bool,
    ) -> None:
        self._version = version
        self._folds = folds
        self._replicas = replicas
        self._asked_gpus = asked_gpus
        self._takes_one_gpu = takes_one_gpu
        prepared = version.prepared()
        record = version.with_training()
        # The record must be of what was preprocessed, whatever has happened to the files since.
        version.shared.refuse_changed_inputs(list(input_files(version.recipe).values()))
        if version.given or not version.record.has_begun:
            version.recipe.validate(version.given, prepared)
        self._earlier = starting_point(version, record, prepared)
        recipe = version.recipe
        if record.training.plan:
            recipe = recipe_of(replace(record, settings=record.planned_settings))
        self.jobs = recipe.jobs(prepared)
        self._record = _with_plan(record, self.jobs.training.as_record())
        self._key = record.training.key or migrations.checkpoint_key(record)
        for note in self.jobs.notes:
            logger.info("%s", note)
        self.board = Board(folds, cluster.is_chief())

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Store the record for the folds that train meanwhile, and undo that if they cannot."""
        folder = self._version.folder
        if not cluster.is_chief():
            yield
            return
        before = record_files.read_record(folder)
        for fold in self._folds:
            folder.checkpoints(fold).mkdir(parents=True, exist_ok=True)
        record_files.store_record(self._record)
        try:
            yield
        except USER_ERRORS:
            if self._has_progress():
                raise
            if before:
                record_files.store_record(before)
            else:
                folder.record_file.unlink(missing_ok=True)
            raise

    def _has_progress(self) -> bool:
        folder = self._version.folder
        checkpoints = (
            CheckpointFolder(folder.checkpoints(fold), self._key) for fold in self._folds
        )
        return bool(folder.trained_folds()) or any(each.has_any() for each in checkpoints)

    def train_forked(self, fold: int, side_by_side: int) -> None:
        share_threads(self.jobs.demands, self._replicas, side_by_side)
        self.train(fold, draws_board=False)

    def train(self, fold: int, draws_board: bool) -> None:
        """Train a fold, unless another command has finished it meanwhile."""
        folder = self._version.folder
        with sole_writer(folder.fold(fold)) if cluster.is_chief() else nullcontext():
            self._version.refuse_changes()
            if folder.is_trained(fold):  # by another command, meanwhile
                remove(folder.checkpoints(fold))
                return
            runs_on_gpu = gpus.claim_gpu(fold) if self._takes_one_gpu else nullcontext()
            # Run anew, the user's modules hand no optimizer or layer from one fold to the next.
            code = self._record.training.code.unimported()
            try:
                with runs_on_gpu, code.imported():
                    self._train(fold, draws_board)
            except FileNotFoundError:
                # Where locks fail, another run may finish first and remove the checkpoints.
                if not folder.is_trained(fold):
                    raise

    def _train(self, fold: int, draws_board: bool) -> None:
        """Start TensorFlow, train a fold and publish its folder."""
        runtime.start_tensorflow()
        from tfpipe.reporting.plots import write_loss_plot
        from tfpipe.training import fold as training
        from tfpipe.training.progress import Progress
        from tfpipe.training.strategy import collect, describe, make_strategy, require_gpus

        require_gpus(self._asked_gpus)
        folder = self._version.folder
        strategy = make_strategy(self._replicas)
        if fold == self._folds[0]:
            logger.info("Training under %s", describe(strategy))
        job = self.jobs.for_fold(fold)
        settings = self._record.settings
        outside = {}
        if model := settings.training_code().get("model"):
            training.check_saving(job, settings)
            outside = outside_modules(model, self._record.training.code)
        trained = training.train_fold(
            job,
            self.jobs.training,
            strategy,
            training.Place(fold, folder.checkpoints(fold), self._key, folder.logs(fold)),
            Progress(self.board, fold, draws_board),
            self._earlier,
        )
        if cluster.is_chief():
            with publishing(folder.fold(fold)) as draft, runtime.full_precision():
                training.write_fold(job, trained, draft)
                write_loss_plot(draft)
                note_outside_modules(draft, outside)
                record_files.write_fold_record(self._record, draft)
            remove(folder.checkpoints(fold))
        collect(strategy, 0)  # every worker's task is complete only once the chief has written

    def log_summary(self) -> None:
        if not cluster.is_chief():
            return
        rows: list[Json] = []
        for fold in self._folds:
            metrics = json.loads((self._version.folder.fold(fold) / "metrics.json").read_text())
            rows.append({"fold": fold, **dict(figures(metrics))})
        if len(rows) == 1:  # which may have too many figures for one line
            rows = [{"figure": name, "value": value} for name, value in rows[0].items()]
        logger.info("%s", Summary("Trained", rows))


def _with_plan(record: Record, planned: Json) -> Record:
    """Add to a record those `planned` settings of the training that its config left open."""
    left_open = changed_places(record.settings.training.as_record(), planned)
    plan = {name: planned[name] for name in left_open}
    return replace(record, training=replace(record.training, plan=plan))


def starting_point(version: OpenVersion, record: Record, prepared: PreparedFiles) -> Record | None:
    """The version to start from, once it and its own predecessors have been checked."""
    chain: list[Record] = []
    name = record.settings.training.from_version
    while name:
        if name in (record.name, *(earlier.name for earlier in chain)):
            raise ConfigError(f"--from-version: {name} would start from itself.")
        earlier = finished_record(version.store / check_name(name))
        if earlier.settings.kind != record.settings.kind:
            raise ConfigError(f"--from-version: {name} has kind: {earlier.settings.kind}.")
        version.recipe.check_start(earlier, record, prepared)
        chain.append(earlier)
        name = earlier.settings.training.from_version
    return chain[0] if chain else None


def figures(metrics: Json, prefix: str = "") -> Iterator[tuple[str, float | None]]:
    """The numbers in a fold's `metrics.json`, by their place."""
    for name, value in metrics.items():
        if isinstance(value, dict):
            yield from figures(value, f"{prefix}{name}.")
        elif isinstance(value, int | float | None):
            yield prefix + name, value
