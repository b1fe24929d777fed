"""Starting a task's command, and saying why it would not start."""

from __future__ import annotations

import errno
import os

from fairgrant.agent.runner import wire
from fairgrant.agent.runner.linux import signal
from fairgrant.agent.runner.rights import Rights

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner.cgroup import Cgroup
    from fairgrant.protocol.sync import EndReason, Result

Actions = list[tuple[int, int, int]]

_NODE_FAULTS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ENOSPC)


class Refusal(Exception):
    """An attempt that ends without running, or without its output being published."""

    def __init__(self, reason: EndReason, message: str = "") -> None:
        self.reason = reason
        self.message = message

    def result(self, task: int, started: float) -> Result:
        return self.amend({"task": task, "started": started, "seconds": 0})

    def amend(self, result: Result) -> Result:
        result["reason"] = self.reason
        if self.message:
            result["message"] = self.message
        return result


class Spawner:
    """Does once a turn whatever need not be done once a task."""

    def __init__(self, plan: wire.Plan, progress_file: str, stdout: int, stderr: int) -> None:
        account = plan["account"]
        self.rights = Rights(account["ids"] if account else None)
        self.cgroup: Cgroup | None = None
        self._as_whom = f" as {account['name']}" if account else ""
        self._cwd = plan["cwd"]
        self._command = plan["command"]
        self._env = {**plan["env"], b"FAIRGRANT_PROGRESS": os.fsencode(progress_file)}
        self._pipes = stdout, stderr
        self._actions: Actions = [
            (os.POSIX_SPAWN_DUP2, stdout, 1),
            (os.POSIX_SPAWN_DUP2, stderr, 2),
        ]
        self._programs: dict[bytes, bytes] = {}

    def open(self) -> None:
        """Set up what the turn's tasks share."""

    def close(self) -> None:
        """Undo that, once they are all gone."""

    def check_started(self) -> None:
        """Raise the refusal of a child that has exited without becoming its command."""

    def enter_cwd(self) -> None:
        try:
            with self.rights:
                os.chdir(self._cwd)
        except OSError as error:
            wanted = "is open to that account" if error.errno == errno.EACCES else "exists on the node"
            raise Refusal(
                "bad_cwd",
                f"cannot enter the working folder {self._cwd!r:.300}{self._as_whom}: {error.strerror}; "
                f"give a cwd that {wanted}",
            ) from None

    def add_variables(self, variables: dict[bytes, bytes]) -> None:
        self._env |= variables

    def remove_variable(self, name: bytes) -> None:
        self._env.pop(name, None)

    def redirect(self, stdin: int | None, *, merge: bool) -> None:
        """From now on tasks read that file, and with `merge` their standard error joins their output."""
        sources = stdin, self._pipes[0], self._pipes[0 if merge else 1]
        self._actions = [
            (os.POSIX_SPAWN_DUP2, source, stream)
            for stream, source in enumerate(sources)
            if source is not None
        ]

    def start(self, task: wire.Task) -> int:
        index, attempt, item, arguments = task
        command, env = self._command, self._env
        for position, argument in arguments.items():
            command[position] = argument
        env[b"FAIRGRANT_TASK"] = b"%d" % index
        env[b"FAIRGRANT_ATTEMPT"] = b"%d" % attempt
        if item is not None:
            env[b"FAIRGRANT_ITEM"] = item
        # The task before may have left them non-blocking, as Node.js does.
        os.set_blocking(self._pipes[0], True)
        os.set_blocking(self._pipes[1], True)
        return self._spawn(command, env, self._actions)

    def start_beside(self, command: list[bytes], variables: dict[bytes, bytes]) -> int:
        """Start a process that serves the task. All that it prints goes to the task's standard error."""
        actions = [(os.POSIX_SPAWN_DUP2, self._pipes[1], stream) for stream in (1, 2)]
        return self._spawn(command, self._env | variables, actions)

    def _spawn(self, command: list[bytes], env: dict[bytes, bytes], actions: Actions) -> int:
        program = self._programs.get(command[0])
        if program is None:
            with self.rights:
                program = self._programs[command[0]] = self.find(command[0])
        try:
            return self._launch(program, command, env, actions)
        except OSError as error:
            raise explain(os.fsdecode(program), error) from None

    def _launch(self, program: bytes, command: list[bytes], env: dict[bytes, bytes], actions: Actions) -> int:
        return os.posix_spawn(
            program,
            command,
            env,
            file_actions=actions,
            setsid=True,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )

    def find(self, name: bytes) -> bytes:
        if b"/" in name:
            return name
        folders = self._env.get(b"PATH", os.fsencode(os.defpath)).split(b":")
        for path in (os.path.join(folder or b".", name) for folder in folders):
            if os.access(path, os.X_OK, effective_ids=True) and os.path.isfile(path):
                return path
        shown = os.fsdecode(name)
        remedy = "install it on the node or give its full path"
        if os.path.isfile(name):
            remedy = f"to run the one in the working folder, write {'./' + shown!r:.300}"
        elif " " in shown:
            remedy = "give the program and its arguments separately, or run it with sh -c"
        raise Refusal("bad_command", f"the program {shown!r:.300} was not found on PATH; {remedy}")


def explain(program: str, error: OSError) -> Refusal:
    problem = f"cannot run {program!r:.300}: {error.strerror}"
    if error.errno in _NODE_FAULTS:
        return Refusal("launch_error", f"{problem}; check the node's memory and its limits")
    remedy = "check the path, which must exist on the node"
    if error.errno == errno.ENOENT and os.path.exists(program):
        problem = f"cannot run {program!r:.300}: its interpreter was not found"
        remedy = "check its #! line, and that it has no Windows line endings"
    elif error.errno == errno.ENOEXEC:
        remedy = "start a script with a #! line, with no byte-order mark before it"
    elif error.errno == errno.EACCES:
        remedy = (
            "it must be a file that is executable (chmod +x), in folders that the task's account may enter"
        )
    elif error.errno == errno.E2BIG:
        remedy = "pass the long arguments in a file"
    return Refusal("bad_command", f"{problem}; {remedy}")
