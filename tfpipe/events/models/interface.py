"""What a trained fold must know of its data, beyond the config, to score new events."""

import json
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.atomic import write_json
from tfpipe.events.models.known_events import KnownEvents, known_events
from tfpipe.events.reading.overview import Analysis
from tfpipe.events.reading.parameters import ParameterDraw
from tfpipe.recipes.stored import check_version

FORMAT_VERSION = 1
_NAME = "inputs.json"


class Interface(NamedTuple):
    """What a fold has noted of its data.

    Attributes:
        inputs: the name of each column that the model takes.
        features: `data.features`, with the names that each pattern has matched.
        draw: how a background gets its parameters.
        known_events: some events of its data, by which a later version can recognise those.
    """

    inputs: list[str]
    features: list[str]
    draw: ParameterDraw | None
    known_events: KnownEvents


def write_interface(folder: Path, analysis: Analysis) -> None:
    inputs = analysis.layout.inputs
    parameters = analysis.settings.data.parameters
    numbers = (each.origin for each in inputs if each.role == "number" and not each.mask)
    draw = analysis.parameter_draw()
    content = {
        "format_version": FORMAT_VERSION,
        "inputs": [each.name for each in inputs],
        "features": [name for name in dict.fromkeys(numbers) if name not in parameters],
        "parameters": draw and vars(draw),
        "known_events": known_events(analysis)._asdict(),
    }
    write_json(folder / _NAME, content)


def read_interface(folder: Path) -> Interface | None:
    """What a fold has noted. One without patterns and parameters may have noted nothing."""
    if not (folder / _NAME).exists():
        return None
    content = json.loads((folder / _NAME).read_text())
    check_version(folder / _NAME, content["format_version"], FORMAT_VERSION)
    draw = content["parameters"] and ParameterDraw(**content["parameters"])
    known = KnownEvents(**content.get("known_events", {"hashes": [], "folds": []}))
    return Interface(content["inputs"], content["features"], draw, known)
