"""Talking to HTCondor's queue: jobs go in as arrays, and none stays there without a word."""

import itertools
import logging
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import law
from law.contrib.htcondor import HTCondorJobManager

logger = logging.getLogger("tfpipe.tasks")

# The lines of a job file before its `queue`.
Description: TypeAlias = list[str]

# law's status for each value of JobStatus after which a job goes on.
_UNFINISHED = {
    "1": HTCondorJobManager.PENDING,  # idle
    "2": HTCondorJobManager.RUNNING,
    "6": HTCondorJobManager.RUNNING,  # transferring its output
    "7": HTCondorJobManager.RUNNING,  # suspended
}
_ANALYSIS_SECONDS = 60


class QueueManager(HTCondorJobManager):
    """Submits jobs as arrays, and reports or removes those that cannot run.

    Like law's own manager, it gets one file for each job, so law still calls a subclass for each.
    """

    job_grouping_submit = False  # a group runs through a wrapper that needs law's own job script
    merge_job_files = False  # into a file with many `queue` commands, which HTCondor deprecates
    chunk_size_submit = 1000
    _has_analysed = False

    def submit(self, job_files: Sequence[str], **options: Any) -> list[str]:
        """Submit neighbouring jobs that have the same commands as one array."""
        first = Path(job_files[0])
        array_file = first.with_name(f"array_from_{first.name}")
        job_ids = []
        for _, group in itertools.groupby(map(_read_description, job_files), _outline):
            array_file.write_text(as_array(list(group)))
            job_ids += super().submit([str(array_file)], **options)
        self._say_if_unmatched(job_ids[0], options)
        return job_ids

    def query(self, job_ids: Sequence[str], **options: Any) -> dict[str, dict[str, object]]:
        """Return the states of the jobs, and remove those that law will count as failed.

        A held job would otherwise stay in the queue for ever.
        """
        states = super().query(job_ids, **options)
        failed = [job for job, state in states.items() if state["status"] == self.FAILED]
        if failed:
            self.cancel(failed, options.get("pool"), options.get("scheduler"), silent=True)
        if all(state["status"] == self.PENDING for state in states.values()):
            self._say_if_unmatched(job_ids[0], options)
        return states

    @classmethod
    def parse_long_output(cls, out: str) -> dict[str, dict[str, object]]:
        """Read the state of each job from the output of HTCondor.

        A job that HTCondor will go on with has not failed, whatever code its eviction left.
        """
        states = super().parse_long_output(out)
        for block in out.strip().split("\n\n"):
            ad = dict(cls.long_block_cre.findall(f"{block}\n"))
            if status := _UNFINISHED.get(ad.get("JobStatus", "")):
                job_id = f"{ad['ClusterId']}.{ad['ProcId']}"
                states[job_id].update(status=status, code=0, error=None)
        return states

    def _say_if_unmatched(self, job_id: str, options: dict[str, Any]) -> None:
        """Warn if no machine can run a job.

        It asks only once, since HTCondor looks at every machine of the pool.
        """
        if self._has_analysed:
            return
        self._has_analysed = True
        command = shlex.split(law.config.get_expanded("job", "htcondor_cmd_q"))
        for flag, name in (("-pool", "pool"), ("-name", "scheduler")):
            if value := options.get(name) or getattr(self, name):
                command += [flag, value]
        command += ["-better-analyze", job_id]
        try:
            analysis = subprocess.run(
                command, capture_output=True, text=True, timeout=_ANALYSIS_SECONDS
            )
        except subprocess.TimeoutExpired:
            return
        if reason := why_unmatched(analysis.stdout):
            logger.warning(
                "warning: No machine can run HTCondor job %s at present, so it waits. %s\n"
                "For details, run `%s`. To ask for other resources, run this command once with "
                "--cancel-jobs, and then anew.",
                job_id,
                reason,
                shlex.join(command),
            )


def why_unmatched(analysis: str) -> str | None:
    """The reason in an output of `condor_q -better-analyze`, or `None` if a machine matches."""
    _, is_unmatched, advice = analysis.partition("Be advised:")
    if not is_unmatched:
        return None
    conditions = re.findall(r"(?m)^(\[\d+\]) +(\d+) +(\S.*)$", analysis)
    unmet = [condition for _, machines, condition in conditions if machines == "0"]
    if not unmet:
        return " ".join(advice.split())
    reason = f"None has {unmet[0]}"
    for step, _, condition in reversed(conditions):  # one condition may be made of earlier ones
        reason = reason.replace(step, f"({condition})")
    requests = dict(re.findall(r"(?m)^ +(Request\w+) = (.*)$", analysis))
    asked = [f"{name} = {value}" for name, value in requests.items() if name in reason]
    return f"{reason}, where {' and '.join(asked)}." if asked else f"{reason}."


def as_array(descriptions: Sequence[Description]) -> str:
    """One job file for all. A value that differs between the jobs is a macro for each of them."""
    lines = []
    for position, commands in enumerate(zip(*descriptions, strict=True)):
        if len(set(commands)) == 1:
            lines.append(commands[0])
            continue
        for job, command in enumerate(commands):
            value = command.partition("=")[2]
            lines.append(f"tfpipe_{position}_{job} ={value}")
        lines.append(f"{_name(commands[0])} = $(tfpipe_{position}_$(ProcId))")
    return "\n".join([*lines, f"queue {len(descriptions)}\n"])


def _read_description(job_file: str) -> Description:
    return Path(job_file).read_text().splitlines()[:-1]


def _name(command: str) -> str:
    return command.partition("=")[0].strip()


def _outline(description: Description) -> list[str]:
    """What the jobs of an array must share: the names of their commands.

    A command that builds on its own earlier value cannot become a macro, and counts whole.
    """
    outline = []
    for command in description:
        name = _name(command)
        builds_on_itself = f"$({name}".lower() in command.lower()
        outline.append(command if builds_on_itself else name)
    return outline
