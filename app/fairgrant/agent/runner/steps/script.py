"""A Slurm batch script, with the variables, files and commands that those expect."""

from __future__ import annotations

import errno
import os
import pwd
import re
import stat
from functools import partial

from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.runner.refusal import Refusal
from fairgrant.agent.runner.steps.step import Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from fairgrant.agent.runner.steps.step import Inner
    from fairgrant.api.orders import Batch
    from fairgrant.api.sync import Result

_SYMBOL = re.compile(r"%%|%(\d*)([AabJjNnstux])", re.ASCII)
_WIDEST_PADDING = 10
_NO_ARRAY = "4294967294"  # what Slurm makes of %a outside one
_NO_FILE = ("none", "/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr")
_LOGS_IN = re.compile(r"\A.* -(?:[a-z]*l|-login)|/etc/profile")
_COMMANDS = ("srun", "scontrol", "scancel")


def array_index(batch: Batch, task: int) -> int | None:
    for span in (range(*each) for each in batch["array"]):
        if task < len(span):
            return span[task]
        task -= len(span)
    return None


def file_name(pattern: str, variables: Mapping[str, str], user: str) -> str:
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, index = variables["SLURM_JOB_ID"], variables.get("SLURM_ARRAY_TASK_ID", _NO_ARRAY)
    numbers = {"A": variables.get("SLURM_ARRAY_JOB_ID", job), "a": index, "b": index[-1], "J": job, "j": job}
    numbers |= {"n": "0", "t": "0"}
    words = {"N": variables["SLURMD_NODENAME"], "s": "batch", "u": user, "x": variables["SLURM_JOB_NAME"]}

    def replace(match: re.Match[str]) -> str:
        if match[2] in numbers:
            return numbers[match[2]].zfill(min(int(match[1][:9] or 0), _WIDEST_PADDING))
        return words.get(match[2], "%")

    return _SYMBOL.sub(replace, pattern)


class Script(Step):
    """The script writes to the runner's pipes like any task, and what comes is copied to its files."""

    def open(self) -> None:
        plan = self.plan
        assert plan["script"]
        self._text, self._batch = plan["script"]["text"], plan["script"]["batch"]
        self._folder = f"{self.turn.progress_file}.script"
        self._descriptors: list[int] = []
        self._write_error: str | None = None
        with open(os.path.join(os.path.dirname(__file__), "slurm_commands.sh"), "rb") as file:
            self._commands = file.read()
        # The interpreter is named here, so the script runs even from a disk that allows no programs.
        first_line = self._text.partition("\n")[0][2:].encode().strip().split(maxsplit=1)
        self._shift = len(first_line)
        self.launcher.command[:1] = [*first_line, os.fsencode(f"{self._folder}/slurm_script")]
        self._path = os.fsdecode(self.launcher.variables.get(b"PATH", os.defpath))

    def run(self, task: wire.Task, inner: Inner) -> Result:
        index, attempt, variables, arguments = task
        try:
            self._prepare(index, attempt)
            shifted = {place + self._shift: argument for place, argument in arguments.items() if place}
            result = inner((index, attempt, variables, shifted))
        finally:
            self._clear()
        if self._write_error and "reason" not in result:
            result["reason"], result["message"] = "output_error", self._write_error
        return result

    def _prepare(self, task: int, attempt: int) -> None:
        batch, self._write_error = self._batch, None
        variables, user = self._variables(task, attempt), self._user()
        source, output, error = (
            file_name(pattern, variables, user)
            for pattern in (batch["input"], batch["output"], batch["error"])
        )
        with self.rights:
            self._install()
            stdin = self._open(source, os.O_RDONLY)
            for stream, name in zip(self.turn.streams, (output, error), strict=True):
                if (file := self._open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)) is not None:
                    stream.copy = partial(self._write, file, name)
        self.launcher.variables.setdefault(b"TMPDIR", b"/tmp")
        # Only one pipe keeps the two streams in the order that they were written.
        self.launcher.redirect(stdin, merge=not error or os.path.normpath(error) == os.path.normpath(output))
        self.launcher.variables |= {name.encode(): os.fsencode(value) for name, value in variables.items()}

    def _variables(self, task: int, attempt: int) -> dict[str, str]:
        env, account = self.launcher.variables, self.plan["account"]
        variables = dict(self._batch["variables"])
        job = env[b"FAIRGRANT_JOB"].decode()
        if (index := array_index(self._batch, task)) is not None:
            variables |= {"SLURM_ARRAY_JOB_ID": job, "SLURM_ARRAY_TASK_ID": str(index)}
            # Scripts count on each element to have a number of its own. No job has 10**7 + 1 tasks.
            job += f"{task:07}"
        host = os.uname().nodename.partition(".")[0]
        uid, gid = account["ids"][:2] if account else (os.getuid(), os.getgid())
        variables |= {
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), job),
            **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME", "HOSTNAME"), host),
            "SLURM_JOB_USER": self._user(),
            "SLURM_JOB_UID": str(uid),
            "SLURM_JOB_GID": str(gid),
            "SLURM_SUBMIT_DIR": os.path.abspath(variables["SLURM_SUBMIT_DIR"]),
            "FAIRGRANT_STEPS": self._folder,
            "PATH": f"{self._folder}/bin:{self._path}",
        }
        if devices := env[b"CUDA_VISIBLE_DEVICES"].decode():
            variables |= {"SLURM_JOB_GPUS": devices, "SLURM_GPUS_ON_NODE": str(devices.count(",") + 1)}
        if _LOGS_IN.search(self._text):
            # A profile may replace PATH. Functions outlast that, though `kill $!` then misses the step.
            for name in _COMMANDS:
                variables[f"BASH_FUNC_{name}%%"] = f'() {{ "$FAIRGRANT_STEPS/bin/{name}" "$@"; }}'
        if attempt > 1:
            variables["SLURM_RESTART_COUNT"] = str(attempt - 1)
        else:
            env.pop(b"SLURM_RESTART_COUNT", None)
        return variables

    def _user(self) -> str:
        if account := self.plan["account"]:
            return account["name"]
        if name := self.launcher.variables.get(b"USER"):
            return os.fsdecode(name)
        try:
            return pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            return str(os.getuid())

    def _install(self) -> None:
        files = {"slurm_script": self._text.encode()} | {f"bin/{name}": self._commands for name in _COMMANDS}
        try:
            os.mkdir(self._folder, 0o700)
            os.mkdir(f"{self._folder}/bin")
            for name, content in files.items():
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(f"{self._folder}/{name}", flags, 0o700), "wb") as file:
                    file.write(content)
        except OSError as error:
            problem = f"cannot put the script in {self._folder}: {error.strerror}"
            raise Refusal("launch_error", f"{problem}; check its rights and space") from None

    def _open(self, name: str, flags: int) -> int | None:
        if not name or name in _NO_FILE:
            return None
        try:
            if flags & os.O_CREAT and not os.path.lexists(os.path.dirname(name) or "."):
                os.makedirs(os.path.dirname(name), exist_ok=True)
            file = os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o666)
            self._descriptors.append(file)
            status = os.fstat(file)
            # A pipe or a device could hold the runner up, and /proc/self would be the runner's.
            if not stat.S_ISREG(status.st_mode) or status.st_dev == os.stat("/proc").st_dev:
                raise OSError(errno.EINVAL, "it is not an ordinary file")
            os.set_blocking(file, True)
            if flags & os.O_CREAT and not self._batch["append"]:
                os.ftruncate(file, 0)
        except OSError as error:
            if flags & os.O_CREAT:
                raise Refusal("output_error", _cannot_write(name, error)) from None
            problem = f"cannot read the script's input {name!r:.300}: {error.strerror}"
            raise Refusal("bad_command", f"{problem}; check --input") from None
        return file

    def _write(self, file: int, name: str, data: bytes) -> None:
        try:
            with self.rights:  # Root would be exempt from the account's quota.
                while data:
                    data = data[os.write(file, data) :]
        except OSError as error:
            self._write_error = _cannot_write(name, error)

    def _clear(self) -> None:
        for stream in self.turn.streams:
            stream.copy = None
        while self._descriptors:
            try:
                os.close(self._descriptors.pop())
            except OSError as error:  # NFS reports a full disk only now.
                self._write_error = _cannot_write(self._batch["output"], error)
        with self.rights:
            outputs.remove(self._folder)


def _cannot_write(name: str, error: OSError) -> str:
    return f"cannot write {name!r:.300}: {error.strerror}; check its folder's rights and space"
