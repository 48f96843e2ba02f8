"""Starting TensorFlow for a task: quietly, and with its devices and threads fixed beforehand."""

import gc
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType

# Keras imports these where they exist, for its audio loader, image plots and scikit-learn wrappers.
_UNUSED_BY_COMMANDS = ("scipy.signal", "sklearn", "matplotlib.pyplot")

_cpu_devices: int | None = None
_started = False
_hold_back = False
_is_command = False


def claim_process() -> None:
    """Say that this process is a command of ours, and so may be tuned for good."""
    global _is_command
    _is_command = True
    quieten_tensorflow()


def is_command() -> bool:
    return _is_command


def quieten_tensorflow() -> None:
    """Hold back TensorFlow's start-up messages, unless the user has asked for them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def configure_tensorflow(cpu_devices: int, several_workers: bool) -> None:
    """Say how TensorFlow should start, without importing it yet.

    Reading through tensorflow-io starts it long before training does, and by then its devices can
    no longer change. Several workers must even connect first, so there reading may not start it.
    """
    global _cpu_devices, _hold_back
    _hold_back = several_workers
    _cpu_devices = max(_cpu_devices or 1, cpu_devices)


def reading_may_start_tensorflow() -> bool:
    return _started or not _hold_back


def import_tensorflow(*modules: str) -> ModuleType:
    """Import TensorFlow, Keras and these modules.

    No thread or device starts, so forks can share the import.
    """
    missing = [name for name in ("tensorflow", "keras", *modules) if name not in sys.modules]
    if missing:
        with muted_stderr(), _importing_quickly():
            for name in missing:
                import_module(name)
    return import_module("tensorflow")


def tensorflow_has_started() -> bool:
    """Whether TensorFlow's threads are running, which a forked process would wait for in vain."""
    if "tensorflow" not in sys.modules:
        return False
    threading = sys.modules["tensorflow"].config.threading
    chosen = threading.get_inter_op_parallelism_threads()
    try:  # it refuses another number of threads once they have started
        threading.set_inter_op_parallelism_threads(chosen + 1)
    except RuntimeError:
        return True
    threading.set_inter_op_parallelism_threads(chosen)
    return False


def set_threads(within_operation: int, between_operations: int) -> None:
    """Size TensorFlow's thread pools, unless the user has. 0 stands for all cores."""
    threading = import_tensorflow().config.threading
    if (
        not os.environ.get("TF_NUM_INTRAOP_THREADS")
        and not threading.get_intra_op_parallelism_threads()
    ):
        threading.set_intra_op_parallelism_threads(within_operation)
    if (
        not os.environ.get("TF_NUM_INTEROP_THREADS")
        and not threading.get_inter_op_parallelism_threads()
    ):
        threading.set_inter_op_parallelism_threads(between_operations)


def start_tensorflow() -> ModuleType:
    """Import TensorFlow, as a task has configured it, if one has."""
    global _started
    if _cpu_devices is None or _started:
        return import_module("tensorflow")
    _started = True
    tf = import_tensorflow()
    if _is_command:
        tf.get_logger().setLevel("ERROR")
    with muted_stderr():
        cpu = tf.config.list_physical_devices("CPU")[0]
        devices = [tf.config.LogicalDeviceConfiguration()] * _cpu_devices
        # A program that has used TensorFlow already keeps its devices; training checks them.
        with suppress(RuntimeError):
            tf.config.set_logical_device_configuration(cpu, devices)
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
    return tf


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply in full float32 within this context.

    From Ampere on, a GPU would multiply in TF32, whose scores differ by about 1e-3.
    """
    settings = import_tensorflow().config.experimental
    was_enabled = settings.tensor_float_32_execution_enabled()
    settings.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        settings.enable_tensor_float_32_execution(was_enabled)


@contextmanager
def _importing_quickly() -> Iterator[None]:
    """Skip what no task uses, and never search the many objects of the import for garbage."""
    if not _is_command:
        yield
        return
    hidden = [name for name in _UNUSED_BY_COMMANDS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]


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
