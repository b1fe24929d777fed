"""Per-user limits on waiting jobs and stored bytes."""

import asyncio
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from sqlalchemy import select

from fairgrant import logs
from fairgrant.api.features.operations import LimitInfo
from fairgrant.api.features.settings import EVERYONE
from fairgrant.api.units import format_size
from fairgrant.core import commands
from fairgrant.core.model import Changes, Cluster, Grant, Job
from fairgrant.server.context import Server
from fairgrant.server.hooks import Worded
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem
from fairgrant.store import ledger
from fairgrant.store.tables import attempts, jobs

# The start of a log is taken even past the limit, since it is what shows why a task failed.
FREE_LOG_BYTES = 2**20
_STREAMS = ("stdout", "stderr")
_RUNNING = (
    select(jobs.c.owner, *attempts.c["grant_id", "turn", "task"])
    .join_from(attempts, jobs, jobs.c.id == attempts.c.job_id)
    .where(attempts.c.ended_at.is_(None))
)


class Quotas:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.stored: Counter[str] = Counter()
        self._waiting: dict[str, set[int]] = defaultdict(set)
        self._review = asyncio.Event()
        self.shipped: Counter[str] = Counter()  # shipping keeps this count
        # What running tasks have pushed: by owner, and by grant, task and stream.
        self._pushed: Counter[str] = Counter()
        self._pushes: dict[int, dict[tuple[int, str], int]] = {}
        server.loop.on_load.append(self._load)
        server.loop.observers.append(self._observe)
        server.settings.on_change.append(self.review)
        server.hooks.admit_job.append(self._admit_job)
        server.hooks.admit_work.append(self.check_room)
        server.hooks.admit_log.append(self._admit_log)
        server.hooks.explain.append(self._explain)
        server.hooks.background.append(self.run)

    def _load(self) -> None:
        waiting: dict[str, set[int]] = defaultdict(set)
        with self._server.database.engine.connect() as connection:
            for job_id, owner in connection.execute(
                select(*jobs.c["id", "owner"]).where(jobs.c.state == "waiting")
            ):
                waiting[owner].add(job_id)
            self.stored, self._waiting = ledger.totals(connection), waiting
            running = connection.execute(_RUNNING).all()
        pushed, pushes, size_of = Counter[str](), {}, self._server.log_files.size
        for owner, grant_id, turn, task in running:
            if sizes := {(task, it): size for it in _STREAMS if (size := size_of(turn, task, it))}:
                pushes[grant_id] = sizes
                pushed[owner] += sum(sizes.values())
        self._pushed, self._pushes = pushed, pushes

    def _admit_log(self, grant: Grant, task: int, stream: str, size: int) -> None:
        owner, pushes = grant.stage.job.owner, self._pushes.setdefault(grant.id, {})
        if (more := size - pushes.get((task, stream), 0)) <= 0:
            return
        if size > FREE_LOG_BYTES and self.overflow(owner, more):
            message = f"this log would take {owner} past max_stored_bytes; free some with `fairgrant remove`"
            raise Problem(413, "storage_limit", message)
        pushes[task, stream] = size
        self._pushed[owner] += more

    def _drop_pushes(self, changes: Changes) -> None:
        """Once an attempt has ended, the ledger has its logs."""
        for attempt in changes.attempts:
            if attempt.ended_at is not None and (pushes := self._pushes.get(attempt.grant.id)):
                sizes = (pushes.pop((attempt.task, stream), 0) for stream in _STREAMS)
                self._pushed[attempt.grant.stage.job.owner] -= sum(sizes)
        for grant in changes.grants:
            if grant.ended_at is not None:
                self._pushed[grant.stage.job.owner] -= sum(self._pushes.pop(grant.id, {}).values())

    def _explain(self, _: Cluster, job: Job, worded: list[Worded]) -> list[Worded]:
        overflow = self.overflow(job.owner)
        return [(None, ("storage_limit", overflow)), *worded] if overflow else worded

    def _observe(self, batch: Batch) -> None:
        if self._pushes:
            self._drop_pushes(batch.changes)
        for owner, size in ledger.by_owner(batch.changes, batch.additions):
            self.stored[owner] += size
        for job in batch.changes.jobs:
            (set.add if job.state == "waiting" else set.discard)(self._waiting[job.owner], job.id)
        if self._to_hold(batch.changes.jobs):
            self.review()

    def review(self) -> None:
        self._review.set()

    async def run(self) -> None:
        """Hold the jobs of whoever is past their limit, since a sweep's logs alone could fill the disk."""

        def hold(batch: Batch) -> Counter[str]:
            over = self._to_hold(batch.cluster.jobs.values())
            for job in over:
                batch.apply(commands.Hold(job.id))
            return Counter(job.owner for job in over)

        while await self._review.wait():
            self._review.clear()
            with suppress(Problem):
                for owner, count in (await self._server.loop.change(hold)).items():
                    logs.event("storage.full", logging.WARNING, user=owner, jobs_held=count)

    def _to_hold(self, among: Iterable[Job]) -> list[Job]:
        live = [job for job in among if not (job.held or job.cancelling or job.ending)]
        full = {owner for owner in {job.owner for job in live} if self.overflow(owner)}
        return [job for job in live if job.owner in full]

    def limit(self, name: Literal["max_waiting_jobs", "max_stored_bytes"], user: str) -> int | None:
        limits, known = self._server.settings.current[name], self._server.accounts.users.get(user)
        is_admin = known is not None and known["role"] == "admin"
        limit = limits.get(user, "unlimited" if is_admin else limits[EVERYONE])
        return None if limit == "unlimited" else limit

    def _all_stored(self, user: str) -> int:
        return self.stored[user] + self.shipped[user] + self._pushed[user]

    def overflow(self, user: str, more: int = 0) -> str | None:
        """The cause and the remedy, if the user would be past their limit with so many more bytes."""
        limit, stored = self.limit("max_stored_bytes", user), self._all_stored(user)
        if limit is None or stored + more <= limit:
            return None
        adding = f", this job adds {format_size(more)}," if stored <= limit else ","
        return (
            f"{user} has {format_size(stored)} of jobs and files on the server{adding} and the limit is "
            f"{format_size(limit)}; free some with `fairgrant remove`, or have max_stored_bytes raised"
        )

    def check_room(self, user: str, more: int = 0) -> None:
        """Everything that adds work or files for a user asks this first."""
        if user not in self._server.accounts.users:
            raise Problem(409, "owner_removed", f"{user} is no longer a user; submit the job anew as another")
        if message := self.overflow(user, more):
            raise Problem(403, "storage_limit", message)

    def _admit_job(self, batch: Batch, user: str, size: int) -> None:
        """Refuse one more job, counting those that this batch has already accepted."""
        added = [each for key, each in batch.additions.jobs.items() if batch.cluster.jobs[key].owner == user]
        limit = self.limit("max_waiting_jobs", user)
        if limit is not None and len(self._waiting[user]) + len(added) >= limit:
            message = (
                f"{user} is at the limit of {limit:,} waiting jobs; wait, cancel some, or submit many tasks "
                "as one job. An admin can raise max_waiting_jobs"
            )
            raise Problem(429, "waiting_limit", message, retry_after=10)
        self.check_room(user, size + sum(each.size for each in added))

    def describe(self, user: str) -> LimitInfo:
        return {
            "user": user,
            "waiting_jobs": len(self._waiting.get(user, ())),
            "max_waiting_jobs": self.limit("max_waiting_jobs", user),
            "stored_bytes": self._all_stored(user),
            "max_stored_bytes": self.limit("max_stored_bytes", user),
        }
