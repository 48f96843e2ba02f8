"""The config of the best trial, as a file that trains as it is from any folder."""

from pathlib import Path

import yaml

from tfpipe.base.json_types import Json
from tfpipe.workflow.tuning.search import Search
from tfpipe.workflow.tuning.trials import Trial


def write_best_config(search: Search, best: Trial, path: Path) -> None:
    """Write the config of the best trial.

    It says everything itself, so that later edits of the first config leave it as it is.
    """
    config = search.space.config_with(best.values)
    values = {key: value for key, value in config.written.items() if key != "tune"}
    if not config.settings.synthetic:
        values = {"data_dir": str(search.version.record.data_dir), **values}
    if config.settings.training_code() or config.settings.config_code():
        # The user's modules are looked for beside the configs.
        values = {"extends": str(config.path), **_in_place_of(search.config.written, values)}
    text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
    path.write_text(f"# The settings of trial {best.number}.\n{text}", "utf-8")


def _in_place_of(base: Json, values: Json) -> Json:
    """Return `values`, with an empty value for each key that `base` would otherwise supply."""
    stated: Json = dict.fromkeys(key for key in base if key not in values)
    for key, value in values.items():
        are_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        stated[key] = _in_place_of(base[key], value) if are_sections else value
    return stated
