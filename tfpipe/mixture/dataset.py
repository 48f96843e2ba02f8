"""What every dataset that mixes sources has in common."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from tfpipe.base.summary import Summary
from tfpipe.mixture.stream import Member, Mixture
from tfpipe.order.mixing import Concatenation, Mixer
from tfpipe.order.shares import BatchPlan
from tfpipe.pipeline.dataset import StreamDataset, Structure
from tfpipe.pipeline.options import StreamOptions
from tfpipe.sources.schema import ColumnType


class MixtureDataset(StreamDataset):
    """The base of the datasets that mix several members.

    In training `mixer` deals the rows out. Validation is one pass over each member in turn.
    """

    # What a member is called. It also salts each member's order, so it can never change.
    _noun: ClassVar[str]

    def __init__(
        self,
        members: Sequence[Member],
        schema: Mapping[str, ColumnType],
        plan: BatchPlan,
        mixer: Mixer,
        options: StreamOptions,
        *,
        shuffle: bool,
        structure: Structure = dict,
    ) -> None:
        self._plan = plan
        self._counts = {member.name: len(member.source) for member in members}
        if not options.training:
            mixer = Concatenation(list(self._counts.values()))
        keys = [options.key(self._noun, name) if shuffle else None for name in self._counts]
        super().__init__(
            Mixture(members, keys, mixer, schema, options.memory_budget),
            options,
            rows=sum(self._counts.values()),
            batch_size=plan.batch_size,
            structure=structure,
        )

    def summary(self) -> Summary:
        """A table of each member's rows, share, sub-batch, steps per pass and repeats."""
        title = f"{self.kind}: batches of {self.batch_size:,}, {self.steps_per_epoch:,} per epoch"
        steps = self.steps_per_epoch if self.kind == "train" else None
        return self._plan.summary(title, self._noun, self._counts, steps)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
