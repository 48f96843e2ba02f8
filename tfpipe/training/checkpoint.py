"""The Keras callback that lets a killed training continue with the very next batch."""

import logging
import os
import signal
import threading
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfpipe.errors import ConfigError, check_integer
from tfpipe.training import cluster
from tfpipe.training.checkpoint_files import CheckpointFolder, Snapshot
from tfpipe.training.strategy import collect

logger = logging.getLogger(__name__)

# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember between epochs.
_CALLBACK_STATE = ("wait", "best", "best_epoch", "stopped_epoch", "cooldown_counter")


class Checkpoint(keras.callbacks.Callback):
    """Saves the whole state of a training every `every` steps and on SIGTERM, and restores it.

    That is the weights, optimizer, random state, running metrics and history, and the state of
    the given `callbacks`. On the CPU, the result is the same as without the interruption.

        checkpoint = Checkpoint("checkpoints", callbacks=[early_stopping])
        train = MultiDataset(data, shuffle=True, seed=0, start_step=checkpoint.step)
        model.fit(train, epochs=50, steps_per_epoch=train.steps_per_epoch,
                  initial_epoch=checkpoint.epoch, callbacks=[early_stopping, checkpoint])

    Args:
        folder: where the two newest checkpoints are kept.
        every: the steps between checkpoints.
        callbacks: `EarlyStopping`, `ReduceLROnPlateau` and the like, to be saved as well.
        key: any text that describes the run. A checkpoint of another key is never used.

    Attributes:
        step: the steps done so far, for the dataset's `start_step`.
        epoch: the epoch in progress, for `initial_epoch`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        every: int = 1000,
        *,
        callbacks: Sequence[Any] = (),
        key: str = "",
    ) -> None:
        super().__init__()
        self._every = check_integer("every", every, 1)
        self._callbacks = list(callbacks)
        self._path, self._chief = Path(folder), cluster.is_chief()
        self._folder = CheckpointFolder(self._path, key)
        self._pending = self._folder.load_latest()
        state = self._pending.state if self._pending else {}
        self.step: int = state.get("step", 0)
        self.epoch: int = state.get("epoch", 0)
        self._done_in_epoch: int = state.get("done_in_epoch", 0)
        self._trap: _TerminationTrap | None = None

    def on_train_begin(self, logs: Any = None) -> None:
        self._trap = _TerminationTrap()
        if self._pending:
            self.model.train_function = self._resuming(self.model.train_function, self._pending)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._pending is None:
            self.epoch, self._done_in_epoch = epoch, 0
        elif epoch != self.epoch:
            raise ConfigError(
                f"{self._path} holds a checkpoint in epoch {self.epoch}. Pass initial_epoch="
                "checkpoint.epoch to fit and start_step=checkpoint.step to the dataset."
            )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        new_steps = batch + 1 - self._done_in_epoch
        if new_steps <= 0 or self._trap is None:
            return
        self._done_in_epoch += new_steps
        self.step += new_steps
        # A signal may reach one worker a step before another, but all must stop at the same one.
        stop = any(collect(self.model.distribute_strategy, self._trap.caught))
        if stop or self.step % self._every < new_steps:
            snapshot = self._snapshot()  # on every worker, because reading metrics is collective
            if self._chief:
                self._folder.save(self.step, snapshot)
        if stop:
            collect(self.model.distribute_strategy, 0)  # no worker leaves while the chief writes
            logger.warning("Terminated; saved step %d to %s", self.step, self._path)
            self._trap.caught = True
            self._trap.release()

    def on_train_end(self, logs: Any = None) -> None:
        if self._trap is not None:
            self._trap.release()

    def _resuming(self, train: Callable[[Any], Any], snapshot: Snapshot) -> Callable[[Any], Any]:
        """`fit` cannot start within an epoch, so the calls that were done already do nothing."""
        model, calls_done = self.model, 0
        calls_to_skip = -(-self._done_in_epoch // model.steps_per_execution)

        def skip(iterator: Any) -> Any:
            nonlocal calls_done
            if not calls_done:
                _create_variables(model, iterator)
                self._restore(snapshot)
            calls_done += 1
            if calls_done == calls_to_skip:
                model.train_function = train
            return model.get_metrics_result()

        return skip

    def _variables(self) -> dict[str, list[Any]]:
        model = self.model
        metrics = {id(variable) for variable in model.metrics_variables}
        return {
            "model": [variable for variable in model.variables if id(variable) not in metrics],
            "optimizer": model.optimizer.variables,
            "metrics": model.metrics_variables,
        }

    def _snapshot(self) -> Snapshot:
        arrays = {
            name: [np.asarray(v.numpy()) for v in own] for name, own in self._variables().items()
        }
        remembered = []
        for index, callback in enumerate(self._callbacks):
            values = {name: getattr(callback, name, None) for name in _CALLBACK_STATE}
            remembered.append({k: np.asarray(v).item() for k, v in values.items() if v is not None})
            if getattr(callback, "best_weights", None) is not None:
                arrays[f"best_weights_{index}"] = callback.best_weights
        history = self.model.history.history
        state = {
            "step": self.step,
            "epoch": self.epoch,
            "done_in_epoch": self._done_in_epoch,
            "callbacks": remembered,
            "history": {name: np.asarray(values).tolist() for name, values in history.items()},
            "epochs": list(self.model.history.epoch),
        }
        return Snapshot(state, arrays)

    def _restore(self, snapshot: Snapshot) -> None:
        state, arrays = snapshot
        variables = self._variables()
        shapes = {name: [tuple(v.shape) for v in own] for name, own in variables.items()}
        different = [name for name in shapes if shapes[name] != [a.shape for a in arrays[name]]]
        different += ["callbacks"] * (len(state["callbacks"]) != len(self._callbacks))
        if different:
            raise ConfigError(
                f"The checkpoint in {self._path} was saved with other {different[0]} variables. "
                "Use another folder or key for this run."
            )
        for name, own in variables.items():
            for variable, value in zip(own, arrays[name], strict=True):
                variable.assign(value)
        for index, callback in enumerate(self._callbacks):
            vars(callback).update(state["callbacks"][index])
            if f"best_weights_{index}" in arrays:
                callback.best_weights = arrays[f"best_weights_{index}"]
        self.model.history.history, self.model.history.epoch = state["history"], state["epochs"]
        self._pending = None
        logger.info("Resuming at step %d from %s", self.step, self._path)


def _create_variables(model: Any, iterator: Any) -> None:
    """Keras builds the optimizer and the metrics in the first step. Tracing one does as well."""
    strategy = model.distribute_strategy
    step = tf.function(lambda: strategy.run(model.train_step, (next(iterator),)), autograph=False)
    step.get_concrete_function()


class _TerminationTrap:
    """Holds SIGTERM back until the step in progress is saved."""

    def __init__(self) -> None:
        self.caught = False
        self._previous: Any = None
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(signal.SIGTERM, self._catch) or signal.SIG_DFL

    def _catch(self, number: int, frame: FrameType | None) -> None:
        self.caught = True
        # Keras skips `on_train_end` after an exception, which must not leave SIGTERM ignored.
        if not any(caller.f_code.co_name == "fit" for caller, _ in traceback.walk_stack(frame)):
            self.release()

    def release(self) -> None:
        """Put the former handler back, and hand it a signal that was caught."""
        if self._previous is not None:
            signal.signal(signal.SIGTERM, self._previous)
            self._previous = None
        if self.caught:
            self.caught = False
            signal.raise_signal(signal.SIGTERM)
