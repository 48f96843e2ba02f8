"""The split of any kind's rows into those that train, those that stop the training, and a test."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.order.hashing import derive_key, random_uniform


class Role(IntEnum):
    """What a row is used for. The stopping rows choose the epoch; only the test rows are scored.

    Example:
        training_rows = settings.split.of_ids(ids) == Role.TRAINING
    """

    TRAINING = 0
    STOPPING = 1
    TEST = 2


@dataclass(frozen=True)
class Split:
    """The sizes of the three roles. No seed takes part, so every version has the same test rows.

    Attributes:
        test: the fraction of all rows that is held out. It is 0 where files of their own are.
        stopping: the fraction of the other rows that chooses the epoch. At 0, the test rows do.
    """

    test: float
    stopping: float

    def roles(self, test_draws: Array, stopping_draws: Array) -> Array:
        """The role of each row, given two numbers for it that are uniform between 0 and 1."""
        untested = np.where(stopping_draws < self.stopping, Role.STOPPING, Role.TRAINING)
        return np.where(test_draws < self.test, Role.TEST, untested)

    def of_ids(self, ids: Array, name: str = "test") -> Array:
        """The role of each row, by a hash of its id and of `name`. Equal ids stay together."""
        return self.roles(random_uniform(derive_key(name), ids), stopping_draws(ids))


def stopping_draws(ids: Array) -> Array:
    return random_uniform(derive_key("stopping"), ids)


def with_validation_fraction(values: object, stands_for: str, default: float) -> object:
    """Fill in the older key `validation_fraction`, unless the one that it `stands_for` is given."""
    if not isinstance(values, dict):
        return values
    has_older = values.get("validation_fraction") is not None
    if values.get(stands_for) is None:
        return values if has_older else values | {"validation_fraction": default}
    if has_older:
        raise ValueError(f"validation_fraction is an older key for {stands_for}. Keep only one.")
    return values
