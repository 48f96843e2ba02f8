"""`tfpipe compare`: what differs between versions, and what came of it."""

import json
import statistics
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfpipe.base.errors import USER_ERRORS
from tfpipe.base.summary import Summary, with_error
from tfpipe.recipes.record import Record
from tfpipe.workflow.branches import preprocess_parts
from tfpipe.workflow.changes import every_setting
from tfpipe.workflow.deriving import derive, is_derived, is_trained
from tfpipe.workflow.inputs import fingerprint
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.opening import open_finished
from tfpipe.workflow.record_files import read_record
from tfpipe.workflow.trainer import figures
from tfpipe.workflow.version_folder import VersionFolder, find_version

_SCORES = "EvaluateModel"
# An analysis that uses no score has results without a single fold.
_BEGINNINGS = ("TrainModel", "Histograms")


def compare(names: Sequence[str]) -> list[Summary | str]:
    versions = {name: _opened(find_version(name, _BEGINNINGS)) for name in names}
    settings = _side_by_side("setting", {n: _settings(v.record) for n, v in versions.items()})
    differing = [row for row in settings if len(set(list(row.values())[1:])) > 1]
    results = _side_by_side("figure", {n: _figures(v) for n, v in versions.items()})
    analyses = _side_by_side("figure", {n: _result_figures(v) for n, v in versions.items()})
    found: list[Summary | str] = [
        Summary("Settings that differ", differing) if differing else "The settings are the same.",
    ]
    if results:
        found.append(
            Summary("Held-out figures; for val_ figures, the mean over the folds", results)
        )
    if analyses:
        found.append(Summary("The analysis; a dash means that its task is still to run", analyses))
    return found


def _opened(path: Path) -> OpenVersion:
    record = None if (path / "TrainModel").is_dir() else read_record(VersionFolder(path))
    return OpenVersion(record) if record else open_finished(path)


def _result_figures(version: OpenVersion) -> dict[str, str]:
    """They are not made here, since that may mean reading every file under every variation."""
    found: dict[str, str] = {}
    for task, result in version.recipe.results().items():
        folder = version.folder.path / task
        if not result.figures or not folder.is_dir():
            continue
        try:
            doubt = None if is_derived(version, task, task) else f"run law run {task} again"
        except USER_ERRORS as error:
            doubt = str(error)
        if doubt:
            message = f"The {task} of {version.record.name} may be outdated: {doubt}"
            warnings.warn(message, stacklevel=1)
        mark = " (outdated)" if doubt else ""
        found |= {name: text + mark for name, text in result.figures(folder).items()}
    return found


def _side_by_side(heading: str, columns: Mapping[str, Mapping[str, str]]) -> list[dict[str, str]]:
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    # The space keeps the heading apart from a version of that name.
    return [
        {f"{heading} ": key, **{n: c.get(key, "-") for n, c in columns.items()}} for key in keys
    ]


def _settings(record: Record) -> dict[str, str]:
    training = record.training
    found = {place: str(value) for place, value in every_setting(record.settings.as_dict()).items()}
    if objects := getattr(record.settings.data, "objects", None):  # whose order counts
        found["data.objects"] = str(list(objects))
    found |= {f"code of {path}": digest[:8] for path, digest in training.code.digests().items()}
    if not record.settings.synthetic:
        contents = sorted(state.content for state in training.inputs.values())
        found["input files"] = f"{len(contents)} ({fingerprint(contents)[:8]})"
    return found


def _figures(version: OpenVersion) -> dict[str, str]:
    found: dict[str, str] = {}
    if not is_trained(version):
        return found
    if _has_scores(version):
        held_out = version.recipe.held_out_figures(version.folder.path)
        found = {name: with_error(*pair) for name, pair in held_out.items()}
    files = [folder / "metrics.json" for folder in version.record.fold_folders]
    by_fold = [dict(figures(json.loads(file.read_text()))) for file in files]
    for name in by_fold[0]:
        if values := [value for fold in by_fold if (value := fold.get(name)) is not None]:
            error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None
            found[name] = with_error(statistics.fmean(values), error)
    return found


def _has_scores(version: OpenVersion) -> bool:
    """Evaluate the version if its kind can be, and its scores are missing or outdated."""
    if _SCORES not in version.recipe.results():
        return False
    try:
        if is_derived(version, _SCORES, _SCORES):
            return True
        version.refuse_changes()
        preprocess_parts(version, version.parts, None, training_follows=True)
    except USER_ERRORS as error:
        has_earlier = (version.folder.path / _SCORES / "metrics.json").is_file()
        shown = ", so its figures are those of its latest evaluation" if has_earlier else ""
        message = f"{version.record.name} cannot be evaluated now{shown}: {error}"
        warnings.warn(message, stacklevel=1)
        return has_earlier
    derive(version, _SCORES, _SCORES, None)
    return True
