"""What `tfpipe doctor` finds out about an installation."""

import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

import h5py
import numpy as np

from tfpipe import __version__
from tfpipe.base import runtime
from tfpipe.base.atomic import locked
from tfpipe.base.errors import ConfigError
from tfpipe.base.resources import usable_cores, usable_memory
from tfpipe.sources.opening import open_source
from tfpipe.training.gpus import installed_gpus
from tfpipe.workflow.config import store_path

_PACKAGES = ("tensorflow", "keras", "numpy", "h5py", "pyarrow", "numba", "law")
_EXTRAS = {
    "root": "uproot",
    "text": "tokenizers",
    "onnx": "tf2onnx",
    "xrootd": "fsspec-xrootd",
    "zarr": "zarr",
    "tfio": "tensorflow-io",
}
_BATCH = 1024
_STEPS = 500
_CONFIG = f"""training:
  {{folds: 1, epochs: 3, batch_size: {_BATCH}, steps_per_epoch: {_STEPS}, checkpoint_every: 100}}
"""


def findings() -> Iterator[tuple[str, str]]:
    """Yield a topic and a finding for each part of the installation and the machine."""
    yield "tfpipe", f"{__version__}, on Python {platform.python_version()}, {platform.platform()}"
    yield "packages", ", ".join(f"{name} {_version(name)}" for name in _PACKAGES)
    yield "extras", ", ".join(f"{extra} ({_version(name)})" for extra, name in _EXTRAS.items())
    yield "CPU", f"{usable_cores()} cores and {usable_memory() / 2**30:.1f} GB to use"
    yield "GPU", _gpus()
    store = store_path()
    nearest = next(folder for folder in (store, *store.parents) if folder.exists())
    yield "store", f"{store}, {shutil.disk_usage(nearest).free / 2**30:,.1f} GB free"
    if os.access(nearest, os.W_OK):
        with tempfile.TemporaryDirectory(dir=nearest, prefix=".doctor-") as folder:
            yield "locking", _locking(Path(folder, "lock"))
            yield "HDF5", _hdf5(Path(folder, "test.h5"))
    else:
        yield "locking", f"unknown, because {nearest} cannot be written. Set TFPIPE_STORE."
    yield "batch system", _batch_systems()


def _batch_systems() -> str:
    tools = {"Slurm": shutil.which("sbatch"), "HTCondor": shutil.which("condor_submit")}
    found = [f"{name} ({path})" for name, path in tools.items() if path]
    return ", ".join(found) or "none"


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _gpus() -> str:
    config = runtime.import_tensorflow().config
    with runtime.muted_stderr():
        found = map(config.experimental.get_device_details, config.list_physical_devices("GPU"))
        names = [f"{gpu.get('device_name')} {gpu.get('compute_capability')}" for gpu in found]
    if names:
        return ", ".join(names)
    installed = installed_gpus()
    if not installed:
        return "none"
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES", "unset")
    return (
        f"the driver has {len(installed)}, but TensorFlow finds none. Install the gpu extra, and "
        f"check CUDA_VISIBLE_DEVICES ({chosen})."
    )


def _locking(path: Path) -> str:
    with locked(path) as first, locked(path, wait=False) as second:
        if first and not second:
            return "works within this machine"
    return "does not work: two runs of one version would both train, and lose nothing"


def _hdf5(path: Path) -> str:
    with h5py.File(path, "w", locking=False) as file:
        file["x"] = np.arange(10.0)
    with open_source(path) as source:
        locks = os.environ.get("HDF5_USE_FILE_LOCKING", "unset")
        return f"{h5py.version.hdf5_version}, engine {source.engine}, HDF5_USE_FILE_LOCKING {locks}"


def trial() -> Iterator[tuple[str, str]]:
    """Train the synthetic demo as a user would, stop it, resume it, and export it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tfpipe.yaml").write_text(_CONFIG)
        with _start("TrainModel", folder) as first:
            while first.poll() is None and not any(folder.glob("v1/**/*-step-*.npz")):
                time.sleep(0.02)
            first.send_signal(signal.SIGTERM)
        log = _finish("TrainModel", folder, "Resuming at step")
        yield "strategy", re.findall("Training under (.*)", log)[0]
        step = re.findall(r"at step (.[0-9]*)", log)[0]
        yield "resume", f"stopped, and went on at step {step}"
        seconds = max(0.05, float(re.findall(r"epoch 3/3.*\((.*) s\)", log)[0]))
        yield "speed", f"{_BATCH * _STEPS / seconds:,.0f} rows per second, validation included"
        log = _finish("ExportModel", folder, "Each export")
        yield "export", re.findall("Each export .*", log)[0]


def _start(task: str, folder: Path) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-m", "law", "run", f"tfpipe.tasks.{task}", "--version", "v1"]
    with (folder / "log").open("w") as log:
        environment = os.environ | {"TFPIPE_STORE": str(folder)}
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)


def _finish(task: str, folder: Path, expected: str) -> str:
    """Run a task to its end and return its log, which must hold the `expected` words."""
    status = _start(task, folder).wait()
    log = (folder / "log").read_text()
    if status or expected not in log:
        raise ConfigError(f"{task} failed on the synthetic demo:\n{log[-3000:]}")
    return log
