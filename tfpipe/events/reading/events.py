"""What reading a file gives: blocks of selected events, and a tally of the whole file."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.json_types import Json
from tfpipe.events.reading.inputs import Input

# [cut, events, summed weight] for all events and after each cut.
CutFlow: TypeAlias = list[list[Any]]

_NONE = np.empty(0, np.int64)


class Events(NamedTuple):
    """A block of selected events.

    A `Reading` adds the `fold` whose model scores each. Only an input file has their `rows`.
    `trainable` says which pass the training selection, if there is one. `truths` has a column for
    each that the request names, if it names any.
    """

    features: Array
    weight: Array
    event_id: Array
    spectators: dict[str, Array]
    fold: Array = _NONE
    rows: Array = _NONE
    trainable: Array | None = None
    truths: Array | None = None

    def where(self, keep: Array | slice) -> "Events":
        return Events(
            self.features[keep],
            self.weight[keep],
            self.event_id[keep],
            {name: values[keep] for name, values in self.spectators.items()},
            self.fold[keep] if len(self.fold) else self.fold,
            self.rows[keep] if len(self.rows) else self.rows,
            None if self.trainable is None else self.trainable[keep],
            None if self.truths is None else self.truths[keep],
        )


@dataclass
class Tally:
    """What is known of a file once it has been read. The sums are over all its events.

    `trainable` is the number and summed weight of those in the training selection, if there is one.
    """

    inputs: list[Input]
    spectators: list[str]
    cut_flow: CutFlow
    nonfinite: dict[str, int] = field(default_factory=dict)
    matches: dict[str, list[str]] = field(default_factory=dict)
    defaults_used: list[str] = field(default_factory=list)
    weight_columns: list[str] = field(default_factory=list)
    nonfinite_weights: int = 0
    generator_sum: float | None = None
    stored_sum: float | None = None
    trainable: list[Any] | None = None

    @classmethod
    def from_header(cls, header: Json) -> "Tally":
        """The reverse of `vars`, through JSON. What a file lacks keeps its default."""
        known = {each.name: header[each.name] for each in fields(cls) if each.name in header}
        known["inputs"] = [Input(*values) for values in header["inputs"]]
        return cls(**known)

    def count(self, step: int, weights: Array) -> None:
        self.cut_flow[step][1] += len(weights)
        total = weights.sum()
        if not np.isfinite(total):
            total = weights[np.isfinite(weights)].sum()
        self.cut_flow[step][2] += float(total)
