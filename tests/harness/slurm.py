"""A throwaway one-node Slurm on loopback, with a MUNGE of its own. It runs as whoever runs the tests."""

import contextlib
import getpass
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.harness.processes import Process, free_port, wait_until

_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "squeue", "scancel", "scontrol", "sinfo")

_CONFIGURATION = """\
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=500
GresTypes=gpu
KillWait=5
ReturnToService=2
# By default a batch job waits up to three seconds for a round, and a freed CPU up to two more.
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
# The node is believed, so it can be larger than the machine.
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs={cpus} RealMemory={memory_mib} Gres=gpu:{gpus}
"""


class Slurm:
    """The first partition is the default. The GPUs are links to /dev/null, which Slurm takes for devices.

    job = slurm.submit("script.sh", cwd=folder)
    assert slurm.wait(job) == ["COMPLETED"]
    """

    @staticmethod
    def is_installed():
        return all(shutil.which(program, path=_PATH) for program in _PROGRAMS)

    def __init__(self, *, cpus=16, memory_mib=65536, gpus=4, partitions=("main", "short", "gpu")):
        # Not under pytest's folder: a socket's path has at most 107 bytes.
        self.folder = folder = Path(tempfile.mkdtemp(prefix="fairgrant-slurm-"))
        self.host = socket.gethostname().partition(".")[0]
        # Whatever runs Slurm's commands needs these. Without them the commands ask DNS for a controller.
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.controller = None
        self._processes = []
        try:
            self._configure(cpus, memory_mib, gpus, partitions)
            self._start()
        except BaseException:
            print(self.describe())
            self._end()
            raise

    def _configure(self, cpus, memory_mib, gpus, partitions):
        folder = self.folder
        folder.chmod(0o755)  # MUNGE wants its socket within everyone's reach
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        devices = [folder / f"gpu{number}" for number in range(gpus)]
        for device in devices:
            device.symlink_to(os.devnull)
        (folder / "gres.conf").write_text("".join(f"Name=gpu File={device}\n" for device in devices))
        text = _CONFIGURATION.format(
            host=self.host,
            user=getpass.getuser(),
            folder=folder,
            controller_port=free_port(),
            node_port=free_port(),
            cpus=cpus,
            memory_mib=memory_mib,
            gpus=gpus,
        )
        for name in partitions:
            default = "YES" if name == partitions[0] else "NO"
            text += f"PartitionName={name} Nodes=ALL Default={default} State=UP\n"
        (folder / "slurm.conf").write_text(text)

    def _start(self):
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={self.folder}/munge.{ending}" for option, ending in files.items()]
        self._daemon("munged", "--foreground", "--origin=127.0.0.1", *options)
        wait_until((self.folder / "munge.sock").exists, "MUNGE to listen")
        self.controller = self._daemon("slurmctld", "-D")
        # Asked too early, each command and slurmd would wait a second or more before trying again.
        wait_until(lambda: "Running as primary" in self.controller.output(), "slurmctld to start")
        self._daemon("slurmd", "-D")
        wait_until(self._is_idle, "Slurm's node to be idle")

    def _daemon(self, name, *arguments):
        command = [shutil.which(name, path=_PATH), *arguments]
        process = Process(name, command, env=self.env(), log=self.folder / f"{name}.log", cwd=self.folder)
        self._processes.append(process)
        return process.start()

    def _is_idle(self):
        assert all(process.running for process in self._processes), "a daemon exited"
        return set(self.run("sinfo", "--noheader", "--format=%T", check=False).stdout.split()) == {"idle"}

    def env(self, **extra):
        """This process's environment, pointed at this Slurm and no other."""
        foreign = ("SLURM", "SBATCH_", "SQUEUE_", "SCANCEL_", "CUDA_VISIBLE_DEVICES")
        own = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        return own | self.variables | extra

    def run(self, *command, check=True, env=None, **run_options):
        """One of Slurm's commands. `env` adds variables; the rest goes to subprocess.run."""
        options = {"text": True, "capture_output": True, "timeout": 60, "cwd": self.folder, **run_options}
        done = subprocess.run([*map(str, command)], env=self.env(**env or {}), **options)
        assert done.returncode == 0 or not check, f"{command}: exit status {done.returncode}:\n{done.stderr}"
        return done

    def submit(self, *arguments, **options):
        """`sbatch ARGUMENTS`. Returns the job's id, as text."""
        return self.run("sbatch", "--parsable", *arguments, **options).stdout.strip()

    def jobs(self, *, ended=False):
        """The state of each job, or element of an array, that is queued or running, or also has ended."""
        states = ["--states=all"] if ended else []
        lines = self.run("squeue", "--noheader", "--array", "--format=%i %T", *states).stdout.splitlines()
        return dict(line.split() for line in lines)

    def wait(self, job, timeout=60):
        """How a job ended, or each element of an array."""

        def states(**which):
            return [state for name, state in self.jobs(**which).items() if name.partition("_")[0] == job]

        wait_until(lambda: not states(), f"Slurm's job {job} to end", timeout=timeout)
        return states(ended=True)

    def cancel_all(self):
        """Leave it idle for the next test."""
        self.run("scancel", f"--user={getpass.getuser()}")
        wait_until(lambda: not self.jobs(), "Slurm's jobs to end")

    def describe(self):
        return "\n".join(f"--- {each.name} ---\n{each.output()[-3000:]}" for each in self._processes)

    def close(self):
        # A job's supervisor leaves slurmd's tree, so only Slurm can end it.
        with contextlib.ExitStack() as stack:
            stack.callback(self._end)
            self.cancel_all()

    def _end(self):
        for process in reversed(self._processes):
            process.close()
        shutil.rmtree(self.folder)
