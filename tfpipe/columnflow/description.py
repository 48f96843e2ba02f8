"""A columnflow model's attributes as plain values, and the config of tfpipe that they mean."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json

FORMAT_VERSION = 1

SEED = "deterministic_seed"
PROCESS_ID = "process_id"
# What columnflow writes where an event lacks a value.
EMPTY = -99999.0

NOTE = "columnflow.json"
# The outputs of a fold, in the order in which they are written.
FILES = (
    "model.keras",
    "inputs.json",
    "run.json",
    "config.yaml",
    "history.json",
    "metrics.json",
    "loss.png",
    NOTE,
)

_SECTIONS = ("data", "model", "training")
_SET_BY_US = (
    "data.processes",
    "data.event_id",
    "data.weight",
    "training.folds",
    "training.fold_rule",
    "training.test_fraction",
    "training.from_version",
)
# columnflow has held a fold out already. No hash of an event is below this fraction.
_NOTHING_HELD_OUT = {"folds": 1, "test_fraction": 1e-12}


@dataclass(frozen=True)
class Description:
    """All that shapes a model."""

    processes: dict[str, Json]
    inputs: list[str]
    columns: list[str]
    weights: list[str]
    settings: Json
    folds: int

    @property
    def routes(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs, *self.columns, *self.weights]))

    def check(self, model: str) -> None:
        """Raise for a mistake that shows without any other library.

        The training checks the settings.
        """
        if not self.processes:
            raise ConfigError(f"{model}.processes: name the processes to train on.")
        if self.folds < 2:
            raise ConfigError(f"{model}.folds is {self.folds}, but must be at least 2.")
        if unknown := sorted(self.settings.keys() - set(_SECTIONS)):
            raise ConfigError(f"{model}.settings takes {', '.join(_SECTIONS)}; got {unknown[0]!r}.")
        sections = {name: each for name, each in self.settings.items() if isinstance(each, dict)}
        places = {f"{name}.{key}" for name, section in sections.items() for key in section}
        if any(place.startswith("data.reweight") for place in places):
            raise ConfigError(
                f"{model}: a reweighting is normalised on the events that it scores, which "
                "columnflow does not give to the training. Use tfpipe's own tasks for it."
            )
        if taken := sorted(places & set(_SET_BY_US)):
            raise ConfigError(
                f"{model}: {taken[0]} cannot be set, since the processes, weight and folds are "
                "columnflow's. Use the attributes of those names."
            )

    def as_json(self) -> Json:
        """Return the stored form. It keeps the order of the processes, which is that of classes."""
        stored = asdict(self) | {"processes": list(self.processes.items())}
        return json.loads(json.dumps(stored, default=str))

    def config(self, files: Mapping[str, Sequence[str]]) -> Json:
        """Return the config of tfpipe that this means, given the files of each process."""
        settings = self.as_json()["settings"]
        data = settings.get("data") or {}
        numbers = [name for name in self.inputs if name not in _listed(data.get("categorical"))]
        missing = data.get("missing")
        if not isinstance(missing, dict):
            missing = {"*": missing}
        ours = {
            "processes": [
                own | {"name": name, "files": files[name]} for name, own in self.processes.items()
            ],
            "features": [*numbers, *_listed(data.get("features"))],
            "missing": missing | {"*": [EMPTY, *_listed(missing.get("*"))]},
            "weight": " * ".join(f"`{name}`" for name in self.weights) or None,
            "event_id": SEED,
        }
        training = (settings.get("training") or {}) | _NOTHING_HELD_OUT
        return settings | {"data": data | ours, "training": training}


def _listed(setting: object) -> list[object]:
    """A setting as a list, since a config may give a single value instead."""
    if setting is None:
        return []
    return setting if isinstance(setting, list) else [setting]
