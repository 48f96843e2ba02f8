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
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.extraction import list_with_friends, scan, slices
from tfpipe.events.reading.normalisation import InputLayout
from tfpipe.events.reading.reader import fold_rule, request_of
from tfpipe.events.reading.request import Request
from tfpipe.events.reading.samples import check_same_inputs
from tfpipe.events.reading.stored_sums import read_stored_sum
from tfpipe.events.settings.corrections import CorrectionSettings
from tfpipe.sources.friends import with_friends
from tfpipe.sources.listing import Listing
from tfpipe.sources.locations import Location

# A block counts as at least this wide, which bounds its rows where a model has few inputs.
_LEAST_WIDTH = 32


def request_of_view(plan: Plan, source: SourceFile, view: View) -> Request:
    """The request of the view's process, without what histograms have no use for."""
    settings = plan.settings
    request = request_of(settings, source.file._replace(process=view.process))
    changes: dict[str, object] = {}
    drops_repeats = any(process.drop_repeats for process in settings.data.process_list())
    if view.process.role != "data" or not drops_repeats:
        changes["spectators"] = []
    if view != source.views[0]:
        changes |= {"generator_weight": None, "stored_sum": None}
    # A truth matters only in that an event is dropped for the lack of it.
    needs_truths = any(truth.is_needed for truth in request.truths)
    drops_for_truths = request.nonfinite == "drop" and needs_truths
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
    texts: list[str] = []
    for weights in view.weights.values():
        for weight in weights:
            texts += (text for text in (weight.text, weight.factor) if text)
    texts += view.shifts.values()
    texts += (quantity.text for quantity in plan.quantities)
    return texts


def _corrections(plan: Plan, view: View, request: Request) -> dict[str, CorrectionSettings]:
    """The corrections that a view may call, in its request or beyond."""
    data = plan.settings.data
    define = data.define | view.process.define
    known = data.corrections_of(view.process)
    return request.corrections | called_corrections(_texts(plan, view), define, known)


def _lookups(plan: Plan, source: SourceFile, view: View, request: Request) -> Lookups:
    return Lookups(_corrections(plan, view, request), request.lumi_mask, source.file.find)


def lookup_files(plan: Plan, source: SourceFile) -> list[Location]:
    """The files of the corrections and the lumi mask that a sweep reads."""
    data = plan.settings.data
    paths: list[Location] = []
    for view in source.views:
        if data.corrections_of(view.process) or data.lumi_mask_of(view.process):
            lookups = _lookups(plan, source, view, request_of_view(plan, source, view))
            paths += (file.path for file in lookups.files)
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
        self.views: list[BoundView] = []
        main, table = self._list_columns()
        self._bind_views(table)
        columns = self._columns_to_read(table)
        with self._blaming(source.views[0], with_file=False):
            self._source = table.open(columns or list(main.columns)[:1])
        self._begin()

    def _list_columns(self) -> tuple[Listing, Listing]:
        """The columns of the file itself, and those with its friends and the defaults."""
        source = self._file
        data = self._plan.settings.data
        texts = [text for view in source.views for text in _texts(self._plan, view)]
        texts += (text for view in source.views for text in view.process.define.values())
        texts += data.define.values()
        with self._blaming(source.views[0], with_file=False):
            main, friends = list_with_friends(self._request, source.file.files, "h5py", texts)
        return main, with_friends(main, friends, data.defaults)

    def _bind_views(self, table: Listing) -> None:
        plan = self._plan
        source = self._file
        for view in source.views:
            request = request_of_view(plan, source, view)
            if self.views:  # or a pattern could match the definitions of a data-driven process
                request = request.model_copy(update={"features": self.views[0].selector.features})
            with self._blaming(view):
                functions = _lookups(plan, source, view, request).functions()
                self.views.append(BoundView(plan, view, request, functions, table))

    def _columns_to_read(self, table: Listing) -> list[str]:
        """The columns behind any view. Raises if the file lacks one."""
        output_prefix = output_column("")
        columns: list[str] = []
        for bound in self.views:
            behind = columns_behind(bound.terms)
            read = [column for column in behind if not column.startswith(output_prefix)]
            lacking = [column for column in read if not table.holds(column)]
            if lacking:
                with self._blaming(bound.view, with_file=False):
                    table.open(lacking)  # which says what is wrong with them
            columns += read
        return list(dict.fromkeys(columns))

    def _begin(self) -> None:
        """Let each view find its inputs, which must be those of the base view."""
        blank = self._source.blank()
        for bound in self.views:
            with self._blaming(bound.view):
                inputs = bound.selector.begin(blank).inputs
                self.tally = self.views[0].selector.tally
                check_same_inputs("its nominal reading", self.tally.inputs, "this", inputs)
        self.inputs = InputLayout(self.tally.inputs, self._plan.settings.data)

    def _blaming(self, view: View, with_file: bool = True) -> AbstractContextManager[None]:
        """A context whose errors name the process, what it is read for, and the file."""
        uses = []
        if view.is_estimate:
            uses.append(view.owner)
        if view.name != NOMINAL:
            uses.append(view.name)
        place = f"Process {view.process.name!r}"
        if uses:
            place += f" for {', '.join(uses)}"
        if with_file:
            place += f": {self._file.file.path}"
        return blaming(place)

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
        """Select the events of one view among some rows, and compute all that it asks for."""
        events, scope = bound.selector.extract(*bound.selector.select(rows.afresh()))
        events = self._with_folds(events._replace(trainable=None), scope)
        is_base = bound is self.views[0]
        outputs = scorer.outputs(events, is_base) if scorer else {}
        columns = only_scores(outputs) | bound.columns(scope, outputs)
        weights = bound.weights(scope, events, outputs)
        return Viewed(bound.view, events, weights, columns, self.inputs)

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
