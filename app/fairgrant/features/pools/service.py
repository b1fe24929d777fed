"""Pools within a server: loading and storing them, admins' changes, and the task that tends them."""

import asyncio
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields
from importlib.metadata import entry_points
from operator import attrgetter
from typing import Any, TypeVar

from sqlalchemy import Connection, select

from fairgrant.api.features.pools import MOST_POOLS, PoolSettings
from fairgrant.core.model import Cluster
from fairgrant.features.pools import store as stored
from fairgrant.features.pools import views
from fairgrant.features.pools.autoscaler import Autoscaler, ProviderState
from fairgrant.features.pools.records import Allocation, Backoff, Pool
from fairgrant.features.pools.slurm import Slurm
from fairgrant.providers import Provider, ProviderError
from fairgrant.server.auth import audit, users
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.loop import Batch
from fairgrant.server.problems import Problem, checking, unavailable
from fairgrant.server.signals import after
from fairgrant.store import tables

Answer = TypeVar("Answer")

_ROUND_SECONDS = 0.5
_LOOKING_PART = 0.02  # of a core
_QUIET_SECONDS = 600
_COLUMNS = [each.name for each in fields(Allocation)]
_values = attrgetter(*_COLUMNS)

log = logging.getLogger(__name__)


class Pools:
    def __init__(self, server: Server) -> None:
        self._server = server
        self.mark = server.loop.cluster_id[:8]
        self.url, self.ca_fingerprint = server.url, server.ca_fingerprint
        self.folder = server.data.absolute() / "pools"
        self.as_root = os.geteuid() == 0
        self.autoscaler = Autoscaler(self, {}, server.loop.now())
        self._providers: dict[str, Provider] = {"slurm": Slurm()}
        self._stored_pools: dict[str, Any] = {}
        self._stored_allocations: dict[str, tuple[Any, ...]] = {}
        self._tokens: set[str] = set()
        server.loop.on_load.append(self._load)
        server.loop.observers.append(self._observe)
        server.hooks.explain.append(lambda *asked: views.with_pools(self, *asked))
        server.hooks.background.append(self.run)

    def find(self, name: str) -> Pool:
        if name not in self.autoscaler.pools:
            raise Problem(404, "no_such_pool", f"there is no pool {name!r}; `fairgrant pools` lists them")
        return self.autoscaler.pools[name]

    # Admins' changes

    async def change_pool(
        self, caller: Caller, name: str, changes: Mapping[str, Any], *, create: bool = True
    ) -> bool:
        """Null restores a default. Says whether the pool is new."""
        entry = audit.Entry(caller, "pool.set", name)

        def apply(batch: Batch) -> bool:
            pools = self.autoscaler.pools
            old = pools[name].settings.model_dump() if name in pools and not pools[name].removed else {}
            if not (old or create):
                raise Problem(404, "no_such_pool", f"the pool {name} has been removed, so nothing was saved")
            settings = self._checked(old | dict(changes))
            if name not in pools and len(pools) >= MOST_POOLS:
                raise Problem(409, "too_many_pools", f"there are {MOST_POOLS} pools; remove one")
            pool = pools.setdefault(name, Pool(name, settings))
            pool.settings, pool.removed = settings, False
            self._try_again(pool)
            new = {key: value for key, value in settings.model_dump().items() if value != old.get(key)}
            entry.add_to(batch, before={key: old[key] for key in new if old}, after=new)
            return not old

        return await self._commit(apply, wake=True)

    def _checked(self, given: Mapping[str, Any]) -> PoolSettings:
        known = PoolSettings.model_fields
        with checking():
            settings = PoolSettings.model_validate(
                {key: value for key, value in given.items() if value is not None or key not in known}
            )
        field = "provider"
        try:
            provider, field = self.provider(settings.provider), "arguments"
            settings.arguments = provider.check(settings.arguments)
        except ProviderError as error:
            raise Problem.invalid((field, str(error))) from None
        return settings

    async def retry(self, caller: Caller, name: str) -> None:
        entry = audit.Entry(caller, "pool.retry", name)

        def apply(batch: Batch) -> None:
            self._try_again(self.find(name))
            entry.add_to(batch)

        await self._commit(apply, wake=True)

    def _try_again(self, pool: Pool) -> None:
        pool.backoff = Backoff()
        self.autoscaler.provider_state(pool.settings.provider).trouble = Backoff()

    async def remove(self, caller: Caller, name: str, *, force: bool) -> None:
        entry = audit.Entry(caller, "pool.remove", name)

        def apply(batch: Batch) -> None:
            pool = self.find(name)
            pool.removed = True
            for each in pool.live if force else ():
                self.autoscaler.rules.end(batch.cluster, each)
                self.autoscaler.providers[each.provider] = ProviderState()
            self.autoscaler.rules.wind_up(batch.cluster, pool)
            entry.add_to(batch, force=force)

        await self._commit(apply, wake=True)

    # What the autoscaler needs

    def provider(self, name: str) -> Provider:
        if name not in self._providers:
            installed = entry_points(group="fairgrant.providers")
            if name not in installed.names:
                names = ", ".join(sorted({*self._providers, *installed.names}))
                raise ProviderError(f"the server has no provider {name!r}; it has {names}")
            try:
                provider = installed[name].load()()
                if not isinstance(provider, Provider):
                    raise TypeError("it is not a subclass of fairgrant.providers.Provider")
            except Exception as error:
                raise ProviderError(f"the provider {name} cannot be loaded: {error}") from None
            self._providers[name] = provider
        return self._providers[name]

    async def look(self, look: Callable[[Cluster], Answer]) -> Answer:
        return await self._server.loop.inspect(look)

    async def change(self, autoscaler: Autoscaler, act: Callable[[Cluster], Answer]) -> Answer:
        def apply(batch: Batch) -> Answer:
            if autoscaler is not self.autoscaler:
                raise unavailable("the pools were loaded again")
            return act(batch.cluster)

        return await self._commit(apply)

    async def call(self, work: Callable[..., Answer], *arguments: Any) -> Answer:
        return await asyncio.to_thread(work, *arguments)

    # Storage

    def _load(self) -> None:
        with self._server.database.engine.connect() as connection:
            pools = {
                row.name: Pool(
                    row.name, PoolSettings.model_validate(row.settings), row.removed, Backoff(**row.backoff)
                )
                for row in connection.execute(select(stored.pools))
            }
            for row in connection.execute(select(stored.allocations).order_by("submitted_at", "node")):
                pools[row.pool].allocations.append(Allocation(**row._mapping))
        self.autoscaler = Autoscaler(self, pools, self._server.loop.now())
        self._stored_pools, self._stored_allocations, self._tokens = self._snapshot()

    def _snapshot(self) -> tuple[dict[str, Any], dict[str, tuple[Any, ...]], set[str]]:
        pools = self.autoscaler.pools.values()
        every = [each for pool in pools for each in pool.allocations]
        return (
            {it.name: (it.settings, it.removed, asdict(it.backoff)) for it in pools},
            {each.node: _values(each) for each in every},
            {each.node for each in every if each.has_token},
        )

    async def _commit(self, apply: Callable[[Batch], Answer], *, wake: bool = False) -> Answer:
        """If the batch fails the loop loads everything afresh, so memory never stays ahead of the store."""

        def with_writes(batch: Batch) -> tuple[Answer, bool]:
            answer = apply(batch)
            return answer, self._add_writes(batch)

        answer, tokens_changed = await self._server.loop.change(with_writes)
        if wake:
            self._server.signals.send("pools")
            self._server.signals.send("commit")
        if tokens_changed:
            await self._server.accounts.change(lambda _: None)
        return answer

    def _add_writes(self, batch: Batch) -> bool:
        """Says whether a token is made or revoked."""
        pools, allocations, tokens = self._snapshot()
        pool_rows = {
            name: now
            and {"name": name, "settings": now[0].model_dump(), "removed": now[1], "backoff": now[2]}
            for name, now in _changed(self._stored_pools, pools).items()
        }
        allocation_rows = {
            node: now and dict(zip(_COLUMNS, now, strict=True))
            for node, now in _changed(self._stored_allocations, allocations).items()
        }
        revoked, made = self._tokens - tokens, self.autoscaler.secrets
        self._stored_pools, self._stored_allocations, self._tokens = pools, allocations, tokens
        self.autoscaler.secrets = {}

        def write(connection: Connection) -> None:
            stored.put(connection, stored.pools, pool_rows)
            stored.put(connection, stored.allocations, allocation_rows)
            if revoked:
                connection.execute(tables.tokens.delete().where(tables.tokens.c.node.in_(revoked)))
            for node, secret in made.items():
                label = f"pool {allocation_rows[node]['pool']}"
                users.add_token(connection, "agent", secret, node=node, label=label)

        if pool_rows or allocation_rows:
            batch.additions.writes.append(write)
        return bool(revoked or made)

    # Tending

    def _observe(self, batch: Batch) -> None:
        rules = self.autoscaler.rules
        if rules.unproven:
            for grant in batch.changes.grants:
                rules.note_grant(grant.node.name)

    async def run(self) -> None:
        """A load wakes every listener, so a server that takes over finds its pools."""
        signals = self._server.signals
        with signals.listen("pools") as changes:
            while not signals.closing:
                if self._has_work():
                    await self._run_rounds()
                else:
                    await changes.wait(after(_QUIET_SECONDS))

    def _has_work(self) -> bool:
        autoscaler = self.autoscaler
        return bool(autoscaler.pools or autoscaler.providers) and not (
            self._server.loop.trouble or self._server.signals.closing
        )

    async def _run_rounds(self) -> None:
        with self._server.signals.listen("commit") as commits:
            while self._has_work():
                autoscaler, is_busy = self.autoscaler, True
                try:
                    is_busy = await autoscaler.run_round()
                except Problem:
                    pass
                except Exception:
                    log.exception("tending the pools failed, and will go on")
                    await asyncio.sleep(10)
                await asyncio.sleep(max(_ROUND_SECONDS, autoscaler.look_seconds / _LOOKING_PART))
                if not is_busy:
                    await commits.wait(after(_QUIET_SECONDS))


def _changed(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """With None for what has gone."""
    return {key: now.get(key) for key in before.keys() | now.keys() if before.get(key) != now.get(key)}
