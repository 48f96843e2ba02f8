"""Reading a file once for all its views."""

from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np

from tfpipe.base.errors import DataError, blaming
from tfpipe.base.json_types import Json
from tfpipe.events.corrections.lookups import Lookups, called_corrections
from tfpipe.events.expressions.parsing import used_definitions
from tfpipe.events.expressions.terms import Scope, columns_behind
from tfpipe.events.histograms.bound_view import BoundView
from tfpipe.events.histograms.outputs import output_column
from tfpipe.events.histograms.plan import Plan
from tfpipe.events.histograms.scores import Scorer, only_scores
from tfpipe.events.histograms.viewed import Viewed
from tfpipe.events.histograms.views import NOMINAL, SourceFile, View
from tfpipe.events.reading.extraction import list_with_friends, scan, slices
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.reader import fold_rule, request_of
from tfpipe.events.reading.request import Request
from tfpipe.events.reading.samples import check_same_inputs
from tfpipe.events.reading.selector import Events
from tfpipe.events.reading.stored_sums import read_stored_sum
from tfpipe.events.settings.corrections import CorrectionSettings
from tfpipe.sources.friends import with_friends
from tfpipe.sources.locations import Location

# A block counts as at least this wide, which bounds its rows where a model has few inputs.
_LEAST_WIDTH = 32


def request_of_view(plan: Plan, source: SourceFile, view: View) -> Request:
    """That of the view's process, without what histograms have no use for."""
    settings = plan.settings
    request = request_of(settings, source.file._replace(process=view.process))
    changes: dict[str, object] = {}
    if view.process.role != "data" or not any(p.drop_repeats for p in settings.data.process_list()):
        changes["spectators"] = []
    if view != source.views[0]:
        changes |= {"generator_weight": None, "stored_sum": None}
    # A truth matters only in that an event is dropped for the lack of it.
    drops_for_truths = request.nonfinite == "drop" and any(t.is_needed for t in request.truths)
    if not drops_for_truths:
        changes["truths"] = []
    # It says which events a single model has never seen.
    marks_unscored = view == source.views[0] and has_unscored_events(plan, source)
    if not marks_unscored and not drops_for_truths:
        changes["training_selection"] = []
    return request.model_copy(update=changes)


def has_unscored_events(plan: Plan, source: SourceFile) -> bool:
    """Whether a single model has trained on some events, so that the others stand in for those."""
    is_trained = plan.settings.data.is_trained(source.file.process)
    return plan.has_scores and is_trained and plan.settings.training.folds == 1


def _texts(plan: Plan, view: View) -> list[str]:
    """The expressions that a view computes beyond its request."""
    weights = (text for weights in view.weights.values() for each in weights for text in each)
    quantities = (quantity.text for quantity in plan.quantities)
    return [*filter(None, weights), *view.shifts.values(), *quantities]


def _corrections(plan: Plan, view: View, request: Request) -> dict[str, CorrectionSettings]:
    """Those that a view may call, in its request or beyond."""
    data = plan.settings.data
    define = data.define | view.process.define
    known = data.corrections_of(view.process)
    return request.corrections | called_corrections(_texts(plan, view), define, known)


def _lookups(plan: Plan, source: SourceFile, view: View, request: Request) -> Lookups:
    return Lookups(_corrections(plan, view, request), request.lumi_mask, source.file.find)


def lookup_files(plan: Plan, source: SourceFile) -> list[Location]:
    """The files of the corrections and the lumi mask that a sweep reads."""
    data = plan.settings.data
    paths = [
        file.path
        for view in source.views
        if data.corrections_of(view.process) or data.lumi_mask_of(view.process)
        for file in _lookups(plan, source, view, request_of_view(plan, source, view)).files
    ]
    return list(dict.fromkeys(paths))


def describe_sweep(plan: Plan, source: SourceFile) -> Json:
    """All settings that decide what a sweep gives."""
    data = plan.settings.data
    views = []
    for view in source.views:
        define = data.define | view.process.define
        used = used_definitions([*_texts(plan, view), "nominal_weight"], define)
        request = request_of_view(plan, source, view)
        request = request.model_copy(update={"corrections": _corrections(plan, view, request)})
        views.append(
            [
                view.owner,
                view.name,
                view.shifts,
                view.weights,
                view.regions,
                request.as_dict(),
                used,
            ]
        )
    fitted = [
        [region.selection.column, [variable.column for variable in region.own.values()]]
        for region in plan.regions
        if plan.is_fitted(region)
    ]
    return {
        "views": views,
        "quantities": list(plan.quantities),
        "fitted": fitted,
        "defaults": data.defaults,
        "missing": data.missing,
        "scores": plan.has_scores and [plan.points, source.file.process.role],
    }


class Sweep:
    """A file with the names of all its views resolved. Nothing is read before `blocks`.

    Attributes:
        tally: that of the base view, which is complete once all blocks are read.
    """

    def __init__(self, plan: Plan, source: SourceFile) -> None:
        self._plan = plan
        self._file = source
        self._rule = fold_rule(plan.settings)
        self._request = request_of_view(plan, source, source.views[0])
        data = plan.settings.data
        texts = [text for view in source.views for text in _texts(plan, view)]
        texts += (text for view in source.views for text in view.process.define.values())
        with self._blaming(source.views[0], with_file=False):
            main, friends = list_with_friends(
                self._request, source.file.files, "h5py", [*texts, *data.define.values()]
            )
        table = with_friends(main, friends, data.defaults)
        self.views: list[BoundView] = []
        for view in source.views:
            request = request_of_view(plan, source, view)
            if self.views:  # or a pattern could match the definitions of a data-driven process
                request = request.model_copy(update={"features": self.views[0].selector.features})
            with self._blaming(view):
                functions = _lookups(plan, source, view, request).functions()
                self.views.append(BoundView(plan, view, request, functions, table))
        columns: list[str] = []
        for bound in self.views:
            read = [c for c in columns_behind(bound.terms) if not c.startswith(output_column(""))]
            if lacking := [column for column in read if not table.holds(column)]:
                with self._blaming(bound.view, with_file=False):
                    table.open(lacking)  # which says what is wrong with them
            columns += read
        with self._blaming(source.views[0], with_file=False):
            self._source = table.open(list(dict.fromkeys(columns)) or list(main.columns)[:1])
        self._begin()

    def _begin(self) -> None:
        blank = self._source.blank()
        for bound in self.views:
            with self._blaming(bound.view):
                inputs = bound.selector.begin(blank).inputs
                self.tally = self.views[0].selector.tally
                check_same_inputs("its nominal reading", self.tally.inputs, "this", inputs)
        self.inputs = InputLayout(self.tally.inputs, self._plan.settings.data)

    def _blaming(self, view: View, with_file: bool = True) -> AbstractContextManager[None]:
        uses = [view.owner] * view.is_estimate + [view.name] * (view.name != NOMINAL)
        place = f"Process {view.process.name!r}" + (f" for {', '.join(uses)}" if uses else "")
        return blaming(f"{place}: {self._file.file.path}" if with_file else place)

    def blocks(self, scorer: Scorer | None, has_true_scores: bool = True) -> Iterator[Viewed]:
        """Each block of rows under each view, of which the base comes first."""
        with self._blaming(self.views[0].view):
            stored = self._request.stored_sum
            self.tally.stored_sum = read_stored_sum(stored, self._file.file.files[0])
        for scope in scan(self._source):
            for piece in slices(len(scope.rows), max(_LEAST_WIDTH, len(self.tally.inputs))):
                rows = scope.sliced(piece)
                for bound in self.views:
                    with self._blaming(bound.view):
                        block = self._viewed(bound, rows, scorer)
                        self._check_values(block, has_true_scores)
                    yield block

    def _viewed(self, bound: BoundView, rows: Scope, scorer: Scorer | None) -> Viewed:
        events, scope = bound.selector.extract(*bound.selector.select(rows.afresh()))
        events = self._with_folds(events._replace(trainable=None), scope)
        is_base = bound is self.views[0]
        outputs = scorer.outputs(events, is_base) if scorer else {}
        columns = only_scores(outputs) | bound.columns(scope, outputs)
        return Viewed(
            bound.view, events, bound.weights(scope, events, outputs), columns, self.inputs
        )

    def _with_folds(self, events: Events, scope: Scope) -> Events:
        if not self._plan.has_scores:
            return events._replace(fold=np.zeros(len(events.rows), np.int64))
        if not has_unscored_events(self._plan, self._file):
            return events._replace(fold=self._rule.scoring_folds(events.event_id, False))
        # By the nominal values: a shift does not undo that the model has seen an event.
        trainable = self.views[0].selector.is_trainable(scope)
        folds = self._rule.scoring_folds(events.event_id, trainable)
        return events._replace(fold=folds, trainable=trainable)

    def _check_values(self, block: Viewed, has_true_scores: bool) -> None:
        """Raise if an event of a region would be in none of its parts, or in no bin of its fit."""
        plan = self._plan
        for region in plan.regions:
            needed = [region.split]
            if plan.is_fitted(region):
                needed += (variable.quantity for variable in region.own.values())
            for quantity in dict.fromkeys(filter(None, needed)):
                values = block.columns[quantity.column]
                if values.dtype.kind != "f":
                    continue
                absent = ~np.isfinite(values) if quantity == region.split else np.isnan(values)
                absent &= block.holds(region.selection.column) & (block.events.fold >= 0)
                texts = [region.selection.text, quantity.text]
                if absent.any() and (has_true_scores or not plan.outputs.read_by(texts)):
                    raise DataError(
                        f"analysis.regions.{region.name}: {quantity.text!r} has no value in row "
                        f"{block.events.rows[absent][0]} (counted from 0, below any header), or "
                        "one that is `missing`. Cut such events in the selection, or use "
                        "where(...)."
                    )
