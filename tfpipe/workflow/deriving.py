"""Making a result of a version, and knowing whether it is up to date."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial

from tfpipe.base.atomic import publishing, sole_writer
from tfpipe.base.errors import USER_ERRORS, ConfigError
from tfpipe.base.forking import run_forked
from tfpipe.base.runtime import full_precision, import_tensorflow, is_command, start_tensorflow
from tfpipe.base.session import as_guest
from tfpipe.recipes.parts import Part
from tfpipe.recipes.results import Result
from tfpipe.workflow import migrations
from tfpipe.workflow.branches import may_fork_branches, preprocess_parts
from tfpipe.workflow.inputs import fingerprint
from tfpipe.workflow.integrity import is_whole, note_sizes
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.record_files import read_record

logger = logging.getLogger(__name__)

_STAMP = ".made-from"


def result_of(version: OpenVersion, task: str) -> Result:
    """What the version's kind makes for a task. Raises if it cannot make that."""
    results = version.recipe.results()
    if task not in results:
        raise ConfigError(
            f"{version.record.config} has kind: {version.record.settings.kind}, for which there "
            f"is no {task}. TrainModel writes its metrics.json."
        )
    if check := results[task].check:
        check()
    return results[task]


@as_guest()
def derive(version: OpenVersion, task: str, name: str, workers: int | None) -> None:
    """Make the folder `name` with a task's result, replacing an outdated one."""
    version.refuse_changes()
    if version.given:  # before a result with them replaces one without
        version.recipe.validate(version.given, version.prepared())
    result = result_of(version, task)
    stamp = stamp_of(version, result)
    preprocess_parts(version, _further_parts(result), workers, training_follows=False)
    write = partial(_write, version, result, name, stamp)
    if result.runs_models and is_command() and may_fork_branches(None):
        # Once TensorFlow had started in this process, no later task could fork its branches.
        import_tensorflow()
        run_forked(lambda _: write(), [[0]], 1)
    else:
        write()


def _write(version: OpenVersion, result: Result, name: str, stamp: str) -> None:
    if result.runs_models:
        start_tensorflow()
    precision = full_precision() if result.runs_models else nullcontext()
    folder = version.folder.path / name
    with sole_writer(folder), publishing(folder) as draft:
        draft.mkdir()
        with precision, version.record.training.code.imported():
            result.write(version.record, version.prepared(_further_parts(result)), draft)
        (draft / _STAMP).write_text(stamp)
        note_sizes(draft)


def is_derived(version: OpenVersion, task: str, name: str) -> bool:
    """Whether the folder `name` is whole, and made from the present settings, files and models."""
    folder = version.folder.path / name
    if not (folder / _STAMP).is_file() or not is_whole(folder):
        return False
    stamp = (folder / _STAMP).read_text()
    result = result_of(version, task)
    if stamp == stamp_of(version, result):
        return True
    record = version.record
    parts = _unfrozen_parts(version, _further_parts(result))
    return migrations.is_valid_stamp(
        stamp, task, record, version.recipe, record.model_states(), parts, version.shared.state
    )


def warn_of_unkept_results(version: OpenVersion) -> None:
    """Name the results that a failed command has made with overrides that are not kept."""
    stored = read_record(version.folder)
    if not version.given or stored is None:
        return
    kept = OpenVersion(stored)
    for task in version.recipe.results():
        with suppress(*USER_ERRORS):
            if is_derived(version, task, task) and not is_derived(kept, task, task):
                logger.warning(
                    "warning: %s was made with this command's --set, which is not kept. Run law "
                    "run %s again before you use it.",
                    version.folder.path / task,
                    task,
                )


def _further_parts(result: Result) -> Sequence[Part]:
    return result.further_parts() if result.further_parts else []


def is_trained(version: OpenVersion) -> bool:
    return all(version.record.model_states())


def _unfrozen_parts(version: OpenVersion, further: Sequence[Part]) -> list[Part]:
    """The parts that may change while the models stay. Without models, all may."""
    has_models = is_trained(version)

    def is_frozen(part: Part) -> bool:
        return has_models and part.shapes_model and not part.side_files

    unfrozen = [part for part in version.parts if not is_frozen(part)]
    return [*unfrozen, *further]


def stamp_of(version: OpenVersion, result: Result) -> str:
    """Return a fingerprint of all that a result is made from."""
    settings = version.record.settings.as_dict()
    settings.pop("tune", None)
    parts = _unfrozen_parts(version, _further_parts(result))
    inputs = result.further_inputs() if result.further_inputs else []
    facts = {
        "settings": {key: value for key, value in settings.items() if key not in result.ignores},
        "models": version.record.model_states(),
        "parts": list(map(version.shared.name, parts)),
        "inputs": [(path.name, version.shared.state(path)) for path in inputs],
    }
    return fingerprint(facts)
