"""From what a user writes for some channels to their numbers, and to their part in a forecast."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple, TypeAlias

import numpy as np

from tfpipe.base.arrays import Array
from tfpipe.base.errors import ConfigError, DataError, suggest

Chosen: TypeAlias = Iterable[int | str] | int | str | None


class Roles(NamedTuple):
    """The names of a model's channels. The `forcings` are among the inputs, and never outputs."""

    inputs: list[str]
    outputs: list[str]
    forcings: list[str]

    @property
    def state(self) -> list[str]:
        """The inputs that a roll-out must take from the model's own forecast."""
        return [name for name in self.inputs if name not in self.forcings]

    @property
    def not_forecast(self) -> list[str]:
        """The channels of the `state` that are no outputs, and so make a roll-out impossible."""
        return [name for name in self.state if name not in self.outputs]


@dataclass(frozen=True)
class Channels:
    """The stored channels of some files, which `owner` names in a message.

    `variables` has the name of the variable that each belongs to.
    """

    variables: Mapping[str, str]
    names: Sequence[str]
    owner: str

    def numbers(self, setting: str, chosen: Chosen) -> Array:
        """Return the numbers of the `chosen` channels, or of all for `None`.

        A channel is chosen by its number, its name or its variable's name. Errors name `setting`.
        """
        if chosen is None:
            return np.arange(len(self.names))
        if isinstance(chosen, str) or not isinstance(chosen, Iterable):
            chosen = [chosen]
        numbers = [number for entry in chosen for number in self._numbers_of(setting, entry)]
        if not numbers:
            raise ConfigError(f"{setting} is empty. Name at least one channel.")
        return np.array(numbers)

    def _numbers_of(self, setting: str, entry: object) -> list[int]:
        if isinstance(entry, Integral) and 0 <= int(entry) < len(self.names):
            return [int(entry)]
        if entry in self.names:
            return [self.names.index(str(entry))]
        levels = [place for place, name in enumerate(self.names) if self.variables[name] == entry]
        if levels:
            return levels
        known = dict.fromkeys([*self.names, *self.variables.values()])
        hint = f" {suggest(entry, known)}" if isinstance(entry, str) else ""
        raise DataError(
            f"{setting}: {self.owner} has {len(self.names)} channels, and no {entry!r}.{hint}"
        )

    def named(self, setting: str, chosen: Chosen) -> list[str]:
        return [self.names[number] for number in self.numbers(setting, chosen)]

    def roles(self, inputs: Chosen, outputs: Chosen, forcings: Chosen) -> Roles:
        """Resolve the choices to names. A forcing that `inputs` leave out comes after them."""
        given = [] if forcings is None else list(dict.fromkeys(self.named("forcings", forcings)))
        in_names = self.named("in_channels", inputs)
        out_names = self.named("out_channels", outputs)
        if outputs is None:
            out_names = [name for name in out_names if name not in given]
        if both := [name for name in given if name in out_names]:
            raise ConfigError(f"{both[0]} is in both forcings and out_channels. Choose one.")
        if not out_names:
            raise ConfigError("Every channel is among the forcings, so none is left to forecast.")
        further_inputs = [name for name in given if name not in in_names]
        return Roles(in_names + further_inputs, out_names, given)

    def by_channel(self, setting: str, values: Mapping[str, float], default: float) -> Array:
        """Return a number for each channel. A value for one level overrides its variable's."""
        found = np.full(len(self.names), default, np.float64)
        for name in sorted(values, key=lambda name: name in self.names):
            found[self.numbers(setting, [name])] = values[name]
        return found
