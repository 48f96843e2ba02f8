"""One display for the progress of all folds, whichever process trains them."""

import logging
import multiprocessing
import time
from collections.abc import Sequence

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

logger = logging.getLogger(__name__)

_SECONDS_PER_LINE = 30
_SECONDS_PER_FRAME = 0.2


class Board:
    """Shows the progress of all folds: as a bar on a terminal, else as a line now and then.

    Make it before the folds fork, which then write to memory that they share with it.
    """

    def __init__(self, folds: Sequence[int], shown: bool) -> None:
        self._folds = list(folds)
        self._shown = shown
        # For each fold: the fraction done, and its latest validation loss and AUC.
        self._state = np.frombuffer(multiprocessing.RawArray("d", 3 * len(folds))).reshape(-1, 3)
        self._state[:, 1:] = np.nan
        console = Console(stderr=True)
        self._is_live = console.is_terminal
        self._drawn = time.monotonic()
        columns = (BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}")
        # A thread that refreshes it could hold a lock while a fold is forked.
        self._bar = Progress(
            *columns,
            console=console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("", total=1)

    @property
    def wants_epoch_lines(self) -> bool:
        """Whether to log each epoch instead, as suits a batch job, which trains one fold."""
        return len(self._folds) == 1 and not self._is_live

    def advance(self, fold: int, fraction: float) -> None:
        self._state[self._folds.index(fold), 0] = fraction

    def validated(self, fold: int, logs: dict[str, float]) -> None:
        self._state[self._folds.index(fold), 1:] = logs["val_loss"], logs.get("val_auc", np.nan)

    def draw(self) -> None:
        pause = _SECONDS_PER_FRAME if self._is_live else _SECONDS_PER_LINE
        if not self._shown or self.wants_epoch_lines or time.monotonic() < self._drawn + pause:
            return
        self._drawn = time.monotonic()
        done, *latest = self._state.T.copy()
        text = f"{(done == 1).sum()} of {len(done)} folds done"
        for name, values in zip(("val_loss", "val_auc"), latest, strict=True):
            if np.isfinite(values).any():
                text += f"  {name} {np.nanmean(values):.4f}"
        if not self._is_live:
            logger.info("%3.0f%%  %s", 100 * done.mean(), text)
        elif done.any():  # the folds log their first lines before
            self._bar.start()
            self._bar.update(self._task, completed=done.mean(), description=text, refresh=True)

    def close(self) -> None:
        """Take the bar down and give the cursor back."""
        if self._bar.live.is_started:
            self._bar.stop()
