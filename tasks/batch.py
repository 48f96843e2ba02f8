"""Submitting branches to Slurm or HTCondor through law's workflows, on a shared file system."""

import base64
import math
import os
import re
import shlex
import sys
from pathlib import Path
from typing import TypeAlias

import law
import luigi
from law.contrib.htcondor import HTCondorJobManager, HTCondorWorkflow
from law.contrib.slurm import SlurmJobManager, SlurmWorkflow

from tfpipe.base.errors import ConfigError
from tfpipe.workflow.run import Run

JobConfig: TypeAlias = law.BaseJobFileFactory.Config

_BOOTSTRAP = Path(__file__).with_name("bootstrap.sh")
_INHERITED = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "HOME")
_INHERITED_PREFIXES = ("LAW_CONFIG", "KERAS_", "TF_CPP_")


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
    this_run: Run

    def slurm_output_directory(self) -> law.LocalDirectoryTarget:
        return law.LocalDirectoryTarget(str(self.this_run.folder.path / "jobs" / self.task_family))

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
        config.command = ["exec", "bash", str(_BOOTSTRAP), self._environment(branches)]
        config.executable, config.input_files = None, {}
        config.job_name = f"tfpipe-{self.task_family}-{branches[0]}"
        config.partition = self.partition or config.partition
        config.stdout = config.stderr = "/dev/null"
        config.custom_log_file = None
        config.custom_content = [
            ("ntasks", 1),
            ("cpus-per-task", self.cpus),
            ("mem", f"{math.ceil(self.memory)}M"),
            ("time", math.ceil(round(self.max_runtime * 60, 6))),
            *([("gres", f"gpu:{self.gpus}")] if self.gpus and self.trains else []),
        ]
        return config

    def htcondor_job_config(
        self, config: JobConfig, job_num: int, branches: list[int]
    ) -> JobConfig:
        config.executable = str(_BOOTSTRAP)
        config.arguments = f"{self._environment(branches)} {config.arguments}"
        config.input_files = {
            "executable_file": law.JobInputFile(str(_BOOTSTRAP), render=False, share=True)
        }
        config.stdout = config.stderr = config.custom_log_file = None
        config.custom_content = [
            ("request_cpus", self.cpus),
            ("request_memory", math.ceil(self.memory)),
            ("allowed_execute_duration", math.ceil(self.max_runtime * 3600)),
            ("transfer_output_files", '""'),
            *([("request_gpus", self.gpus)] if self.gpus and self.trains else []),
        ]
        return config

    def _environment(self, branches: list[int]) -> str:
        """Shell code that enters this environment and opens the job's log, in base64."""
        inherited = (
            name
            for name in os.environ
            if name in _INHERITED or name.startswith(_INHERITED_PREFIXES)
        )
        variables = {name: os.environ[name] for name in inherited if name.isidentifier()}
        variables |= {"TFPIPE_STORE": str(self.this_run.store), "TFPIPE_PYTHON": sys.executable}
        log = self.this_run.folder.path / "jobs" / self.task_family / f"branch_{branches[0]}.log"
        lines = [
            f"mkdir -p {shlex.quote(str(log.parent))}",
            f"exec >> {shlex.quote(str(log))} 2>&1",
            f"cd {shlex.quote(os.getcwd())}",
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        ]
        return base64.b64encode(os.fsencode("\n".join(lines))).decode()
