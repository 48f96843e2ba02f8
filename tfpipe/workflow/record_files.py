"""A version's record on disk: `version.json`, and a copy in each fold as it was trained."""

import json
from pathlib import Path

import yaml

from tfpipe import __version__
from tfpipe.base.atomic import publishing, write_json
from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json
from tfpipe.recipes.code_snapshot import CodeSnapshot
from tfpipe.recipes.record import InputState, Record, Training
from tfpipe.recipes.stored import check_version
from tfpipe.workflow import migrations
from tfpipe.workflow.kinds import recipe_type
from tfpipe.workflow.version_folder import VersionFolder

FORMAT_VERSION = 3


def read_record(folder: VersionFolder) -> Record | None:
    """The version's record, or `None` if nothing has been recorded.

    A trained fold has the last word, should the two disagree on the training.
    """
    content = _version_file(folder)
    trained = folder.trained_folds()
    if content.get("format_version") == FORMAT_VERSION:
        record = _from_json(folder.path, content)
        if not trained or (record.has_begun and fold_key(folder, trained[0]) == content["key"]):
            return record
    if trained:
        return read_fold_record(folder, trained[0])
    return migrations.planned_record(folder, content) if content else None


def read_fold_record(folder: VersionFolder, fold: int) -> Record:
    content = _read(folder.fold(fold) / "run.json")
    if content["format_version"] == FORMAT_VERSION:
        return _from_json(folder.path, content)
    noted = _version_file(folder)
    return migrations.fold_record(folder, fold, content, noted)


def fold_key(folder: VersionFolder, fold: int) -> str:
    return _read(folder.fold(fold) / "run.json").get("key", "")


def store_record(record: Record) -> None:
    """Replace `version.json` as a whole."""
    with publishing(VersionFolder(record.folder).record_file) as draft:
        write_json(draft, _as_json(record))


def is_stored(record: Record) -> bool:
    """Whether `version.json` holds this record, whichever release of tfpipe wrote it."""
    stored = _version_file(VersionFolder(record.folder)) | {"tfpipe": __version__}
    as_it_would_be_read = json.loads(json.dumps(_as_json(record)))
    return stored == as_it_would_be_read


def write_fold_record(record: Record, fold_folder: Path) -> None:
    """Write a fold's `run.json`. `config.yaml` and `code/` repeat parts of it, for people."""
    write_json(fold_folder / "run.json", _as_json(record))
    text = yaml.safe_dump(record.settings.as_dict(), sort_keys=False, allow_unicode=True)
    (fold_folder / "config.yaml").write_text(text, "utf-8")
    record.training.code.write(fold_folder / "code")


def _version_file(folder: VersionFolder) -> Json:
    """The content of `version.json`; empty if it is missing, or its training has been removed."""
    try:
        content = _read(folder.record_file)
    except FileNotFoundError:
        return {}
    return content if folder.has_begun() or not content["training_began"] else {}


def _read(path: Path) -> Json:
    try:
        content = json.loads(path.read_bytes())
    except ValueError:
        raise ConfigError(f"{path} is damaged. Delete it, and repeat any --set.") from None
    check_version(path, content["format_version"], FORMAT_VERSION)
    return content


def _as_json(record: Record) -> Json:
    training = record.training
    sources = training.code.sources
    return {
        "format_version": FORMAT_VERSION,
        "tfpipe": __version__,
        "config": str(record.config),
        "data_dir": str(record.data_dir),
        "written": record.written,
        "set": record.overrides,
        "settings": record.settings.as_record(),
        "training_began": record.has_begun,
        "begun_by": training.begun_by,
        "key": training.key,
        "rules": training.rules,
        "plan": training.plan,
        "inputs": {name: state._asdict() for name, state in training.inputs.items()},
        "code": {path: source.decode(errors="surrogateescape") for path, source in sources.items()},
        "code_folders": list(map(str, training.code.folders)),
    }


def _from_json(folder: Path, content: Json) -> Record:
    sources = {
        path: text.encode(errors="surrogateescape") for path, text in content["code"].items()
    }
    training = Training(
        inputs={name: InputState(**state) for name, state in content["inputs"].items()},
        code=CodeSnapshot(sources, list(map(Path, content["code_folders"]))),
        rules=content["rules"],
        plan=content["plan"],
        key=content["key"],
        begun_by=content["begun_by"],
    )
    settings_type = recipe_type(content["settings"]["kind"]).settings_type
    return Record(
        folder,
        settings_type.from_record(content["settings"]),
        content["written"],
        content["set"],
        Path(content["config"]),
        Path(content["data_dir"]),
        training,
    )
