"""Opening a version: as its config and `--set` describe it now, or by its record alone."""

from dataclasses import replace
from pathlib import Path

from tfpipe.base.errors import USER_ERRORS, ConfigError
from tfpipe.base.json_types import Json
from tfpipe.recipes.code_search import snapshot_of
from tfpipe.recipes.record import Record
from tfpipe.workflow import migrations
from tfpipe.workflow.changes import changed_places
from tfpipe.workflow.config import Config, store_path, synthetic_folder
from tfpipe.workflow.defaults import with_recorded_defaults
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.overrides import with_overrides
from tfpipe.workflow.record_files import fold_key, read_fold_record, read_record
from tfpipe.workflow.version_folder import VersionFolder, check_name


def open_configured(
    name: str, config_path: Path, data_dir: Path | None = None, given: dict[str, str] | None = None
) -> OpenVersion:
    """Resolve a config into the record that a command would leave. Nothing is written.

    The overrides that are `given` add to those that the version remembers. A training that has
    begun goes on if nothing that shapes it has changed. Otherwise it starts anew, or if a fold is
    finished, `refuse_changes` raises.
    """
    given = given or {}
    folder = VersionFolder(store_path() / check_name(name))
    stored = read_record(folder)
    remembered = stored.overrides if stored else {}
    overrides = {key: text for key, text in remembered.items() if key not in given} | given
    config = Config(config_path, overrides)
    code = snapshot_of(config.settings.training_code(), config.code_folders)
    fresh = _resolved(config, folder.path, data_dir)
    is_frozen = bool(folder.trained_folds())
    if not is_frozen and not (stored and stored.has_begun):
        stored = migrations.begun_record(fresh, code)
    if stored and stored.has_begun:
        settings = with_recorded_defaults(fresh, stored)
        record = replace(fresh, settings=settings, training=stored.training)
        version = OpenVersion(record, code, given)
        if is_frozen or _can_go_on(version, stored):
            return version
    return OpenVersion(_with_defaults_of_its_start(fresh), code, given)


def _with_defaults_of_its_start(fresh: Record) -> Record:
    """Give a record the defaults of the version that it starts from, if there is one.

    The weights of `--from-version` fit only a model with the defaults that it was begun with.
    """
    name = fresh.settings.training.from_version
    if not name:
        return fresh
    earlier = read_record(VersionFolder(store_path() / check_name(name)))
    if not earlier:
        return fresh
    stated = with_overrides(fresh.written, fresh.overrides)
    settings = with_recorded_defaults(fresh, earlier).shaped_like(earlier.settings, stated)
    return replace(fresh, settings=settings)


def _resolved(config: Config, folder: Path, data_dir: Path | None) -> Record:
    """The record of a config, without any training."""
    recipe = config.recipe(data_dir)
    written = config.written
    if config.settings.config_code():  # what the user's code has given counts as written
        written = written | {"data": recipe.settings.data.as_dict()}
    return Record(folder, recipe.settings, written, config.overrides, config.path, recipe.data_dir)


def _can_go_on(version: OpenVersion, stored: Record) -> bool:
    try:
        return not version.changes_since(stored)
    except USER_ERRORS:  # such as missing files, which the task that needs them reports
        return False


def open_finished(path: Path, data_dir: Path | None = None) -> OpenVersion:
    """Open a version by its folder, whatever its config says now. `data_dir` has its files."""
    record = finished_record(path)
    if record.settings.synthetic:
        data_dir = synthetic_folder(record.settings.kind)
    return OpenVersion(replace(record, data_dir=data_dir or record.data_dir))


def finished_record(path: Path) -> Record:
    """The record of a version whose folds are all trained, and all in the same way."""
    folder = VersionFolder(path)
    record = read_record(folder)
    folds = len(record.fold_folders) if record else 1
    for fold in range(folds):
        if record is None or not folder.is_trained(fold):
            raise ConfigError(f"{path} lacks fold {fold}. Finish it with law run TrainModel.")
        if fold_key(folder, fold) != record.training.key:
            _require_same_training(record, read_fold_record(folder, fold), fold)
    assert record is not None
    return record


def _training_facts(record: Record) -> Json:
    """All that shapes a model, by its place: settings, modules and input files."""
    contents = {name: state.content for name, state in record.training.inputs.items()}
    return record.settings.significant() | record.training.code.digests() | contents


def _require_same_training(record: Record, other: Record, fold: int) -> None:
    if places := changed_places(_training_facts(record), _training_facts(other)):
        raise ConfigError(
            f"Fold {fold} of {record.folder} differs from the others in {places[0]}. Remove it, "
            "and train it again."
        )
