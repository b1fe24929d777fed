"""Running a turn as its owner's account."""

from __future__ import annotations

import encodings.utf_8_sig  # noqa: F401  (progress is decoded with an account's rights)
import os

from fairgrant.agent.runner import progress, wire
from fairgrant.agent.runner.refusal import Refusal
from fairgrant.agent.runner.steps.step import Step

# Unless the submitter's umask says otherwise, what a task makes is closed to accounts outside its group.
_UMASK = 0o027


class Account(Step):
    def open(self) -> None:
        account = self.plan["account"]
        assert account
        self._scratch = account["scratch"]
        try:
            # Or else a task could not open /dev/stdout.
            for stream in self.turn.streams:
                os.fchown(stream.writer, *account["ids"][:2])
            with self.rights:
                _check_guarded(account)
                _make_scratch(self._scratch)
        except OSError as error:
            problem = f"the agent cannot become the account {account['name']!r}: {error.strerror}"
            raise Refusal("no_account", f"{problem}; run it as the machine's real root") from None
        self.turn.progress_file = os.path.join(self._scratch, "progress")
        self._own_umask = os.umask(_UMASK)

    def close(self) -> None:
        os.umask(self._own_umask)
        try:
            with self.rights:
                os.rmdir(self._scratch)
        except OSError:
            progress.clear(self._scratch, self.rights)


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
