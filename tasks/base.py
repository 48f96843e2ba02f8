"""The parameters that all tasks share, and the target for a folder of outputs."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import law
import luigi
from tfpipe.tasks.console import exit_on_user_error, root_family
from tfpipe.tasks.invocation import VersionRequest, within_invocation

from tfpipe.base.atomic import remove
from tfpipe.base.errors import check_integer
from tfpipe.base.runtime import configure_tensorflow
from tfpipe.training.cluster import may_have_workers
from tfpipe.workflow.config import find_config, store_path
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.opening import open_configured
from tfpipe.workflow.overrides import parse_overrides
from tfpipe.workflow.predicting import open_for_new_files

logger = logging.getLogger("tfpipe.tasks")


class Task(law.Task):
    """The base of all our tasks: the parameters that choose a version, and that version opened."""

    version = luigi.Parameter(description="the name of this run, and of its folder in the store")
    config = luigi.Parameter(
        default="", description="the YAML file; default: ./tfpipe.yaml, else a synthetic demo"
    )
    data_dir = luigi.Parameter(
        default="", description="the folder of the config's files; default: that of the config"
    )
    set = luigi.Parameter(
        default="",
        positional=False,
        description="settings that replace the config's, as training.epochs=5,model.dropout=0; "
        "the version remembers them",
    )
    from_version = luigi.Parameter(
        default="",
        positional=False,
        description="a version whose weights each fold starts from; remembered too",
    )
    replicas = luigi.IntParameter(
        default=0,
        significant=False,
        description="the GPUs to train on, or without any, logical CPU devices; default: all GPUs",
    )

    exclude_index = True

    @property
    def opened(self) -> OpenVersion:
        """The version that this task is a step of."""
        with within_invocation() as invocation, exit_on_user_error():
            invocation.show_log()
            replicas = check_integer("--replicas", self.replicas, 0, 256)
            configure_tensorflow(replicas, may_have_workers())
            request = VersionRequest(
                self.version,
                find_config(self.config),
                Path(self.data_dir).expanduser().absolute() if self.data_dir else None,
                store_path(),
                tuple(self.overrides.items()),
                self.is_for_new_files(),
            )
            if request not in invocation.versions:
                invocation.versions[request] = _open(request)
            return invocation.versions[request]

    @property
    def overrides(self) -> dict[str, str]:
        overrides = parse_overrides(self.set)
        if self.from_version:
            overrides["training.from_version"] = json.dumps(self.from_version)
        return overrides

    def is_for_new_files(self) -> bool:
        """Whether the version's folder is enough, should its config have moved on."""
        return False

    def complete(self) -> bool:
        with within_invocation(), exit_on_user_error():
            return super().complete()

    def announce(self, text: str, path: Path) -> None:
        """Say where the outputs are, if this is the task that the user asked for."""
        if root_family() == self.task_family:
            say_once(f"{text} {path}")

    def announce_nothing_to_do(self, text: str, path: Path) -> None:
        """Announce outputs that were there before, unless this command's jobs have made them."""
        with within_invocation() as invocation:
            if self.task_family not in invocation.with_jobs:
                self.announce(text, path)


def _open(request: VersionRequest) -> OpenVersion:
    """Open a version, and say which overrides it remembers from earlier commands."""
    given = dict(request.overrides)
    if request.for_new_files and not given:
        version = open_for_new_files(request.name, request.config, request.data_dir)
    else:
        version = open_configured(request.name, request.config, request.data_dir, given)
    overrides = version.record.overrides
    remembered = [f"{key}={text}" for key, text in overrides.items() if key not in given]
    if remembered:
        say_once(f"As before in this version: --set {','.join(remembered)}")
    return version


def say_once(line: str) -> None:
    with within_invocation() as invocation:
        if line not in invocation.announced:
            invocation.announced.add(line)
            logger.info("%s", line)


class PlainPathTarget(law.LocalFileTarget):
    """A file whose path is taken as it is: law would expand a `$` or `~` in it."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._literal = path

    def exists(self, **_: object) -> bool:
        return opens(self._literal)

    def remove(self, **_: object) -> None:
        remove(self._literal)


class FolderTarget(law.LocalDirectoryTarget):
    """A folder that exists only with all its files. Removing it removes `extras` too."""

    def __init__(self, folder: Path, files: Sequence[str], extras: Sequence[Path] = ()) -> None:
        super().__init__(str(folder))
        self._folder = folder
        self._files = files
        self._extras = extras

    def exists(self, **_: object) -> bool:
        return all(opens(self._folder / name) for name in self._files)

    def remove(self, **_: object) -> None:
        for path in (self._folder, *self._extras):
            remove(path)
