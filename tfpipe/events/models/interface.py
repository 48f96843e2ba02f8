"""What a trained fold must know of its data, beyond the config, to score new events."""

import json
from pathlib import Path
from typing import NamedTuple

from tfpipe.base.atomic import write_json
from tfpipe.events.analysis import Analysis
from tfpipe.events.parameters import ParameterDraw
from tfpipe.recipes.stored import check_version

FORMAT_VERSION = 1
_NAME = "inputs.json"


class Interface(NamedTuple):
    """`features` are without patterns, and `files` gives the label of each file trained on."""

    inputs: list[str]
    features: list[str]
    files: list[str]
    draw: ParameterDraw | None


def write_interface(folder: Path, analysis: Analysis) -> None:
    inputs, parameters = analysis.layout.inputs, analysis.settings.data.parameters
    numbers = (each.origin for each in inputs if each.role == "number" and not each.mask)
    draw, trained = (
        analysis.parameter_draw(),
        [p for p in analysis.processes if p.settings.role == "train"],
    )
    content = {
        "format_version": FORMAT_VERSION,
        "inputs": [each.name for each in inputs],
        "features": [name for name in dict.fromkeys(numbers) if name not in parameters],
        "files": list({label: None for process in trained for label in process.files}),
        "parameters": draw and vars(draw),
    }
    write_json(folder / _NAME, content)


def read_interface(folder: Path) -> Interface | None:
    """Release 99a01e5 wrote none, and needed none."""
    if not (folder / _NAME).exists():
        return None
    content = json.loads((folder / _NAME).read_text())
    check_version(folder / _NAME, content["format_version"], FORMAT_VERSION)
    draw = content["parameters"] and ParameterDraw(**content["parameters"])
    return Interface(content["inputs"], content["features"], content["files"], draw)
