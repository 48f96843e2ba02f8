"""What each systematic does to a process: a factor on its yield, or other events and weights."""

from typing import NamedTuple, TypeAlias

from tfpipe.base.errors import ConfigError
from tfpipe.events.expressions.arithmetic import number
from tfpipe.events.expressions.parsing import parse
from tfpipe.events.settings.data import ProcessSettings
from tfpipe.events.settings.hypotheses import named_processes, simulated
from tfpipe.events.settings.systematics import OtherFiles, Systematic, plausible_factor
from tfpipe.events.settings.whole import EventSettings

# Other weights, shifted names, or other files.
Change: TypeAlias = list[str] | dict[str, str] | OtherFiles


class Factors(NamedTuple):
    """The factors on a yield at one sigma."""

    down: float
    up: float


def up_name(systematic: str) -> str:
    return f"{systematic}Up"


def down_name(systematic: str) -> str:
    return f"{systematic}Down"


def members_name(systematic: str) -> str:
    """The name of the weights that an envelope or RMS is taken over."""
    return f"the weights of {systematic}"


def affected(settings: EventSettings, name: str, systematic: Systematic) -> list[ProcessSettings]:
    """The processes that a systematic acts on. A data-driven one counts only where it is named."""
    names = list(systematic.norm) if isinstance(systematic.norm, dict) else systematic.processes
    if not names:
        return simulated(settings)
    setting = f"analysis.systematics.{name}"
    processes = named_processes(settings, setting, names, or_estimates=not systematic.files)
    if not systematic.files:
        return processes
    # A process goes before a class of its name.
    processes = [process for process in processes if process.name in names] or processes
    if len(processes) > 1:
        raise ConfigError(f"{setting}: `files` stand in for a single process.")
    is_partly_trained = settings.training.folds == 1 and settings.data.training_selection
    if is_partly_trained and settings.data.is_trained(processes[0]):
        raise ConfigError(
            f"{setting}: with a training_selection, it is not known which events of other `files` "
            "a single model has seen. Use two folds or more."
        )
    return processes


def systematics_of(settings: EventSettings, process: ProcessSettings) -> dict[str, Systematic]:
    systematics = settings.analysis.systematics if settings.analysis else {}
    return {
        name: systematic
        for name, systematic in systematics.items()
        if any(found.name == process.name for found in affected(settings, name, systematic))
    }


def norms_of(settings: EventSettings, process: ProcessSettings) -> dict[str, Factors]:
    """The factors of each systematic that changes only the yield of this process."""
    found = {}
    for name, systematic in systematics_of(settings, process).items():
        norm = systematic.norm
        if isinstance(norm, dict):
            norm = norm.get(process.name) or norm[process.class_name]
        if norm and not isinstance(norm, str):
            found[name] = Factors(*norm) if isinstance(norm, list) else Factors(1 / norm, norm)
    return found


def free_factors_of(settings: EventSettings, process: ProcessSettings) -> dict[str, Systematic]:
    return {name: each for name, each in systematics_of(settings, process).items() if each.is_free}


def factor_name(name: str, systematic: Systematic, channel: str) -> str:
    """The name of a free factor's parameter in one region."""
    return f"{name}__{channel}" if systematic.per_region else name


def subtracted_name(process: str) -> str:
    """The name of the part of a data-driven process that is this simulated one, with its sign."""
    return f"{process} subtracted"


def variations_of(settings: EventSettings, process: ProcessSettings) -> dict[str, Change]:
    """The variations of a process that need its events, by names such as `jesUp`."""
    changes: dict[str, Change] = {}
    for name, systematic in systematics_of(settings, process).items():
        if members := systematic.envelope or systematic.rms:
            changes[members_name(name)] = [_as_weight(name, text) for text in members]
        sides = systematic.files or systematic
        for side, change in ((up_name(name), sides.up), (down_name(name), sides.down)):
            if isinstance(change, str):
                changes[side] = [_as_weight(name, change)]
            elif change is not None:
                changes[side] = change
    return changes


def other_files_of(settings: EventSettings, process: ProcessSettings) -> dict[str, OtherFiles]:
    found = {}
    for name, systematic in systematics_of(settings, process).items():
        if not systematic.files:
            continue
        found[up_name(name)] = systematic.files.up
        if systematic.files.down:
            found[down_name(name)] = systematic.files.down
    return found


def _as_weight(systematic: str, text: str) -> str:
    """The expression for a varied weight.

    A bare number is a factor on the yield, and not the weight of every event.
    """
    if parse(text).names or parse(text).calls:
        return text
    try:
        plausible_factor(number(text))
    except ValueError as error:
        raise ConfigError(
            f"analysis.systematics.{systematic}: a bare number is a factor on the yield, so "
            f"{error}; got {text}."
        ) from None
    return f"nominal_weight * ({text})"


def weight_texts(settings: EventSettings) -> list[str]:
    """The expressions that weigh an event in the histograms alone, and not in the training."""
    objective = settings.objective()
    texts = []
    for process in settings.data.every_process():
        texts.append(objective.factor_for(process))
        if process.role == "data_driven":
            texts.append(process.weight)
        for change in variations_of(settings, process).values():
            if isinstance(change, list):
                texts += change
    return list(dict.fromkeys(filter(None, texts)))
