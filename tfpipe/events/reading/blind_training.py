"""Collisions that are trained on must not be blinded: the model would give their shape away."""

from collections.abc import Sequence

from tfpipe.base.errors import ConfigError, blaming
from tfpipe.events.expressions.parsing import parse
from tfpipe.events.reading.files import ProcessFile
from tfpipe.events.reading.reader import read_as_process
from tfpipe.events.settings.whole import EventSettings

_REMEDY = "Keep them out with data.training_selection"


def refuse_blind_training(settings: EventSettings) -> None:
    """Raise if only the trained model would say which of its training events are hidden."""
    trained = list(filter(settings.hides, settings.data.trained_processes()))
    if not (trained and settings.analysis):
        return
    blind = settings.analysis.blind
    if isinstance(blind, str):
        outputs = {output.name for output in settings.objective().outputs}
        needs_the_model = not outputs.isdisjoint(parse(blind).names)
    else:
        needs_the_model = bool(settings.analysis.signal)
    if needs_the_model:
        raise ConfigError(
            f"The model would learn from the collisions of {trained[0].name!r}, among which "
            f"analysis.blind: {'true' if blind is True else blind} hides some. {_REMEDY} and say "
            "which they are without the model, as in blind: 'mass > 100', or set blind: false."
        )


def refuse_blinded_events(settings: EventSettings, files: Sequence[ProcessFile]) -> None:
    """Read the trained collisions, and raise if the expression of `blind` holds for any."""
    blind = settings.analysis and settings.analysis.blind
    if not isinstance(blind, str):
        return
    data = settings.data
    for file in files:
        if not (settings.hides(file.process) and data.is_trained(file.process)):
            continue
        cuts = [*file.process.selection, *(data.training_selection or []), blind]
        blinded = file._replace(process=file.process.model_copy(update={"selection": cuts}))
        with blaming("analysis.blind"):
            has_any = any(len(events.weight) for events in read_as_process(settings, blinded))
        if has_any:
            raise ConfigError(
                f"The model would learn from collisions in {file.label} that analysis.blind hides "
                f"({blind}). {_REMEDY}."
            )
