"""The cores and memory that this process was given, by the system or a batch system."""

import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")
_MEGABYTE = 2**20


def scheduled_cores() -> int:
    """The cores that the system would run this process on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores() -> int:
    """The cores that this process may use. A batch system may grant fewer than it enforces."""
    granted = [*_numbers_in("SLURM_CPUS_PER_TASK"), *_numbers_in("SLURM_CPUS_ON_NODE")]
    if "_CONDOR_JOB_AD" in os.environ:  # HTCondor announces request_cpus in this variable
        granted += _numbers_in("OMP_NUM_THREADS")
    return max(1, min([scheduled_cores(), *granted, *_cpu_quotas()]))


def usable_memory() -> int:
    """The bytes that this process and its children may take."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        available = Path("/proc/meminfo").read_text().split("MemAvailable:")[1]
        limits.append(int(available.split()[0]) * 1024)
    limits += [size * _MEGABYTE for size in _numbers_in("SLURM_MEM_PER_NODE")]
    limits += [size * _MEGABYTE * usable_cores() for size in _numbers_in("SLURM_MEM_PER_CPU")]
    for name in ("memory.max", "memory.limit_in_bytes"):
        limits += [int(words[0]) for words in _cgroup_settings(name)]
    return min(limits)


def virtual_memory_advice() -> str:
    """What to add to the message of a crash if virtual memory is capped, and else nothing."""
    cap = resource.getrlimit(resource.RLIMIT_AS)[0]
    if cap == resource.RLIM_INFINITY:
        return ""
    return (
        f" The likely cause is that virtual memory is capped at {cap / 2**30:.1f} GB (ulimit -v): "
        "TensorFlow reserves several times the memory that it uses. Raise the cap, or limit the "
        "resident memory instead."
    )


def _numbers_in(variable: str) -> list[int]:
    """A variable's number as a list, which is empty if it is unset or 0, meaning no limit."""
    text = os.environ.get(variable, "")
    return [int(text)] if text.isdecimal() and int(text) else []


@cache
def _cpu_quotas() -> list[int]:
    """A container's share of processor time, in whole cores."""
    first_version = _cgroup_settings("cpu.cfs_quota_us", "cpu.cfs_period_us")
    settings = (*_cgroup_settings("cpu.max"), *first_version)
    return [-(-int(quota) // int(period)) for quota, period in settings]


def _cgroup_settings(*names: str) -> Iterator[list[str]]:
    """The words in these files, for this process's groups and all above them that set a limit."""
    memberships = _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else []
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        inner = Path(group.lstrip("/"))
        for level in (inner, *inner.parents):
            folder = _CGROUPS / controllers / level
            with suppress(OSError):
                words = " ".join((folder / name).read_text() for name in names).split()
                if words[0].isdecimal():  # "max" and -1 mean no limit
                    yield words
