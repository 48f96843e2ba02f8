"""The bootstrap and stage-out of a subclass, which law's own job script would render and run."""

import os
import shlex
from pathlib import Path
from typing import TypeAlias

import law

from tfpipe.base.atomic import remove

JobConfig: TypeAlias = law.BaseJobFileFactory.Config

HOOKS_FILE = "hooks.sh"

# From law's render variables to the shell variables of bootstrap.sh.
_SHELL_NAMES = {
    "bootstrap_file": "TFPIPE_SETUP",
    "bootstrap_command": "bootstrap_command",
    "stageout_file": "stageout_file",
    "stageout_command": "stageout_command",
}


def write_hooks(config: JobConfig, folder: Path) -> None:
    """Fill `folder` with a job's rendered input files and its `HOOKS_FILE`, if it has any hooks.

    A variable such as `{{bootstrap_file}}` becomes the file's absolute path. A file with nothing
    to render stays where it is, so that a script still finds its neighbours.
    """
    remove(folder)
    files = config.input_files
    templates = {key: file.path for key, file in files.items() if _is_template(file)}
    paths = {key: file.path for key, file in files.items()}
    paths |= {key: str(folder / key / Path(path).name) for key, path in templates.items()}
    variables = law.BaseJobFileFactory.linearize_render_variables(config.render_variables | paths)
    lines = [
        f"{name}={shlex.quote(variables[key])}\n"
        for key, name in _SHELL_NAMES.items()
        if variables.get(key)
    ]
    if not lines:
        return
    folder.mkdir(parents=True)
    postfix = variables.get("file_postfix")
    for key, template in templates.items():
        (folder / key).mkdir()
        law.BaseJobFileFactory.render_file(template, paths[key], variables, postfix)
        os.chmod(paths[key], os.stat(template).st_mode)
    (folder / HOOKS_FILE).write_bytes(os.fsencode("".join(lines)))


def _is_template(file: law.JobInputFile) -> bool:
    if not (file.render_local or file.render_job):
        return False
    try:
        return bool(law.BaseJobFileFactory.render_key_cre.search(Path(file.path).read_text()))
    except UnicodeDecodeError:  # such as an archive, which law too leaves as it is
        return False
