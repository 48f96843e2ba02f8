"""`tfpipe compare`: what differs between versions, and what came of it."""

import json
import statistics
import warnings
from collections.abc import Callable, Mapping, Sequence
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
    """Return the tables that set these versions side by side: settings, scores and analysis."""
    versions = {name: _opened(find_version(name, _BEGINNINGS)) for name in names}
    settings = _side_by_side("setting", versions, lambda version: _settings(version.record))
    differing = [row for row in settings if _differs(row)]
    results = _side_by_side("figure", versions, _figures)
    analyses = _side_by_side("figure", versions, _result_figures)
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
    """The figures of those results that exist, each marked if it may be outdated.

    They are not made here, since that may mean reading every file under every variation.
    """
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


def _side_by_side(
    heading: str,
    versions: Mapping[str, OpenVersion],
    column_of: Callable[[OpenVersion], Mapping[str, str]],
) -> list[dict[str, str]]:
    """The rows of a table with a column for each version, and a row for each key of any."""
    columns = {name: column_of(version) for name, version in versions.items()}
    keys = dict.fromkeys(key for column in columns.values() for key in column)
    rows = []
    for key in keys:
        cells = {name: column.get(key, "-") for name, column in columns.items()}
        # The space keeps the heading apart from a version of that name.
        rows.append({f"{heading} ": key, **cells})
    return rows


def _differs(row: dict[str, str]) -> bool:
    _key, *cells = row.values()
    return len(set(cells)) > 1


def _settings(record: Record) -> dict[str, str]:
    """Every setting as text, with short digests of the user's code and of the input files."""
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
    """The held-out figures, and the mean over the folds of each figure of the training."""
    found: dict[str, str] = {}
    if not is_trained(version):
        return found
    if _has_scores(version):
        held_out = version.recipe.held_out_figures(version.folder.path)
        found = {name: with_error(*pair) for name, pair in held_out.items()}
    files = [folder / "metrics.json" for folder in version.record.fold_folders]
    by_fold = [dict(figures(json.loads(file.read_text()))) for file in files]
    for name in by_fold[0]:
        of_folds = [fold.get(name) for fold in by_fold]
        values = [value for value in of_folds if value is not None]
        if values:
            error = statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else None
            found[name] = with_error(statistics.fmean(values), error)
    return found


def _has_scores(version: OpenVersion) -> bool:
    """Return whether a version has scores, after evaluating it if they are missing or outdated."""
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
