"""A one-node Slurm cluster on loopback, from Debian's packages."""

import getpass
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from analyses import wait_for

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ReturnToService=2
NodeName=localhost NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=short Nodes=ALL Default=YES State=UP
"""


@contextmanager
def running_slurm():
    """Yield the environment in which Slurm's commands reach the cluster."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        folder.chmod(0o755)
        with (
            socket.create_server(("127.0.0.1", 0)) as one,
            socket.create_server(("127.0.0.1", 0)) as other,
        ):
            ports = [own.getsockname()[1] for own in (one, other)]
        host = socket.gethostname().split(".")[0]
        (folder / "slurm.conf").write_text(
            CONFIG.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        )
        (folder / "munge.key").write_bytes(os.urandom(128))
        (folder / "munge.key").chmod(0o600)
        own = {"SLURM_CONF": str(folder / "slurm.conf")}

        def start(*command):
            process = subprocess.Popen(
                command, env=os.environ | own, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            stack.callback(lambda: (process.terminate(), process.wait(30)))

        def run(*command):
            return subprocess.run(
                command, env=os.environ | own, capture_output=True, text=True
            ).stdout

        files = (f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed", "log"))
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, timeout=30)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_for(lambda: "idle" in run("sinfo", "--noheader"), timeout=60)
        stack.callback(run, "scancel", "--partition=short")
        yield own
