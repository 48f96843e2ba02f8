"""Starting TensorFlow for a task: quietly, and with its devices fixed beforehand."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType

_cpu_devices: int | None = None
_started = False
_hold_back = False


def plan_tensorflow(cpu_devices: int, several_workers: bool) -> None:
    """Say how TensorFlow should start, without importing it yet.

    Reading through tensorflow-io starts it long before training does, and by then its devices can
    no longer change. Several workers must even connect first, so there reading may not start it.
    """
    global _cpu_devices, _hold_back
    _hold_back = several_workers
    _cpu_devices = max(_cpu_devices or 1, cpu_devices)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def reading_may_start_tensorflow() -> bool:
    return _started or not _hold_back


def start_tensorflow() -> ModuleType:
    """Import TensorFlow, as planned if a task has made a plan."""
    global _started
    if _cpu_devices is None or _started:
        return import_module("tensorflow")
    _started = True
    with muted_stderr():
        tf = import_module("tensorflow")
        tf.get_logger().setLevel("ERROR")
        cpu = tf.config.list_physical_devices("CPU")[0]
        devices = [tf.config.LogicalDeviceConfiguration()] * _cpu_devices
        # A program that has used TensorFlow already keeps its devices; training checks them.
        with suppress(RuntimeError):
            tf.config.set_logical_device_configuration(cpu, devices)
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
    return tf


@contextmanager
def muted_stderr() -> Iterator[None]:
    """Hold back what C++ libraries print, unless the block fails or the user asked for the log."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL") != "3":
        yield
        return
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
