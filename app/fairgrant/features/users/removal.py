"""What goes with a user who is removed, and what must not come to a new user of the same name."""

import shutil
from collections.abc import Mapping
from typing import Any

from fairgrant import translate
from fairgrant.api.features.settings import SettingsChange
from fairgrant.api.queues import Configuration, QueueSettings
from fairgrant.core import commands, engine, queries
from fairgrant.core.model import Cluster
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.shipping.service import Shipments, on_disk
from fairgrant.server import signals
from fairgrant.server.auth import audit, users
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem

_STOPPING_SECONDS = 20


class Removal:
    def __init__(self, server: Server, quotas: Quotas, shipments: Shipments) -> None:
        self._server, self._quotas, self._shipments = server, quotas, shipments
        server.loop.preparers.append(self._cancel_ownerless)
        self._cluster: Cluster | None = None
        self._users: Mapping[str, object] = {}

    def _cancel_ownerless(self, cluster: Cluster) -> None:
        """Before a round could start their tasks with other rights."""
        before, self._users = self._users, self._server.accounts.users
        if cluster is not self._cluster or (before is not self._users and before.keys() - self._users.keys()):
            self._cluster = cluster
            for job in cluster.jobs.values():
                if job.owner not in self._users and not job.cancelling:
                    engine.apply(cluster, commands.Cancel(job.id))

    async def withdraw(self, caller: Caller, name: str) -> list[int]:
        """Cancel a user's live jobs, and take their name out of every list and limit. Returns those jobs."""

        def apply(batch: Batch) -> list[int]:
            cluster = batch.cluster
            tree, rules, changed = queries.declared_queues(cluster), cluster.rules, []
            for path, queue in tree.items():
                if (written := _without(name, queue.written, "submitters", "admins")) != queue.written:
                    tree[path] = translate.queue_rules(QueueSettings.model_validate(written))
                    changed.append(
                        audit.Entry(caller, "queue.set", path, before=dict(queue.written), after=written)
                    )
            if name in rules.max_running_jobs_by_user:
                limits = {user: most for user, most in rules.max_running_jobs_by_user.items() if user != name}
                written = {**rules.written, "max_running_jobs_by_user": limits}
                rules = translate.cluster_rules(Configuration.model_validate(written))
            if changed or rules is not cluster.rules:
                batch.apply(commands.Configure(tree, rules))
            batch.additions.writes += changed
            for job_id in (live := live_jobs(cluster, name)):
                batch.apply(commands.Cancel(job_id))
            return live

        lifted = {limit: {name: None} for limit in ("max_waiting_jobs", "max_stored_bytes")}
        await self._server.settings.change(caller, SettingsChange.model_validate(lifted))
        return await self._server.loop.change(apply)

    async def free_name(self, name: str) -> None:
        """Put all that an earlier user of this name has left under another name, which is nobody's."""
        until = signals.after(_STOPPING_SECONDS)
        with self._server.signals.listen("commit") as commits:
            while live := await self._server.loop.inspect(lambda cluster: live_jobs(cluster, name)):
                if not await commits.wait(until):
                    message = f"job {live[0]} of an earlier user {name} is still being cancelled"
                    raise Problem(409, "name_in_use", f"{message}; wait for it to end")
        shipments, quotas = self._shipments, self._quotas
        new = await self._server.sql.read(users.name_for_leftovers, name)
        if (folder := shipments.store(name).folder).exists():
            # First, so that after a crash the next try finds the rows, and picks the same name.
            await on_disk(shutil.rmtree, shipments.store(new).folder, True)
            await on_disk(folder.rename, shipments.store(new).folder)
            shipments.stored[new] = shipments.stored.pop(name, 0)
        if await self._server.sql.read(users.owns_anything, name):
            await self._server.loop.write(lambda connection: users.change_owner(connection, name, new))
            quotas.stored[new] = quotas.stored.pop(name, 0)


def live_jobs(cluster: Cluster, owner: str) -> list[int]:
    return sorted(job.id for job in cluster.jobs.values() if job.owner == owner)


def _without(name: str, written: Mapping[str, Any], *lists: str) -> dict[str, Any]:
    """A list that becomes empty stays, since a queue with no list of submitters is open to all."""
    kept = {key: [each for each in written[key] if each != name] for key in lists if written.get(key)}
    return {**written, **kept}
