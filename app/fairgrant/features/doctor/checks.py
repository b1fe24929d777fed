"""What the server finds when it looks itself over. Each finding that is not well names its remedy."""

import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fairgrant.api.features.operations import Check, Verdict
from fairgrant.api.units import format_duration, format_size
from fairgrant.connection import local
from fairgrant.core import queries
from fairgrant.core.model import Cluster
from fairgrant.features.pools.autoscaler import Autoscaler
from fairgrant.features.pools.service import Pools
from fairgrant.features.pools.views import describe
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.webhooks import store as webhooks
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.auth.sign_ins import UNGUESSABLE_CHARACTERS
from fairgrant.server.context import Server
from fairgrant.server.wording import named
from fairgrant.store import settings

_DAY = 86_400
_BACKUP_SECONDS = 7 * _DAY
_NEARLY = 0.9
_LITTLE_BYTES, _NO_BYTES = 2**30, 2**26


@dataclass
class Doctor:
    server: Server
    pools: Pools
    quotas: Quotas

    async def examine(self, caller: Caller, latest: int | None = None) -> list[Check]:
        """Admins hear of the whole server, and users of what bears on their own jobs.

        `latest` looks for the log files of only so many attempts.
        """
        server = self.server
        found = await server.loop.inspect(lambda cluster: list(_nodes(cluster, self.pools.autoscaler)))
        names = set(server.accounts.users) if caller.admin else {caller.name}
        ordinary = [
            name for name, it in server.accounts.users.items() if it["role"] == "user" and name in names
        ]
        found += await server.loop.inspect(
            lambda cluster: list(_accounts(cluster, ordinary, server.accounts.run_as))
        )
        found += _limits(self.quotas, names)
        failing = await server.sql.read(webhooks.failing)
        if count := failing.total() if caller.admin else failing[caller.name]:
            message = f"{count:,} not yet delivered; `fairgrant webhooks JOB` says why"
            found.append(_check("webhooks", "warning", message))
        if caller.admin:
            last_backup = await server.sql.read(settings.get, settings.LAST_BACKUP)
            found += [
                _disk(server),
                _secrets(server),
                _backup(server, last_backup),
                _retention(server, self.quotas),
            ]
            if missing := await server.sql.read(server.log_files.describe_missing, latest):
                found.append(_check("logs", "failed", missing))
        return found


def _check(name: str, verdict: Verdict, message: str) -> Check:
    return {"name": name, "verdict": verdict, "message": message}


def _nodes(cluster: Cluster, autoscaler: Autoscaler) -> Iterator[Check]:
    pools = [describe(autoscaler, each, admin=False) for each in autoscaler.pools.values()]
    nodes = cluster.nodes.by_name.values()
    if ready := sum(node.state == "ready" for node in nodes):
        yield _check("nodes", "ok", f"{ready:,} ready")
    elif any(each["state"] in ("idle", "active") for each in pools):
        yield _check("nodes", "ok", "none is ready, and a pool starts some when work waits")
    else:
        yield _check("nodes", "failed", "none is ready; start `fairgrant agent`, or see `fairgrant nodes`")
    if failing := [each["name"] for each in pools if each["state"] == "failing"]:
        yield _check("pools", "warning", f"failing: {named(failing)}; `fairgrant pools` says why")
    present, ours = [node for node in nodes if node.presence == "present"], version("fairgrant")
    for names, trouble, remedy in (
        ([node.name for node in nodes if node.state == "lost"], "lost", "check the machine and its agent"),
        ([node.name for node in present if node.quarantines], "quarantined", "`fairgrant nodes` says why"),
        (
            [node.name for node in present if node.offer.outdated or node.offer.version != ours],
            f"not on the server's version, {ours}",
            "upgrade the agent",
        ),
    ):
        if names:
            yield _check("nodes", "warning", f"{trouble}: {named(names)}; {remedy}")


def _accounts(cluster: Cluster, users: list[str], mapped: Collection[str]) -> Iterator[Check]:
    """For the users who are not admins: whose rights they borrow, and whether they can run at all."""
    nodes = [node for node in cluster.nodes.by_name.values() if node.presence == "present"]
    nodes = [node for node in nodes if not node.offer.outdated]  # those get no tasks
    unmapped = [user for user in users if user not in mapped]
    for mode, borrowers, account in (
        ("shared", users, "the agent's account"),
        ("trusting", unmapped, "root"),
    ):
        if borrowers and (open_to := [node.name for node in nodes if node.offer.accounts == mode]):
            message = (
                f"on {named(open_to)}, the tasks of {named(borrowers)} run as {account}, and can read its "
                "files and tokens; to stop that, start the agent without --trust-everyone"
            )
            yield _check("accounts", "warning", message)
    shut_out = [user for user in users if all(queries.is_closed_to(cluster, user, node) for node in nodes)]
    if nodes and shut_out:
        message = (
            f"no node runs the tasks of {named(shut_out)}; give them accounts under agents that are root, "
            "or start an agent with --trust-everyone"
        )
        yield _check("accounts", "warning", message)


def _limits(quotas: Quotas, users: Collection[str]) -> Iterator[Check]:
    described: list[Any] = [quotas.describe(user) for user in users]
    near = {
        f"max_{used}": [it["user"] for it in described if _is_near(it[used], it[f"max_{used}"])]
        for used in ("waiting_jobs", "stored_bytes")
    }
    for limit, names in near.items():
        if names:
            yield _check("limits", "warning", f"near or past {limit}: {named(names)}; see `fairgrant limits`")
    if not any(near.values()):
        yield _check("limits", "ok", "none is near")


def _is_near(used: int, limit: int | None) -> bool:
    return limit is not None and used > _NEARLY * limit


def _disk(server: Server) -> Check:
    try:
        free = shutil.disk_usage(server.data).free
    except OSError as error:
        return _check("disk", "failed", f"{server.data} cannot be used ({error.strerror}); check its mount")
    message = f"{format_size(free)} free in {server.data}"
    if free >= _LITTLE_BYTES:
        return _check("disk", "ok", message)
    return _check("disk", "failed" if free < _NO_BYTES else "warning", f"{message}; see `fairgrant prune`")


def _secrets(server: Server) -> Check:
    if short := [
        role for role, token in server.accounts.built_in.items() if len(token) < UNGUESSABLE_CHARACTERS
    ]:
        message = f"the {short[0]} token could be guessed; use {UNGUESSABLE_CHARACTERS} random characters"
        return _check("secrets", "warning", message)
    paths = [
        local.token_file(server.data, "admin"),
        local.token_file(server.data, "agent"),
        server.data / "authority.pem",
        server.data / "logs",
    ]
    if exposed := [str(path) for path in paths if path.exists() and _is_exposed(path)]:
        return _check(
            "secrets", "warning", f"other accounts can read {named(exposed)}; chmod 700 {server.data}"
        )
    return _check("secrets", "ok", "the server's tokens are long and private")


def _is_exposed(path: Path) -> bool:
    is_open = path.stat().st_mode & 0o044 and path.parent.stat().st_mode & 0o011
    return bool(is_open and (path.is_file() or any(each.stat().st_mode & 0o011 for each in path.iterdir())))


def _backup(server: Server, last: float | None) -> Check:
    if last is None:
        return _check("backup", "warning", "none has been taken; run `fairgrant backup FILE`")
    age = max(server.loop.now() - last, 1)
    message = f"the last was taken {format_duration(round(age))} ago"
    if age > _BACKUP_SECONDS:
        return _check("backup", "warning", f"{message}; run `fairgrant backup FILE`")
    return _check("backup", "ok", message)


def _retention(server: Server, quotas: Quotas) -> Check:
    keep, stored = server.settings.current["keep_jobs"], quotas.stored.total()
    span = f"for {format_duration(keep)}" if keep else "for ever"
    return _check("retention", "ok", f"jobs are kept {span}, and take {format_size(stored)}")
