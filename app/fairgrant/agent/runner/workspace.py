"""An attempt's private copy of a shipped folder, and the output that it hands to the agent.

The workspace is reached with the account's rights, and the agent's cache and outbox with the runner's. Only
bytes pass between them, so nothing that a task does to its files touches another's.
"""

from __future__ import annotations

import hashlib
import marshal
import os
from collections.abc import Callable

from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.runner.rights import Rights
from fairgrant.agent.runner.spawn import Refusal
from fairgrant.protocol import folders, limits

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.protocol.shipments import Entry

_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Workspace:
    def __init__(self, plan: wire.Workspace, rights: Rights, heed: Callable[[], None]) -> None:
        """`heed` is called between pieces of work, and raises if the turn has been stopped."""
        self.entries: list[Entry] | None = None
        self._plan = plan
        self._root = plan["root"]
        self._rights = rights
        self._heed = heed
        self._is_open = False

    def make(self) -> None:
        assert self.entries is not None
        made = {""}
        try:
            with self._rights:
                if not self._is_open:
                    os.mkdir(os.path.dirname(self._root), 0o700)
                    self._is_open = True
                os.mkdir(self._root, 0o700)
            # Links come last, so that nothing is written through one.
            for entry in sorted(self.entries, key=lambda entry: entry["kind"] == "link"):
                path, place = entry["path"], f"{self._root}/{entry['path']}"
                folder = path if entry["kind"] == "folder" else path.rpartition("/")[0]
                if folder not in made:
                    with self._rights:
                        os.makedirs(f"{self._root}/{folder}", exist_ok=True)
                    made.add(folder)
                if entry["kind"] == "file":
                    self._copy_in(entry, place)
                elif entry["kind"] == "link":
                    with self._rights:
                        os.symlink(entry["target"], place)
        except OSError as error:
            problem = f"cannot make a workspace in {self._root}: {error.strerror}"
            raise Refusal("launch_error", f"{problem}; check the agent's --workspaces") from None

    def _copy_in(self, entry: Entry, place: str) -> None:
        with self._rights:
            copy = os.open(place, _NEW, 0o777 if entry.get("executable") else 0o666)
        with open(copy, "wb", 0), open(f"{self._plan['cache']}/{entry['hash']}", "rb", 0) as cached:
            left = entry["size"]
            while left:
                self._heed()
                if not (copied := os.sendfile(copy, cached.fileno(), None, min(left, limits.BATCH_BYTES))):
                    raise Refusal("launch_error", f"{cached.name} has shrunk; leave the agent's cache alone")
                left -= copied

    def pack(self, place: str, final: str) -> bytes:
        """Copy what lies at `place` to the outbox. Returns its entries, as if it lay at `final`."""
        try:
            with self._rights:
                parent = os.path.realpath(os.path.dirname(final))
                if not folders.is_inside(parent, self._root):
                    raise folders.Unfit(f"its folder leads out of the workspace, to {parent!r:.200}")
                top = os.path.relpath(os.path.join(parent, os.path.basename(final)), self._root)
                entries = folders.scan(self._root, [(top, place)])
            folders.check_links(entries)
        except folders.Unfit as cause:
            raise Refusal("output_error", f"its output cannot be sent back: {cause}") from None
        for entry in entries:
            if entry["kind"] == "file":
                with self._rights:
                    source = folders.open_file(place + entry["path"][len(top) :])
                self._copy_out(entry, source)
        return marshal.dumps(entries)

    def _copy_out(self, entry: Entry, source: int) -> None:
        outbox, digest = self._plan["outbox"], hashlib.sha256()
        try:
            with open(source, "rb", 0) as file:
                os.makedirs(outbox, 0o700, exist_ok=True)
                with open(f"{outbox}/draft", "wb") as copy:
                    while piece := file.read(min(entry["size"] - copy.tell(), limits.MIB)):
                        self._heed()
                        digest.update(piece)
                        copy.write(piece)
                    entry["hash"], entry["size"] = digest.hexdigest(), copy.tell()
            os.rename(f"{outbox}/draft", f"{outbox}/{entry['hash']}")
        except OSError as error:
            problem = f"cannot copy the output to {outbox}: {error.strerror}"
            raise Refusal("launch_error", f"{problem}; check the space of the agent's --state") from None

    def clear(self) -> None:
        os.chdir("/")
        if self._is_open:
            with self._rights:
                outputs.remove(self._root)

    def close(self) -> None:
        if self._is_open:
            with self._rights:
                outputs.remove(os.path.dirname(self._root))
        outputs.remove(self._plan["outbox"])
