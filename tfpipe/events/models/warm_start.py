"""Whether a training may start from the weights of another version."""

from pathlib import PurePath

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.events.expressions.parsing import used_definitions
from tfpipe.events.models.interface import read_interface
from tfpipe.events.models.known_events import file_with_moved_events
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.settings.whole import EventSettings
from tfpipe.recipes.record import Record, shared_inputs


def check_start(earlier: Record, record: Record, analysis: Analysis) -> None:
    """Raise unless each event that both may have read is held out by the same fold in both."""
    assert isinstance(earlier.settings, EventSettings)
    before = earlier.settings.objective().name
    now = analysis.objective.name
    if before != now:
        raise ConfigError(f"--from-version: {earlier.name} is a {before}, and this is a {now}.")
    if cause := _by_the_records(earlier, record) or _by_the_events(earlier, analysis):
        raise ConfigError(
            f"--from-version: {earlier.name} was trained on events that are held out here, because "
            f"{cause}. Their scores would be too good."
        )


def _by_the_records(earlier: Record, record: Record) -> str | None:
    assert isinstance(earlier.settings, EventSettings)
    assert isinstance(record.settings, EventSettings)
    before = _fold_settings(earlier.settings)
    now = _fold_settings(record.settings)
    shared = shared_inputs(earlier.training.inputs, record.training.inputs)
    converted = _converted(earlier, record)
    both_have_ids = before["data.event_id"] and now["data.event_id"]  # which outlive a file
    if (shared or converted or both_have_ids) and before != now:
        setting = next(name for name in now if before[name] != now[name])
        return f"{setting} differs ({before[setting]} there, {now[setting]} here)"
    if both_have_ids:
        return None
    old_ids = earlier.training.rules.get("first_ids", {})
    for name, first in record.training.rules.get("first_ids", {}).items():
        if name in converted:
            return f"{name} seems to be {converted[name]} converted, and there is no event_id"
        if name in shared and old_ids.get(shared[name]) != first:
            return f"{name} has other rows, another name or a namesake, and there is no event_id"
    return None


def _converted(earlier: Record, record: Record) -> dict[str, str]:
    """The new inputs that have taken the place of one with another suffix, and that one."""

    def without_suffixes(name: str) -> PurePath:
        path = PurePath(name.removesuffix(".gz"))
        return path.with_suffix("")

    before = earlier.training.inputs.keys()
    now = record.training.inputs.keys()
    gone = {without_suffixes(name): name for name in before - now}
    return {n: gone[without_suffixes(n)] for n in now - before if without_suffixes(n) in gone}


def _by_the_events(earlier: Record, analysis: Analysis) -> str | None:
    """Files that were merged, split or written anew give themselves away by their events."""
    interface = read_interface(earlier.fold_folders[0])
    if interface and (file := file_with_moved_events(interface.known_events, analysis)):
        return f"{file} holds its events under other ids, and so in other folds"
    return None


def _fold_settings(settings: EventSettings) -> Json:
    data = settings.data
    training = settings.training
    ids = data.id_columns[-1:] if training.fold_rule == "modulo" else data.id_columns
    definitions = [data.define, *(process.define for process in data.trained_processes())]
    training_cuts = data.training_selection or []
    return {
        "training.folds": training.folds,
        "training.fold_rule": training.fold_rule,
        "training.test_fraction": training.test_fraction if training.folds == 1 else None,
        # What lies outside it counts as held out, though a single model may have trained on it.
        "data.training_selection": (
            (training_cuts, used_definitions(training_cuts, data.define))
            if training.folds == 1
            else None
        ),
        "data.event_id": ids,
        "its definition": sorted(
            {item for d in definitions for item in used_definitions(ids, d).items()}
        ),
    }
