"""Finding mistakes in the regions, variables and systematics before anything is trained."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, listing
from tfpipe.events.histograms.lost_events import lost_event_warnings
from tfpipe.events.histograms.overlaps import Overlaps
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.scores import Scorer
from tfpipe.events.histograms.sweep import Sweep
from tfpipe.events.histograms.views import SourceFile
from tfpipe.events.settings.effects import down_name, up_name
from tfpipe.events.settings.hypotheses import left_out_of_the_prediction


def check_names(plan: Plan, sources: Sequence[SourceFile]) -> list[str]:
    """Resolve every name in one file of each process, which reads no event. Returns warnings."""
    further = _with_further_work(plan, sources)
    # Going backwards leaves the first file of each sample.
    firsts = {each.sample: each for each in reversed(further)}
    shifts_read = defaultdict[str, set[str]](set)
    definitions_read = defaultdict[str, set[str]](set)
    for source in reversed(firsts.values()):
        for bound in Sweep(plan, source).views:
            shifts_read[bound.view.name] |= bound.shifts_read
            definitions_read[bound.view.owner] |= bound.definitions_read
    warnings = []
    for name, systematic in plan.analysis.systematics.items():
        for side, shifts in ((up_name(name), systematic.up), (down_name(name), systematic.down)):
            if isinstance(shifts, dict):
                setting = f"analysis.systematics.{name}"
                warnings += _of_unread(setting, "shifted", shifts, shifts_read[side])
    for estimate in plan.settings.data.with_role("data_driven"):
        read = definitions_read[estimate.name]
        warnings += _of_unread(f"Process {estimate.name!r}", "defined", estimate.define, read)
    left_out = [process.name for process in left_out_of_the_prediction(plan.settings)]
    if left_out:
        warnings.append(
            f"The plots and the fit leave out {listing(left_out)}, which share a class with the "
            "signal. If they are backgrounds, list all backgrounds in analysis.backgrounds."
        )
    return list(dict.fromkeys(warnings))


def _of_unread(place: str, what: str, names: Collection[str], read: set[str]) -> list[str]:
    """Raise if none of these names is read, and warn if only some are."""
    unread = [name for name in names if name not in read]
    if not unread:
        return []
    line = (
        f"{place}: no selection, input, weight or variable reads the {what} "
        f"{listing(map(repr, unread))}"
    )
    if len(unread) == len(names):
        raise ConfigError(f"{line}, so it would change nothing.")
    return [f"{line}."]


def check_events(plan: Plan, sources: Sequence[SourceFile]) -> list[str]:
    """Check the names, and compute all that needs no score for every event. Returns warnings."""
    warnings = check_names(plan, sources)
    width = len(plan.outputs.of_model)

    def undecided(features: Array, *_: object) -> Array:
        return np.full((len(features), width), 1 / width)

    overlaps = Overlaps(plan, with_scores=False)
    for source in _with_further_work(plan, sources):
        scorer = Scorer(plan, undecided) if plan.has_scores else None
        sweep = Sweep(plan, source)
        for block in sweep.blocks(scorer, has_true_scores=False):
            if not plan.settings.hides(source.file.process):
                overlaps.add(block, np.ones(len(block), bool))
        warnings += lost_event_warnings(plan, source, sweep)
    overlaps.refuse()
    return warnings + overlaps.warnings()


def _with_further_work(plan: Plan, sources: Sequence[SourceFile]) -> Sequence[SourceFile]:
    """The files of which more is computed than the inputs and weight, which a training checks."""
    return [source for source in sources if not plan.is_plain or not source.is_plain]
