"""From process weights and a batch size to each process's rows per batch."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfpipe.base.errors import ConfigError, check_integer
from tfpipe.base.summary import Summary
from tfpipe.order.mixing import ExactShares, FixedShares, Mixer
from tfpipe.order.schedule import MAX_BATCH_SIZE


@dataclass(frozen=True)
class BatchPlan:
    """How many rows of a batch each member gets.

    `sizes` are whole numbers, or with exact shares the average rows per batch.
    """

    batch_size: int
    sizes: Sequence[float]

    @property
    def shares(self) -> list[float]:
        return [size / self.batch_size for size in self.sizes]

    def steps_per_pass(self, counts: Sequence[int]) -> list[int]:
        pairs = zip(counts, self.sizes, strict=True)
        return [math.ceil(round(count / size, 9)) for count, size in pairs]

    def summary(
        self, title: str, noun: str, counts: Mapping[str, int], steps: int | None
    ) -> Summary:
        """Tabulate the plan for epochs of `steps` batches, or for one pass over every row."""
        passes = self.steps_per_pass(list(counts.values()))
        columns = zip(counts, counts.values(), self.sizes, passes, strict=True)
        rows = [
            {
                noun: name,
                "rows": count,
                "share": size / self.batch_size,
                "sub-batch": size,
                "steps per pass": per_pass,
                "repeats per epoch": 1.0 if steps is None else steps * size / count,
            }
            for name, count, size, per_pass in columns
        ]
        return Summary(title, rows)

    def mixer(self) -> Mixer:
        if all(isinstance(size, int) for size in self.sizes):
            return FixedShares([int(size) for size in self.sizes])
        return ExactShares(self.sizes)


def plan_exact(weights: Sequence[float], batch_size: int) -> BatchPlan:
    """Give each weight its exact share over time, whole rows or not."""
    batch_size = check_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    return BatchPlan(batch_size, [weight / sum(weights) * batch_size for weight in weights])


def plan_rounded(by_name: Mapping[str, float], batch_size: int, correct: object) -> BatchPlan:
    """Give each weight the same whole number of rows in every batch."""
    batch_size = check_integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
    weights = list(by_name.values())
    correction = parse_correction(correct)
    corrected = _corrected_size(weights, batch_size, correction)
    sizes = _sub_batch_sizes(weights, corrected)
    for name, size in zip(by_name, sizes, strict=True):
        if size < 1:
            raise ConfigError(
                f"Process {name!r} gets no row in a batch of {corrected}: its weight is "
                f"{by_name[name]:g} of {sum(weights):g}. It needs "
                f"{_advice(weights, batch_size, correction)}, or exact_shares=True."
            )
    if _remainder(weights, batch_size):
        outcome = f"using {corrected}" if corrected != batch_size else "rounding the sub-batches"
        warnings.warn(
            f"batch_size {batch_size} is no multiple of the summed process weights "
            f"({sum(weights):g}); {outcome}.",
            stacklevel=4,
        )
    return BatchPlan(corrected, sizes)


def parse_correction(correct_batch_size: object) -> str | None:
    """Return "down", "up", or `None` for no correction."""
    if isinstance(correct_batch_size, bool):
        return "up" if correct_batch_size else None
    if isinstance(correct_batch_size, str) and correct_batch_size.lower() in ("down", "up"):
        return correct_batch_size.lower()
    raise ConfigError(
        f"correct_batch_size must be 'down', 'up', True or False, got {correct_batch_size!r}."
    )


def _remainder(weights: Sequence[float], batch_size: int) -> int:
    """The rows left over when whole-number weights divide a batch; 0 for fractional weights."""
    whole = all(float(weight).is_integer() for weight in weights)
    return batch_size % int(sum(weights)) if whole else 0


def _corrected_size(weights: Sequence[float], batch_size: int, correction: str | None) -> int:
    """Move the batch size to a multiple of the summed whole-number weights."""
    rest = _remainder(weights, batch_size)
    if not rest or correction is None:
        return batch_size
    if correction == "up":
        return batch_size - rest + int(sum(weights))
    rounded_down = batch_size - rest
    return rounded_down or batch_size


def _sub_batch_sizes(weights: Sequence[float], batch_size: int) -> list[int]:
    """Round each share of the batch in turn, carrying the rounding error on to the next."""
    total = sum(weights)
    carry = 0.0
    sizes = []
    for weight in weights:
        due = weight / total * batch_size - carry
        sizes.append(round(due))
        carry = sizes[-1] - due
    return sizes


def _advice(weights: Sequence[float], batch_size: int, correction: str | None) -> str:
    """Name a larger batch size that gives every weight a row."""
    whole_row = math.ceil(round(sum(weights) / min(weights), 6))
    start = max(batch_size + 1, whole_row // 2)
    for size in range(start, min(whole_row, start + 1000)):
        corrected = _corrected_size(weights, size, correction)
        if min(_sub_batch_sizes(weights, corrected)) > 0:
            return f"a batch_size of {size} ({whole_row} for a whole row without rounding)"
    return f"a batch_size of {max(whole_row, batch_size + 1)}"
