"""Reading a file as a process, for preprocessing, scoring, systematics and predicting alike."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfpipe.base.errors import blaming
from tfpipe.events.corrections.lookups import Lookups
from tfpipe.events.reading.events import Events
from tfpipe.events.reading.extraction import Extraction, extract_file
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.folds import FoldRule
from tfpipe.events.reading.prepared import PreparedFile
from tfpipe.events.reading.request import Request, request_for
from tfpipe.events.settings.whole import EventSettings
from tfpipe.sources.listing import Listing


class Reading:
    """The selected rows of one file, block by block, with their ids, folds, inputs and weights.

    The weights are not scaled to a cross section yet, because that needs all files of the process.
    """

    def __init__(
        self, file: ProcessFile, origin: Extraction | PreparedFile, settings: EventSettings
    ) -> None:
        self.file = file
        self.origin = origin
        self.tally = origin.tally
        self._rule = fold_rule(settings)
        self._is_trained = settings.data.is_trained(file.process)

    def __iter__(self) -> Iterator[Events]:
        for events in self.origin:
            trainable = True if events.trainable is None else events.trainable
            may_be_known = self._is_trained & trainable
            yield events._replace(fold=self._rule.scoring_folds(events.event_id, may_be_known))


def read_as_process(
    settings: EventSettings,
    file: ProcessFile,
    *,
    model_features: Sequence[str] | None = None,
    preprocessed: Sequence[Path] = (),
    table: Listing | None = None,
    engine: str = "h5py",
) -> Reading:
    """Open a file as its process.

    Args:
        settings: those of the version.
        file: the file, with its process, friends and first id.
        model_features: if given, only what a model with these features needs is read.
        preprocessed: what has been made of this file before. The first that holds all that is
            asked for is read in its place.
        table: rows in memory, which then stand in for the file.
        engine: what reads HDF5.
    """
    request = request_of(settings, file, model_features)
    for stored in map(PreparedFile, preprocessed):
        if stored.narrow_to(request):
            return Reading(file, stored, settings)
    functions = lookups_of(request, file).functions()
    if table is not None:
        return Reading(file, Extraction(request, functions, table), settings)
    with blaming(f"Process {file.process.name!r}"):
        return Reading(file, extract_file(request, functions, file.files, engine), settings)


def read_preprocessed(settings: EventSettings, file: ProcessFile, path: Path) -> Reading:
    """The same rows again, from the file that `Preprocess` has written of that very reading."""
    return Reading(file, PreparedFile(path), settings)


def fold_rule(settings: EventSettings) -> FoldRule:
    training = settings.training
    is_modulo = training.fold_rule == "modulo"
    return FoldRule(training.folds, settings.split.stopping, training.test_fraction, is_modulo)


def request_of(
    settings: EventSettings, file: ProcessFile, model_features: Sequence[str] | None = None
) -> Request:
    """The request for a file, which holds all that decides what a reading gives.

    With `model_features`, it asks only for what a model with these features needs.
    """
    data = settings.data
    process = file.process
    if model_features is not None:
        data = data.model_copy(update={"features": list(model_features)})
    truths = settings.objective().truths(process) if model_features is None else []
    request = request_for(data, process, settings.training.fold_rule, truths)
    changes: dict[str, object] = {} if request.event_id else {"first_id": file.first_id}
    if model_features is not None:
        # A weight matters only in that an event is dropped where it is not finite.
        weight = request.weight if data.nonfinite == "drop" else None
        changes |= {"weight": weight, "generator_weight": None, "stored_sum": None}
        changes |= {"spectators": [], "is_data": True}
        if settings.training.folds > 1 or not data.is_trained(process):  # it then decides no fold
            changes["training_selection"] = []
    request = request.model_copy(update=changes).using(data.define | process.define, data.defaults)
    return request.calling(data.corrections_of(process))


def lookups_of(request: Request, file: ProcessFile) -> Lookups:
    return Lookups(request.corrections, request.lumi_mask, file.find)
