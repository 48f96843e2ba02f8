"""Telling the board how far a fold has come."""

import logging
import time

import keras

from tfpipe.training.board import Board
from tfpipe.training.checkpointer import Logs

logger = logging.getLogger(__name__)


class Progress(keras.callbacks.Callback):
    """Reports a fold's progress to the board, and logs its epochs where the board wants that.

    With `draws` it also draws the board, because no other process does.
    """

    def __init__(self, board: Board, fold: int, draws: bool) -> None:
        super().__init__()
        self._board = board
        self._fold = fold
        self._draws = draws

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._started = time.monotonic()
        self._epoch = epoch

    def on_train_batch_end(self, batch: int, logs: Logs = None) -> None:
        epochs = self._epoch + batch / self.params["steps"]
        self._board.advance(self._fold, epochs / self.params["epochs"])
        if self._draws:
            self._board.draw()

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self._board.validated(self._fold, logs)
        if self._board.wants_epoch_lines:
            label = f"fold {self._fold} epoch {epoch + 1}/{self.params['epochs']}"
            figures = "  ".join(f"{name} {value:.4g}" for name, value in sorted(logs.items()))
            ending = "; stopping early" if self.model.stop_training else ""
            seconds = time.monotonic() - self._started
            logger.info("%s  %s  (%.1f s)%s", label, figures, seconds, ending)

    def on_train_end(self, logs: Logs = None) -> None:
        self._board.advance(self._fold, 1)
