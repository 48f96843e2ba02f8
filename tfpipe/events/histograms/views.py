"""The ways in which one file is read: as it is, under each shift, and for data-driven processes."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfpipe.events.reading.catalogue import Catalogue
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.effects import Change, other_files_of, variations_of
from tfpipe.events.settings.hypotheses import subtracted_for
from tfpipe.events.settings.whole import EventSettings

NOMINAL = "nominal"


class Weight(NamedTuple):
    """An event's weight, as the expression `text` times the expression `factor`.

    Without a `text`, the weight of the process is taken. A `text` that gives a list for each event
    stands for as many weights.
    """

    text: str | None = None
    factor: str | None = None


class View(NamedTuple):
    """One selection of a file's events, and the histograms that it fills.

    Attributes:
        owner: the process of those histograms, which is the file's own or a data-driven one.
        name: the variation of its shifts or files, or `nominal`.
        process: whose selection, definitions and weight apply.
        shifts: the expression that replaces each shifted name.
        weights: those of each variation that it serves.
        regions: the only ones that its events are in, if it is so limited.
    """

    owner: str
    name: str
    process: ProcessSettings
    shifts: Mapping[str, str]
    weights: Mapping[str, Sequence[Weight]]
    regions: Sequence[str] | None = None

    @property
    def is_estimate(self) -> bool:
        return self.owner != self.process.name


class SourceFile(NamedTuple):
    """A file with all its views. The first is the *base*: as its own process, unshifted."""

    file: ProcessFile
    views: Sequence[View]

    @property
    def variation(self) -> str:
        """The side of a systematic for which the file stands in, or `nominal`."""
        return self.views[0].name

    @property
    def sample(self) -> tuple[str, str]:
        """A key that is equal for the files that differ in their first id alone."""
        return self.file.process.name, self.variation

    @property
    def is_plain(self) -> bool:
        """Whether it is read in no other way than for the training."""
        return [view.weights for view in self.views] == [{NOMINAL: [Weight()]}]

    def for_binning(self) -> "SourceFile":
        """This file with only the views that the bins are chosen by.

        Collision data keep all of theirs, since the repeats in each are found across files.
        """
        if self.file.process.role == "data":
            return self
        views = [
            view._replace(weights={NOMINAL: view.weights[NOMINAL]})
            for view in self.views
            if view.name == NOMINAL
        ]
        return self._replace(views=views)


def source_files(settings: EventSettings, catalogue: Catalogue) -> list[SourceFile]:
    """The files of all processes, and then the files that stand in for them."""
    nominal: list[SourceFile] = []
    others: list[SourceFile] = []
    objective = settings.objective()
    for process in settings.data.process_list():
        estimates = estimates_from(settings, process)
        factor = objective.factor_for(process)
        views = [_scaled(view, factor) for view in _views(settings, process, estimates)]
        nominal += (SourceFile(file, views) for file in catalogue.files_of(process))
        for name, other in other_files_of(settings, process).items():
            for file in catalogue.other_files(process, other):
                own = [_view(file.process, each, name, {}) for each in (None, *estimates)]
                others.append(SourceFile(file, [_scaled(view, factor) for view in own]))
    return nominal + others


def _scaled(view: View, factor: str | None) -> View:
    """The view with a further factor on each of its weights."""
    if factor is None:
        return view

    def scaled(weight: Weight) -> Weight:
        return weight._replace(factor=f"({weight.factor or 1}) * ({factor})")

    weights = {name: list(map(scaled, members)) for name, members in view.weights.items()}
    return view._replace(weights=weights)


def estimates_from(settings: EventSettings, process: ProcessSettings) -> list[ProcessSettings]:
    """The data-driven processes that read the files of this one."""
    return [
        estimate
        for estimate in settings.data.with_role("data_driven")
        if process.role == "data" or process in subtracted_for(settings, estimate)
    ]


def _views(
    settings: EventSettings, process: ProcessSettings, estimates: Sequence[ProcessSettings]
) -> list[View]:
    """All views of a process's files: its own, and those for each data-driven process."""
    changes = variations_of(settings, process)
    views = _views_for(process, None, changes, {})
    for estimate in estimates:
        views += _views_for(process, estimate, changes, variations_of(settings, estimate))
    # The views of one shift follow each other, so that they can share their scores.
    names = dict.fromkeys(view.name for view in views)
    order = {name: place for place, name in enumerate(names)}
    return sorted(views, key=lambda view: order[view.name])


def _views_for(
    process: ProcessSettings,
    estimate: ProcessSettings | None,
    of_process: Mapping[str, Change],
    of_estimate: Mapping[str, Change],
) -> list[View]:
    """The nominal view with all other weights, and then one for each shift."""
    nominal = _view(process, estimate, NOMINAL, {})
    factor = estimate.weight if estimate else None
    weights = dict(nominal.weights)
    shifted = []
    for name, change in {**of_process, **of_estimate}.items():
        if isinstance(change, dict):
            shifted.append(_view(process, estimate, name, change))
        elif isinstance(change, list):
            weights[name] = [
                Weight(
                    text if name in of_process else None,
                    _in_place_of(factor, text) if name in of_estimate else factor,
                )
                for text in change
            ]
    return [nominal._replace(weights=weights), *shifted]


def _in_place_of(factor: str | None, text: str) -> str:
    """Put a data-driven process's own weight, `factor`, in place of `nominal_weight`."""
    return re.sub(r"\bnominal_weight\b", lambda _: f"({factor or 1})", text)


def _view(
    process: ProcessSettings, estimate: ProcessSettings | None, name: str, shifts: Mapping[str, str]
) -> View:
    """The view of a process's files for itself, or for a data-driven `estimate`."""
    if estimate is None:
        return View(process.name, name, process, shifts, {name: [Weight()]})
    changes = {
        "define": process.define | estimate.define,
        "corrections": (process.corrections or {}) | (estimate.corrections or {}),
        "selection": process.selection + estimate.selection,
    }
    weights = {name: [Weight(factor=estimate.weight)]}
    changed = process.model_copy(update=changes)
    return View(estimate.name, name, changed, shifts, weights, estimate.regions)
