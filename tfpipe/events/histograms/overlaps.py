"""A likelihood takes its regions for independent, so they must not share events."""

from collections import Counter
from itertools import combinations

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError
from tfpipe.events.histograms.plan import Plan, PlannedRegion
from tfpipe.events.histograms.viewed import Viewed
from tfpipe.events.histograms.views import NOMINAL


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
        # By the names of two regions, their point, and whether the events are collisions.
        self._shared = Counter[tuple[str, str, str, bool]]()
        self._fitted_rows: dict[str, Array] = {}
        self._reused: dict[tuple[str, str], None] = {}

    def add(self, block: Viewed, counts: Array) -> None:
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
            if one.name != other.name and (point := _common_point(one, other)) is not None:
                key = one.name, other.name, point, view.process.role == "data"
                self._shared[key] += int((first & second).sum())

    def refuse(self) -> None:
        for one, other, point, _ in +self._shared:
            simulated, collisions = (self._shared[one, other, point, k] for k in (False, True))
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
