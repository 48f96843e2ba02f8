"""Which fold holds an event out, and whether the others use it for training or validation.

The rule needs only `+`, `*` and `mod` on 64-bit integers, so that an exported model can follow it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.order.hashing import derive_key

# NumPy arrays or Keras tensors, of which only `+` and `*` are used.
Integers: TypeAlias = Any

PRIME = 2**31 - 1
# 2**64 over the golden ratio, whose small multiples lie far from zero and from each other.
ID_MULTIPLIER = -7_046_029_254_386_353_131
_MULTIPLIER = 1_583_458_089
_INCREMENT = 1_013_904_223
_ROUNDS = (625_341_585, 1_859_775_393)
_VALIDATION_ROUND = 1_518_500_249


def event_hash(ids: Integers, mod: Callable[[Integers, int], Integers] = np.mod) -> Integers:
    """Hash signed 64-bit ids to [0, PRIME), whichever sign `mod` gives a negative number."""
    state = mod(mod(ids, PRIME) + PRIME, PRIME)
    state = mod(state * _MULTIPLIER + _INCREMENT, PRIME)
    for constant in _ROUNDS:
        state = mod(state * state + constant, PRIME)
    return state


def combined_id(parts: Sequence[Array]) -> Array:
    """One id for several columns, such as run, block and event. The arithmetic wraps around."""
    combined = parts[0]
    for part in parts[1:]:
        combined = combined.astype(np.int64) * np.int64(ID_MULTIPLIER) + part.astype(np.int64)
    return combined


def first_id(file_name: str) -> int:
    """The number that is added to a row's number to give its id, where there is no `event_id`.

    `file_labels` gives the name that it follows from.
    """
    return derive_key("file", file_name) >> 12


@dataclass(frozen=True)
class FoldRule:
    """Assigns events to folds and splits by their ids alone.

    Attributes:
        folds: the number of models.
        stopping_fraction: the part of a fold's other events that it validates on.
        test_fraction: the part that is held out if there is only one fold.
        modulo: whether the fold is the remainder of the id itself, and not of its hash.
    """

    folds: int
    stopping_fraction: float
    test_fraction: float
    modulo: bool = False

    def held_out_by(self, ids: Array) -> Array:
        """The fold whose model never sees each event, or -1 if the single model trains on it."""
        return self._held_out_by(self.routing(ids.astype(np.int64)))

    def scoring_folds(self, ids: Array, is_trained: Array | bool) -> Array:
        """The model that scores each event: one that never saw it, or -1 if there is none."""
        folds = self.held_out_by(ids)
        return np.where(is_trained, folds, np.maximum(folds, 0))

    def routing(self, ids: Integers, mod: Callable[[Integers, int], Integers] = np.mod) -> Integers:
        """The number whose remainder is the fold."""
        return ids if self.modulo else event_hash(ids, mod)

    def members(self, ids: Array, fold: int, split: str, trainable: Array | None = None) -> Array:
        """Which events are in a fold's "train", "valid" or "test" split."""
        return self.split(fold, split)[self.groups(ids, trainable)]

    @property
    def group_count(self) -> int:
        return 2 * (self.folds + 1) + 1

    def groups(self, ids: Array, trainable: Array | None = None) -> Array:
        """Number the events so that those with one number share their split in every fold.

        Those that are not `trainable` get the last number, which is in no split.
        """
        hashes = event_hash(ids.astype(np.int64))
        valid = (hashes * hashes + _VALIDATION_ROUND) % PRIME < self.stopping_fraction * PRIME
        holder = self._held_out_by(ids.astype(np.int64) if self.modulo else hashes)
        groups = (2 * (holder + 1) + valid).astype(np.uint8)
        if trainable is not None:
            groups[~trainable] = self.group_count - 1
        return groups

    def split(self, fold: int, split: str) -> Array:
        """Which groups are in a fold's "train", "valid" or "test" split."""
        holder, valid = np.divmod(np.arange(self.group_count), 2)
        held_out = holder - 1 == fold
        is_wanted = valid == (split == "valid")
        members = held_out if split == "test" else ~held_out & is_wanted
        members[-1] = False
        return members

    def _held_out_by(self, hashes: Array) -> Array:
        if self.folds > 1:
            return hashes % self.folds
        return np.where(hashes < int(self.test_fraction * PRIME), 0, -1)

    def explain_empty(self, fold: int, held_out: Array) -> str:
        """Why a fold has nothing to train on, given the events that each holds out; or nothing."""
        if not self.modulo or held_out.sum() < 2 or held_out[fold] < held_out.sum():
            return ""
        return (
            f" The cause is training.fold_rule: modulo. Each of its event ids leaves the remainder "
            f"{fold} when divided by {self.folds}, so fold {fold} holds all of them out. Use "
            "fold_rule: hash, or another number of folds."
        )

    def unused_folds(self, held_out: Array) -> list[str]:
        """A warning if the ids leave a fold without any event to score."""
        if not self.modulo or held_out.all():
            return []
        return [
            f"no event id leaves the remainder {held_out.argmin()} when divided by {self.folds}, "
            "so under training.fold_rule: modulo that fold scores no event."
        ]

    def describe(self) -> Json:
        """The rule as steps that any language can follow."""
        if self.modulo:
            steps = [f"fold = event_id % {self.folds}"]
        else:
            steps = [
                f"h = ((event_id % {PRIME}) + {PRIME}) % {PRIME}",
                f"h = (h * {_MULTIPLIER} + {_INCREMENT}) % {PRIME}",
                *(f"h = (h * h + {constant}) % {PRIME}" for constant in _ROUNDS),
                f"fold = h % {self.folds}",
            ]
        held_out = "True" if self.folds > 1 else f"h < {int(self.test_fraction * PRIME)}"
        return {"folds": self.folds, "integers": "int64", "steps": steps, "held_out": held_out}
