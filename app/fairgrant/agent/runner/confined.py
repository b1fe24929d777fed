"""Starting tasks as another account, or in a cgroup, neither of which posix_spawn can do."""

from __future__ import annotations

import encodings.utf_8_sig  # noqa: F401  (progress is decoded with an account's rights)
import os

from fairgrant.agent.runner import progress, wire
from fairgrant.agent.runner.cgroup import Cgroup
from fairgrant.agent.runner.linux import signal
from fairgrant.agent.runner.spawn import Actions, Refusal, Spawner, explain

_UNSTARTED = 127


class ConfinedSpawner(Spawner):
    """The runner never waits for a child to exec, since another task of its account could stop it first."""

    def __init__(self, plan: wire.Plan, progress_file: str, stdout: int, stderr: int) -> None:
        super().__init__(plan, progress_file, stdout, stderr)
        self._plan = plan
        self._program = b""
        self._scratch: str | None = None
        self._errors, self._error_writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)

    def open(self) -> None:
        if account := self._plan["account"]:
            self._open_account(account)
        if cgroup := self._plan["cgroup"]:
            try:
                self.cgroup = Cgroup(cgroup["path"], cgroup["limits"])
            except OSError as error:
                problem = f"cannot set up the cgroup {cgroup['path']}: {error.strerror}"
                raise Refusal("launch_error", f"{problem}; restart the agent") from None

    def close(self) -> None:
        os.close(self._errors)
        os.close(self._error_writer)
        if self.cgroup:
            self.cgroup.close()
        if self._scratch:
            try:
                with self.rights:
                    os.rmdir(self._scratch)
            except OSError:
                progress.clear(self._scratch, self.rights)

    def check_started(self) -> None:
        try:
            number = os.read(self._errors, 1)[0]
        except BlockingIOError:
            return
        with self.rights:
            raise explain(os.fsdecode(self._program), OSError(number, os.strerror(number)))

    def _open_account(self, account: wire.Account) -> None:
        name = account["name"]
        try:
            # Or else a task could not open /dev/stdout.
            for pipe in self._pipes:
                os.fchown(pipe, *account["ids"][:2])
            with self.rights:
                _check_guarded(account)
                _make_scratch(account["scratch"])
            self._scratch = account["scratch"]
        except OSError as error:
            problem = f"the agent cannot become the account {name!r}: {error.strerror}"
            raise Refusal("no_account", f"{problem}; run it as the machine's real root") from None

    def _launch(self, program: bytes, command: list[bytes], env: dict[bytes, bytes], actions: Actions) -> int:
        self._program = program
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
            self.rights.assume_for_good()
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            os.execve(program, command, env)
        except OSError as error:
            os.write(self._error_writer, bytes([error.errno or 0]))
        finally:
            os._exit(_UNSTARTED)


def _check_guarded(account: wire.Account) -> None:
    """Run nothing for an account that could take the agent's place."""
    who, token_file, state = f"the account {account['name']!r}", account["token_file"], account["state"]
    if token_file and os.access(token_file, os.R_OK, effective_ids=True):
        raise Refusal(
            "no_account", f"{who} could read the agent's token; make {token_file} root's, with mode 600"
        )
    while True:
        sticky = (
            state != account["state"] and os.access(state, os.F_OK, effective_ids=True) and _is_sticky(state)
        )
        if os.access(state, os.W_OK, effective_ids=True) and not sticky:
            problem = f"{who} could change the agent's state, since it may write in {state}"
            raise Refusal("no_account", f"{problem}; give the agent a --state that only root can")
        if state == "/":
            return
        state = os.path.dirname(state)


def _is_sticky(folder: str) -> bool:
    """As in /tmp, where the account can move only what is its own."""
    status = os.stat(folder)
    return bool(status.st_mode & 0o1000) and status.st_uid != os.geteuid()


def _make_scratch(folder: str) -> None:
    try:
        os.mkdir(folder, 0o700)
    except OSError as error:
        raise Refusal(
            "launch_error", f"cannot make {folder}: {error.strerror}; check its rights and space"
        ) from None
