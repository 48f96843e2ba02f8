"""Saying how far a loop has come, if it turns out to be a long one."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 5.0

Item = TypeVar("Item")


def with_progress(items: Collection[Item], what: str) -> Iterator[Item]:
    """Yield the items, and log a line such as "12 of 50 impacts" every few seconds."""
    spoke_at = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - spoke_at > _QUIET_SECONDS:
            logger.info("%d of %d %s", done, len(items), what)
            spoke_at = time.monotonic()
        yield item
