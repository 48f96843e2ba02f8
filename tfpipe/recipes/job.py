"""What training needs from a kind of data. Importing this does not import TensorFlow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfpipe.recipes.settings import TrainingSettings

if TYPE_CHECKING:
    import keras

    from tfpipe.pipeline.dataset import Batch, StreamDataset


class Job(ABC):
    """One fold's datasets and model.

    `suits_xla` says that the step is small and of fixed shapes, so that a GPU gains from compiling
    it.
    """

    suits_xla = False

    @abstractmethod
    def training_data(self, start_step: int) -> StreamDataset: ...

    @abstractmethod
    def validation_data(self) -> StreamDataset: ...

    @abstractmethod
    def build_model(self) -> keras.Model:
        """Return a new, built model."""

    def build_training_model(self) -> keras.Model:
        """Return `build_model`, or a faster one with the same weights that is never saved."""
        return self.build_model()

    @abstractmethod
    def loss(self) -> keras.Loss | None:
        """Return the loss, or `None` for a model that adds one itself."""

    def loss_shape(self, model: keras.Model) -> tuple[int | None, ...]:
        """Return the shape of the training model's outputs, as a user's loss gets them."""
        return tuple(model.output_shape)

    def keras_batch(self, batch: Batch) -> Batch:
        """Return a batch as the model's `train_step` takes it."""
        return batch

    def steps_per_epoch(self, training_data: StreamDataset) -> int:
        return training_data.steps_per_epoch

    def callbacks(self) -> list[keras.callbacks.Callback]:
        """Return new callbacks of the kind's own. A checkpoint keeps none of their state."""
        return []

    def validated(self, logs: dict[str, float]) -> dict[str, float]:
        """Return the figures of a finished validation, with any that need all of its batches."""
        return logs

    def final_model(self, trained: keras.Model) -> keras.Model:
        """Return the model to save."""
        return trained

    def write_beside_model(self, trained: keras.Model, folder: Path) -> None:
        """Write what else a prediction needs into the fold's folder. It scores nothing."""
        return None


class Demands(NamedTuple):
    """What one fold needs, which decides how many train side by side.

    `one_thread` says that a step is too small to gain from more. It must follow from the config and
    the data alone: the number of threads decides the last bits of a sum.
    """

    data_bytes: int
    model_bytes: int = 2**31
    one_thread: bool = False


class Jobs(NamedTuple):
    """The job of every fold, once the work that all of them share is done.

    Attributes:
        for_fold: sets up the job of a fold. Only this may start TensorFlow.
        demands: what one fold needs of the machine.
        training: the settings, with what follows from the data filled in.
        notes: what to log.
    """

    for_fold: Callable[[int], Job]
    demands: Demands
    training: TrainingSettings
    notes: Sequence[object] = ()
