"""What the `analysis` section asks to test: each signal, on top of which backgrounds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.events.reading.parameters import Point, point_of
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.whole import EventSettings


class Hypothesis(NamedTuple):
    """One test: the `signals` on top of the `backgrounds`, in the score of a class at a `point`."""

    name: str
    signals: list[str]
    backgrounds: list[str]
    class_name: str
    point: Point | None


def simulated(settings: EventSettings) -> list[ProcessSettings]:
    return settings.data.with_role("train", "evaluate")


def named_processes(
    settings: EventSettings, setting: str, names: Sequence[str], or_estimates: bool = False
) -> list[ProcessSettings]:
    """The simulated processes, and if asked the data-driven ones, of these names or classes."""
    roles = ["train", "evaluate"]
    if or_estimates:
        roles.append("data_driven")
    processes = settings.data.with_role(*roles)
    known = [name for process in processes for name in (process.class_name, process.name)]
    if unknown := [name for name in names if name not in known]:
        raise ConfigError(
            f"{setting}: no simulated process or class is named {unknown[0]!r}. "
            f"{suggest(unknown[0], dict.fromkeys(known))}"
        )
    return [process for process in processes if {process.name, process.class_name} & set(names)]


def signals_of(settings: EventSettings) -> list[ProcessSettings]:
    names = settings.analysis.signal if settings.analysis else []
    return named_processes(settings, "analysis.signal", names)


def backgrounds_of(settings: EventSettings) -> list[ProcessSettings]:
    """The named backgrounds, or else all processes that are no signal, nor of its class."""
    data = settings.data
    if settings.analysis and settings.analysis.backgrounds:
        names = settings.analysis.backgrounds
        return named_processes(settings, "analysis.backgrounds", names, or_estimates=True)
    signals = signals_of(settings)
    predicted = data.with_role("train", "evaluate", "data_driven")
    others = [p for p in predicted if p not in signals and not point_of(data, p)]
    classes = {process.class_name for process in signals}
    if all(process.class_name in classes for process in simulated(settings)):
        return others  # one class tells no signal from its background
    return [process for process in others if process.class_name not in classes]


def left_out_of_the_prediction(settings: EventSettings) -> list[ProcessSettings]:
    """The simulated processes that count as neither signal nor background, without being asked.

    Those with parameters are other points of a signal, and so are left out on purpose.
    """
    if settings.analysis is None or settings.analysis.backgrounds:
        return []
    predicted = [*signals_of(settings), *backgrounds_of(settings)]
    others = [process for process in simulated(settings) if process not in predicted]
    return [process for process in others if not point_of(settings.data, process)]


def subtracted_for(settings: EventSettings, estimate: ProcessSettings) -> list[ProcessSettings]:
    """What a data-driven process takes away from the collision data."""
    if estimate.subtract is not None:
        return named_processes(settings, f"subtract of {estimate.name!r}", estimate.subtract)
    return [process for process in backgrounds_of(settings) if process.role != "data_driven"]


def hypotheses(settings: EventSettings) -> list[Hypothesis]:
    """Every hypothesis that the analysis tests.

    A class gives its sum and then each process; with parameters, its sum at each point.
    """
    signals = signals_of(settings)
    backgrounds = [process.name for process in backgrounds_of(settings)]
    if settings.analysis is None or not signals:
        return []
    if not backgrounds or any(process.name in backgrounds for process in signals):
        raise ConfigError("analysis: name backgrounds, none of which is also a signal.")
    found: dict[str, Hypothesis] = {}
    for name in settings.analysis.signal:
        for label, members, point in _signal_groups(settings, name):
            names = [process.name for process in members]
            found[label] = Hypothesis(label, names, backgrounds, members[0].class_name, point)
    return list(found.values())


def _signal_groups(
    settings: EventSettings, name: str
) -> Iterator[tuple[str, list[ProcessSettings], Point | None]]:
    """The label, processes and point of each signal that a name in `analysis.signal` stands for."""
    by_point: dict[Point | None, list[ProcessSettings]] = {}
    for process in named_processes(settings, "analysis.signal", [name]):
        by_point.setdefault(point_of(settings.data, process), []).append(process)
    for point, members in by_point.items():
        if settings.data.parameters and point is None:
            raise ConfigError(f"analysis.signal: {members[0].name!r} defines no parameter.")
        groups = {}
        if len(members) > 1:
            sum_label = name if len(by_point) == 1 or point is None else f"{name}_{point.name}"
            groups[sum_label] = members
        groups |= {process.name: [process] for process in members if process.name not in groups}
        for label, group in groups.items():
            yield label, group, point
