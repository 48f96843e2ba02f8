"""Branches as jobs of Slurm."""

import math
import os
import re

import law
import luigi
from law.contrib.slurm import SlurmJobManager, SlurmWorkflow
from law.contrib.slurm.workflow import SlurmWorkflowProxy
from tfpipe.tasks.console import exit_on_user_error
from tfpipe.tasks.job_hooks import JobConfig
from tfpipe.tasks.jobs import BOOTSTRAP, JobsProxy, JobsWorkflow

from tfpipe.base.errors import ConfigError


class _Proxy(JobsProxy, SlurmWorkflowProxy):
    """Submits and watches the jobs on Slurm."""


class SlurmJobs(JobsWorkflow, SlurmWorkflow):
    """A workflow that runs its branches as Slurm jobs under `--workflow slurm`."""

    partition = luigi.Parameter(
        default="", significant=False, description="Slurm partition; default: the cluster's"
    )

    workflow_proxy_cls = _Proxy
    exclude_index = True

    def slurm_output_directory(self) -> law.LocalDirectoryTarget:
        return law.LocalDirectoryTarget(str(self.job_folder))

    def slurm_use_local_scheduler(self) -> bool:
        return True

    def slurm_check_job_completeness(self) -> bool:
        return True

    def slurm_create_job_manager(self, **options: object) -> SlurmJobManager:
        # Otherwise law asks `sacct` about a finished job, which needs an accounting database.
        os.environ.setdefault("SQUEUE_STATES", "all")
        return super().slurm_create_job_manager(**options)

    def slurm_job_config(self, config: JobConfig, job_num: int, branches: list[int]) -> JobConfig:
        """Describe one job: our script in place of law's, its resources and the site's lines."""
        if not re.fullmatch(r"[\w.,+-]*", self.partition):
            raise ConfigError(f"--partition is {self.partition!r}, which is no partition name.")
        with exit_on_user_error():
            site_lines = self.site.slurm_lines()
        config.command = ["exec", "bash", str(BOOTSTRAP), self.replace_job_script(config, branches)]
        config.job_name = f"tfpipe-{self.task_family}-{branches[0]}"
        config.partition = self.partition or config.partition
        # law would write these paths unquoted, so they come as later lines, which win.
        config.stdout = config.stderr = None
        folder = re.sub(r'(["\\])', r"\\\1", str(self.job_folder))
        config.custom_content = [
            ("chdir", f'"{folder}"'),
            ("output", f"branch_{branches[0]}.log"),
            ("error", f"branch_{branches[0]}.log"),
            ("open-mode", "append"),
            ("ntasks", 1),
            ("cpus-per-task", self.cpus),
            ("mem", f"{math.ceil(self.memory)}M"),
            ("time", math.ceil(round(self.max_runtime * 60, 6))),
        ]
        if self.gpus and self.trains:
            config.custom_content.append(("gres", f"gpu:{self.gpus}"))
        config.custom_content += site_lines
        return config
