"""An attempt's private copy of a shipped folder. With no declared output, what changes there is sent back."""

from __future__ import annotations

import marshal
import os
import stat
import time

from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.runner.outbox import Outbox
from fairgrant.agent.runner.refusal import Refusal, add_message, is_success
from fairgrant.agent.runner.steps.step import Step
from fairgrant.api import limits
from fairgrant.api.shipping import folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner.steps.step import Inner
    from fairgrant.api.shipping.shipments import Entry
    from fairgrant.api.sync import Result

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Folders that tools make again by themselves, by their names and by the files that mark them.
_CACHES = ("__pycache__", "node_modules", ".git")
_CACHE_MARKS = ("CACHEDIR.TAG", "pyvenv.cfg", "conda-meta")


class Workspace(Step):
    def open(self) -> None:
        plan = self.plan["workspace"]
        assert plan
        self._root, self._cache, self._outbox_folder = plan["root"], plan["cache"], plan["outbox"]
        self._outbox = self.turn.outbox = Outbox(plan, self.rights, self.turn.pause, self._send)
        self._entries: list[Entry] = marshal.loads(self.turn.await_transfer())
        self._as_made: dict[str, tuple[int, ...]] = {}

    def run(self, task: wire.Task, inner: Inner) -> Result:
        try:
            self._make()
            result = inner(task)
            has_run = "exit_code" in result or "signal" in result
            if (
                has_run
                and not self.plan["output"]
                and result.get("reason") not in ("stopped", "agent_stopped")
            ):
                self._send_changes(result)
            return result
        finally:
            os.chdir("/")
            with self.rights:
                outputs.remove(os.path.dirname(self._root))

    def close(self) -> None:
        outputs.remove(self._outbox_folder)

    def _make(self) -> None:
        made = {""}
        # In the past, so that a change shows even within one tick of the file system's clock.
        self._made_at = time.time_ns() - 2_000_000_000
        try:
            with self.rights:
                os.mkdir(os.path.dirname(self._root), 0o700)
                os.mkdir(self._root, 0o700)
            # Links come last, so that nothing is written through one.
            for entry in sorted(self._entries, key=lambda entry: entry["kind"] == "link"):
                path, place = entry["path"], f"{self._root}/{entry['path']}"
                folder = path if entry["kind"] == "folder" else path.rpartition("/")[0]
                if folder not in made:
                    with self.rights:
                        os.makedirs(f"{self._root}/{folder}", exist_ok=True)
                    made.add(folder)
                if entry["kind"] == "file":
                    self._copy_in(entry, place)
                elif entry["kind"] == "link":
                    with self.rights:
                        os.symlink(entry["target"], place)
        except OSError as error:
            problem = f"cannot make a workspace in {self._root}: {error.strerror}"
            raise Refusal("launch_error", f"{problem}; check the agent's --workspaces") from None

    def _copy_in(self, entry: Entry, place: str) -> None:
        with self.rights:
            copy = os.open(place, _NEW, 0o777 if entry.get("executable") else 0o666)
        with open(copy, "wb", 0), open(f"{self._cache}/{entry['hash']}", "rb", 0) as cached:
            left = entry["size"]
            while left:
                self.turn.pause()
                if not (copied := os.sendfile(copy, cached.fileno(), None, min(left, limits.BATCH_BYTES))):
                    raise Refusal("launch_error", f"{cached.name} has shrunk; leave the agent's cache alone")
                left -= copied
            if not self.plan["output"]:
                os.utime(copy, ns=(self._made_at, self._made_at))
                self._as_made[entry["path"]] = _identity(os.fstat(copy))

    def _send_changes(self, result: Result) -> None:
        """A failed attempt's files come back too, since they may say why it failed."""
        shipped = {entry["path"]: entry for entry in self._entries}
        try:
            try:
                with self.rights:
                    entries, left_out = self._changes(shipped)
                for entry in entries:
                    self._outbox.add(entry, f"{self._root}/{entry['path']}")
            except (folders.Unfit, OSError) as cause:
                problem = f"its files cannot be sent back: {cause}; name what to keep with --output"
                raise Refusal("output_error", problem) from None
            if left_out:
                add_message(result, f"not sent back: {'; '.join(left_out[:3])}")
            if changed := [entry for entry in entries if entry != shipped.get(entry["path"])]:
                self._send(marshal.dumps((".", changed)))
        except Refusal as refusal:
            if is_success(result):
                result["reason"] = refusal.reason
            add_message(result, refusal.message)

    def _changes(self, shipped: dict[str, Entry]) -> tuple[list[Entry], list[str]]:
        """The files and links that may have changed, and why any others cannot travel."""
        left_out = []

        def leave_out(path: str, is_folder: bool) -> bool:
            place = f"{self._root}/{path}"
            if is_folder:
                is_marked = any(os.path.exists(f"{place}/{mark}") for mark in _CACHE_MARKS)
                return os.path.basename(path) in _CACHES or (is_marked and path not in shipped)
            status = os.lstat(place)
            if stat.S_ISREG(status.st_mode):
                return self._as_made.get(path) == _identity(status)
            try:
                folders.check_links(folders.scan(self._root, [(path, place)]))
            except folders.Unfit as cause:
                left_out.append(str(cause))
                return True
            return False

        tops = [(name, f"{self._root}/{name}") for name in os.listdir(self._root)]
        entries = [entry for entry in folders.scan(self._root, tops, leave_out) if entry["kind"] != "folder"]
        folders.check_links(entries)
        return entries, left_out

    def _send(self, listing: bytes) -> None:
        self.turn.tell(listing)
        self.turn.await_transfer()


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
