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
    cause = _by_the_records(earlier, record) or _by_the_events(earlier, analysis)
    if cause:
        raise ConfigError(
            f"--from-version: {earlier.name} was trained on events that are held out here, because "
            f"{cause}. Their scores would be too good."
        )


def _by_the_records(earlier: Record, record: Record) -> str | None:
    """A cause in the settings or the files for which events have changed their fold, if any."""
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
    added = {name: without_suffixes(name) for name in now - before}
    return {name: gone[stem] for name, stem in added.items() if stem in gone}


def _by_the_events(earlier: Record, analysis: Analysis) -> str | None:
    """A cause that only the events show, as for files that were merged, split or written anew."""
    interface = read_interface(earlier.fold_folders[0])
    if interface is None:
        return None
    file = file_with_moved_events(interface.known_events, analysis)
    return f"{file} holds its events under other ids, and so in other folds" if file else None


def _fold_settings(settings: EventSettings) -> Json:
    """All that decides the fold of an event, by the names that an error gives it."""
    data = settings.data
    training = settings.training
    ids = data.id_columns[-1:] if training.fold_rule == "modulo" else data.id_columns
    id_definitions: set[tuple[str, str]] = set()
    for define in (data.define, *(process.define for process in data.trained_processes())):
        id_definitions.update(used_definitions(ids, define).items())
    test_fraction = None
    training_selection = None
    if training.folds == 1:
        test_fraction = training.test_fraction
        # What lies outside it counts as held out, though a single model may have trained on it.
        cuts = data.training_selection or []
        training_selection = (cuts, used_definitions(cuts, data.define))
    return {
        "training.folds": training.folds,
        "training.fold_rule": training.fold_rule,
        "training.test_fraction": test_fraction,
        "data.training_selection": training_selection,
        "data.event_id": ids,
        "its definition": sorted(id_definitions),
    }
