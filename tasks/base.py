"""The parameters that all tasks share, and the target for a folder of outputs."""

import json
import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import law
import luigi
from luigi.cmdline_parser import CmdlineParser
from tfpipe.tasks.console import exit_on_user_error, root_family, show_log

from tfpipe.base.atomic import remove
from tfpipe.base.errors import check_integer
from tfpipe.base.runtime import configure_tensorflow
from tfpipe.training.cluster import may_have_workers
from tfpipe.workflow.config import find_config, store_path
from tfpipe.workflow.integrity import opens
from tfpipe.workflow.overrides import parse_overrides
from tfpipe.workflow.run import Run

logger = logging.getLogger("tfpipe.tasks")

_runs: dict[tuple[object, ...], Run] = {}


class Task(law.Task):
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
    def this_run(self) -> Run:
        """The run that this task is a step of."""
        show_log()
        with exit_on_user_error():
            command = CmdlineParser.get_instance() is not None
            configure_tensorflow(
                check_integer("--replicas", self.replicas, 0, 256), may_have_workers(), command
            )
            config = find_config(self.config)
            key = (
                self._cache_key(),
                config,
                self.data_folder,
                self.version,
                store_path(),
                str(self.overrides),
            )
            # One command sees one state of the files. A Python session may edit them in between.
            if key in _runs and command:
                return _runs[key]
            if key in _runs and self.is_one_of_many() and _runs[key].config.is_unchanged():
                return _runs[key].afresh()
            _runs[key] = run = self._open(config)
            if run.recalled:
                recalled = ",".join(f"{key}={text}" for key, text in run.recalled.items())
                _announce_once("As before in this version: --set", recalled)
            return run

    def _cache_key(self) -> object:
        """What else decides the run that `_open` gives."""
        return False

    def _open(self, config: Path) -> Run:
        return Run(config, self.data_folder, self.version, self.overrides)

    @property
    def data_folder(self) -> Path | None:
        return Path(self.data_dir).expanduser().absolute() if self.data_dir else None

    @property
    def overrides(self) -> dict[str, str]:
        start = (
            {"training.from_version": json.dumps(self.from_version)} if self.from_version else {}
        )
        return parse_overrides(self.set) | start

    def is_one_of_many(self) -> bool:
        """Whether there may be thousands like this task, which cannot each list all the files."""
        return False

    def complete(self) -> bool:
        with exit_on_user_error():
            return super().complete()

    def announce(self, text: str, path: Path) -> None:
        """Say where the outputs are, if this is the task that the user asked for."""
        if root_family() == self.task_family:
            _announce_once(text, path)


@cache
def _announce_once(text: str, subject: Path | str) -> None:
    logger.info("%s %s", text, subject)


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
        self._folder, self._files, self._extras = folder, files, extras

    def exists(self, **_: object) -> bool:
        return all(opens(self._folder / name) for name in self._files)

    def remove(self, **_: object) -> None:
        for path in (self._folder, *self._extras):
            remove(path)
