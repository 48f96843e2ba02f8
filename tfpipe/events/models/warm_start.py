"""Whether a training may start from the weights of another version."""

from pathlib import PurePath

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.events.expressions.parsing import used_definitions
from tfpipe.events.settings import EventSettings
from tfpipe.recipes.recipe import shared_inputs
from tfpipe.recipes.results import Recorded


def check_start(
    earlier: Recorded, settings: EventSettings, inputs: dict[str, Json], released_rules: bool
) -> None:
    """Raise unless each event that both may have read is held out by the same fold in both."""
    assert isinstance(earlier.settings, EventSettings)
    before, now = _fold_settings(earlier.settings), _fold_settings(settings)
    shared = shared_inputs(earlier.inputs, inputs)
    both_have_ids = before["data.event_id"] and now["data.event_id"]  # which outlive a file
    if (shared or both_have_ids) and before != now:
        setting = next(name for name in now if before[name] != now[name])
        cause = f"{setting} differs ({before[setting]} there, {now[setting]} here)"
    elif not now["data.event_id"] and (
        moved := [
            name
            for name, old_name in shared.items()
            if old_name is None
            or _label(old_name, earlier.inputs, earlier.released_rules)
            != _label(name, inputs, released_rules)
        ]
    ):
        cause = f"{moved[0]} has other rows or another name, and there is no event_id"
    else:
        return
    raise ConfigError(
        f"--from-version: {earlier.name} was trained on events that are held out here, because "
        f"{cause}. Their scores would be too good."
    )


def _fold_settings(settings: EventSettings) -> Json:
    data, training = settings.data, settings.training
    ids = data.id_columns[-1:] if training.fold_rule == "modulo" else data.id_columns
    definitions = [data.define, *(process.define for process in data.trained_processes())]
    return {
        "training.folds": training.folds,
        "training.fold_rule": training.fold_rule,
        "training.test_fraction": training.test_fraction if training.folds == 1 else None,
        "data.event_id": ids,
        "its definition": sorted(
            {item for d in definitions for item in used_definitions(ids, d).items()}
        ),
    }


def _label(name: str, inputs: dict[str, Json], released_rules: bool) -> str:
    short = PurePath(name).name
    clashes = any(
        other != name and other.endswith(short) and PurePath(other).name == short
        for other in inputs
    )
    return name if clashes and not released_rules else short
