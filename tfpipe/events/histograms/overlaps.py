"""A likelihood takes its regions for independent, so they must not share events."""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError
from tfpipe.events.histograms.plan import Plan, PlannedRegion
from tfpipe.events.histograms.viewed import Viewed
from tfpipe.events.histograms.views import NOMINAL


class _Sharing(NamedTuple):
    """Two regions by name, the words for their common point, and the kind of shared events."""

    one: str
    other: str
    point: str
    are_collisions: bool


class Overlaps:
    """Counts the events that fitted regions share. Each block's base view must come first.

    Without `with_scores`, the regions that read the model are left out.
    """

    def __init__(self, plan: Plan, with_scores: bool = True) -> None:
        self._settings = plan.settings
        self._regions = [
            region
            for region in plan.regions
            if plan.is_fitted(region)
            and (with_scores or not plan.outputs.read_by([region.selection.text]))
        ]
        self._shared = Counter[_Sharing]()
        # The rows of the latest base view in each region.
        self._fitted_rows: dict[str, Array] = {}
        # An ordered set of each estimate and a region whose events it uses.
        self._reused: dict[tuple[str, str], None] = {}

    def add(self, block: Viewed, counts: Array) -> None:
        """Note which of the events that count are in two fitted regions, or also in an estimate."""
        view = block.view
        if view.name != NOMINAL:
            return
        inside = [(each, block.holds(each.selection.column) & counts) for each in self._regions]
        regions_of_event = sum((mask for _, mask in inside), np.zeros(len(block), int))
        if view.is_estimate:
            used = block.events.rows[regions_of_event > 0]
            for name, rows in self._fitted_rows.items():
                if np.isin(used, rows).any():
                    self._reused[view.owner, name] = None
            return
        self._fitted_rows = {region.name: block.events.rows[mask] for region, mask in inside}
        if self._settings.hides(view.process) or not (regions_of_event > 1).any():
            return
        for (one, first), (other, second) in combinations(inside, 2):
            point = _common_point(one, other)
            if one.name != other.name and point is not None:
                key = _Sharing(one.name, other.name, point, view.process.role == "data")
                self._shared[key] += int((first & second).sum())

    def refuse(self) -> None:
        """Raise if two regions share any event."""
        for (one, other, point, _), events in self._shared.items():
            if not events:
                continue
            simulated = self._shared[_Sharing(one, other, point, are_collisions=False)]
            collisions = self._shared[_Sharing(one, other, point, are_collisions=True)]
            count = f"{simulated} simulated events"
            if collisions:
                count = (
                    f"{simulated + collisions} events ({simulated} simulated, {collisions} data)"
                )
            raise ConfigError(
                f"analysis.regions: {one!r} and {other!r} share {count}{point}, which the fit "
                "would count twice. Make their selections exclusive, or give one `fit: false`."
            )

    def warnings(self) -> list[str]:
        return [
            f"{estimate} is estimated from events that are also fitted in {region}. The fit takes "
            f"the two for independent. Make {region} read what the `define` of {estimate} changes, "
            "or if it is the control region of the estimate, give it `fit: false`."
            for estimate, region in self._reused
        ]


def _common_point(one: PlannedRegion, other: PlannedRegion) -> str | None:
    """Words for where both are in one fit, or `None` if they never are."""
    points = {one.point, other.point} - {None}
    if len(points) > 1:
        return None
    return "".join(f" at {point.name}" for point in points if point)
