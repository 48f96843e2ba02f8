"""The adapter between a user's Keras `fit` and our checkpoints."""

import inspect
import os
import traceback
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import FrameType

import keras
import tensorflow as tf

from tfpipe.base.errors import ConfigError, check_integer
from tfpipe.training.checkpointer import Checkpointer, Logs
from tfpipe.training.termination import TerminationTrap


class Checkpoint(keras.callbacks.Callback):
    """Saves the whole state of a training every `every` steps and on SIGTERM, and restores it.

    That is the weights, optimizer, random state, running metrics and history, and the state of
    the given `callbacks`. On the CPU, the result is the same as without the interruption.

    Args:
        folder: where the two newest checkpoints are kept.
        every: the steps between checkpoints.
        callbacks: `EarlyStopping`, `ReduceLROnPlateau` and the like, to be saved as well.
        key: any text that describes the run. A checkpoint of another key is never used.

    Example:
        checkpoint = Checkpoint("checkpoints", callbacks=[early_stopping])
        train = MultiDataset(data, shuffle=True, seed=0, start_step=checkpoint.step)
        model.fit(train, epochs=50, steps_per_epoch=train.steps_per_epoch,
                  initial_epoch=checkpoint.epoch, callbacks=[early_stopping, checkpoint])
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every: int = 1000,
        *,
        callbacks: Sequence[keras.callbacks.Callback] = (),
        key: str = "",
    ) -> None:
        super().__init__()
        self._checkpointer = Checkpointer(
            Path(folder), key, check_integer("every", every, 1), callbacks
        )

    @property
    def step(self) -> int:
        """The steps done so far, for the dataset's `start_step`."""
        return self._checkpointer.step

    @property
    def epoch(self) -> int:
        """The epoch in progress, for `initial_epoch`."""
        return self._checkpointer.epoch

    def on_train_begin(self, logs: Logs = None) -> None:
        self._trap = TerminationTrap(partial(_is_within, _running_fit()))
        if self._checkpointer.must_restore:
            self._skip_done_steps()

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if not self._checkpointer.must_restore:
            self._checkpointer.begin_epoch(epoch)
        elif epoch != self.epoch:
            raise ConfigError(
                f"{self._checkpointer.folder} holds a checkpoint in epoch {self.epoch}. Pass "
                "initial_epoch=checkpoint.epoch to fit and start_step=checkpoint.step to the "
                "dataset."
            )

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        new_steps = batch + 1 - self._checkpointer.done_in_epoch
        if new_steps > 0:
            self._checkpointer.advance(self.model, new_steps, self._trap)

    def on_train_end(self, logs: Logs = None) -> None:
        self._trap.release()

    def _skip_done_steps(self) -> None:
        """Skip the calls that were done already, since `fit` cannot start within an epoch."""
        model = self.model
        checkpointer = self._checkpointer
        train = self.model.train_function
        calls_left = -(-checkpointer.done_in_epoch // model.steps_per_execution)

        def skip(iterator: tf.data.Iterator) -> dict[str, tf.Tensor]:
            nonlocal calls_left
            if checkpointer.must_restore:
                _create_variables(model, iterator)
                checkpointer.restore(model)
            calls_left -= 1
            if not calls_left:
                model.train_function = train
            return model.get_metrics_result()

        model.train_function = skip


def _create_variables(model: keras.Model, iterator: tf.data.Iterator) -> None:
    """Build the optimizer and the metrics by tracing a step. Keras does so in the first one."""
    strategy = model.distribute_strategy
    step = tf.function(lambda: strategy.run(model.train_step, (next(iterator),)), autograph=False)
    step.get_concrete_function()


def _running_fit() -> FrameType | None:
    """The frame of the innermost call of `fit` that has led here."""
    callers = (caller for caller, _ in traceback.walk_stack(inspect.currentframe()))
    return next((caller for caller in callers if caller.f_code.co_name == "fit"), None)


def _is_within(fit: FrameType | None, frame: FrameType | None) -> bool:
    """Whether this very call of `fit` is still running.

    Keras tells no callback of an exception, which must not leave SIGTERM ignored.
    """
    return any(caller is fit for caller, _ in traceback.walk_stack(frame))
