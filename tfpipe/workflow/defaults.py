"""Keeping the defaults that a version began with, when a later release has other ones."""

from typing import Any

from tfpipe.recipes.record import Record
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.workflow.config import settings_of
from tfpipe.workflow.overrides import with_overrides


def with_recorded_defaults(present: Record, stored: Record) -> RunSettings:
    """The settings of the `present` config, where it leaves them open as the version has them.

    Reading the version's own config again shows which defaults have changed since: those come out
    differently from its record. No release therefore has to say which defaults it changes.
    """
    if present.settings.kind != stored.settings.kind:
        return present.settings
    today = present.settings.as_record()
    reread = settings_of(stored.written, stored.overrides).as_record()
    stated = with_overrides(present.written, present.overrides)
    kept = _merged(today, reread, stored.settings.as_record(), stated)
    return present.settings if kept == today else present.settings.from_record(kept)


def _merged(today: Any, reread: Any, recorded: Any, stated: Any) -> Any:
    """Choose between today's and the recorded value of one setting, or within a section.

    `None` stands for a setting that is absent.

    Args:
        today: what the present config gives with today's defaults.
        reread: what the version's own config gives with today's defaults.
        recorded: what the version's own config gave when it was recorded.
        stated: what the present config itself says.
    """
    if reread == recorded:
        return today
    if today == reread and stated in (None, {}):
        return recorded
    values = (today, reread, recorded)
    if all(isinstance(value, dict) for value in values):
        if today.get("type") != recorded.get("type"):  # another model has other keys
            return today
        section = stated if isinstance(stated, dict) else {}
        merged = {
            key: _merged(today.get(key), reread.get(key), recorded.get(key), section.get(key))
            for key in today | recorded
        }
        return {key: value for key, value in merged.items() if key in today or value is not None}
    if isinstance(today, list) and all(_by_name(value) for value in values):
        entries = _merged(_by_name(today), _by_name(reread), _by_name(recorded), _by_name(stated))
        return [entries[name] for name in _by_name(today)]
    return today


def _by_name(entries: object) -> dict[str, Any]:
    """A list of processes or tasks as a section. Anything else gives an empty one."""
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        return {}
    named = {f"name {entry['name']}": entry for entry in entries if "name" in entry}
    return named if len(named) == len(entries) else {}
