"""What the jobs of Slurm and HTCondor share: their resources, their folders and how they start."""

import configparser
import logging
import re
from pathlib import Path

import law
import luigi
from law.workflow.remote import BaseRemoteWorkflow, BaseRemoteWorkflowProxy
from tfpipe.tasks.console import exit_on_user_error
from tfpipe.tasks.invocation import within_invocation
from tfpipe.tasks.job_hooks import HOOKS_FILE, JobConfig, write_hooks

from tfpipe.workflow.open_version import OpenVersion
from tfpipe.workflow.site import Site

logger = logging.getLogger("tfpipe.tasks")

BOOTSTRAP = Path(__file__).with_name("bootstrap.sh")


class UnaskedMemory(float):
    """The default of `--memory`. It stays recognisable when a task hands it on to another."""


class JobsProxy(BaseRemoteWorkflowProxy):
    """What runs in place of the workflow, and submits and watches its jobs."""

    def requires(self) -> object:
        """Return the earlier tasks. `--cancel-jobs` also applies to those that submit jobs."""
        if not self.task.cancel_jobs:
            return super().requires()
        earlier = law.util.flatten(self.task.workflow_requires())
        return [task.clone(cancel_jobs=True) for task in earlier if isinstance(task, JobsWorkflow)]

    def run(self) -> object:
        with within_invocation() as invocation:
            invocation.with_jobs.add(self.task.task_family)
            self._forget_finished_jobs()
            try:
                return super().run()
            except KeyboardInterrupt:
                logger.warning(
                    "The jobs stay in the queue. Run the same command again to wait for them, or "
                    "with --cancel-jobs to remove them."
                )
                raise

    def _forget_finished_jobs(self) -> None:
        """Remove law's state of the jobs if all of them have finished.

        Their outputs have since been removed or outdated, which law would count as a failure.
        """
        state = self.get_cached_output()["jobs"]
        if not state.exists():
            return
        stored = state.load(formatter="json")
        statuses = {job["status"] for job in stored["jobs"].values()}
        if statuses == {self.job_manager.FINISHED} and not stored["unsubmitted_jobs"]:
            state.remove()

    def create_job_file(self, job_num: int, branches: list[int]) -> dict[str, object]:
        """Write a job's file, and then its hooks, to which a subclass may add after our method."""
        made = super().create_job_file(job_num, branches)
        write_hooks(made["config"], self.task.hooks_folder(branches))
        return made


class JobsWorkflow(BaseRemoteWorkflow):
    """A workflow whose branches can run as jobs, on a file system that they share with it."""

    gpus = luigi.IntParameter(
        default=0, significant=False, description="GPUs for each training job; default: 0"
    )
    cpus = luigi.IntParameter(default=1, significant=False, description="CPUs per job; default: 1")
    memory = law.BytesParameter(
        default=UnaskedMemory(4096),
        unit="MB",
        significant=False,
        description="memory per job; default: 4GB, but on HTCondor a light job first tries 2GB",
    )
    max_runtime = law.DurationParameter(
        default=2.0, unit="h", significant=False, description="time per job; default: 2h"
    )

    exclude_index = True
    trains = False
    needs_little_memory = False
    opened: OpenVersion

    @property
    def site(self) -> Site:
        """The section of law.cfg, read anew because law's own reader expands `$`."""
        path = law.Config.instance().config_file
        text = Path(path).read_text("utf-8") if path else ""
        parser = configparser.ConfigParser(strict=False, allow_no_value=True)
        parser.read_string(re.sub(r"(?m)^(\s+)#SBATCH ", r"\1", text))  # which would be a comment
        with exit_on_user_error():
            return Site(parser["tfpipe"] if parser.has_section("tfpipe") else {})

    @property
    def job_folder(self) -> Path:
        with exit_on_user_error():
            return self.site.job_folder(self.opened.folder.path) / self.task_family

    @property
    def log_folder(self) -> Path:
        return self.opened.folder.path / "jobs" / self.task_family

    def hooks_folder(self, branches: list[int]) -> Path:
        return self.log_folder / f"branch_{branches[0]}.hooks"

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
            folders = dict.fromkeys(map(str, (self.log_folder, self.job_folder)))
            logger.error("The logs of the jobs are in %s", " and ".join(folders))
        return super().on_failure(exception)

    def replace_job_script(self, config: JobConfig, branches: list[int]) -> str:
        """Take law's job script out of a job. Returns the first argument for ours, `BOOTSTRAP`."""
        config.executable = None
        for script in ("job_file", "executable_file"):
            config.input_files.pop(script, None)
        log = self.log_folder / f"branch_{branches[0]}.log"
        if self.transfer_logs:  # law's name for the log
            link = self.job_folder / f"stdall_{branches[0]}To{branches[-1] + 1}.txt"
            link.unlink(missing_ok=True)
            link.symlink_to(log)
        with exit_on_user_error():
            return self.site.entry(self.opened.store, log, self.hooks_folder(branches) / HOOKS_FILE)
