"""One fold of a model of events: its datasets, model and loss."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.base.summary import Summary
from tfpipe.events.models import network
from tfpipe.events.models.ensemble import Use
from tfpipe.events.models.head import Head
from tfpipe.events.models.interface import write_interface
from tfpipe.events.models.splits import SplitEvents
from tfpipe.events.models.stopping import StopWhenFlat
from tfpipe.events.models.survey import ProcessSurvey, Survey
from tfpipe.events.models.trainee import Trainee
from tfpipe.events.settings.model import EventTrainingSettings
from tfpipe.mixture.multidataset import MultiDataset
from tfpipe.order.hashing import derive_key
from tfpipe.order.shares import plan_exact
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.settings import TrainingSettings

logger = logging.getLogger(__name__)


def batch_summary(survey: Survey, training: TrainingSettings) -> Summary:
    """A table of how each process fills the batches of fold 0."""
    groups = survey.analysis.fold_rule.split(0, "train")
    shares = survey.analysis.shares
    counts = {process.name: max(1, process.count(groups)) for process in survey.processes}
    steps = training.steps_per_epoch or -(-sum(counts.values()) // training.batch_size)
    title = (
        f"Up to {training.epochs} epochs of {steps:,} batches of {training.batch_size:,}; in fold 0"
    )
    plan = plan_exact([shares[name] for name in counts], training.batch_size)
    return plan.summary(title, "process", counts, steps)


class EventJob(Job):
    """The training of one fold: its datasets, its model and its loss.

    A `head` takes the place of the objective's own.
    """

    def __init__(
        self, survey: Survey, training: TrainingSettings, fold: int, head: Head | None = None
    ) -> None:
        analysis = survey.analysis
        self._analysis = analysis
        self._training = training
        self._fold = fold
        self.suits_xla = "model" not in analysis.settings.training_code()
        train = analysis.fold_rule.split(fold, "train")
        valid = analysis.fold_rule.split(fold, "valid")
        self._head: Head = head or analysis.objective.module("head").HEAD(survey, fold)
        trained = self._trained_processes(survey, train)
        validated = self._validated_processes(trained, valid)
        self._shares = analysis.objective.shares([each.prepared for each in trained])
        self._train = self._split(trained, train)
        self._valid = self._split(validated, valid)
        sample = partial(survey.sample, fold)
        self._encoding = self._head.encoding_type(survey.statistics(fold), sample)
        self._monitors: list[keras.Metric] = []

    def _trained_processes(self, survey: Survey, groups: Array) -> list[ProcessSurvey]:
        """The processes with training events. Raises if leaving one out would empty its class."""
        usable = [each for each in survey.processes if self._head.can_weigh(each, groups)]
        filled = {process.class_index for process in usable}
        unusable = [each for each in survey.processes if each not in usable]
        for process in unusable:
            if process.count(groups) or process.class_index not in filled:
                rule = self._analysis.fold_rule
                advice = rule.explain_empty(self._fold, process.held_out(rule)) or (
                    " Merge it into another process, loosen its selection, or change "
                    "data.negative_weights."
                )
                raise DataError(
                    f"Process {process.name!r} has {process.count(groups)} training events in fold "
                    f"{self._fold}, whose weights sum to {process.weight_sum(groups):g}.{advice}"
                )
            logger.warning("Fold %d has no event of %r to train on.", self._fold, process.name)
        return usable

    def _validated_processes(
        self, trained: Sequence[ProcessSurvey], groups: Array
    ) -> list[ProcessSurvey]:
        usable = [each for each in trained if self._head.can_weigh(each, groups)]
        for process in trained:
            if process not in usable:
                logger.warning(
                    "Fold %d has no weight of %r to validate on.", self._fold, process.name
                )
        if not usable:
            raise DataError(
                f"Fold {self._fold} has no validation events. Raise training.stopping_fraction."
            )
        return usable

    def _split(self, processes: Sequence[ProcessSurvey], groups: Array) -> dict[str, SplitEvents]:
        factors = self._head.weight_factors(processes, groups, self._shares)
        return {
            each.name: SplitEvents(each, groups, self._head, factors[each.name])
            for each in processes
        }

    def training_data(self, start_step: int) -> StreamDataset:
        seed = derive_key(self._training.seed, "fold", self._fold)
        return self._dataset(self._train, kind="train", seed=seed, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset(self._valid, kind="valid", seed=0)

    def _dataset(self, data: Mapping[str, SplitEvents], **options: Any) -> StreamDataset:
        """Mix the processes in their shares, and give the backgrounds their parameters."""
        # Both datasets are alive at once, so they divide the budget as they divide the events.
        part = self._analysis.fold_rule.stopping_fraction
        budget = self._training.memory_budget * (part if options["kind"] == "valid" else 1 - part)
        dataset = MultiDataset(
            data,
            self._training.batch_size,
            weights={name: self._shares[name] for name in data},
            shuffle=True,
            exact_shares=True,
            memory_budget=max(1, int(budget)),
            **options,
        )
        draw = self._analysis.parameter_draw()
        if draw is None:
            return dataset
        key = derive_key(options["seed"], "parameters")

        def draw_parameters(table: Columns, positions: Array) -> None:
            draw.fill(np.asarray(table["features"]), key, positions)

        return dataset.restreamed(dataset.stream_options, draw_parameters)

    def steps_per_epoch(self, training_data: StreamDataset) -> int:
        # A pass over the smallest process may be a single step, so an epoch counts all events.
        events = sum(map(len, self._train.values()))
        return -(-events // self._training.batch_size)

    def _network(self, use: Use) -> keras.Model:
        analysis = self._analysis
        return network.build(analysis.settings.model, self._encoding, analysis.objective.width, use)

    def build_model(self) -> keras.Model:
        return self._network(Use())

    def build_training_model(self) -> keras.Model:
        training = self._training
        has_gpu = bool(tf.config.list_logical_devices("GPU"))
        is_plain = training.jit_compile or training.mixed_precision or has_gpu
        use = Use(trains=True, cpu_batch_size=None if is_plain else training.batch_size)
        model = self._head.initialised(self._network(use))
        self._monitors = self._head.monitors()
        return Trainee(model, self._head, self._monitors, training.loss is not None)

    def loss(self) -> keras.Loss:
        return self._head.loss()

    def loss_shape(self, model: keras.Model) -> tuple[int | None, ...]:
        return None, self._analysis.objective.width

    def callbacks(self) -> list[keras.callbacks.Callback]:
        training = self._training
        assert isinstance(training, EventTrainingSettings)
        if not training.least_progress:
            return []
        constant_loss = self._head.constant_loss({name: self._shares[name] for name in self._valid})
        return [StopWhenFlat(training.least_progress, constant_loss)]

    def validated(self, logs: dict[str, float]) -> dict[str, float]:
        seen = {monitor.name: float(monitor.result()) for monitor in self._monitors}
        for monitor in self._monitors:
            monitor.reset_state()
        return logs | seen | {"loss": logs["loss"] + seen.get("penalty", 0.0)}

    def final_model(self, trained: keras.Model) -> keras.Model:
        return self._head.final_model(trained)

    def write_beside_model(self, trained: keras.Model, folder: Path) -> None:
        write_interface(folder, self._analysis)
