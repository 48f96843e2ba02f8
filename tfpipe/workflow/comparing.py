"""`tfpipe compare`: what differs between versions, and what came of it."""

import json
import statistics
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfpipe.base.errors import USER_ERRORS
from tfpipe.base.summary import Summary, with_error
from tfpipe.workflow import provenance
from tfpipe.workflow.branches import preprocess_parts
from tfpipe.workflow.deriving import derive
from tfpipe.workflow.recorded import find_version, read_version
from tfpipe.workflow.run import STAMP, RecordedRun
from tfpipe.workflow.trainer import figures

_SCORES = "EvaluateModel"


def compare(versions: Sequence[str]) -> list[Summary | str]:
    folders = {name: find_version(name) for name in versions}
    settings = _side_by_side("setting", {name: _settings(path) for name, path in folders.items()})
    differing = [row for row in settings if len(set(list(row.values())[1:])) > 1]
    results = _side_by_side("figure", {name: _figures(path) for name, path in folders.items()})
    return [
        Summary("Settings that differ", differing) if differing else "The settings are the same.",
        Summary("Held-out figures; for val_ figures, the mean over the folds", results),
    ]


def _side_by_side(heading: str, columns: Mapping[str, Mapping[str, str]]) -> list[dict[str, str]]:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    # The space keeps the heading apart from a version of that name.
    return [
        {f"{heading} ": key, **{n: c.get(key, "-") for n, c in columns.items()}} for key in keys
    ]


def _settings(folder: Path) -> dict[str, str]:
    version, record = read_version(folder), provenance.read_record(folder / "TrainModel/fold_0")
    found = {place: str(value) for place, value in version.settings.flattened().items()}
    found |= {f"code of {module}": digest[:8] for module, digest in record["code"].items()}
    contents = {name: state["digest"] or state for name, state in version.inputs.items()}
    if not version.settings.synthetic:
        found["input files"] = f"{len(contents)} ({provenance.fingerprint(contents)[:8]})"
    return found


def _figures(folder: Path) -> dict[str, str]:
    run, found = RecordedRun(folder), {}
    if _has_scores(run):
        found = {
            name: with_error(*pair) for name, pair in run.recipe.held_out_figures(folder).items()
        }
    by_fold = [
        dict(figures(json.loads((f / "metrics.json").read_text()))) for f in run.fold_folders
    ]
    for name in by_fold[0]:
        if values := [value for fold in by_fold if (value := fold.get(name)) is not None]:
            error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None
            found[name] = with_error(statistics.fmean(values), error)
    return found


def _has_scores(run: RecordedRun) -> bool:
    """Evaluate the version if its kind can be, and that has not been done since its training."""
    stamp = run.folder.path / _SCORES / STAMP
    trained = max((fold / "model.keras").stat().st_mtime for fold in run.fold_folders)
    if stamp.exists() and stamp.stat().st_mtime >= trained:
        return True
    if _SCORES not in run.recipe.results():
        return False
    try:
        run.refuse_changes()
        preprocess_parts(run, run.parts, None, training_follows=True)
    except USER_ERRORS as error:
        warnings.warn(f"{run.version} cannot be evaluated now: {error}", stacklevel=1)
        return False
    derive(run, _SCORES, _SCORES, None)
    return True
