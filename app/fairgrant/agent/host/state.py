"""The agent's state folder: its lock, its identity, and what an earlier run left there."""

import fcntl
import hashlib
import json
import os
import signal
import time
import uuid
from contextlib import suppress
from pathlib import Path

from fairgrant.agent.host import leftovers
from fairgrant.agent.notices import AgentError
from fairgrant.agent.runner import linux, outputs


class FolderInUse(AgentError):
    pass


def default_folder(name: str) -> Path:
    base = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return base / "fairgrant" / "agents" / name


class StateFolder:
    """Locked for as long as the process lives."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.logs = self.path / "task-logs"
        self.progress = self.path / "task-progress"
        self.journal = self.path / "journal.jsonl"
        self._identity = self.path / "identity.json"
        self.agent = uuid.uuid4().hex
        self.cluster: str | None = None
        self.run = 0
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock()
            self._load()
            for folder in (self.logs, self.progress):
                folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise self.unusable(error) from None

    @property
    def mark(self) -> str:
        """How the names of this agent's things begin, in places that it shares with others."""
        return f"fairgrant-{hashlib.sha256(self.agent.encode()).hexdigest()[:12]}-"

    @property
    def scratch_prefix(self) -> str:
        # Not under TMPDIR, which may be root's own.
        return f"/tmp/{self.mark}"

    def unusable(self, error: OSError) -> AgentError:
        return AgentError(
            f"cannot use the state folder {self.path}: {error.strerror}; "
            "check its permissions and free space, or choose another with --state"
        )

    def next_run(self) -> int:
        # The clock keeps runs rising even if this folder is restored from a copy.
        self.run = max(self.run + 1, time.time_ns() // 1_000_000)
        self.save()
        return self.run

    def save(self) -> None:
        draft = self._identity.with_suffix(".new")
        with draft.open("w") as file:
            json.dump({"agent": self.agent, "cluster": self.cluster, "run": self.run}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._identity)

    def kill_survivors(self) -> None:
        """Kill tasks whose agent and runner died together. Their environment names this folder."""
        places = f"{self.progress}/", self.scratch_prefix
        marks = [b"\0FAIRGRANT_PROGRESS=" + os.fsencode(place) for place in places]
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                environment = b"\0" + Path("/proc", name, "environ").read_bytes()
                if any(mark in environment for mark in marks) and int(name) != os.getpid():
                    linux.send([int(name)], signal.SIGKILL)
        leftovers.remove_all(self.scratch_prefix)

    def clear_scratch(self) -> None:
        for folder in (self.logs, self.progress):
            outputs.remove(str(folder))
            folder.mkdir(mode=0o700, exist_ok=True)

    def _lock(self) -> None:
        self._lock_file = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock_file)
            raise FolderInUse(
                f"another agent is using the state folder {self.path}; "
                "stop it, or give this one its own --name and --state"
            ) from None

    def _load(self) -> None:
        try:
            stored = json.loads(self._identity.read_bytes())
            self.agent, self.cluster, self.run = str(stored["agent"]), stored["cluster"], int(stored["run"])
        except FileNotFoundError:
            # A folder that holds other things, such as /tmp, keeps its mode.
            if os.listdir(self.path) == ["lock"]:
                with suppress(PermissionError):
                    self.path.chmod(0o700)
        except (ValueError, KeyError, TypeError):
            remedy = "delete it, and the agent will join under a new identity"
            raise AgentError(f"{self._identity} is damaged; {remedy}") from None
