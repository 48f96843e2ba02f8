"""What the environment says about workers. None of it needs TensorFlow."""

import json
import logging
import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tfpipe.base.errors import ConfigError
from tfpipe.base.json_types import Json

logger = logging.getLogger(__name__)


_MEETING_SECONDS = 60

_step_is_joint = False


def _step_tasks() -> int:
    """The tasks of this Slurm step. A shell from `srun --pty` inherits the count, but is alone."""
    is_shell = "SLURM_PTY_PORT" in os.environ and os.isatty(0)  # a step within inherits the port
    return 1 if is_shell else int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))


def may_have_workers() -> bool:
    return bool(os.environ.get("TF_CONFIG")) or _step_tasks() > 1


def has_workers() -> bool:
    """Whether this process is one of several that train together. Under Slurm, `meet` decides."""
    return bool(os.environ.get("TF_CONFIG")) or _step_is_joint


def meet(folder: Path, work: str) -> None:
    """Decide whether the tasks of a Slurm step train together.

    They do if all of them come here for the same `work`. Nothing in the environment tells that from
    independent tasks. The first to know writes the verdict, which all then follow.
    """
    global _step_is_joint
    if os.environ.get("TF_CONFIG"):
        return
    tasks = _step_tasks()
    if tasks == 1:
        return
    names = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID")
    step = folder / ".".join(os.environ.get(name, "0") for name in names)
    mine = os.environ["SLURM_PROCID"]
    verdict = step / f"{work}.verdict"
    (step / work).mkdir(parents=True, exist_ok=True)
    (step / work / mine).touch()
    deadline = time.monotonic() + _MEETING_SECONDS
    while not verdict.is_symlink():
        is_joint = len(os.listdir(step / work)) == tasks
        elsewhere = any(not (other / mine).exists() for other in step.iterdir() if other.is_dir())
        if is_joint or elsewhere or time.monotonic() > deadline:
            with suppress(FileExistsError):
                verdict.symlink_to("joint" if is_joint else "alone")
        else:
            time.sleep(0.2)
    _step_is_joint = os.readlink(verdict) == "joint"
    if not _step_is_joint:
        logger.info("The other tasks of this Slurm step do other work, so this one trains alone.")


def is_chief() -> bool:
    """Whether this process writes the outputs."""
    if not has_workers():
        return True
    config = json.loads(tf_config())
    role = "chief" if "chief" in config["cluster"] else "worker"
    return (config["task"]["type"], config["task"]["index"]) == (role, 0)


def tf_config() -> str:
    """Return `TF_CONFIG`, checked, or its equivalent for the tasks of a Slurm step."""
    text = os.environ.get("TF_CONFIG")
    if not text:
        return _slurm_tf_config()
    try:
        _own_address(json.loads(text))
    except (ValueError, LookupError, TypeError) as error:
        raise ConfigError(
            f"TF_CONFIG is {text!r}, but needs the form "
            '{"cluster": {"worker": ["host:port", ...]}, "task": {"type": "worker", '
            '"index": 0}}.'
        ) from error
    return text


def _own_address(config: Json) -> str:
    task = config["task"]
    return config["cluster"][task["type"]][task["index"]]


def _slurm_tf_config() -> str:
    """Describe the tasks of this Slurm step as `TF_CONFIG` would."""
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    hosts = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    # "2(x3),1" stands for two tasks on each of three nodes, then one on the last.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    tasks_per_node = []
    for count, nodes in runs:
        tasks_per_node += [int(count)] * int(nodes or 1)
    first_port = 20000 + int(os.environ["SLURM_JOB_ID"]) % 600 * 16  # jobs may share a node
    workers = []
    for host, tasks in zip(hosts, tasks_per_node, strict=True):
        workers += [f"{host}:{first_port + task}" for task in range(tasks)]
    on_earlier_nodes = sum(tasks_per_node[: int(os.environ["SLURM_NODEID"])])
    index = on_earlier_nodes + int(os.environ["SLURM_LOCALID"])
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": index}})


def local_rank() -> tuple[int, int]:
    """This worker's place among those on its machine, and their number."""
    config = json.loads(tf_config())
    mine = _own_address(config)
    my_host = mine.rpartition(":")[0]
    everyone = [*config["cluster"].get("chief", []), *config["cluster"].get("worker", [])]
    here = [address for address in everyone if address.rpartition(":")[0] == my_host]
    return here.index(mine), len(here)
