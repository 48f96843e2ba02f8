"""The fingerprints under which the releases named 0.1.0 kept their files, checkpoints and results.

Both took a path as it was spelt, and left out the settings in `releases.is_added`.
"""

import hashlib
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tfpipe.base.json_types import Json
from tfpipe.base.names import name_key, plain_names
from tfpipe.events.reading.catalogue import EventPart
from tfpipe.events.reading.folds import first_id
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.parts import Part
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.record import Record
from tfpipe.sources.locations import Location
from tfpipe.workflow.inputs import fingerprint, input_files, plain_state, prepared_name
from tfpipe.workflow.kinds import recipe_of
from tfpipe.workflow.migrations.releases import FIRST, SECOND, is_added, without_added

StateOf: TypeAlias = Callable[[Location], Json | bool]

_NOT_IN_FIRST_EVENT_NAME = ("processes", "classes", "mix", "negative_weights", "missing")
_NOT_IN_FIRST_NAME = ("reader", "csv", "label", "pairs")
_READ_RIGHTLY_BY_FIRST = (".h5", ".hdf5", ".root", ".csv", ".tsv", ".gz")


def prepared_names(recipe: AnyRecipe, part: Part, state: StateOf, begun_by: str) -> list[str]:
    """The names of older files that can stand in for a part's.

    The first release misread some files of the other kinds, so only its own versions keep those.
    """
    names = [_name(recipe, part, _second_settings(part, begun_by), state)]
    if isinstance(part, EventPart):
        first_serves = _first_was_right(recipe, part)
    else:
        first_serves = begun_by == FIRST
    if first_serves:
        names.append(_name(recipe, part, _first_settings(recipe, part), state))
    return names


def checkpoint_key(record: Record) -> str:
    """The key that the release which began a training would use for it now."""
    settings = record.settings
    recipe = recipe_of(record)

    def state(path: Location) -> Json | bool:
        return not settings.synthetic and plain_state(path)

    if record.training.begun_by == FIRST:
        known = {
            place: value
            for place, value in settings.flattened().items()
            if not is_added(FIRST, settings, place, value)
        }
        names = [
            _name(recipe, part, _first_settings(recipe, part), state) for part in recipe.parts()
        ]
        return fingerprint([known, names])
    states = {name: state(path) for name, path in input_files(recipe).items()}
    return fingerprint([settings.significant(), states, _named_module_digests(record)])


def _named_module_digests(record: Record) -> dict[str, str]:
    """The digest of each module that the config itself names."""
    sources = record.training.code.sources
    digests = {}
    for name in record.settings.training_code().values():
        module = name.partition(":")[0]
        stem = module.replace(".", "/")
        for path in sources.keys() & {f"{stem}.py", f"{stem}/__init__.py"}:
            digests[module] = hashlib.sha256(sources[path]).hexdigest()
    return digests


def is_valid_stamp(
    stamp: str,
    task: str,
    record: Record,
    recipe: AnyRecipe,
    models: Sequence[object],
    further: Sequence[Part],
    state: StateOf,
) -> bool:
    """Whether a release made a result from these settings, models and parts, and made it right."""
    release = record.training.begun_by
    settings = record.settings
    if release not in (FIRST, SECOND):
        return False
    used = without_added(release, settings)
    doubts = []
    if isinstance(settings, EventSettings):
        if _second_may_be_wrong(settings, task):
            return False
        if task in ("EvaluateModel", "ExportModel"):
            used.pop("analysis", None)
            used.pop("plots", None)
        if task != "Sensitivity":
            doubts = _doubts_of_first(recipe)
    names = [_name(recipe, part, _second_settings(part, release), state) for part in further]
    return stamp == fingerprint([used, models, *names, *doubts])


def _name(recipe: AnyRecipe, part: Part, settings: Json, state: StateOf) -> str:
    files = [(str(file.path), state(file.path)) for file in part.files]
    return prepared_name(recipe.settings.kind, part.name, settings, files)


def _second_settings(part: Part, begun_by: str) -> Json:
    """The settings by which the second release named a part's file.

    For a version of the first release, the second did not state how pairs are made.
    """
    unstated = "pairs" if begun_by == FIRST else None
    return {key: value for key, value in part.settings.items() if key != unstated}


def _first_settings(recipe: AnyRecipe, part: Part) -> Json:
    """The settings by which the first release named a part's file."""
    if not isinstance(part, EventPart):
        return {key: value for key, value in part.settings.items() if key not in _NOT_IN_FIRST_NAME}
    data = without_added(FIRST, recipe.settings)["data"]
    shared = {key: value for key, value in data.items() if key not in _NOT_IN_FIRST_EVENT_NAME}
    process = part.file.process
    return {**shared, "format": ("events", 1), "own": [process.selection, process.group]}


def _first_was_right(recipe: AnyRecipe, part: EventPart) -> bool:
    """Whether the first release preprocessed this part as today's would.

    It counted the nulls in Parquet's lists, and noted no weight that was not finite.
    """
    settings = recipe.settings
    file = part.file
    process = file.process
    unknown = (process.weight, process.define, process.friends, process.sum_of_weights, process.csv)
    return (
        part.role == "train"
        and not any(unknown)
        and not settings.data.friends
        and not (process.xsec and settings.data.weight)
        and settings.training.fold_rule == "hash"
        and bool(settings.data.event_id or file.first_id == first_id(file.path.name))
        and file.path.suffix.lower() in _READ_RIGHTLY_BY_FIRST
    )


def _doubts_of_first(recipe: AnyRecipe) -> list[str]:
    """The words that the second release added to a stamp, so that the first one's would differ."""
    parts = [part for part in recipe.parts() if isinstance(part, EventPart)]
    doubts = {
        "the yield of one fold": recipe.folds == 1,
        "files of one name": any(part.file.label != part.file.path.name for part in parts),
        "preprocessing": not all(_first_was_right(recipe, part) for part in parts),
    }
    return [doubt for doubt, applies in doubts.items() if applies]


def _second_may_be_wrong(settings: EventSettings, task: str) -> bool:
    """Whether the second release may have made a task's result wrongly from these settings.

    It checked too little of friends and repeats, and mixed up odd names. In an analysis, it let
    hidden counts be worked out, misread some variations, could stop in the wrong minimum, and wrote
    another model for Combine than it fitted.
    """
    data = settings.data
    processes = data.process_list()
    if data.friends or any(process.friends or process.drop_repeats for process in processes):
        return True
    if task in ("EvaluateModel", "ExportModel"):
        return False
    if settings.analysis:
        return True
    names = [*(process.name for process in processes), *data.spectators]
    return bool(name_key(plain_names(names)))
