"""One fold of an event classifier: its datasets, model and loss."""

import logging
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.arrays import Array
from tfpipe.base.errors import DataError
from tfpipe.events.models import classifier
from tfpipe.events.preparing.splits import SplitEvents
from tfpipe.events.preparing.survey import Survey
from tfpipe.losses import CumulatedCrossentropy
from tfpipe.mixture.multidataset import MultiDataset
from tfpipe.order.hashing import derive_key
from tfpipe.order.shares import plan_exact
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.recipes.job import Job

logger = logging.getLogger(__name__)


class EventJob(Job):
    def __init__(self, survey: Survey, fold: int) -> None:
        analysis = survey.analysis
        self._settings, self._fold = analysis.settings, fold
        self._classes, self._statistics = len(analysis.classes), survey.statistics(fold)
        self._train, self._valid = {}, {}
        names = [process.name for process in analysis.processes]
        self._shares = dict(zip(names, analysis.shares, strict=True))
        training, validation = (analysis.fold_rule.split(fold, name) for name in ("train", "valid"))
        for process in survey.processes:
            targets = self._targets(process.class_index)
            train = self._train[process.name] = SplitEvents(process, training, targets)
            if (weight_sum := process.weight_sum(training)) <= 0:
                raise DataError(
                    f"Process {process.name!r} has {len(train)} training events in fold {fold}, "
                    f"whose weights sum to {weight_sum:g}. Merge it into another process, "
                    "loosen its selection, or change data.negative_weights."
                )
            if process.weight_sum(validation) > 0:
                self._valid[process.name] = SplitEvents(process, validation, targets)
            else:
                logger.warning("Fold %d has no weight of %r to validate on.", fold, process.name)
        if not self._valid:
            raise DataError(
                f"Fold {fold} has no validation events. Raise training.validation_fraction."
            )
        batch_size = self._settings.training.batch_size
        counts = {name: len(source) for name, source in self._train.items()}
        # A pass over the smallest process may be a single step, so an epoch counts all events.
        all_events = -(-sum(counts.values()) // batch_size)
        self._steps = self._settings.training.steps_per_epoch or all_events
        title = f"Fold {fold}: {self._steps:,} batches of {batch_size:,} per epoch"
        plan = plan_exact(analysis.shares, batch_size)
        logger.info("%s", plan.summary(title, "process", counts, self._steps))

    def _targets(self, class_index: int) -> Array:
        one_hot = np.eye(self._classes, dtype=np.float32)[class_index]
        flipped = self._settings.data.negative_weights == "handle"
        return np.stack([one_hot, 1 - one_hot if flipped else one_hot])

    def training_data(self, start_step: int) -> StreamDataset:
        seed = derive_key(self._settings.training.seed, "fold", self._fold)
        return self._dataset(self._train, kind="train", seed=seed, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset(self._valid, kind="valid", seed=0)

    def _dataset(self, data: Mapping[str, SplitEvents], **options: Any) -> StreamDataset:
        training = self._settings.training
        # Both datasets are alive at once, so they divide the budget as they divide the events.
        part = training.validation_fraction
        budget = training.memory_budget * (part if options["kind"] == "valid" else 1 - part)
        return MultiDataset(
            data,
            training.batch_size,
            weights={name: self._shares[name] for name in data},
            shuffle=True,
            exact_shares=True,
            memory_budget=max(1, int(budget)),
            **options,
        )

    def steps_per_epoch(self, training_data: StreamDataset) -> int:
        return self._steps

    def build_model(self) -> keras.Model:
        return classifier.build_classifier(
            self._settings.model, self._statistics, self._classes, False
        )

    def build_training_model(self) -> keras.Model:
        on_cpu = not tf.config.list_logical_devices("GPU")
        return classifier.build_classifier(
            self._settings.model, self._statistics, self._classes, on_cpu
        )

    def loss(self) -> keras.Loss:
        return CumulatedCrossentropy(from_logits=True, form="per_class")

    def final_model(self, trained: keras.Model) -> keras.Model:
        return classifier.with_probabilities(trained)
