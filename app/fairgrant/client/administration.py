"""The part of Client that is for running a cluster."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import httpx

from fairgrant.client.errors import FairgrantError, Refused, Unavailable
from fairgrant.client.transport import PREFIX, Transport, route

if TYPE_CHECKING:
    from datetime import timedelta

    from fairgrant.api import views
    from fairgrant.api.features import operations
    from fairgrant.api.features.pools import PoolInfo

    Span = float | str | timedelta


class Administration:
    _transport: Transport

    def me(self) -> views.Me:
        """The user whom the token belongs to."""
        return cast("views.Me", self._transport.get("/me"))

    def users(self) -> list[views.UserInfo]:
        """For admins."""
        return self._transport.items("/users")

    def user(self, name: str) -> views.UserInfo:
        """Their role, groups and account."""
        return cast("views.UserInfo", self._transport.get(route("users", name)))

    def add_user(
        self,
        name: str,
        *,
        role: views.Role = "user",
        groups: Sequence[str] = (),
        account: str | None = None,
        expires_in: Span | None = None,
    ) -> views.NewUser:
        """The reply holds the user's first token, which is never shown again."""
        body = {"name": name, "role": role, "groups": groups, "account": account, "expires_in": expires_in}
        return cast("views.NewUser", self._transport.call_once("POST", "/users", body))

    def set_user(self, name: str, /, **settings: Any) -> views.UserInfo:
        """Change `role`, `groups` or `account`, and keep the rest. None takes the account away."""
        return cast("views.UserInfo", self._transport.call("PATCH", route("users", name), settings))

    def remove_user(self, name: str) -> list[int]:
        """Their tokens go too. Their live jobs are cancelled, and the ids of those are returned."""
        removed = self._transport.call_once("DELETE", route("users", name))
        return removed["cancelled_jobs"] if removed else []

    def tokens(self, user: str | None = None) -> list[views.TokenInfo]:
        """Without their secrets. With no user, everyone's for an admin, or else the caller's."""
        return self._transport.items("/tokens" if user is None else route("users", user, "tokens"))

    def add_token(
        self, user: str, *, label: str | None = None, expires_in: Span | None = None, node: str | None = None
    ) -> views.NewToken:
        """An agent's token with a `node` serves that node alone, and no other token serves it."""
        body = {"label": label, "expires_in": expires_in, "node": node}
        return cast("views.NewToken", self._transport.call_once("POST", route("users", user, "tokens"), body))

    def remove_token(self, user: str, id: int) -> None:
        """Revoke it."""
        self._transport.call_once("DELETE", route("users", user, "tokens", str(id)))

    def webhook_secret(self, user: str, *, renew: bool = False) -> str:
        """What signs the webhooks of a user's jobs. `renew` replaces it first."""
        call = self._transport.call_once if renew else self._transport.call
        return str(call("POST" if renew else "GET", route("users", user, "webhook-secret"))["secret"])

    def pools(self) -> list[PoolInfo]:
        """By name, each with its allocations."""
        return self._transport.items("/pools")

    def pool(self, name: str) -> PoolInfo:
        """Its settings, allocations and failures."""
        return cast("PoolInfo", self._transport.get(route("pools", name)))

    def set_pool(self, name: str, /, **settings: Any) -> PoolInfo:
        """Create a pool, or change the named settings and keep the rest. None restores a default."""
        return cast("PoolInfo", self._transport.call("PATCH", route("pools", name), settings))

    def retry_pool(self, name: str) -> PoolInfo:
        """Forget its failures, so that it submits without waiting."""
        return cast("PoolInfo", self._transport.call("POST", route("pools", name, "retry")))

    def remove_pool(self, name: str, *, force: bool = False) -> None:
        """It is `removing` until its running tasks have finished, unless `force` cuts them off."""
        self._transport.call_once("DELETE", route("pools", name), query={"force": force})

    def settings(self) -> operations.SettingsInfo:
        """Retention, users' limits and the hosts for webhooks."""
        return cast("operations.SettingsInfo", self._transport.get("/settings"))

    def set_settings(self, **settings: Any) -> operations.SettingsInfo:
        """Change the named settings and keep the rest. None restores a default."""
        return cast("operations.SettingsInfo", self._transport.call("PATCH", "/settings", settings))

    def limits(self) -> list[operations.LimitInfo]:
        """Waiting jobs and stored bytes: everyone's for an admin, or else the caller's."""
        return self._transport.items("/limits")

    def audit(
        self,
        *,
        user: str | None = None,
        action: str | None = None,
        subject: str | None = None,
        limit: int | None = None,
    ) -> list[operations.AuditEntry]:
        """What admins have changed, newest first."""
        return self._transport.items("/audit", limit, user=user, action=action, subject=subject)

    def prune(self, older_than: Span, *, logs_only: bool = False, dry_run: bool = False) -> operations.Pruned:
        """Remove the jobs that ended longer ago than that, or only their logs. Reports keep their usage."""
        body = {"older_than": older_than, "logs_only": logs_only, "dry_run": dry_run}
        return cast("operations.Pruned", self._transport.call("POST", "/prune", body, slow=True))

    def backup(self, path: str | os.PathLike[str] | BinaryIO) -> int:
        """Write a backup, for this account's eyes only, and give its size. The file is whole or untouched.

        It also takes an open binary file, such as a pipe.
        """
        if not isinstance(path, str | os.PathLike):
            size, missing = self._download_backup(path)
            if missing:
                raise FairgrantError(f"{missing}. All the rest is written", "log_missing")
            return size
        target = Path(path).resolve()
        if target.exists() and not target.is_file():
            raise Refused(f"{path} is not a plain file; name one, like fairgrant.tar.gz")
        draft = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                size, missing = self._download_backup(file)
                os.fsync(file.fileno())
            if missing:
                # An older backup of that name may hold the only copy of them.
                kept = draft.replace(target.with_name(f"{target.name}.incomplete"))
                raise FairgrantError(f"{missing}. All the rest is saved in {kept}", "log_missing")
            draft.replace(target)
            return size
        finally:
            draft.unlink(missing_ok=True)

    def _download_backup(self, file: BinaryIO) -> tuple[int, str | None]:
        """Its size, and what it lacks."""
        try:
            with closing(self._transport.send("POST", f"{PREFIX}/backup", stream=True, slow=True)) as reply:
                file.writelines(reply.iter_bytes())
        except httpx.TransportError as error:
            raise Unavailable(f"the backup broke off ({error}); take it again", "unreachable") from None
        file.flush()
        return reply.num_bytes_downloaded, reply.headers.get("Fairgrant-Incomplete")

    def doctor(self) -> list[operations.Check]:
        """What is well and what is not, from here to the nodes. It reports trouble, and does not raise it."""
        from fairgrant.client.doctor import examine

        return list(examine(self._transport))
