"""The live incarnations of gangs: following the core, and the rendezvous that releases their members."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fairgrant.api.orders import Release, Roster
from fairgrant.api.sync import Arrival, SyncRequest
from fairgrant.api.units import format_duration
from fairgrant.core import commands, queries
from fairgrant.core.model import Stage
from fairgrant.features.gangs import rosters, store
from fairgrant.features.gangs.collectives import Collectives
from fairgrant.features.gangs.journal import Journal
from fairgrant.features.gangs.models import FromMember
from fairgrant.server.context import Server
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem, unavailable
from fairgrant.store.reading import jobs


@dataclass(slots=True, eq=False)
class Incarnation:
    key: store.Key
    job: int
    stage: str
    nodes: list[str]  # by rank
    turns: list[int]
    exited: set[int] = field(default_factory=set)  # with 0
    cause: str | None = None  # why it is being stopped, or has ended
    arrivals: dict[int, Arrival] = field(default_factory=dict)
    # The working copy of what SQL holds. Without `collectives`, neither has been read.
    roster: Roster | None = None
    collectives: Collectives | None = None
    deadline: asyncio.Task[None] | None = None


class Gangs:
    def __init__(self, server: Server) -> None:
        self._loop = server.loop
        self._sql = server.sql
        self.signals = server.signals
        self._by_stage: dict[tuple[int, str], Incarnation] = {}
        self._by_turn: dict[int, tuple[Incarnation, int]] = {}
        self.journal = Journal(
            server.database, lambda: {gang.key for gang in self._by_stage.values()}, self._unload
        )
        server.loop.observers.append(self._observe)
        server.hooks.on_sync.append(self._releases)

    def find(self, job_id: int, member: FromMember) -> Incarnation:
        if self._loop.trouble or self.journal.epoch != self._loop.epoch:
            raise unavailable(self._loop.trouble or "the server is loading its state")
        gang = self._by_stage.get((job_id, member.stage))
        if gang is None or gang.key[1] != member.attempt:
            what = f"attempt {member.attempt} of stage {member.stage} of job {job_id}"
            raise Problem(409, "stale_incarnation", f"{what} is not a running gang, so this process must end")
        if member.rank >= len(gang.nodes):
            raise Problem.invalid(("rank", f"this gang's ranks are 0 to {len(gang.nodes) - 1}"))
        return gang

    async def load(self, gang: Incarnation) -> Collectives:
        while gang.collectives is None:
            losses = self.journal.losses
            await self.journal.settle()
            stored = await self._sql.read(store.load, gang.key)
            if gang.collectives is None and self.journal.losses == losses:
                gang.roster, gang.collectives = stored.roster, self._new_collectives(gang)
                gang.collectives.restore(stored)
                gang.collectives.free_all()
        return gang.collectives

    async def fail(self, gang: Incarnation, rank: int, reason: str, message: str) -> None:
        """Afterwards `gang.cause` is the first cause, which may be another."""

        def apply(batch: Batch) -> None:
            job = batch.cluster.jobs.get(gang.job)
            member = queries.gang_members(job.stages[gang.stage]).get(rank) if job else None
            if member and member.number == gang.key[1]:
                batch.apply(commands.FailGang(gang.job, gang.stage, rank, reason, message))

        await self._loop.change(apply)

    async def _releases(self, node: str, message: SyncRequest) -> dict[str, Any]:
        """Take a node's arrivals, and answer those of its waiting members whose gangs have formed."""
        waiting: dict[Incarnation, list[int]] = {}
        for report in message["turns"]:
            if report.get("waiting") and (found := self._by_turn.get(report["turn"])):
                gang, rank = found
                if gang.nodes[rank] == node:
                    waiting.setdefault(gang, []).append(report["turn"])
                    if "running" in report and "arrival" in report["running"]:
                        gang.arrivals[rank] = report["running"]["arrival"]
        formed: list[Release] = []
        for gang, turns in waiting.items():
            await self.load(gang)
            if not gang.cause and not gang.roster and len(gang.arrivals) == len(gang.nodes):
                await self._form(gang)
            if not gang.cause and gang.roster:
                formed.append({"turns": turns, "roster": gang.roster})
                await self.journal.settle()
        return {"releases": formed} if formed else {}

    async def _form(self, gang: Incarnation) -> None:
        try:
            gang.roster = rosters.form(gang.nodes, [gang.arrivals[rank] for rank in range(len(gang.nodes))])
        except rosters.Unreachable as error:
            await self.fail(gang, error.rank, "unreachable", str(error))
            return
        self.journal.writes.insert(store.rosters, gang.key, roster=gang.roster)
        for node in dict.fromkeys(gang.nodes):
            self.signals.send("orders", node)

    async def _keep_deadline(self, gang: Incarnation) -> None:
        """Counts only time in which the server could have heard the members, from its start if need be."""
        served, tick = 0.0, 0.25
        while not gang.cause:
            began = time.monotonic()
            await asyncio.sleep(tick)
            with suppress(Problem):
                await self.load(gang)
                if gang.roster:
                    await self.journal.settle()
                    return
                timeout = (await self._sql.cached(jobs.definition, gang.key[0]))["rendezvous_timeout"]
                served += 0 if self._loop.trouble else min(time.monotonic() - began, tick)
                absent = [rank for rank in range(len(gang.nodes)) if rank not in gang.arrivals]
                if absent and served >= timeout:
                    message = (
                        f"{rosters.name_ranks(absent, gang.nodes)} did not arrive within "
                        f"{format_duration(timeout)}; check the node, or raise --rendezvous-timeout"
                    )
                    await self.fail(gang, absent[0], "rendezvous_timeout", message)

    def _observe(self, batch: Batch) -> None:
        if self.journal.epoch == self._loop.epoch:
            for stage in batch.changes.stages:
                if stage.rules.kind.gang:
                    self._follow(stage, is_news=True)
            return
        self.journal.epoch = self._loop.epoch
        self.journal.lose("the server has reloaded its state")
        for job in batch.cluster.jobs.values():
            for stage in job.stages.values():
                if stage.rules.kind.gang:
                    self._follow(stage, is_news=False)
        for gang in [gang for gang in self._by_stage.values() if gang.job not in batch.cluster.jobs]:
            self._end(gang)
        self.journal.sweep()

    def _follow(self, stage: Stage, *, is_news: bool) -> None:
        members = queries.gang_members(stage)
        number = next((member.number for member in members.values()), None)
        gang = self._by_stage.get((stage.job.id, stage.rules.name))
        if gang and gang.key[1] != number:
            self._end(gang)
            gang = None
        if number is None:
            return
        gang = gang or self._begin(stage, number, is_news=is_news)
        exited = {rank for rank, member in members.items() if queries.has_exited(member)} - gang.exited
        cause = gang.cause or queries.why_gang_stops(stage)
        if exited or cause != gang.cause:
            gang.exited |= exited
            gang.cause = cause
            if gang.collectives and not cause:
                gang.collectives.free_all()
            self.signals.send("gang", gang.key)

    def _begin(self, stage: Stage, number: int, *, is_news: bool) -> Incarnation:
        gang = Incarnation((stage.id, number), stage.job.id, stage.rules.name, [""] * stage.size, [])
        for rank, member in queries.gang_members(stage).items():
            gang.nodes[rank] = member.grant.node.name
            gang.turns.append(member.turn)
            self._by_turn[member.turn] = gang, rank
        if is_news:
            gang.collectives = self._new_collectives(gang)
        gang.deadline = asyncio.create_task(self._keep_deadline(gang))
        self._by_stage[gang.job, gang.stage] = gang
        return gang

    def _end(self, gang: Incarnation) -> None:
        del self._by_stage[gang.job, gang.stage]
        for turn in gang.turns:
            del self._by_turn[turn]
        gang.cause = gang.cause or "the gang has ended"
        self.signals.send("gang", gang.key)
        self.journal.sweep()

    def _new_collectives(self, gang: Incarnation) -> Collectives:
        return Collectives(self.journal, gang.key, len(gang.nodes), gang.exited)

    def _unload(self) -> None:
        for gang in self._by_stage.values():
            gang.roster = gang.collectives = None
            self.signals.send("gang", gang.key)
