"""Which GPUs a process takes, decided before TensorFlow starts."""

import itertools
import logging
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfpipe.base.atomic import locked
from tfpipe.base.errors import ConfigError
from tfpipe.training import cluster

logger = logging.getLogger(__name__)

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_SLURM_BINDINGS = ("SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND")


def installed_gpus() -> list[str]:
    """The UUID of each GPU that this job may see, by its index."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    found = subprocess.run(command, capture_output=True, text=True, check=False)
    return found.stdout.split() if found.returncode == 0 else []


def visible_gpus() -> list[str]:
    chosen = os.environ.get(_VISIBLE)
    if chosen is not None:
        return [gpu for gpu in map(str.strip, chosen.split(",")) if gpu not in ("", "-1")]
    return installed_gpus()


@contextmanager
def claim_gpu(fold: int) -> Iterator[None]:
    """Wait for a GPU that no other fold of this user has, and hide the others from TensorFlow.

    The locks lie on the node's own disk, and go by UUID: an index differs from job to job.
    """
    gpus = visible_gpus()
    if not gpus:
        yield
        return
    uuids = {str(index): uuid for index, uuid in enumerate(installed_gpus())}
    folder = Path(tempfile.gettempdir(), f"tfpipe-gpus-{os.getuid()}")
    for attempt, gpu in enumerate(itertools.cycle(gpus)):
        lock = folder / re.sub(r"[^\w.-]", "_", uuids.get(gpu, gpu))
        with locked(lock, wait=False) as obtained:
            if obtained is not False:
                # Where there are no locks, the folds take the GPUs in turn.
                os.environ[_VISIBLE] = gpu if obtained else gpus[fold % len(gpus)]
                logger.info("Fold %d uses GPU %s", fold, os.environ[_VISIBLE])
                yield
                return
        if attempt >= len(gpus):
            time.sleep(0.5)


def divide_gpus() -> None:
    """Give each worker of a machine its part of the GPUs, unless the user or Slurm has."""
    if os.environ.get("TF_CONFIG"):
        is_divided = _VISIBLE in os.environ
    else:
        bindings = [name + os.environ[name] for name in _SLURM_BINDINGS if name in os.environ]
        is_divided = any("gpu" in binding.lower() for binding in bindings)
    rank, count = cluster.local_rank()
    gpus = visible_gpus()
    if is_divided or count == 1 or not gpus:
        return
    if len(gpus) % count:
        raise ConfigError(
            f"{count} workers on this machine cannot divide its {len(gpus)} GPUs evenly. Start one "
            "worker per machine, or one per GPU, as with srun --gpus-per-task 1."
        )
    each = len(gpus) // count
    os.environ[_VISIBLE] = ",".join(gpus[rank * each : (rank + 1) * each])
