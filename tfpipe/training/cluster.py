"""What the environment says about workers and GPUs. None of it needs TensorFlow."""

import itertools
import json
import logging
import os
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfpipe.base.atomic import locked
from tfpipe.base.errors import ConfigError

logger = logging.getLogger(__name__)


def has_workers() -> bool:
    """Whether this process is one of several that train together."""
    return bool(os.environ.get("TF_CONFIG")) or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def is_chief() -> bool:
    """Whether this process writes the outputs."""
    if not has_workers():
        return True
    config = json.loads(tf_config())
    role = "chief" if "chief" in config["cluster"] else "worker"
    return (config["task"]["type"], config["task"]["index"]) == (role, 0)


def tf_config() -> str:
    """Return `TF_CONFIG`, checked, or its equivalent for the tasks of a Slurm step."""
    if text := os.environ.get("TF_CONFIG"):
        try:
            config = json.loads(text)
            config["cluster"][config["task"]["type"]][config["task"]["index"]]
        except (ValueError, LookupError, TypeError) as error:
            raise ConfigError(
                f"TF_CONFIG is {text!r}, but needs the form "
                '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", '
                '"index": 0}}.'
            ) from error
        return text
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    hosts = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    # "2(x3),1" stands for two tasks on each of three nodes, then one on the last.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    tasks = [int(count) for count, nodes in runs for _ in range(int(nodes or 1))]
    port = 20000 + int(os.environ["SLURM_JOB_ID"]) % 600 * 16  # jobs may share a node
    workers = [f"{host}:{port + i}" for host, n in zip(hosts, tasks, strict=True) for i in range(n)]
    index = sum(tasks[: int(os.environ["SLURM_NODEID"])]) + int(os.environ["SLURM_LOCALID"])
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}})


@contextmanager
def claim_gpu(lock_folder: Path) -> Iterator[None]:
    """Wait for a GPU that no other task of this store uses, and hide the others from TensorFlow."""
    gpus = visible_gpus()
    if not gpus:
        yield
        return
    for attempt, gpu in enumerate(itertools.cycle(gpus)):
        name = re.sub(r"[^\w.-]", "_", f"{socket.gethostname()}-gpu-{gpu}")
        with locked(lock_folder / name, wait=False) as obtained:
            if obtained:
                os.environ["CUDA_VISIBLE_DEVICES"] = gpu
                logger.info("Using GPU %s alone", gpu)
                yield
                return
        if attempt >= len(gpus):
            time.sleep(0.5)


def visible_gpus() -> list[str]:
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in map(str.strip, chosen.split(",")) if gpu not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    found = subprocess.run(command, capture_output=True, text=True, check=False)
    return found.stdout.split() if found.returncode == 0 else []
