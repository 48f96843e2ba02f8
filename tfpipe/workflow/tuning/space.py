"""The settings that a search varies, and the config that each choice of them gives."""

import json
import math
from typing import NamedTuple

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.recipes.tune_settings import RangeSettings, TuneSettings
from tfpipe.workflow.changes import changed_places
from tfpipe.workflow.config import Config
from tfpipe.workflow.overrides import override_place

_DROPOUTS = [0.0, 0.1, 0.2, 0.3]
# Without a `space`, the learning rate goes from and to these multiples of the config's.
_RATE_FACTORS = (0.1, 5.0)
_EDGE = 0.05


class Range(NamedTuple):
    """The interval from which a search draws a number."""

    low: float
    high: float
    is_log: bool
    is_whole: bool

    def rounded(self, value: float) -> float:
        """Round to about a thousandth of the range, so that people can read and repeat it."""
        if self.is_whole:
            return round(value)
        width = self.high - self.low
        size = min(value, width) if self.is_log else width
        digits = 3 - math.floor(math.log10(size))
        return min(max(round(value, digits), self.low), self.high)

    def is_near_an_end(self, value: float) -> bool:
        scale = math.log if self.is_log else float
        place = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return min(place, 1 - place) < _EDGE


class Space:
    """The settings that a search varies.

    It is checked when made, so that a wrong key or value shows before any trial.

    Attributes:
        dimensions: for each key, its choices or its range.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.tune = config.settings.tune or TuneSettings()
        stated = self.tune.space or _default_space(config.settings)
        self.dimensions = {key: self._dimension(key, each) for key, each in stated.items()}
        for key, value in self.corners():
            self._check(key, value)

    @property
    def trials(self) -> int:
        """The number of trials: fewer than asked for, if the space has fewer points.

        The config itself comes first.
        """
        points = math.prod(map(_points, self.dimensions.values()))
        return int(min(self.tune.trials, 1 + points))

    def corners(self) -> list[tuple[str, object]]:
        """Each key with each of its choices, or with both ends of its range."""
        return [
            (key, value)
            for key, dimension in self.dimensions.items()
            for value in _extremes(dimension)
        ]

    def config_with(self, values: Json) -> Config:
        return self._config.varied({key: json.dumps(value) for key, value in values.items()})

    def _dimension(self, key: str, stated: list[object] | RangeSettings) -> list[object] | Range:
        if override_place(key)[:1] not in (["model"], ["training"]):
            raise ConfigError(
                f"tune.space: {key} is no setting of model or training. All trials share the same "
                "data; compare others as versions."
            )
        if isinstance(stated, list):
            return stated
        low, high = stated.ends
        takes_fractions = self._is_valid(key, low + min(1.0, high - low) / 2)
        is_whole = low.is_integer() and high.is_integer() and not takes_fractions
        return Range(low, high, stated.log is not None, is_whole)

    def _is_valid(self, key: str, value: float) -> bool:
        try:
            self.config_with({key: value})
        except ConfigError:
            return False
        return True

    def _check(self, key: str, value: object) -> None:
        """Raise if a value gives no valid config, alone or beside any value of another key.

        A value that suits only some values of another key passes, and fails its own trials.
        """
        problems = []
        others = [{other: each} for other, each in self.corners() if other != key]
        for beside in [{}, *others]:
            try:
                varied = self.config_with(beside | {key: value}).settings
            except ConfigError as error:
                problems.append(error)
            else:
                _require_same_measure(key, self._config.settings, varied, is_alone=not beside)
                return
        raise ConfigError(f"tune.space: {key} cannot be {value!r}. {problems[0]}")


def _require_same_measure(key: str, base: RunSettings, varied: RunSettings, is_alone: bool) -> None:
    """Raise if varying a key changes what the validation loss measures."""
    changed = changed_places(base.flattened(), varied.flattened())
    places = [key, *changed] if is_alone else [key]
    for fixed in base.fixed_in_a_search:
        if any(f"{place}.".startswith(f"{fixed}.") for place in places):
            raise ConfigError(
                f"tune.space: {key} changes what the validation loss measures, so its trials "
                "could not be compared. Train a version for each value, and use tfpipe compare."
            )


def _extremes(dimension: list[object] | Range) -> list[object]:
    """All choices, or both ends of a range."""
    if isinstance(dimension, Range):
        return [dimension.rounded(dimension.low), dimension.rounded(dimension.high)]
    return dimension


def _points(dimension: list[object] | Range) -> float:
    if isinstance(dimension, list):
        return len(dimension)
    return dimension.high - dimension.low + 1 if dimension.is_whole else math.inf


def _default_space(settings: RunSettings) -> dict[str, list[object] | RangeSettings]:
    rate = settings.training.typical_learning_rate
    low, high = (float(f"{factor * rate:.2g}") for factor in _RATE_FACTORS)
    space: dict[str, list[object] | RangeSettings] = {
        "training.learning_rate": RangeSettings(log=(low, high))
    }
    if hasattr(settings.model, "dropout") and "model" not in settings.training_code():
        space["model.dropout"] = list(_DROPOUTS)
    return space
