import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf

# Two logical devices give a real two-replica strategy without a GPU.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

settings.register_profile(
    "quick",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("TFPIPE_DATA"):
        pytest.skip("TFPIPE_DATA does not name the folder of public data")
    return Path(os.environ["TFPIPE_DATA"]).absolute()


@pytest.fixture(scope="session")
def two_replicas():
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty working directory with its own store."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFPIPE_STORE", str(tmp_path / "the store"))
    return tmp_path
