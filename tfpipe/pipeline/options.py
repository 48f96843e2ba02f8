"""The words that every dataset shares: checked, applied and described in one place."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tfpipe.base.errors import ConfigError, check_choice, check_integer
from tfpipe.order.hashing import derive_key, resolve_seed
from tfpipe.order.schedule import Schedule, check_shard
from tfpipe.sources.base import DEFAULT_MEMORY_BUDGET

Documented = TypeVar("Documented", bound=Callable[..., object])

_MEANINGS = {
    "kind": '`"train"` is endless, with each row once per pass. `"valid"` is one pass in the '
    "stored order, with nothing random.",
    "seed": "fixes the stream. `None` draws one and exposes it as `.seed`.",
    "start_step": "the step at which the stream starts, at no cost that grows with it.",
    "shard": "`(index, count)`, this worker's slice of every batch.",
    "memory_budget": "bytes for decoded chunks. Data that exceed it are shuffled in windows.",
    "on_error": '`"raise"`, or `"skip"` to leave out each batch that touches a damaged chunk, with '
    "a warning.",
}


@dataclass(frozen=True)
class StreamOptions:
    """The arguments that every dataset shares.

    `interleave=None` leaves the layout of a mixture to whoever distributes the dataset.
    """

    kind: str
    seed: int
    start_step: int = 0
    shard: tuple[int, int] = (0, 1)
    memory_budget: int = DEFAULT_MEMORY_BUDGET
    on_error: str = "raise"
    interleave: bool | None = None

    @classmethod
    def checked(
        cls,
        kind: str,
        seed: int | None,
        start_step: int,
        shard: tuple[int, int],
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
        on_error: str = "raise",
    ) -> StreamOptions:
        """Check a user's arguments, and draw a seed if there is none."""
        return cls(
            check_choice("kind", kind, ("train", "valid")),
            resolve_seed(seed),
            check_integer("start_step", start_step, 0),
            check_shard(shard),
            check_integer("memory_budget", memory_budget, 1),
            check_choice("on_error", on_error, ("raise", "skip")),
        )

    def __post_init__(self) -> None:
        if self.on_error == "skip" and self.shard[1] > 1:
            raise ConfigError("on_error='skip' cannot be sharded: workers would fall out of step.")

    @property
    def training(self) -> bool:
        return self.kind == "train"

    def key(self, *use: int | str) -> int | None:
        """The key of one random choice, or `None` in validation, where nothing is random."""
        return derive_key(self.seed, *use) if self.training else None

    def schedule(self, rows: int, batch_size: int) -> Schedule:
        one_pass = None if self.training else rows
        return Schedule.checked(batch_size, one_pass, self.start_step, self.shard, self.interleave)


def describe_shared_words(target: Documented) -> Documented:
    """Fill `{shared words}` in a docstring with the shared arguments that it still lacks."""
    text = target.__doc__ or ""
    names = [name for name in _MEANINGS if name in inspect.signature(target).parameters]

    def described(placeholder: re.Match[str]) -> str:
        indent = placeholder[1]
        wrapper = textwrap.TextWrapper(100, indent, indent + "    ")
        missing = (name for name in names if f"\n{indent}{name}:" not in text)
        return "\n".join(wrapper.fill(f"{name}: {_MEANINGS[name]}") for name in missing)

    target.__doc__ = re.sub(r"( *)\{shared words\}", described, text)
    return target
