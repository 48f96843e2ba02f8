"""Today's record, from what the releases named 0.1.0 left in a version's folder.

Both wrote the resolved `config.yaml` and a `run.json` with the inputs into each fold. The second
added the modules that the config names, and `version.json` with the latest settings.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path, PurePath

from pydantic import ValidationError

from tfpipe.base.errors import USER_ERRORS
from tfpipe.base.json_types import Json
from tfpipe.events.reading.folds import first_id
from tfpipe.recipes.code_search import snapshot_of
from tfpipe.recipes.code_snapshot import CodeSnapshot
from tfpipe.recipes.record import InputState, Record, Training
from tfpipe.recipes.settings import RunSettings
from tfpipe.sources.paths import identity_of
from tfpipe.training.checkpoint_files import CheckpointFolder
from tfpipe.workflow.config import find_config, settings_of
from tfpipe.workflow.config_file import read_yaml
from tfpipe.workflow.inputs import describe_inputs, input_files
from tfpipe.workflow.kinds import recipe_of
from tfpipe.workflow.migrations.names import checkpoint_key
from tfpipe.workflow.migrations.releases import FIRST, SECOND, with_defaults_of
from tfpipe.workflow.version_folder import VersionFolder


def planned_record(folder: VersionFolder, noted: Json) -> Record:
    """From `version.json` alone, for a version without a finished fold."""
    return _record(folder, FIRST if noted["released_rules"] else SECOND, noted["settings"], noted)


def fold_record(folder: VersionFolder, fold: int, run: Json, noted: Json) -> Record:
    """From a finished fold, its `run.json`, and what `version.json` has `noted`, if anything."""
    release = FIRST if run.get("released_rules", True) else SECOND
    values = read_yaml(folder.fold(fold) / "config.yaml").values
    record = _record(folder, release, values, noted)
    if "released_rules" in noted:  # its settings are newer, in what only results use
        latest = _record(folder, release, noted["settings"], noted)
        if latest.settings.significant() == record.settings.significant():
            record = latest
    copies = folder.fold(fold) / "code"
    copied = {str(path.relative_to(copies)): path.read_bytes() for path in copies.rglob("*.py")}
    # What those modules import was not kept, so it is taken as it is now.
    folders = [record.config.parent, Path.cwd()]
    code = snapshot_of(record.settings.training_code(), folders, copied)
    inputs = {name: InputState(**state) for name, state in run["inputs"].items()}
    rules = _rules(release, record, list(inputs))
    return replace(record, training=Training(inputs, code, rules, begun_by=release))


def begun_record(fresh: Record, code: CodeSnapshot) -> Record | None:
    """For the present config, if a release has left checkpoints of this very training."""
    places = list(fresh.folder.glob("TrainModel/fold_*.checkpoints"))
    if not places:
        return None
    for release in (SECOND, FIRST):
        try:
            record = _as_begun_by(release, fresh, code)
            key = checkpoint_key(record)
        except (*USER_ERRORS, ValidationError):  # no config that this release could have trained
            continue
        if any(CheckpointFolder(place, key).has_any() for place in places):
            inputs = describe_inputs(recipe_of(record))
            return replace(record, training=replace(record.training, inputs=inputs))
    return None


def _as_begun_by(release: str, fresh: Record, code: CodeSnapshot) -> Record:
    settings = settings_of(with_defaults_of(release, fresh.written), fresh.overrides)
    record = replace(fresh, settings=settings)
    rules = _rules(release, record, list(input_files(recipe_of(record))))
    return replace(record, training=Training(code=code, rules=rules, begun_by=release))


def _record(folder: VersionFolder, release: str, values: Json, noted: Json) -> Record:
    settings = settings_of(with_defaults_of(release, values), {})
    # The first release noted neither of these places.
    config = Path(noted.get("config") or find_config(None))
    data_dir = Path(noted.get("data_dir") or Path.cwd())
    written = _without_defaults(release, settings)
    return Record(folder.path, settings, written, noted.get("set", {}), config, data_dir)


def _without_defaults(release: str, settings: RunSettings) -> Json:
    """The shortest config from which a release would have made these settings."""
    written = settings.as_dict()
    bare: Json = {"kind": settings.kind}
    if settings.synthetic:
        del written["data"], written["synthetic"]
    else:
        bare["data"] = written["data"]
    defaults = settings_of(with_defaults_of(release, bare), {}).as_dict()
    if settings.kind == "embeddings" and release == FIRST and "data" in written:
        del written["data"]["pairs"]
    if written["model"] == defaults["model"]:
        del written["model"]
    elif defaults["model"].get("type") != written["model"].get("type"):
        return written
    training = written["training"].items()
    written["training"] = {k: v for k, v in training if defaults["training"].get(k) != v}
    return written


def _rules(release: str, record: Record, names: list[str]) -> Json:
    """`names` are those of the inputs, as the release spelt them."""
    settings = record.settings
    if settings.kind == "multitask":
        return {"vocabulary": "true answers" if release == FIRST else "all choices"}
    if settings.kind != "events" or getattr(settings.data, "event_id", None):
        return {}
    # The first release gave files of one name the same ids.
    distinct = {identity_of(name, record.data_dir): name for name in names}
    namesakes = Counter(PurePath(name).name for name in distinct.values())
    first_ids = {}
    for name in names:
        short = PurePath(name.partition("?")[0] if "://" in name else name).name
        first_ids[name] = first_id(name if release == SECOND and namesakes[short] > 1 else short)
    return {"first_ids": first_ids}
