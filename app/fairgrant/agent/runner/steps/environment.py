"""A task's working folder and variables."""

from __future__ import annotations

import errno
import os

from fairgrant.agent.runner.refusal import Refusal
from fairgrant.agent.runner.steps.step import Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.agent.runner import wire
    from fairgrant.agent.runner.steps.step import Inner
    from fairgrant.api.sync import Result


class Environment(Step):
    def open(self) -> None:
        self._cwd = self.plan["environment"]["cwd"]
        variables = self.launcher.variables
        variables[b"FAIRGRANT_PROGRESS"] = os.fsencode(self.turn.progress_file)
        if temporary := variables.get(b"TMPDIR"):
            # The submitter's may exist only on their own machine.
            with self.rights:
                if temporary.startswith(b"/") and not os.access(temporary, os.W_OK, effective_ids=True):
                    variables[b"TMPDIR"] = b"/tmp"

    def run(self, task: wire.Task, inner: Inner) -> Result:
        try:
            with self.rights:
                os.chdir(self._cwd)
        except OSError as error:
            account = self.plan["account"]
            as_whom = f" as {account['name']}" if account else ""
            wanted = "is open to that account" if error.errno == errno.EACCES else "exists on the node"
            raise Refusal(
                "bad_cwd",
                f"cannot enter the working folder {self._cwd!r:.300}{as_whom}: {error.strerror}; "
                f"give a cwd that {wanted}",
            ) from None
        self.launcher.variables |= task[2]
        return inner(task)

    def close(self) -> None:
        os.chdir("/")  # so as not to keep a mount busy
