"""A real HTCondor pool of one machine on loopback, and a user who may submit to it."""

import os
import shutil
import socket
import stat
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from analyses import ROOT, start_law, wait_for

CONFIG = """\
RELEASE_DIR = {release}
LIBEXEC = {release}/libexec/condor
LOCAL_DIR = {folder}
LOCK = {folder}/log
RUN = {folder}/log
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD

NETWORK_INTERFACE = 127.0.0.1
CONDOR_HOST = 127.0.0.1
COLLECTOR_HOST = 127.0.0.1:{port}
BIND_ALL_INTERFACES = false
USE_SHARED_PORT = false
ENABLE_IPV6 = false
NO_DNS = true
DEFAULT_DOMAIN_NAME = test
CONDOR_DEVELOPERS_COLLECTOR = NONE
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = $(USERNAME)@*
ALLOW_DAEMON = $(ALLOW_WRITE)
ALLOW_NEGOTIATOR = $(ALLOW_WRITE)
ALLOW_ADMINISTRATOR = $(ALLOW_WRITE)

NUM_CPUS = 2
MEMORY = 9000
BASE_CGROUP =
RUNBENCHMARKS = false
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
"""

IS_ROOT = os.geteuid() == 0
# HTCondor takes no job from root.
AS_USER = {"user": "nobody", "group": "nogroup", "extra_groups": []} if IS_ROOT else {}


@dataclass
class Pool:
    python: str
    environment: dict

    def run(self, *command):
        environment = os.environ | self.environment
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, cwd="/", **AS_USER
        ).stdout

    def ads(self, *names, tool="condor_q"):
        """These attributes of each job."""
        return [line.split("\t") for line in self.run(tool, "-af:t", *names).splitlines()]

    def start_law(self, task, *arguments, env=None):
        """In the current folder, with jobs unless the arguments say otherwise."""
        options = "--workflow", "htcondor", "--poll-interval", "1s", *arguments
        environment = self.environment | (env or {})
        return start_law(task, *options, env=environment, python=self.python, **AS_USER)


@contextmanager
def shared_folder():
    with tempfile.TemporaryDirectory(prefix="condor") as name:
        os.chmod(name, 0o755)
        if IS_ROOT:
            shutil.chown(name, AS_USER["user"])
        yield Path(name)


@contextmanager
def running_pool():
    release = Path(shutil.which("condor_submit")).resolve().parent.parent
    with shared_folder() as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        (folder / "config").write_text(CONFIG.format(release=release, folder=folder, port=port))
        environment = {"CONDOR_CONFIG": str(folder / "config"), "HOME": str(folder)}
        environment["NUMBA_CACHE_DIR"] = str(folder / "numba")
        pool = Pool(sys.executable, environment)
        if IS_ROOT:
            pool.python, environment["LD_LIBRARY_PATH"] = python_for_anyone(folder)
        pool.run("mkdir", *(folder / name for name in ("log", "spool", "execute")))
        master = subprocess.Popen(
            [release / "sbin/condor_master", "-f"], env=os.environ | environment, **AS_USER
        )
        try:
            wait_for(lambda: "Unclaimed" in pool.run("condor_status"), timeout=90)
            yield pool
        finally:
            pool.run("condor_rm", "-all")
            master.terminate()
            master.wait(120)


def python_for_anyone(folder):
    """This Python, its packages and tfpipe, out of root's own folders; and its libraries' path."""

    def readable(source, name, *unneeded):
        source = Path(source).resolve()
        if all(path.stat().st_mode & stat.S_IXOTH for path in (source, *source.parents)):
            return source
        ignore = shutil.ignore_patterns(*unneeded)
        return Path(shutil.copytree(source, folder / name, symlinks=True, ignore=ignore))

    base = readable(sys.base_prefix, "base", "site-packages", "test", "*.a")
    packages = readable(sysconfig.get_path("purelib"), "packages")
    version = f"python{sysconfig.get_python_version()}"
    own = folder / "env/lib" / version / "site-packages"
    shutil.copytree(ROOT / "tfpipe", own / "tfpipe")
    shutil.copytree(ROOT / "tasks", own / "tfpipe/tasks", dirs_exist_ok=True)
    (own / "packages.pth").write_text(str(packages))
    (folder / "env/pyvenv.cfg").write_text(f"home = {base / 'bin'}\n")
    (folder / "env/bin").mkdir()
    (folder / "env/bin/python").symlink_to(base / "bin" / version)
    return str(folder / "env/bin/python"), str(base / "lib")
