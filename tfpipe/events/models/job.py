"""One fold of an event classifier: its datasets, model and loss."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array, Columns
from tfpipe.base.errors import DataError
from tfpipe.base.json_types import Json
from tfpipe.base.summary import Summary
from tfpipe.events.models import classifier
from tfpipe.events.models.encoding import Encoding
from tfpipe.events.models.interface import write_interface
from tfpipe.events.models.splits import SplitEvents
from tfpipe.events.models.survey import Survey
from tfpipe.events.models.validation import MemberCrossentropy, Trainee, WeightedAuc
from tfpipe.mixture.multidataset import MultiDataset
from tfpipe.order.hashing import derive_key
from tfpipe.order.shares import plan_exact
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.recipes.job import Job
from tfpipe.recipes.settings import TrainingSettings

logger = logging.getLogger(__name__)


def batch_summary(survey: Survey, training: TrainingSettings) -> Summary:
    groups, shares = survey.analysis.fold_rule.split(0, "train"), survey.analysis.shares
    counts = {process.name: max(1, process.count(groups)) for process in survey.processes}
    steps = training.steps_per_epoch or -(-sum(counts.values()) // training.batch_size)
    title = (
        f"Up to {training.epochs} epochs of {steps:,} batches of {training.batch_size:,}; in fold 0"
    )
    plan = plan_exact([shares[name] for name in counts], training.batch_size)
    return plan.summary(title, "process", counts, steps)


class EventJob(Job):
    def __init__(self, survey: Survey, training: TrainingSettings, fold: int) -> None:
        self._analysis = analysis = survey.analysis
        self._training, self._fold = training, fold
        self.suits_xla = "model" not in analysis.settings.training_code()
        self._classes, self._train, self._valid = len(analysis.classes), {}, {}
        train, valid = (analysis.fold_rule.split(fold, name) for name in ("train", "valid"))
        filled = {p.class_index for p in survey.processes if p.weight_sum(train) > 0}
        for process in survey.processes:
            targets, weight_sum = self._targets(process.class_index), process.weight_sum(train)
            if weight_sum <= 0 and (process.count(train) or process.class_index not in filled):
                rule = analysis.fold_rule
                advice = rule.explain_empty(fold, process.held_out(rule)) or (
                    " Merge it into another process, loosen its selection, or change "
                    "data.negative_weights."
                )
                raise DataError(
                    f"Process {process.name!r} has {process.count(train)} training events in fold "
                    f"{fold}, whose weights sum to {weight_sum:g}.{advice}"
                )
            if weight_sum <= 0:
                logger.warning("Fold %d has no event of %r to train on.", fold, process.name)
                continue
            self._train[process.name] = SplitEvents(process, train, targets)
            if process.weight_sum(valid) > 0:
                self._valid[process.name] = SplitEvents(process, valid, targets)
            else:
                logger.warning("Fold %d has no weight of %r to validate on.", fold, process.name)
        if not self._valid:
            raise DataError(
                f"Fold {fold} has no validation events. Raise training.validation_fraction."
            )
        self._shares = analysis.shares_of([p for p in analysis.trained if p.name in self._train])
        self._encoding = Encoding(survey.statistics(fold), lambda: survey.sample(fold))

    def _targets(self, class_index: int) -> Array:
        one_hot = np.eye(self._classes, dtype=np.float32)[class_index]
        flipped = self._analysis.settings.data.negative_weights == "handle"
        return np.stack([one_hot, 1 - one_hot if flipped else one_hot])

    def training_data(self, start_step: int) -> StreamDataset:
        seed = derive_key(self._training.seed, "fold", self._fold)
        return self._dataset(self._train, kind="train", seed=seed, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset(self._valid, kind="valid", seed=0)

    def _dataset(self, data: Mapping[str, SplitEvents], **options: Any) -> StreamDataset:
        # Both datasets are alive at once, so they divide the budget as they divide the events.
        part = self._analysis.fold_rule.validation_fraction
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
        if (draw := self._analysis.parameter_draw()) is None:
            return dataset
        key = derive_key(options["seed"], "parameters")

        def draw_parameters(table: Columns, positions: Array) -> None:
            draw.fill(np.asarray(table["features"]), key, positions)

        return dataset.restreamed(dataset.stream_options, draw_parameters)

    def steps_per_epoch(self, training_data: StreamDataset) -> int:
        # A pass over the smallest process may be a single step, so an epoch counts all events.
        return -(-sum(map(len, self._train.values())) // self._training.batch_size)

    def build_model(self) -> keras.Model:
        return classifier.build(self._analysis.settings.model, self._encoding, self._classes)

    def build_training_model(self) -> keras.Model:
        settings, on_cpu = self._analysis.settings.model, not tf.config.list_logical_devices("GPU")
        is_plain = self._training.jit_compile or self._training.mixed_precision or not on_cpu
        rows = None if is_plain else self._training.batch_size
        model = classifier.build(settings, self._encoding, self._classes, rows)
        self.validation_metric = WeightedAuc(self._classes)
        return Trainee(model.input, model.output, self.validation_metric.update_state)

    def loss(self) -> keras.Loss:
        return MemberCrossentropy()

    def final_model(self, trained: keras.Model) -> keras.Model:
        return classifier.with_probabilities(trained)

    def finish(self, trained: keras.Model, folder: Path) -> Json:
        write_interface(folder, self._analysis)
        return {}
