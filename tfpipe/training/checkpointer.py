"""Saving and restoring the whole state of a training, for our loop and for Keras's alike."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfpipe.base.errors import ConfigError
from tfpipe.training.checkpoint_files import CheckpointFolder, Snapshot
from tfpipe.training.strategy import collect, writes_outputs
from tfpipe.training.termination import TerminationTrap

logger = logging.getLogger(__name__)

Logs: TypeAlias = dict[str, float] | None

# What EarlyStopping, ReduceLROnPlateau and ModelCheckpoint remember between epochs.
_CALLBACK_STATE = ("wait", "best", "best_epoch", "stopped_epoch", "cooldown_counter")


class Checkpointer:
    """Counts the steps of a training, starting from the newest checkpoint of `key`."""

    def __init__(
        self, folder: Path, key: str, every: int, callbacks: Sequence[keras.callbacks.Callback]
    ) -> None:
        self.folder = folder
        self.every = every
        self._callbacks = list(callbacks)
        self._files = CheckpointFolder(folder, key)
        self._pending = self._files.load_latest()
        self.averages: list[tf.Variable] = []
        state = self._pending.state if self._pending else {}
        self.step: int = state.get("step", 0)
        self.epoch: int = state.get("epoch", 0)
        self.done_in_epoch: int = state.get("done_in_epoch", 0)

    @property
    def must_restore(self) -> bool:
        return self._pending is not None

    def begin_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.done_in_epoch = 0

    def advance(self, model: keras.Model, steps: int, trap: TerminationTrap) -> None:
        """Count steps, and save if it is time. After a SIGTERM, save and let it take its course."""
        self.done_in_epoch += steps
        self.step += steps
        # A signal may reach one worker a step before another, but all must stop at the same one.
        stop = any(collect(model.distribute_strategy, trap.caught))
        is_due = self.step % self.every < steps
        if stop or is_due:
            snapshot = self._snapshot(model)  # on every worker: reading metrics is collective
            if writes_outputs(model.distribute_strategy):
                self._files.save(self.step, snapshot)
        if stop:
            collect(model.distribute_strategy, 0)  # no worker leaves while the chief writes
            logger.warning("Terminated; saved step %d to %s", self.step, self.folder)
            trap.caught = True
            trap.release()

    def restore(self, model: keras.Model) -> None:
        """Put the checkpoint's state into the model and the callbacks.

        The variables of the optimizer and the metrics must exist; tracing a step makes them.
        """
        assert self._pending is not None
        state, arrays = self._pending
        variables = self._variables(model)
        self._require_same_variables(variables, self._pending)
        for name, group in variables.items():
            for variable, value in zip(group, arrays[name], strict=True):
                variable.assign(value)
        for index, callback in enumerate(self._callbacks):
            vars(callback).update(state["callbacks"][index])
            if f"best_weights_{index}" in arrays:
                callback.best_weights = arrays[f"best_weights_{index}"]
        model.history.history = state["history"]
        model.history.epoch = state["epochs"]
        self._pending = None
        logger.info("Resuming at step %d from %s", self.step, self.folder)

    def _require_same_variables(
        self, variables: dict[str, list[keras.Variable]], saved: Snapshot
    ) -> None:
        different = []
        for name, group in variables.items():
            shapes = [tuple(variable.shape) for variable in group]
            if shapes != [array.shape for array in saved.arrays[name]]:
                different.append(name)
        if len(saved.state["callbacks"]) != len(self._callbacks):
            different.append("callbacks")
        if different:
            raise ConfigError(
                f"The checkpoint in {self.folder} was saved with other {different[0]} variables. "
                "Use another folder or key for this run."
            )

    def _snapshot(self, model: keras.Model) -> Snapshot:
        """Collect the variables, the state of the callbacks, the history and the counts."""
        arrays = {
            name: [np.asarray(variable.numpy()) for variable in group]
            for name, group in self._variables(model).items()
        }
        remembered = []
        for index, callback in enumerate(self._callbacks):
            remembered.append(_state_of(callback))
            if getattr(callback, "best_weights", None) is not None:
                arrays[f"best_weights_{index}"] = callback.best_weights
        history = model.history.history
        state = {
            "step": self.step,
            "epoch": self.epoch,
            "done_in_epoch": self.done_in_epoch,
            "callbacks": remembered,
            "history": {name: np.asarray(values).tolist() for name, values in history.items()},
            "epochs": list(model.history.epoch),
        }
        return Snapshot(state, arrays)

    def _variables(self, model: keras.Model) -> dict[str, list[keras.Variable]]:
        metrics = {id(variable) for variable in model.metrics_variables}
        groups = {
            "model": [variable for variable in model.variables if id(variable) not in metrics],
            "optimizer": model.optimizer.variables,
            "metrics": model.metrics_variables,
        }
        if self.averages:
            groups["average"] = self.averages
        return groups


def _state_of(callback: keras.callbacks.Callback) -> dict[str, float]:
    """What a callback remembers between epochs, as plain numbers."""
    values = {name: getattr(callback, name, None) for name in _CALLBACK_STATE}
    return {name: np.asarray(value).item() for name, value in values.items() if value is not None}
