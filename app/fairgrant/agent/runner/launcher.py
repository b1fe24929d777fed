"""Starting a task's command, and saying why it would not start."""

from __future__ import annotations

import errno
import os

from fairgrant.agent.runner import wire
from fairgrant.agent.runner.linux import signal
from fairgrant.agent.runner.refusal import Refusal
from fairgrant.agent.runner.rights import Rights

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner.cgroup import Cgroup

Actions = list[tuple[int, int, int]]

_NODE_FAULTS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ENOSPC)
_UNSTARTED = 127


class Launcher:
    """One turn's. Steps shape the launch by setting its public attributes."""

    def __init__(self, plan: wire.Plan, stdout: int, stderr: int) -> None:
        self.rights = Rights(plan["account"]["ids"] if plan["account"] else None)
        self.command = plan["command"]
        self.variables = plan["environment"]["variables"]
        self.cgroup: Cgroup | None = None
        self.rlimits: list[tuple[int, tuple[int, int]]] = []
        self._changes_account = plan["account"] is not None
        self._pipes = stdout, stderr
        self._programs: dict[bytes, bytes] = {}
        self._forked = b""
        self._errors: tuple[int, int] | None = None
        self.redirect(None, merge=False)

    def close(self) -> None:
        for descriptor in self._errors or ():
            os.close(descriptor)

    def redirect(self, stdin: int | None, *, merge: bool) -> None:
        """From now on tasks read that file, and with `merge` their standard error joins their output."""
        sources = stdin, self._pipes[0], self._pipes[0 if merge else 1]
        self._actions: Actions = [
            (os.POSIX_SPAWN_DUP2, source, stream)
            for stream, source in enumerate(sources)
            if source is not None
        ]

    def start(self, arguments: dict[int, bytes]) -> int:
        """Start the command, with the arguments that vary from task to task."""
        for position, argument in arguments.items():
            self.command[position] = argument
        # The task before may have left them non-blocking, as Node.js does.
        os.set_blocking(self._pipes[0], True)
        os.set_blocking(self._pipes[1], True)
        return self._start(self.command, self.variables, self._actions)

    def start_beside(self, command: list[bytes], variables: dict[bytes, bytes]) -> int:
        """Start a process that serves the task. All that it prints goes to the task's standard error."""
        actions = [(os.POSIX_SPAWN_DUP2, self._pipes[1], stream) for stream in (1, 2)]
        return self._start(command, self.variables | variables, actions)

    def check_started(self) -> None:
        """Raise the refusal of a forked child that has exited without becoming its command."""
        try:
            number = os.read(self._errors[0], 1)[0] if self._errors else None
        except BlockingIOError:
            return
        if number is not None:
            with self.rights:
                raise _explain(os.fsdecode(self._forked), OSError(number, os.strerror(number)))

    def _start(self, command: list[bytes], env: dict[bytes, bytes], actions: Actions) -> int:
        program = self._programs.get(command[0])
        if program is None:
            with self.rights:
                program = self._programs[command[0]] = self.find(command[0])
        try:
            if self._changes_account or self.cgroup:
                return self._fork(program, command, env, actions)
            # The child inherits them, and the runner has its own back before it does anything else.
            own = _set_limits(self.rlimits)
            try:
                return os.posix_spawn(
                    program,
                    command,
                    env,
                    file_actions=actions,
                    setsid=True,
                    setsigmask=(),
                    setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
                )
            finally:
                _set_limits(own)
        except OSError as error:
            raise _explain(os.fsdecode(program), error) from None

    def _fork(self, program: bytes, command: list[bytes], env: dict[bytes, bytes], actions: Actions) -> int:
        """Slower, but posix_spawn can neither change the account nor join a cgroup.

        The runner never waits for the child to exec, since another task of its account could stop it first.
        """
        self._forked = program
        self._errors = self._errors or os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        pid, placed = self.cgroup.fork() if self.cgroup else (os.fork(), True)
        if pid:
            return pid
        try:
            if self.cgroup and not placed:
                self.cgroup.join()
            os.setsid()
            for _, pipe, stream in actions:
                os.dup2(pipe, stream)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            _set_limits(self.rlimits)
            self.rights.assume_for_good()
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.execve(program, command, env)
        except OSError as error:
            os.write(self._errors[1], bytes([error.errno or 0]))
        finally:
            os._exit(_UNSTARTED)

    def find(self, name: bytes) -> bytes:
        if b"/" in name:
            return name
        folders = self.variables.get(b"PATH", os.fsencode(os.defpath)).split(b":")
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


def _explain(program: str, error: OSError) -> Refusal:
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


def _set_limits(limits: list[tuple[int, tuple[int, int]]]) -> list[tuple[int, tuple[int, int]]]:
    """Returns the limits as they were."""
    if not limits:
        return []
    import resource

    return [(number, resource.prlimit(0, number, values)) for number, values in limits]
