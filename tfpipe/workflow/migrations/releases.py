"""How the settings of the two releases named 0.1.0 differ from today's."""

import re
from typing import Any

from tfpipe.base.json_types import Json
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.workflow.config import settings_of

FIRST = "99a01e5"
SECOND = "624a475"

# By kind, the defaults of the first release that are no longer ours.
# Those of the training follow from the type of the model, as they do today.
_FIRST_DEFAULTS: dict[str, Json] = {
    "events": {"model": {"type": "mlp"}},
    "fields": {"model": {"type": "convolution"}},
    "multitask": {"model": {"type": "transformer"}},
    "embeddings": {"data": {"pairs": "tables"}, "training": {"batch_size": 1024}},
}
_FIRST_DEMOS: dict[str, Json] = {"fields": {"model": {"type": "convolution", "filters": [16, 16]}}}
# The demos that both releases had, where today's differ.
_DEMOS: dict[str, Json] = {
    "multitask": {"model": {"type": "transformer"}, "training": {"learning_rate": 5e-3}}
}

# By kind, the settings that the first release lacked. At these values they entered no fingerprint.
_ADDED_FOR_ALL: Json = {
    "training.callbacks": [],
    "training.metrics": [],
    "training.tensorboard": False,
    "training.average_weights": 0.0,
    "training.mixed_precision": False,
    "training.stopping_fraction": 0.0,
}
_ADDED: dict[str, Json] = {
    "events": {
        "data.processes.role": "train",
        "data.processes.define": {},
        "data.processes.friends": [],
        "data.processes.drop_repeats": False,
        "data.lumi": 1.0,
        "data.defaults": {},
        "data.friends": [],
        "data.parameters": [],
        "data.score_at": {},
        "model.type": "mlp",
        "training.fold_rule": "hash",
    },
    "fields": {"data.scored_steps": 5, "model.type": "convolution"},
    "multitask": {"data.tasks.label": "label", "data.max_len": 128, "model.type": "transformer"},
}


def released_settings(release: str, written: Json, overrides: dict[str, str]) -> RunSettings:
    """What a release made of a config."""
    stated = _with_defaults_of(release, written)
    settings = settings_of(stated, overrides)
    if not settings.training.uses_muon:
        return settings
    # No release had it. Their defaults are those of Adam, for which they had no name.
    settings = settings_of(stated, overrides | {"training.optimizer": "adam"})
    training = settings.training.model_copy(update={"optimizer": None})
    return settings.model_copy(update={"training": training})


def _with_defaults_of(release: str, written: Json) -> Json:
    """A config that states those of a release's defaults that today's would replace."""
    kind = written["kind"]
    defaults = _FIRST_DEFAULTS.get(kind, {}) if release == FIRST else {}
    is_demo = "data" not in written
    if is_demo:
        defaults = defaults | _DEMOS.get(kind, {})
    if is_demo and release == FIRST:
        defaults = defaults | _FIRST_DEMOS.get(kind, {})
    stated = dict(written)
    for name, values in defaults.items():
        section = written.get(name) or {}
        if isinstance(section, dict) and not (is_demo and name == "data"):
            stated[name] = values | section
    return stated


def is_added(release: str, settings: RunSettings, place: str, value: object) -> bool:
    """Whether the first release lacked this setting, and it has the value that it then had."""
    added = _ADDED_FOR_ALL | _ADDED.get(settings.kind, {})
    if settings.kind == "embeddings" and release == FIRST:
        added["data.pairs"] = "tables"
    name = re.sub(r"\[\d+\]", "", place)
    return name in added and added[name] == value


def without_added(release: str, settings: RunSettings) -> Json:
    """The settings as the fingerprints of both releases took them."""

    def kept(values: Any, place: str) -> Any:
        if isinstance(values, list):
            return [kept(value, place) for value in values]
        if not isinstance(values, dict):
            return values
        places = {key: f"{place}.{key}".lstrip(".") for key in values}
        return {
            key: kept(value, places[key])
            for key, value in values.items()
            if not is_added(release, settings, places[key], value)
        }

    return kept(settings.model_copy(update={"tune": None}).as_dict(), "")
