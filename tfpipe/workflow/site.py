"""What a batch job needs of the site and of the submitting shell."""

import base64
import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from tfpipe.base.errors import ConfigError, suggest
from tfpipe.workflow.inputs import fingerprint

_KEYS = ("setup", "job_folder", "inherit", "slurm_lines", "htcondor_lines")
_EXPANDED = re.compile(r"[$%\\]")  # in a path, by law, HTCondor or Slurm
_PROXY = "X509_USER_PROXY"
# Never a token or password: anyone who can list the queue can read a job's arguments.
_INHERITED = re.compile(
    r"(PYTHON|LD_LIBRARY_)?PATH|VIRTUAL_ENV|CONDA_PREFIX|HOME|NVIDIA_TF32_OVERRIDE|HF_HOME"
    r"|BEARER_TOKEN_FILE|(LAW_CONFIG|KERAS_|TF_(?!CONFIG)|HDF5_|XLA_|NCCL_|NUMBA_|XRD_|X509_)\w*"
    r"|HF_HUB_\w+|(?i:https?_proxy|no_proxy)"
)


class Site:
    """The section `[tfpipe]` of law.cfg. Nothing in its lines is expanded."""

    def __init__(self, section: Mapping[str, str]) -> None:
        unknown = [key for key in section if key not in _KEYS]
        if unknown:
            raise ConfigError(
                f"law.cfg, [tfpipe]: unknown key {unknown[0]}. {suggest(unknown[0], _KEYS)}"
            )
        self._section = section

    def _lines(self, key: str, form: str, example: str) -> list[str]:
        """The lines of a key, each of which must match the pattern `form`."""
        lines = [line.strip() for line in self._section.get(key, "").splitlines() if line.strip()]
        wrong = [line for line in lines if not re.fullmatch(form, line)]
        if wrong:
            raise ConfigError(f"law.cfg, {key}: {wrong[0]!r} is not of the form {example}")
        return lines

    def slurm_lines(self) -> list[str]:
        return [f"#SBATCH {line}" for line in self._lines("slurm_lines", "-.+", "--account=name")]

    def htcondor_lines(self) -> list[tuple[str, str]]:
        lines = self._lines("htcondor_lines", r"\+?[\w.]+ *=.*(?<!\\)", "name = value")
        pairs = [line.split("=", 1) for line in lines]
        return [(key.strip(), value.strip()) for key, value in pairs]

    def _path(self, key: str) -> Path | None:
        text = self._section.get(key, "").strip()
        return Path(os.path.expandvars(text)).expanduser().absolute() if text else None

    def _setup_script(self) -> Path | None:
        script = self._path("setup")
        if script and not script.is_file():
            raise ConfigError(f"law.cfg, setup: there is no file {script}.")
        return script

    def job_folder(self, version: Path) -> Path:
        """Choose the folder for law's state and the scheduler's files.

        It lies within the version's, unless law.cfg names another or a scheduler cannot use that
        path.
        """
        elsewhere = self._path("job_folder")
        store = version.parent
        is_refused = _is_on_eos(store) and not submits_from_eos()
        if not elsewhere and (is_refused or _EXPANDED.search(str(store))):
            elsewhere = Path.home() / ".law" / "tfpipe"
        if not elsewhere and not _EXPANDED.search(version.name):
            return version / "jobs"
        name = f"{_EXPANDED.sub('_', version.name)}-{fingerprint(str(version))[:8]}"
        return (elsewhere or store / "shared" / "jobs") / name

    def check_htcondor_folder(self, folder: Path) -> None:
        if submits_from_eos() and not _is_on_eos(folder):
            raise ConfigError(
                f"CERN's EOS schedulers take only files on EOS, but the job folder is {folder}. "
                "Set job_folder in law.cfg, or run `module unload lxbatch/eossubmit`."
            )

    def _inherited_variables(self) -> dict[str, str]:
        """The variables of this shell that a job gets: the usual ones, and those of `inherit`."""
        further = self._section.get("inherit", "").replace(",", " ").split()
        variables = {}
        for name, value in os.environ.items():
            # An address such as `https://user:password@host` is not passed on unasked.
            is_usual = _INHERITED.fullmatch(name) and not re.search("//.*@", value)
            if name.isidentifier() and (name in further or is_usual):
                variables[name] = value
        return variables

    def entry(self, store: Path, log: Path, hooks: Path) -> str:
        """Shell code that opens the job's log and enters this environment, in base64.

        It ends by reading the file `hooks`, if there is one.
        """
        variables = self._inherited_variables()
        variables |= {"TFPIPE_STORE": str(store), "TFPIPE_PYTHON": sys.executable}
        variables["TFPIPE_SETUP"] = str(self._setup_script() or "")
        exports = {name: f"export {name}={shlex.quote(value)}" for name, value in variables.items()}
        if _PROXY in exports:  # HTCondor's x509userproxy brings a copy
            exports[_PROXY] = f'[ -r "${{{_PROXY}:-}}" ] || {exports[_PROXY]}'
        lines = [
            f"mkdir -p {shlex.quote(str(log.parent))}",
            f"exec >> {shlex.quote(str(log))} 2>&1",
            f"cd {shlex.quote(os.getcwd())}",
            *exports.values(),
            f"[ ! -e {shlex.quote(str(hooks))} ] || source {shlex.quote(str(hooks))}",
        ]
        return base64.b64encode(os.fsencode("\n".join(lines))).decode()


def _is_on_eos(path: Path) -> bool:
    return path.resolve().is_relative_to("/eos")


def submits_from_eos() -> bool:
    """CERN's usual schedulers refuse paths on EOS. Those of `lxbatch/eossubmit` take no others."""
    return os.environ.get("_myschedd_POOL") == "eossubmit"  # noqa: SIM112
