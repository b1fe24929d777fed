"""One round of tending pools: ask the providers, look at the work, commit, and only then act outside."""

import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from fairgrant import logs
from fairgrant.core.model import Cluster
from fairgrant.features.pools import demand, script
from fairgrant.features.pools.records import Allocation, Backoff, Pool
from fairgrant.features.pools.rules import FollowUps, Rules
from fairgrant.providers import Order, Provider, ProviderError, Status
from fairgrant.server.auth.users import new_secret

Answer = TypeVar("Answer")

SUBMISSIONS_A_ROUND = 10
# A provider is asked often after a change, and then less and less.
_SURVEY_SECONDS = (1.0, 30.0)
_MESSAGE_CHARACTERS = 1000
_OUTPUT_BYTES, _OUTPUT_LINES = 2000, 10

log = logging.getLogger(__name__)


class Host(Protocol):
    """What an autoscaler needs of the server."""

    mark: str  # of this cluster, among the jobs of an account
    url: str
    ca_fingerprint: str | None
    folder: Path
    as_root: bool
    autoscaler: "Autoscaler"

    def provider(self, name: str) -> Provider: ...

    async def look(self, look: Callable[[Cluster], Answer]) -> Answer: ...

    async def change(self, autoscaler: "Autoscaler", act: Callable[[Cluster], Answer]) -> Answer:
        """Commit what `act` does to the core and to the pools, if this server still schedules."""

    async def call(self, work: Callable[..., Answer], *arguments: Any) -> Answer:
        """Something that blocks."""


@dataclass(slots=True)
class ProviderState:
    """How things stand with one provider."""

    swept: bool = False  # it is known to hold no allocation of this cluster that is not on record
    surveyed_at: float = -math.inf
    changed_at: float = -math.inf
    trouble: Backoff = field(default_factory=Backoff)

    def is_due(self, now: float, *, busy: bool) -> bool:
        if self.trouble.message:
            return now >= self.trouble.retry_at
        least, most = _SURVEY_SECONDS
        pause = min(max((self.surveyed_at - self.changed_at) / 2, least), most)
        return not self.swept or (busy and now >= self.surveyed_at + pause)


class Autoscaler:
    def __init__(self, host: Host, pools: dict[str, Pool], now: float) -> None:
        self._host = host
        self.pools = pools
        self.rules = Rules(pools, now)
        self.providers: dict[str, ProviderState] = {}
        self.secrets: dict[str, str] = {}  # the tokens that the next commit must make, by node
        self.look_seconds = 0.0

    def provider_state(self, provider: str) -> ProviderState:
        return self.providers.setdefault(provider, ProviderState())

    async def run_round(self) -> bool:
        """Says whether there is more to watch for than new work."""
        now = await self._host.look(lambda cluster: cluster.now)
        busy = {each.provider for pool in self.pools.values() for each in pool.live}
        used = busy | {pool.settings.provider for pool in self.pools.values()}
        for name in sorted(used | set(self.providers)):
            if self.provider_state(name).is_due(now, busy=name in busy):
                await self._survey(name)
            if name not in used:
                del self.providers[name]
        need = await self._host.look(self._measure)
        if (
            busy
            or need.wanted
            or any(pool.removed or pool.wanted_since is not None for pool in self.pools.values())
        ):
            await self._host.change(self, lambda cluster: self.rules.review(cluster, need))
            for name, agents in need.agents.items():
                for _ in range(SUBMISSIONS_A_ROUND):
                    if not await self._submit(name, agents):
                        break
        await self._do_follow_ups(now)
        return bool(busy or need.wanted) or not all(state.swept for state in self.providers.values())

    def _measure(self, cluster: Cluster) -> demand.Need:
        began = time.thread_time()
        need = demand.measure(cluster, self.pools, as_root=self._host.as_root)
        self.look_seconds = time.thread_time() - began
        return need

    async def _survey(self, name: str) -> None:
        host, state = self._host, self.provider_state(name)
        try:
            listed: list[Status] = await self._ask(name, "survey")
            prefix, suffix = "fairgrant-", f"-{host.mark}"
            ours = {
                each.name.removeprefix(prefix).removesuffix(suffix): each
                for each in listed
                if each.name.startswith(prefix) and each.name.endswith(suffix)
            }
            if unwanted := await host.change(
                self, lambda cluster: self.rules.apply_survey(cluster, name, ours)
            ):
                await self._ask(name, "cancel", unwanted)
        except ProviderError as error:
            state.swept = False
            state.trouble.note(str(error), await host.look(lambda cluster: cluster.now))
            # Allocations go unwatched meanwhile, so the pause stays short.
            state.trouble.retry_at = min(state.trouble.retry_at, state.trouble.at + 2 * _SURVEY_SECONDS[1])
            logs.event("provider.failed", logging.WARNING, provider=name, error=str(error))
        else:
            state.swept, state.trouble = True, Backoff()
            state.surveyed_at = await host.look(lambda cluster: cluster.now)

    async def _submit(self, name: str, agents: int) -> bool:
        def may(cluster: Cluster) -> bool:
            pool = self.pools.get(name)
            if pool is None or not (
                self.provider_state(pool.settings.provider).swept and pool.room(cluster.now)
            ):
                return False
            queued = sum(each.state == "queued" for each in pool.coming)
            return len(pool.coming) < agents and queued < (pool.settings.max_queued or pool.limit)

        def enter(cluster: Cluster) -> tuple[Pool, Allocation, Order] | None:
            if not may(cluster):
                return None
            pool, node = self.pools[name], f"{name}-{secrets.token_hex(4)}"
            each = Allocation(node, name, pool.settings.provider, pool.edition, cluster.now)
            pool.allocations.append(each)
            self.rules.unproven.add(node)
            self.secrets[node] = token = new_secret()
            return pool, each, self._order(pool, each, token)

        if not (await self._host.look(may) and (entered := await self._host.change(self, enter))):
            return False
        pool, each, order = entered
        self.rules.follow_ups.to_survey.add(each.provider)
        try:
            await self._host.call(self._make_folder)
            given = str(await self._ask(each.provider, "submit", order))
        except ProviderError as error:
            cause = str(error)

            def refused(cluster: Cluster) -> None:
                self.rules.fail(cluster, pool, each, cause)
                self.rules.end(cluster, each)

            # It may have been taken all the same, as when only the answer was lost.
            self.provider_state(each.provider).swept = False
            await self._host.change(self, refused)
            return False
        await self._host.change(self, lambda _: setattr(each, "provider_id", given))
        logs.event("allocation.submitted", pool=name, node=each.node, id=given)
        return True

    def _order(self, pool: Pool, each: Allocation, token: str) -> Order:
        settings = pool.settings
        return Order(
            name=f"fairgrant-{each.node}-{self._host.mark}",
            script=script.write(
                pool.name, settings, each.node, self._host.url, token, self._host.ca_fingerprint
            ),
            resources=dict(settings.resources),
            time_limit=settings.time_limit,
            arguments=tuple(settings.arguments),
            log=self._log(each),
        )

    async def _ask(self, provider: str, method: str, *arguments: object) -> Any:
        try:
            return await self._host.call(lambda: getattr(self._host.provider(provider), method)(*arguments))
        except ProviderError as error:
            raise ProviderError(_storable(str(error))[:_MESSAGE_CHARACTERS]) from None
        except Exception as error:
            log.exception("the provider %s failed in %s", provider, method)
            raise ProviderError(
                f"the provider raised {type(error).__name__}; the server's log has more"
            ) from None

    async def _do_follow_ups(self, now: float) -> None:
        follow_ups, self.rules.follow_ups = self.rules.follow_ups, FollowUps()
        for name in follow_ups.to_survey:
            self.provider_state(name).changed_at = now
        for each in follow_ups.failed:
            logs.event(
                "allocation.failed", logging.WARNING, pool=each.pool, node=each.node, error=each.detail
            )
        outputs = {each: await self._host.call(_tail, self._log(each)) for each in follow_ups.failed}

        def keep_outputs(_: Cluster) -> None:
            for each, output in outputs.items():
                each.output = output
                if output and (pool := self.pools.get(each.pool)):
                    pool.backoff.output = pool.backoff.output or output

        if any(outputs.values()):
            await self._host.change(self, keep_outputs)
        for each in follow_ups.dropped:
            with suppress(OSError):
                await self._host.call(self._log(each).unlink)

    def _make_folder(self) -> None:
        try:
            self._host.folder.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise ProviderError(f"cannot make the folder for allocations' logs: {error.strerror}") from None

    def _log(self, each: Allocation) -> Path:
        return self._host.folder / f"{each.node}.log"


def _tail(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _OUTPUT_BYTES, 0))
            lines = file.read(_OUTPUT_BYTES).decode(errors="replace").strip().splitlines()
    except OSError:
        return None
    return _storable("\n".join(lines[-_OUTPUT_LINES:])) or None


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "")
