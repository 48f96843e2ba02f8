"""Submitting branches to Slurm or HTCondor through law's workflows, on a shared file system."""

from tfpipe.tasks.htcondor import HTCondorJobs
from tfpipe.tasks.slurm import SlurmJobs


class BatchWorkflow(SlurmJobs, HTCondorJobs):
    """A workflow that takes both `--workflow slurm` and `--workflow htcondor`."""

    exclude_index = True
