"""The yields of each region, as tables to print."""

import math

from tfpipe.base.summary import Summary, with_error
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.table import Table
from tfpipe.events.histograms.templates import Histogram
from tfpipe.events.settings.hypotheses import backgrounds_of


def yield_table(plan: Plan, table: Table) -> Summary:
    """A row for each region, with the sum of its backgrounds, and its first signal."""
    backgrounds = [process.name for process in backgrounds_of(plan.settings)]
    rows = []
    for region in table.layout.regions:
        (total,) = table.histograms(region, "yield")
        row = {"region": region.name, "background": _yield(total, backgrounds)}
        for hypothesis in plan.hypotheses:
            point = hypothesis.point.name if hypothesis.point else None
            if region.point in (None, point):
                row["signal"] = f"{_yield(total, hypothesis.signals)} ({hypothesis.name})"
                break
        if total.data is not None:
            row["data"] = _data(total, backgrounds)
        rows.append(row)
    return Summary("Yields, with their statistical errors", rows)


def process_table(plan: Plan, total: Histogram) -> Summary:
    """A row for each process, given the histogram of a region's yield."""
    backgrounds = [process.name for process in backgrounds_of(plan.settings)]

    def row(name: str, label: str, role: str, names: list[str]) -> dict[str, object]:
        count = total.prediction.total(names).values[0]
        return {
            "process": name,
            "label": label,
            "role": role,
            "yield": _yield(total, names),
            "with systematics": with_error(count, total.prediction.error(names)[0]),
        }

    rows = [
        row(process.name, process.label or process.name, process.role, [process.name])
        for process in plan.settings.data.every_process()
        if process.role != "data"
    ]
    rows.append(row("all backgrounds", "", "", backgrounds))
    if total.data is not None:
        data = {"process": "all data", "label": "", "role": "data"}
        rows.append(data | {"yield": _data(total, backgrounds), "with systematics": ""})
    return Summary("Yields, with their statistical errors", rows)


def _yield(total: Histogram, names: list[str]) -> str:
    values, variances = total.prediction.total(names)
    return with_error(values[0], math.sqrt(variances[0]))


def _data(total: Histogram, backgrounds: list[str]) -> str:
    """The number of collisions as text, as far as they are visible."""
    assert total.data is not None
    if total.is_hidden[0]:
        return "hidden"
    if not total.is_partly_hidden[0]:
        return f"{total.data[0]:,.0f}"
    expected, variances = total.visible.total(backgrounds)
    background = with_error(expected[0], math.sqrt(variances[0]))
    return f"{total.data[0]:,.0f} visible, for a background of {background}"
