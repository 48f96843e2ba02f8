"""Training the folds of a run, and publishing each with its record."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from tfpipe.base import runtime
from tfpipe.base.atomic import publishing, remove, sole_writer
from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.base.resources import scheduled_cores, usable_cores
from tfpipe.base.summary import Summary
from tfpipe.recipes.results import Recorded
from tfpipe.training import cluster, gpus
from tfpipe.training.board import Board
from tfpipe.workflow import provenance
from tfpipe.workflow.recorded import read_version
from tfpipe.workflow.run import Run
from tfpipe.workflow.version_folder import check_name

logger = logging.getLogger(__name__)


class Trainer:
    """Does once what all folds share: reading the data, and noting what they are made from."""

    def __init__(
        self, run: Run, folds: Sequence[int], replicas: int, asked_gpus: int, takes_one_gpu: bool
    ) -> None:
        self._run, self._folds, self._replicas = run, folds, replicas
        self._asked_gpus, self._takes_one_gpu, recipe = asked_gpus, takes_one_gpu, run.recipe
        prepared, files = run.prepared, provenance.input_files(recipe)
        self._inputs = provenance.describe_inputs(recipe)
        # The record must be of what was preprocessed, whatever has happened to the files since.
        run.shared.refuse_changed_inputs(list(files.values()))
        self._code = provenance.read_code(recipe.settings)
        self._earlier = self._starting_points()
        if recipe.released_rules:
            names = [run.shared.released_path(part).name for part in run.parts]
            made_from = [recipe.settings.flattened(brief=True), names]
        else:
            states = {name: run.shared.state(path) for name, path in files.items()}
            made_from = [recipe.settings.significant(), states, provenance.code_digests(self._code)]
        self._key = provenance.fingerprint(made_from)
        self.jobs = recipe.jobs(prepared)
        for note in self.jobs.notes:
            logger.info("%s", note)
        if cluster.is_chief():
            for fold in folds:
                run.folder.checkpoints(fold).mkdir(parents=True, exist_ok=True)
            run.remember()
        self.board = Board(folds, cluster.is_chief())

    def _starting_points(self) -> Recorded | None:
        """The version to start from, once it and its own predecessors have been checked."""
        run, chain = self._run, list[Recorded]()
        name = run.recipe.settings.training.from_version
        while name:
            if name in (run.version, *(earlier.name for earlier in chain)):
                raise ConfigError(f"--from-version: {name} would start from itself.")
            chain.append(earlier := read_version(run.store / check_name(name)))
            if earlier.settings.kind != run.recipe.settings.kind:
                raise ConfigError(f"--from-version: {name} has kind: {earlier.settings.kind}.")
            run.recipe.check_start(earlier, self._inputs)
            name = earlier.settings.training.from_version
        return chain[0] if chain else None

    def train_forked(self, fold: int, side_by_side: int) -> None:
        if not gpus.visible_gpus():
            cores = usable_cores()
            all_granted = 0 if cores == scheduled_cores() else cores
            # Operations give the same bits in any order, so this pool may follow the neighbours.
            shared = all_granted if self._replicas > 1 else max(1, cores // side_by_side)
            runtime.set_threads(1 if self.jobs.demands.one_thread else all_granted, shared)
        self.train(fold, draws_board=False)

    def train(self, fold: int, draws_board: bool) -> None:
        run = self._run
        with sole_writer(run.folder.fold(fold)) if cluster.is_chief() else nullcontext():
            run.refuse_changes()
            if run.folder.is_trained(fold):  # by another command, meanwhile
                remove(run.folder.checkpoints(fold))
                return
            try:
                with gpus.claim_gpu(fold) if self._takes_one_gpu else nullcontext():
                    self._train(fold, draws_board)
            except FileNotFoundError:
                # Where locks fail, another run may finish first and remove the checkpoints.
                if not run.folder.is_trained(fold):
                    raise

    def _train(self, fold: int, draws_board: bool) -> None:
        runtime.start_tensorflow()
        from tfpipe.training import fold as training
        from tfpipe.training.progress import Progress
        from tfpipe.training.strategy import collect, describe, make_strategy, require_gpus

        require_gpus(self._asked_gpus)
        run, strategy = self._run, make_strategy(self._replicas)
        if fold == self._folds[0]:
            logger.info("Training under %s", describe(strategy))
        job, settings = self.jobs.for_fold(fold), run.recipe.settings
        if "model" in settings.training_code():
            training.check_saving(job, settings)
        trained = training.train_fold(
            job,
            self.jobs.training,
            strategy,
            training.Place(fold, run.folder.checkpoints(fold), self._key, run.folder.logs(fold)),
            Progress(self.board, fold, draws_board),
            self._earlier,
        )
        if cluster.is_chief():
            with publishing(run.folder.fold(fold)) as draft, runtime.full_precision():
                training.write_fold(job, trained, draft)
                provenance.write_record(draft, run.recipe, self._inputs, self._code)
            remove(run.folder.checkpoints(fold))
        collect(strategy, 0)  # every worker's task is complete only once the chief has written

    def log_summary(self) -> None:
        if not cluster.is_chief():
            return
        files = {fold: self._run.folder.fold(fold) / "metrics.json" for fold in self._folds}
        rows: list[Json] = [
            {"fold": fold, **dict(figures(json.loads(path.read_text())))}
            for fold, path in files.items()
        ]
        if len(rows) == 1:  # which may have too many figures for one line
            rows = [{"figure": name, "value": value} for name, value in rows[0].items()]
        logger.info("%s", Summary("Trained", rows))


def figures(metrics: Json, prefix: str = "") -> Iterator[tuple[str, float | None]]:
    """The numbers in a fold's `metrics.json`, by their place."""
    for name, value in metrics.items():
        if isinstance(value, dict):
            yield from figures(value, f"{prefix}{name}.")
        elif isinstance(value, int | float | None):
            yield prefix + name, value
