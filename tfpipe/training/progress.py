"""A line per epoch in the log, and a live bar on a terminal."""

import logging
import time

import keras
from rich.console import Console
from rich.progress import Progress

from tfpipe.training.checkpointer import Logs

logger = logging.getLogger(__name__)


class ProgressDisplay(keras.callbacks.Callback):
    def __init__(self, title: str, bar: bool) -> None:
        super().__init__()
        self._title = title
        console = Console(stderr=True)
        self._bar = Progress(
            console=console, transient=True, disable=not (bar and console.is_terminal)
        )
        self._task = self._bar.add_task(title)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        self._started = time.monotonic()
        self._label = f"{self._title} epoch {epoch + 1}/{self.params['epochs']}"
        self._bar.reset(self._task, total=self.params["steps"], description=self._label)
        self._bar.start()

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        text = f"{self._label}  loss {logs['loss']:.4f}"
        self._bar.update(self._task, completed=batch + 1, description=text)

    def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
        self.close()
        figures = "  ".join(f"{name} {value:.4g}" for name, value in sorted(logs.items()))
        logger.info("%s  %s  (%.1f s)", self._label, figures, time.monotonic() - self._started)

    def close(self) -> None:
        """Take the bar down and give the cursor back."""
        if not self._bar.disable:
            self._bar.stop()
