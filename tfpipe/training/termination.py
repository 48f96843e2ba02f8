"""Holding SIGTERM back until the step in progress is saved."""

import signal
import threading
from collections.abc import Callable
from types import FrameType


class TerminationTrap:
    """Catches SIGTERM from its creation until `release`, and notes that in `caught`.

    `is_attended` says whether anyone will still look. If not, the signal takes its course at once.
    """

    def __init__(self, is_attended: Callable[[FrameType | None], bool] = lambda _: True) -> None:
        self.caught = False
        self._is_attended = is_attended
        self._previous: Callable[[int, FrameType | None], object] | int | None = None
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(signal.SIGTERM, self._catch) or signal.SIG_DFL

    def __enter__(self) -> "TerminationTrap":
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _catch(self, number: int, frame: FrameType | None) -> None:
        self.caught = True
        if not self._is_attended(frame):
            self.release()

    def release(self) -> None:
        """Put the former handler back, and hand it a signal that was caught."""
        if self._previous is not None:
            signal.signal(signal.SIGTERM, self._previous)
            self._previous = None
        if self.caught:
            self.caught = False
            signal.raise_signal(signal.SIGTERM)
