"""`data.reweight`: the ratio of two densities, as a weight for the first."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from tfpipe.base.errors import ConfigError, DataError, suggest
from tfpipe.base.json_types import Json
from tfpipe.events.objectives.base import Counted, Objective, Output
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.objectives import ReweightSettings
from tfpipe.events.settings.processes import EventClass

COLUMN = "reweight"
SIDES = ("from", "to")

# This part of a side's rows is dealt out equally, so that a process whose weights cancel gets some.
_EQUAL_PART = 0.1


class Reweighting(Objective):
    """The objective of learning a weight that turns one sample into another.

    Its two classes are the sides. Each is the sum of its processes, in physics weights.
    """

    title = "Reweighting"
    defaults: ClassVar[Json] = {"data": {"negative_weights": "keep"}}

    @property
    def settings(self) -> ReweightSettings:
        assert self.data.reweight is not None
        return self.data.reweight

    @property
    def _terms(self) -> dict[str, list[str]]:
        """The names that each side lists; a leading minus subtracts one."""
        return dict(zip(SIDES, (self.settings.from_, self.settings.to), strict=True))

    @property
    def outputs(self) -> list[Output]:
        return [Output(COLUMN, "Learnt weight", is_weight=True)]

    @cached_property
    def classes(self) -> list[EventClass]:
        return [
            EventClass(side, " + ".join(terms).replace("+ -", "- "), None, "xsec")
            for side, terms in self._terms.items()
        ]

    def _places(self, process: ProcessSettings) -> set[tuple[str, int]]:
        """Each side that names a process, with the sign that it has there."""
        signs = process.spellings()
        return {
            (side, signs[term])
            for side, terms in self._terms.items()
            for term in terms
            if term in signs and self.data.is_trained(process)
        }

    def class_of(self, process: ProcessSettings) -> str | None:
        return next((side for side, _ in self._places(process)), None)

    def sign_of(self, process: ProcessSettings) -> int:
        """The sign of a process on its side: -1 if it is subtracted, and 0 if it is on neither."""
        return next((sign for _, sign in self._places(process)), 0)

    def check(self) -> None:
        """Raise for sides that are unclear, and for settings that a reweighting cannot take."""
        self._check_names()
        for process in self.data.trained_processes():
            if len(self._places(process)) > 1:
                raise ConfigError(
                    f"data.reweight names the process {process.name!r} twice, by itself or by its "
                    "class. To turn one of its weights into another, list its files as two "
                    "processes."
                )
            if process.role == "data" and self.training.folds == 1:
                raise ConfigError(
                    f"data.reweight trains on the collisions of {process.name!r}, which cannot be "
                    "scaled up from a test fraction. Use two folds or more."
                )
            if process.role == "data" and self.settings.apply and self.class_of(process) == "from":
                raise ConfigError(
                    f"data.reweight.apply cannot weigh the collisions of {process.name!r}, which "
                    "always count as 1. Remove it, and use the column reweight from Predict."
                )
        if self.data.negative_weights != "keep":
            raise ConfigError(
                f"data.negative_weights: {self.data.negative_weights} would have data.reweight "
                "learn the weight for other samples than yours. Remove it."
            )
        if self.data.parameters:
            raise ConfigError("data.reweight takes no data.parameters. Train one version for each.")

    def _check_names(self) -> None:
        """Raise unless each term of the sides names a process or class that is trained on."""
        known = [name for p in self.data.every_process() for name in (p.class_name, p.name)]
        for side, terms in self._terms.items():
            for term in terms:
                members = [p for p in self.data.every_process() if term in p.spellings()]
                if not members:
                    raise ConfigError(
                        f"data.reweight.{side}: no process or class is named {term!r}. "
                        f"{suggest(term.lstrip('-'), dict.fromkeys(known))} Write a difference as "
                        "a list: [data, -ttbar]."
                    )
                if not any(map(self.data.is_trained, members)):
                    raise ConfigError(
                        f"data.reweight.{side}: {term!r} has role: {members[0].role}, and only the "
                        "roles train and data are trained on."
                    )

    def side_totals(self, sums: Mapping[str, float]) -> dict[str, float]:
        """The yield of each side, given the summed physics weights of its processes."""
        totals = dict.fromkeys(SIDES, 0.0)
        for process in self.data.trained_processes():
            side = self.class_of(process)
            assert side is not None
            totals[side] += self.sign_of(process) * sums.get(process.name, 0.0)
        return totals

    def shares(self, processes: Sequence[Counted]) -> dict[str, float]:
        """The share of a batch for each process, with one half for each side.

        The shares decide only how often an event is drawn. Its weight makes up for that.
        """
        sums = {process.name: process.scale * process.trainable[1] for process in processes}
        shares = {}
        for side, total in self.side_totals(sums).items():
            if total <= 0:
                raise DataError(
                    f"data.reweight.{side}: the physics weights sum to {total:g}, so that is no "
                    "sample. Check the cross sections, and what is subtracted."
                )
            sizes = {
                p.name: abs(sums[p.name]) for p in processes if self.class_of(p.settings) == side
            }
            for name, size in sizes.items():
                by_yield = size / sum(sizes.values())
                shares[name] = ((1 - _EQUAL_PART) * by_yield + _EQUAL_PART / len(sizes)) / 2
        return shares

    def weighed_by_yield(self) -> set[str]:
        return {process.name for process in self.data.trained_processes()}

    @property
    def significant_lumi(self) -> float:
        return self.data.lumi

    def factor_for(self, process: ProcessSettings) -> str | None:
        return COLUMN if self.settings.apply and self.class_of(process) == "from" else None

    def describe(self) -> Json:
        return {"reweight": self.settings.as_dict()}
