"""Today's record, from what the releases named 0.1.0 left in a version's folder.

Both wrote the resolved `config.yaml` and a `run.json` with the inputs into each fold. The second
added the modules that the config names, and `version.json` with the latest settings.
"""

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path, PurePath

from pydantic import ValidationError

from tfpipe.base.errors import USER_ERRORS
from tfpipe.base.json_types import Json
from tfpipe.events.reading.folds import first_id
from tfpipe.recipes.code_search import snapshot_of
from tfpipe.recipes.code_snapshot import CodeSnapshot
from tfpipe.recipes.recipe import AnyRecipe
from tfpipe.recipes.record import InputState, Record, Training
from tfpipe.recipes.run_settings import RunSettings
from tfpipe.sources.locations import Url, is_url
from tfpipe.sources.paths import name_within
from tfpipe.training.checkpoint_files import CheckpointFolder
from tfpipe.workflow.config import find_config
from tfpipe.workflow.config_file import read_yaml
from tfpipe.workflow.inputs import describe_inputs, input_files
from tfpipe.workflow.kinds import recipe_of
from tfpipe.workflow.migrations.names import checkpoint_key
from tfpipe.workflow.migrations.releases import FIRST, SECOND, released_settings
from tfpipe.workflow.version_folder import VersionFolder


def planned_record(folder: VersionFolder, noted: Json) -> Record:
    """Make the record of a version without a finished fold, from its `version.json` alone."""
    release = FIRST if noted["released_rules"] else SECOND
    return _record(folder, release, noted["settings"], noted)


def fold_record(folder: VersionFolder, fold: int, run: Json, noted: Json) -> Record:
    """Make the record of a finished fold, from its `run.json` and what `version.json` `noted`.

    `noted` is empty if there is no such file.
    """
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
    interface = folder.fold(fold) / "inputs.json"
    labels = json.loads(interface.read_text()).get("files", []) if interface.exists() else []
    rules = _rules(release, record.settings, inputs, set(labels))
    return replace(record, training=Training(inputs, code, rules, begun_by=release))


def begun_record(fresh: Record, code: CodeSnapshot) -> Record | None:
    """Make a record for the present config, if a release has left checkpoints of its training."""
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
    settings = released_settings(release, fresh.written, fresh.overrides)
    record = replace(fresh, settings=settings)
    recipe = recipe_of(record)
    rules = _rules(release, settings, input_files(recipe), _namesakes(recipe))
    return replace(record, training=Training(code=code, rules=rules, begun_by=release))


def _record(folder: VersionFolder, release: str, values: Json, noted: Json) -> Record:
    settings = released_settings(release, values, {})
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
    defaults = released_settings(release, bare, {}).as_dict()
    if settings.kind == "embeddings" and release == FIRST and "data" in written:
        del written["data"]["pairs"]
    if written["model"] == defaults["model"]:
        del written["model"]
    elif defaults["model"].get("type") != written["model"].get("type"):
        return written
    else:
        written["model"] = {
            key: value
            for key, value in written["model"].items()
            if key == "type" or defaults["model"].get(key) != value
        }
    written["training"] = {
        key: value
        for key, value in written["training"].items()
        if defaults["training"].get(key) != value
    }
    return written


def _rules(release: str, settings: RunSettings, names: Collection[str], paths: set[str]) -> Json:
    """The choices of a release that shaped the model and were no settings.

    `names` are those of the inputs, and `paths` those of them that were told apart by path.
    """
    if settings.kind == "multitask":
        return {"vocabulary": "true answers" if release == FIRST else "all choices"}
    if settings.kind in ("proteins", "embeddings"):
        return {"reader": 2}
    if settings.kind != "events" or getattr(settings.data, "event_id", None):
        return {}
    first_ids = {}
    for name in names:
        # The first release gave files of one name the same ids.
        is_by_path = release == SECOND and name in paths
        first_ids[name] = first_id(name if is_by_path else _file_name(name))
    return {"first_ids": first_ids}


def _file_name(name: str) -> str:
    return Url(name).name if is_url(name) else PurePath(name).name


def _namesakes(recipe: AnyRecipe) -> set[str]:
    """The inputs that have the name of another. A friend does not count."""
    paths = [part.files[0].path for part in recipe.parts() if part.shapes_model and part.files]
    name_of_each_file = {path.resolve(): path.name for path in paths}
    counts = Counter(name_of_each_file.values())
    return {name_within(path, recipe.data_dir) for path in paths if counts[path.name] > 1}
