"""The JSON files of `Sensitivity`, `Toys` and `Fit`. Each has its `results` by signal."""

import json
from pathlib import Path

from tfpipe.base.atomic import write_json
from tfpipe.base.json_types import Json
from tfpipe.base.summary import with_error
from tfpipe.recipes.stored import check_version

SENSITIVITY = "sensitivity.json"
TOYS = "toys.json"
FIT = "fit.json"
FORMAT_VERSION = 1


def write_results(path: Path, results: Json, top: Json) -> None:
    write_json(path, {"format_version": FORMAT_VERSION, **top, "results": results})


def read_results(path: Path) -> Json:
    content = json.loads(path.read_text())
    check_version(path, content["format_version"], FORMAT_VERSION)
    return content["results"]


def sensitivity_figures(folder: Path) -> dict[str, str]:
    """What `tfpipe compare` shows of the folder of `Sensitivity`."""
    found: dict[str, str] = {}
    for signal, result in read_results(folder / SENSITIVITY).items():
        figures = {
            "expected significance": result["significance"],
            "expected limit": result["limit"]["expected"],
        }
        observed = ("observed_significance", "observed_limit")
        figures |= {key.replace("_", " "): result[key] for key in observed if key in result}
        found |= {f"{name}, {signal}": with_error(value, None) for name, value in figures.items()}
    return found


def fit_figures(folder: Path) -> dict[str, str]:
    """What `tfpipe compare` shows of the folder of `Fit`."""
    found = {}
    for signal, result in read_results(folder / FIT).items():
        data = " in Asimov data" if result["data"] == "asimov" else ""
        values = [result["parameters"]["mu"]["value"], *result["interval"]]
        value, low, high = ("none" if each is None else with_error(each, None) for each in values)
        found[f"mu{data}, {signal}"] = f"{value} ({low} to {high})"
    return found
