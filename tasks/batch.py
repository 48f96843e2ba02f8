"""Submitting branches to Slurm or HTCondor through law's workflows, on a shared file system."""

import configparser
import logging
import math
import os
import re
from pathlib import Path
from typing import TypeAlias

import law
import luigi
from law.contrib.htcondor import HTCondorJobManager, HTCondorWorkflow
from law.contrib.slurm import SlurmJobManager, SlurmWorkflow
from tfpipe.tasks.console import exit_on_user_error

from tfpipe.base.atomic import publishing
from tfpipe.base.errors import ConfigError
from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.site import Site

logger = logging.getLogger("tfpipe.tasks")

JobConfig: TypeAlias = law.BaseJobFileFactory.Config

_BOOTSTRAP = Path(__file__).with_name("bootstrap.sh")


class _SingleJobManager(HTCondorJobManager):
    job_grouping_submit = False  # a group runs through a wrapper that needs law's own job script


class BatchWorkflow(SlurmWorkflow, HTCondorWorkflow):
    gpus = luigi.IntParameter(
        default=0, significant=False, description="GPUs for each training job; default: 0"
    )
    cpus = luigi.IntParameter(default=1, significant=False, description="CPUs per job; default: 1")
    memory = law.BytesParameter(
        default=4096.0, unit="MB", significant=False, description="memory per job; default: 4GB"
    )
    max_runtime = law.DurationParameter(
        default=2.0, unit="h", significant=False, description="time per job; default: 2h"
    )
    partition = luigi.Parameter(
        default="", significant=False, description="Slurm partition; default: the cluster's"
    )

    exclude_index = True
    trains = False
    opened: OpenVersion

    @property
    def _job_folder(self) -> Path:
        with exit_on_user_error():
            return _site().job_folder(self.opened.folder.path) / self.task_family

    @property
    def _log_folder(self) -> Path:
        return self.opened.folder.path / "jobs" / self.task_family

    @property
    def _submits(self) -> bool:
        return self.is_workflow() and self.effective_workflow != "local"

    def awaits_jobs(self) -> bool:
        """Whether this command ends before the outputs exist. If so, it says that."""
        if not self._submits or self.workflow_complete() is True:
            return False
        if self.no_poll:
            logger.info("The jobs are submitted. Run the same command again to wait for them.")
        return self.no_poll or self.is_controlling_remote_jobs()

    def on_failure(self, exception: BaseException) -> object:
        if self._submits:
            folders = dict.fromkeys(map(str, (self._log_folder, self._job_folder)))
            logger.error("The logs of the jobs are in %s", " and ".join(folders))
        return super().on_failure(exception)

    def slurm_output_directory(self) -> law.LocalDirectoryTarget:
        return law.LocalDirectoryTarget(str(self._job_folder))

    def htcondor_create_job_file_factory(self, **options: object) -> law.BaseJobFileFactory:
        # law's default is under /tmp, which a scheduler on another machine cannot read.
        ours = {"dir": str(self._job_folder), "mkdtemp": False, "cleanup": False}
        return super().htcondor_create_job_file_factory(**ours | options)

    def htcondor_output_directory(self) -> law.LocalDirectoryTarget:
        return self.slurm_output_directory()

    def slurm_use_local_scheduler(self) -> bool:
        return True

    def htcondor_use_local_scheduler(self) -> bool:
        return True

    def slurm_check_job_completeness(self) -> bool:
        return True

    def htcondor_check_job_completeness(self) -> bool:
        return True

    def htcondor_job_manager_cls(self) -> type:
        return _SingleJobManager

    def slurm_create_job_manager(self, **options: object) -> SlurmJobManager:
        # Otherwise law asks `sacct` about a finished job, which needs an accounting database.
        os.environ.setdefault("SQUEUE_STATES", "all")
        return super().slurm_create_job_manager(**options)

    def slurm_job_config(self, config: JobConfig, job_num: int, branches: list[int]) -> JobConfig:
        if not re.fullmatch(r"[\w.,+-]*", self.partition):
            raise ConfigError(f"--partition is {self.partition!r}, which is no partition name.")
        with exit_on_user_error():
            entry, site_lines = self._entry(config, branches), _site().slurm_lines()
        config.command = ["exec", "bash", str(_BOOTSTRAP), entry]
        config.executable, config.input_files = None, {}
        config.job_name = f"tfpipe-{self.task_family}-{branches[0]}"
        config.partition = self.partition or config.partition
        # law would write these paths unquoted, so they come as later lines, which win.
        config.stdout = config.stderr = None
        folder = re.sub(r'(["\\])', r"\\\1", str(self._job_folder))
        config.custom_content = [
            ("chdir", f'"{folder}"'),
            *((stream, f"branch_{branches[0]}.log") for stream in ("output", "error")),
            ("open-mode", "append"),
            ("ntasks", 1),
            ("cpus-per-task", self.cpus),
            ("mem", f"{math.ceil(self.memory)}M"),
            ("time", math.ceil(round(self.max_runtime * 60, 6))),
            *([("gres", f"gpu:{self.gpus}")] if self.gpus and self.trains else []),
            *site_lines,
        ]
        return config

    def htcondor_job_config(
        self, config: JobConfig, job_num: int, branches: list[int]
    ) -> JobConfig:
        with exit_on_user_error():
            entry, site_lines = self._entry(config, branches), _site().htcondor_lines()
        with publishing(script := self._job_folder / _BOOTSTRAP.name) as draft:
            draft.write_bytes(_BOOTSTRAP.read_bytes())
            draft.chmod(0o755)
        config.command, config.executable, config.input_files = str(script), None, {}
        config.arguments = f"{entry} {config.arguments}"
        config.log = config.stdout = config.stderr = config.custom_log_file = None
        name, seconds = f"branch_{branches[0]}", math.ceil(round(self.max_runtime * 3600, 6))
        config.custom_content = [
            ("initialdir", self._job_folder),
            ("log", f"{name}.events"),
            ("output", f"{name}.out"),
            ("error", f"{name}.err"),
            ("should_transfer_files", "YES"),
            ("transfer_output_files", '""'),
            ("request_cpus", self.cpus),
            ("request_memory", math.ceil(self.memory)),
            ("allowed_execute_duration", seconds),
            ("+MaxRuntime", seconds),  # CERN
            ("+RequestRuntime", seconds),  # DESY
            *([("request_gpus", self.gpus)] if self.gpus and self.trains else []),
            *site_lines,
        ]
        return config

    def _entry(self, config: JobConfig, branches: list[int]) -> str:
        site, log = _site(), self._log_folder / f"branch_{branches[0]}.log"
        if self.transfer_logs:  # law's name for the log
            link = self._job_folder / f"stdall_{branches[0]}To{branches[-1] + 1}.txt"
            link.unlink(missing_ok=True)
            link.symlink_to(log)
        bootstrap = config.input_files.get("bootstrap_file")  # a subclass's
        setup = Path(law.JobInputFile(bootstrap).path) if bootstrap else site.setup_script()
        return site.entry(self.opened.store, log, setup)


def _site() -> Site:
    """Read anew, because law's own reader expands `$`."""
    parser, path = (
        configparser.ConfigParser(strict=False, allow_no_value=True),
        law.Config.instance().config_file,
    )
    text = Path(path).read_text("utf-8") if path else ""
    parser.read_string(re.sub(r"(?m)^(\s+)#SBATCH ", r"\1", text))  # which would be a comment
    return Site(parser["tfpipe"] if parser.has_section("tfpipe") else {})
