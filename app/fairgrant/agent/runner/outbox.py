"""Handing a shipped task's files to the agent, which sends them to the server.

The workspace is read with the account's rights, and the outbox written with the runner's. Only bytes pass
between them, so nothing that a task does to its files touches another's.
"""

from __future__ import annotations

import hashlib
import marshal
import os
from collections.abc import Callable

from fairgrant.agent.runner import wire
from fairgrant.agent.runner.refusal import Refusal
from fairgrant.agent.runner.rights import Rights
from fairgrant.api import limits
from fairgrant.api.shipping import folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.api.shipping.shipments import Entry


class Outbox:
    def __init__(
        self, plan: wire.Workspace, rights: Rights, pause: Callable[[], None], send: Callable[[bytes], None]
    ) -> None:
        """`pause` is called between pieces of work. `send` takes a listing, and waits for its transfer."""
        self._root, self._folder = plan["root"], plan["outbox"]
        self._rights = rights
        self._pause = pause
        self.send = send

    def pack_output(self, final: str, private: str | None) -> bytes:
        """The listing of all in the private folder, as if it lay beside `final`; or else of `final`."""
        parent, name = os.path.split(final)
        try:
            with self._rights:
                real = os.path.realpath(parent)
                if not folders.is_inside(real, self._root):
                    raise folders.Unfit(f"its folder leads out of the workspace, to {real!r:.200}")
                above = os.path.relpath(real, self._root)
                names = [name, *sorted(set(os.listdir(private)) - {name})] if private else [name]
                tops = {os.path.normpath(f"{above}/{each}"): f"{private or real}/{each}" for each in names}
                entries = [it for top in tops.items() for it in folders.scan(self._root, [top])]
            folders.check_links(entries)
        except folders.Unfit as cause:
            raise Refusal("output_error", f"its output cannot be sent back: {cause}") from None
        start = 0 if above == "." else len(above) + 1
        for entry in entries:
            self.add(entry, f"{private or real}/{entry['path'][start:]}")
        return marshal.dumps((entries[0]["path"], entries))

    def add(self, entry: Entry, place: str) -> None:
        """Copy the file that lies at `place`, and give its entry a hash."""
        if entry["kind"] != "file":
            return
        with self._rights:
            source = folders.open_file(place)
        digest = hashlib.sha256()
        try:
            with open(source, "rb", 0) as file:
                os.makedirs(self._folder, 0o700, exist_ok=True)
                with open(f"{self._folder}/draft", "wb") as copy:
                    while piece := file.read(min(entry["size"] - copy.tell(), limits.MIB)):
                        self._pause()
                        digest.update(piece)
                        copy.write(piece)
                    entry["hash"], entry["size"] = digest.hexdigest(), copy.tell()
            os.rename(f"{self._folder}/draft", f"{self._folder}/{entry['hash']}")
        except OSError as error:
            problem = f"cannot copy the output to {self._folder}: {error.strerror}"
            raise Refusal("launch_error", f"{problem}; check the space of the agent's --state") from None
