"""What the `analysis` section asks to test, and how its systematics vary each process."""

from typing import NamedTuple, TypeAlias

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.events.reading.parameters import Point, point_of
from tfpipe.events.settings.analysis import AnalysisSettings, OtherFiles, Systematic
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.whole import EventSettings

# Another weight, shifted columns, or other files.
Change: TypeAlias = str | dict[str, str] | OtherFiles


class Hypothesis(NamedTuple):
    """The `signals` on top of the `backgrounds`, seen in the score of a class at a `point`."""

    name: str
    signals: list[str]
    backgrounds: list[str]
    class_name: str
    point: Point | None


def analysis_of(settings: EventSettings) -> AnalysisSettings:
    if settings.analysis is None:
        raise ConfigError(
            "Sensitivity needs to know the signal. Add to the config: analysis: {signal: "
            f"{settings.data.process_list()[0].class_name}}}"
        )
    return settings.analysis


def _named(settings: EventSettings, setting: str, names: list[str]) -> list[ProcessSettings]:
    """The simulated processes that have one of these names or classes."""
    simulated = [process for process in settings.data.process_list() if process.role != "data"]
    known = [name for process in simulated for name in (process.class_name, process.name)]
    if unknown := [name for name in names if name not in known]:
        raise ConfigError(
            f"analysis.{setting}: no simulated process or class is named {unknown[0]!r}. "
            f"{suggest(unknown[0], dict.fromkeys(known))}"
        )
    return [process for process in simulated if {process.name, process.class_name} & set(names)]


def hypotheses(settings: EventSettings) -> list[Hypothesis]:
    """For a class, its sum and then each process; with parameters, its sum at each point."""
    analysis, data = analysis_of(settings), settings.data
    signals = _named(settings, "signal", analysis.signal)
    trained = {process.class_name for process in data.trained_processes()}
    if untrained := [process for process in signals if process.class_name not in trained]:
        raise ConfigError(
            f"analysis.signal: the model has no score for {untrained[0].name!r}. Give that process "
            f"the class whose score is to be used: {', '.join(sorted(trained))}."
        )
    classes = {process.class_name for process in signals}
    simulated = [p for p in data.process_list() if p.role != "data"]
    others = [p for p in simulated if p.class_name not in classes and not point_of(data, p)]
    backgrounds = [p.name for p in _named(settings, "backgrounds", analysis.backgrounds) or others]
    if not backgrounds or any(process.name in backgrounds for process in signals):
        raise ConfigError("analysis: name backgrounds, none of which is also a signal.")
    for name, systematic in analysis.systematics.items():
        _affected(settings, name, systematic)
    found: dict[str, Hypothesis] = {}
    for name in analysis.signal:
        by_point: dict[Point | None, list[ProcessSettings]] = {}
        for process in _named(settings, "signal", [name]):
            by_point.setdefault(point_of(data, process), []).append(process)
        for point, members in by_point.items():
            if data.parameters and point is None:
                raise ConfigError(f"analysis.signal: {members[0].name!r} defines no parameter.")
            whole = name if len(by_point) == 1 or point is None else f"{name}_{point.name}"
            groups = {whole: members} if len(members) > 1 else {}
            groups |= {p.name: [p] for p in members if p.name not in groups}
            for label, group in groups.items():
                names = [process.name for process in group]
                found[label] = Hypothesis(label, names, backgrounds, group[0].class_name, point)
    return list(found.values())


def _affected(settings: EventSettings, name: str, systematic: Systematic) -> list[ProcessSettings]:
    everything = [
        process.name for process in settings.data.process_list() if process.role != "data"
    ]
    processes = _named(
        settings, f"systematics.{name}.processes", systematic.processes or everything
    )
    if systematic.files:  # a process goes before a class of its name
        processes = [p for p in processes if p.name in systematic.processes] or processes
    if systematic.files and len(processes) > 1:
        raise ConfigError(f"analysis.systematics.{name}: `files` stand in for a single process.")
    return processes


def systematics_of(settings: EventSettings, process: ProcessSettings) -> dict[str, Systematic]:
    return {
        name: systematic
        for name, systematic in analysis_of(settings).systematics.items()
        if any(found.name == process.name for found in _affected(settings, name, systematic))
    }


def variations_of(settings: EventSettings, process: ProcessSettings) -> dict[str, Change]:
    """By their names in a datacard, such as `jesUp`."""
    changes: dict[str, Change | None] = {}
    for name, systematic in systematics_of(settings, process).items():
        sides = systematic.files or systematic
        changes |= {f"{name}Up": sides.up, f"{name}Down": sides.down}
    return {name: change for name, change in changes.items() if change is not None}
