"""One fold of an event classifier: its datasets, model and loss."""

import logging
from collections.abc import Mapping
from typing import Any

from tfpipe.errors import DataError
from tfpipe.events import model
from tfpipe.events.analysis import Analysis
from tfpipe.events.normalisation import InputStatistics
from tfpipe.events.processes import as_order_processes
from tfpipe.events.splits import LabelledEvents, select
from tfpipe.losses import CumulatedCrossentropy
from tfpipe.mixture.multidataset import MultiDataset
from tfpipe.order.hashing import derive_key
from tfpipe.order.shares import plan_exact
from tfpipe.pipeline.dataset import StreamDataset
from tfpipe.training.recipe import Job

logger = logging.getLogger(__name__)


class EventJob(Job):
    def __init__(self, analysis: Analysis, fold: int) -> None:
        self._settings, self._fold = analysis.settings, fold
        self._classes = len(analysis.classes)
        self._statistics = InputStatistics(analysis.layout)
        self._train, self._valid = {}, {}
        keys = as_order_processes(self._settings.data, analysis.shares)
        for key, process in zip(keys, analysis.processes, strict=True):
            train, valid = (
                LabelledEvents(
                    select(process, analysis.fold_rule, fold, split),
                    analysis.class_index(process),
                    self._classes,
                    self._settings.data.negative_weights,
                    self._statistics.add if split == "train" else None,
                )
                for split in ("train", "valid")
            )
            if train.weight_sum <= 0:
                raise DataError(
                    f"Process {process.name!r} has {len(train)} training events in fold {fold}, "
                    f"whose weights sum to {train.weight_sum:g}. Merge it into another process, "
                    "loosen its selection, or change data.negative_weights."
                )
            self._train[key] = train
            if valid.weight_sum > 0:
                self._valid[key] = valid
            else:
                logger.warning("Fold %d has no weight of %r to validate on.", fold, process.name)
        if not self._valid:
            raise DataError(
                f"Fold {fold} has no validation events. Raise training.validation_fraction."
            )
        batch_size = self._settings.training.batch_size
        counts = [len(source) for source in self._train.values()]
        # A pass over the smallest process may be a single step, so an epoch counts all events.
        self._steps = self._settings.training.steps_per_epoch or -(-sum(counts) // batch_size)
        engines = "+".join(sorted({source.engine for source in self._train.values()}))
        title = (
            f"Fold {fold}: {self._steps:,} batches of {batch_size:,} per epoch, read with {engines}"
        )
        plan, names = plan_exact(analysis.shares, batch_size), [key.name for key in keys]
        logger.info("%s", plan.summary(title, "process", dict(zip(names, counts)), self._steps))

    def training_data(self, start_step: int) -> StreamDataset:
        seed = derive_key(self._settings.training.seed, "fold", self._fold)
        return self._dataset(self._train, kind="train", seed=seed, start_step=start_step)

    def validation_data(self) -> StreamDataset:
        return self._dataset(self._valid, kind="valid", seed=0)

    def _dataset(self, data: Mapping[Any, Any], **options: Any) -> StreamDataset:
        training = self._settings.training
        # Both datasets are alive at once, so they divide the budget as they divide the events.
        part = training.validation_fraction
        budget = training.memory_budget * (part if options["kind"] == "valid" else 1 - part)
        return MultiDataset(
            data,
            training.batch_size,
            shuffle=True,
            exact_shares=True,
            memory_budget=max(1, int(budget)),
            **options,
        )

    def steps_per_epoch(self, training_data: StreamDataset) -> int:
        return self._steps

    def build_model(self) -> Any:
        return model.build_classifier(self._settings.model, self._statistics, self._classes)

    def objective(self) -> dict[str, Any]:
        return {"loss": CumulatedCrossentropy(from_logits=True, form="per_class")}

    def final_model(self, trained: Any) -> Any:
        return model.with_probabilities(trained)
