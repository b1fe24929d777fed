"""Acting as a user's account, in a runner that is root."""

from __future__ import annotations

import os

from fairgrant.agent.runner import wire


class Rights:
    """Inside a `with`, files are reached as the account, so no link leads anywhere that it could not go.

    The real user stays root throughout, so the account can never signal or trace the runner. Nothing may be
    imported inside, as the account may be unable to read this Python. With no account it does nothing.
    """

    def __init__(self, ids: wire.Ids | None) -> None:
        self._ids = ids
        self._own_gid, self._own_groups = os.getegid(), os.getgroups()

    def __enter__(self) -> None:
        if not self._ids:
            return
        uid, gid, groups = self._ids
        os.setgroups(groups)
        try:
            os.setegid(gid)
            os.seteuid(uid)
        except OSError:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        if self._ids:
            os.seteuid(0)
            os.setegid(self._own_gid)
            os.setgroups(self._own_groups)

    def assume_for_good(self) -> None:
        if self._ids:
            uid, gid, groups = self._ids
            os.setgroups(groups)
            os.setresgid(gid, gid, gid)
            os.setresuid(uid, uid, uid)
