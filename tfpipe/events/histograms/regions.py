"""The regions of an analysis, once the values that split them are known."""

from collections.abc import Iterable

import numpy as np

from tfpipe.base.errors import ConfigError, DataError, listing, suggest
from tfpipe.base.names import plain_names
from tfpipe.events.histograms.layout import Region, value_text
from tfpipe.events.histograms.nominal import Predicted
from tfpipe.events.histograms.plan import Plan, PlannedRegion
from tfpipe.events.settings.analysis import MAX_REGIONS


def find_regions(plan: Plan, blocks: Iterable[Predicted]) -> list[tuple[PlannedRegion, Region]]:
    """Each region, with the planned one that it comes from.

    A split has a part for each value that the prediction takes.
    """
    values = _split_values(plan, blocks)
    regions = [
        (planned, region)
        for index, planned in enumerate(plan.regions)
        for region in _parts(plan, planned, values.get(index, set()))
    ]
    _check_names(plan, [region for _, region in regions])
    return regions


def _split_values(plan: Plan, blocks: Iterable[Predicted]) -> dict[int, set[float | str]]:
    """The values that each split takes, by the index of its planned region."""
    values: dict[int, set[float | str]] = {
        index: set() for index, region in enumerate(plan.regions) if region.split
    }
    if not values:
        return values
    for block, counts, _ in blocks:
        for index, found in values.items():
            region = plan.regions[index]
            assert region.split is not None
            inside = block.holds(region.selection.column) & counts
            found.update(np.unique(block.columns[region.split.column][inside]).tolist())
            if len(found) > MAX_REGIONS:
                raise ConfigError(
                    f"analysis.regions.{region.name}.split: {region.split.text!r} takes more "
                    f"values than the limit of {MAX_REGIONS}. Round it, or use min(...)."
                )
    return values


def _parts(plan: Plan, planned: PlannedRegion, values: set[float | str]) -> list[Region]:
    """A region for each value of the split, or just one if there is none."""
    point = planned.point.name if planned.point else None

    def region(channel: str) -> Region:
        name = f"{channel}__{point}" if point else channel
        is_fitted = plan.is_fitted(planned)
        return Region(name, channel, planned.name, is_fitted, point, planned.selection.column)

    if planned.split is None or not values:
        return [region(planned.name)]
    if len({isinstance(value, str) for value in values}) > 1:
        raise DataError(
            f"analysis.regions.{planned.name}.split is text for some processes, and a number for "
            f"others: {listing(sorted(map(repr, values)))}."
        )
    names = {value: f"{planned.name}_{_in_name(value)}" for value in sorted(values)}
    plain = plain_names(names.values())
    return [
        region(plain[name])._replace(split=planned.split.column, value=value)
        for value, name in names.items()
    ]


def _in_name(value: float | str) -> str:
    text = value_text(value)
    return text if isinstance(value, str) else text.replace("-", "minus").replace(".", "p")


def _check_names(plan: Plan, regions: list[Region]) -> None:
    """Raise for too many regions, for two of one name, and for an unknown one in a systematic."""
    channels = dict.fromkeys(region.channel for region in regions)
    if len(channels) > MAX_REGIONS:
        raise ConfigError(f"analysis.regions: {len(channels)} exceed the limit of {MAX_REGIONS}.")
    seen: set[str] = set()
    for region in regions:
        if region.name in seen:
            raise ConfigError(
                f"analysis.regions: with their splits, two regions are named {region.name!r}."
            )
        seen.add(region.name)
    known = [*plan.region_settings, *channels]
    for name, systematic in plan.analysis.systematics.items():
        unknown = [each for each in systematic.regions or () if each not in known]
        if unknown:
            raise ConfigError(
                f"analysis.systematics.{name}.regions: no region is named {unknown[0]!r}. "
                f"{suggest(unknown[0], dict.fromkeys(known))}"
            )


def refuse_other_values(plan: Plan, regions: list[Region], predicted: Predicted) -> None:
    """Raise if visible collisions would get lost in a part that the prediction lacks."""
    block = predicted.block
    for planned in plan.regions:
        if planned.split is None:
            continue
        lost = block.holds(planned.selection.column) & predicted.counts
        for region in regions:
            if region.origin == planned.name and region.selection == planned.selection.column:
                lost &= ~region.holds(block)
        if lost.any():
            value = block.columns[planned.split.column][lost].tolist()[0]
            raise DataError(
                f"analysis.regions.{planned.name}.split: {planned.split.text!r} is "
                f"{value_text(value)} for events of {block.view.process.name!r}, but for no "
                "simulated one. Merge that value with another, or cut it in the selection."
            )
