"""Noticing the events that `nonfinite: drop` takes from a shift, and not from the nominal view.

That happens where a friend has values only for the events that an earlier selection has kept.
"""

from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.sweep import Sweep
from tfpipe.events.histograms.views import NOMINAL, SourceFile


def lost_event_warnings(plan: Plan, source: SourceFile, sweep: Sweep) -> list[str]:
    """Return one warning if a shift has lost events of a file that `sweep` has read."""
    if plan.settings.data.nonfinite != "drop" or plan.settings.hides(source.file.process):
        return []
    label = source.file.label
    by_view = {(bound.view.owner, bound.view.name): bound.selector.tally for bound in sweep.views}
    for (owner, variation), tally in by_view.items():
        nominal = by_view.get((owner, NOMINAL), tally).nonfinite
        for name, count in tally.nonfinite.items():
            before = nominal.get(name, 0)
            # An input that nominal events lack too is just a cut, which any shift may cross.
            if count > before and (name == "weight" or not before):
                return [
                    f"{variation} drops {count:,} events of {label} whose {name!r} is not finite, "
                    f"and the nominal selection drops {before:,}. The effect of that shift is "
                    "wrong, unless you give those events a value."
                ]
    return []
