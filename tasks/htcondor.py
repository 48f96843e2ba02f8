"""Branches as jobs of HTCondor."""

import math

import law
from law.contrib.htcondor import HTCondorJobFileFactory, HTCondorWorkflow
from law.contrib.htcondor.workflow import HTCondorWorkflowProxy
from tfpipe.tasks.console import exit_on_user_error
from tfpipe.tasks.htcondor_queue import QueueManager
from tfpipe.tasks.job_hooks import JobConfig
from tfpipe.tasks.jobs import BOOTSTRAP, JobsProxy, JobsWorkflow, UnaskedMemory

from tfpipe.base.atomic import publishing
from tfpipe.workflow.site import submits_from_eos

# DESY lets jobs of up to 2 GB run outside their group's quota.
_LITTLE_MEMORY = 2000
# Unless the requirements name `Runtime`, condor_submit answers DESY's `+RequestRuntime` by
# requiring it of the machines, and no other site's have it.
_REQUIREMENT = "TARGET.Runtime is undefined || TARGET.Runtime >= MY.RequestRuntime"
_HELD_FOR_A_DAY = "JobStatus == 5 && time() - EnteredCurrentStatus > 86400"


class _Proxy(JobsProxy, HTCondorWorkflowProxy):
    """Submits and watches the jobs on HTCondor."""


class _JobFileFactory(HTCondorJobFileFactory):
    """Adds our requirement last, to whichever a site or a subclass has set."""

    def create(self, **options: object) -> tuple[str, JobConfig]:
        ours = ("requirements", f"($(requirements:true)) && ({_REQUIREMENT})")
        lines = [*self.get_config(**options).custom_content, ours]
        return super().create(**options | {"custom_content": lines})


class HTCondorJobs(JobsWorkflow, HTCondorWorkflow):
    """A workflow that runs its branches as HTCondor jobs under `--workflow htcondor`."""

    workflow_proxy_cls = _Proxy
    exclude_index = True

    def htcondor_output_directory(self) -> law.LocalDirectoryTarget:
        return law.LocalDirectoryTarget(str(self.job_folder))

    def htcondor_use_local_scheduler(self) -> bool:
        return True

    def htcondor_check_job_completeness(self) -> bool:
        return True

    def htcondor_job_manager_cls(self) -> type:
        return QueueManager

    def htcondor_job_file_factory_cls(self) -> type:
        return _JobFileFactory

    def htcondor_create_job_file_factory(self, **options: object) -> law.BaseJobFileFactory:
        # law's default is under /tmp, which a scheduler on another machine cannot read.
        ours = {"dir": str(self.job_folder), "mkdtemp": False, "cleanup": False}
        return super().htcondor_create_job_file_factory(**ours | options)

    def htcondor_job_config(
        self, config: JobConfig, job_num: int, branches: list[int]
    ) -> JobConfig:
        """Describe one job: our script in place of law's, its resources and the site's lines."""
        with exit_on_user_error():
            site_lines = self.site.htcondor_lines()
            self.site.check_htcondor_folder(self.job_folder)
        script = self.job_folder / BOOTSTRAP.name
        with publishing(script) as draft:
            draft.write_bytes(BOOTSTRAP.read_bytes())
            draft.chmod(0o755)
        config.command = str(script)
        config.arguments = f"{self.replace_job_script(config, branches)} {config.arguments}"
        config.log = config.stdout = config.stderr = config.custom_log_file = None
        config.custom_content = [*self._job_commands(job_num, branches), *site_lines]
        return config

    def _job_commands(self, job_num: int, branches: list[int]) -> list[tuple[str, object]]:
        """The commands of a job file that name its folder, logs and resources."""
        name = f"branch_{branches[0]}"
        seconds = math.ceil(round(self.max_runtime * 3600, 6))
        commands: list[tuple[str, object]] = [
            ("initialdir", self.job_folder),
            ("batch_name", f"tfpipe-{self.task_family}"),
            # CERN's EOS schedulers want one event log for a whole array.
            ("log", "jobs.events" if submits_from_eos() else f"{name}.events"),
            ("output", f"{name}.out"),
            ("error", f"{name}.err"),
            ("should_transfer_files", "YES"),
            ("transfer_output_files", '""'),
            ("request_cpus", self.cpus),
            ("request_memory", self._megabytes(job_num)),
            ("allowed_job_duration", seconds),
            ("+MaxRuntime", seconds),  # CERN
            ("+RequestRuntime", seconds),  # DESY
            ("periodic_remove", _HELD_FOR_A_DAY),  # should law no longer be watching
        ]
        if self.gpus and self.trains:
            commands.append(("request_gpus", self.gpus))
        return commands

    def _megabytes(self, job_num: int) -> int:
        """The memory to ask for. A light job first tries little, unless the user has chosen."""
        has_failed = self.workflow_proxy.job_data.attempts.get(job_num)
        if self.needs_little_memory and isinstance(self.memory, UnaskedMemory) and not has_failed:
            return _LITTLE_MEMORY
        return math.ceil(self.memory)
