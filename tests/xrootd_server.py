"""A real XRootD server on 127.0.0.1, which serves one folder."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from analyses import wait_for


@contextmanager
def serving():
    """Yield the folder, its URL and the server's process."""
    if not shutil.which("xrootd"):
        pytest.skip("xrootd is not installed")
    pytest.importorskip("fsspec_xrootd")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o777)
        (folder := Path(name, "files")).mkdir()
        config = Path(name, "xrootd.cfg")
        config.write_text(
            f"all.export /\noss.localroot {folder}\nall.adminpath {name}\nall.pidpath {name}\n"
            "xrd.allow host localhost\n"
        )
        user = ["-R", "nobody"] if getpass.getuser() == "root" else []  # it refuses to be root
        command = ["xrootd", *user, "-I", "v4", "-p", str(port), "-c", config]
        with open(Path(name, "log"), "w") as log:
            server = subprocess.Popen(command, stdout=log, stderr=log, cwd=name)
        try:
            wait_for(
                lambda: (
                    "initialization completed"
                    in Path(log.name).read_text().split("------ xrootd anon")[-1]
                ),
                timeout=30,
            )
            yield folder, f"root://127.0.0.1:{port}/", server
        finally:
            server.kill()
            server.wait()
