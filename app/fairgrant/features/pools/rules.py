"""What becomes of allocations, given the provider's word, the nodes and the need. No I/O and no clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fairgrant.api.units import format_duration
from fairgrant.core import commands, engine
from fairgrant.core.model import Cluster, Node
from fairgrant.features.pools.demand import Need
from fairgrant.features.pools.records import Allocation, Backoff, Pool
from fairgrant.providers import Status

ENDED_KEPT = 20
# How long a submission that a stopped server began may take to show up.
UNKNOWN_SECONDS = 30.0


@dataclass(slots=True)
class FollowUps:
    """What is left to do outside, once the changes are committed."""

    to_survey: set[str] = field(default_factory=set)  # providers that should have news soon
    failed: list[Allocation] = field(default_factory=list)  # whose output is worth reading
    dropped: list[Allocation] = field(default_factory=list)  # whose logs can go


class Rules:
    def __init__(self, pools: dict[str, Pool], now: float) -> None:
        self.pools = pools
        self.follow_ups = FollowUps()
        self.unproven: set[str] = set()  # nodes that have yet to be granted anything
        self._proven: set[str] = set()
        self._leaving: set[str] = set()
        self._began_at = now  # agents could not be heard before then

    def note_grant(self, node: str) -> None:
        if node in self.unproven:
            self.unproven.remove(node)
            self._proven.add(node)

    def apply_survey(self, cluster: Cluster, provider: str, found: Mapping[str, Status]) -> list[str]:
        """Take a survey, by node. Returns the ids to cancel: those that are stopping, and any strays."""
        found, kept = dict(found), set()
        for pool in self.pools.values():
            for each in pool.live:
                if each.provider == provider:
                    self._watch(cluster, pool, each)
                    self._apply_status(cluster, pool, each, found.get(each.node))
                    if each.has_token:
                        kept.add(each.node)
        return [it.id for node, it in found.items() if node not in kept and it.state in ("queued", "running")]

    def _apply_status(self, cluster: Cluster, pool: Pool, each: Allocation, status: Status | None) -> None:
        if status is None and each.provider_id is None:
            if cluster.now - max(each.submitted_at, self._began_at) > UNKNOWN_SECONDS:
                each.detail = "the server stopped before it was submitted"
                self.end(cluster, each)
            return
        if status:
            each.provider_id = status.id
        if status is None or status.state in ("ended", "failed"):
            self._check_ending(cluster, pool, each, status)
            self.end(cluster, each)
        elif each.is_coming:
            each.state, each.detail = (
                ("queued", status.detail) if status.state == "queued" else ("starting", None)
            )
            each.started_at = (each.started_at or cluster.now) if each.state == "starting" else None

    def _check_ending(self, cluster: Cluster, pool: Pool, each: Allocation, status: Status | None) -> None:
        how = f" ({status.detail})" if status and status.detail else ""
        node = cluster.nodes.by_name.get(each.node)
        if each.is_coming:
            self.fail(cluster, pool, each, f"it ended before its agent arrived{how}")
        elif each.state == "stopping":
            return
        elif status and status.state == "failed" and node and node.presence != "offline":
            self.fail(cluster, pool, each, f"it ended without its agent leaving{how}")
        elif pool.wanted_since is not None and pool.wanted_since <= each.submitted_at and node:
            # Another would fare no better, so the pool must not go on asking at full speed.
            if node.refusals:
                self.fail(cluster, pool, each, next(iter(node.refusals.values()))[0])
            elif each.node in self.unproven:
                cause = (
                    "its agent went unused while work waited; it offered too little, or a gang lacked others"
                )
                self.fail(cluster, pool, each, cause)

    def review(self, cluster: Cluster, need: Need) -> None:
        for pool in list(self.pools.values()):
            if pool.name not in need.wanted:
                pool.wanted_since = None
            elif pool.wanted_since is None:
                pool.wanted_since = cluster.now
            for each in pool.live:
                self._watch(cluster, pool, each)
            self._keep_to_limit(cluster, pool)
            self._shed_surplus(cluster, pool, need.agents.get(pool.name, 0))
            self._tidy(cluster, pool)

    def wind_up(self, cluster: Cluster, pool: Pool) -> None:
        """For a pool that has just been removed."""
        self._keep_to_limit(cluster, pool)
        self._tidy(cluster, pool)

    def _watch(self, cluster: Cluster, pool: Pool, each: Allocation) -> None:
        """Follow its agent."""
        node, timeout = cluster.nodes.by_name.get(each.node), pool.settings.start_timeout
        is_news = each.submitted_at >= pool.backoff.at
        if node and each.is_coming:
            each.state, each.detail, each.started_at = "running", None, each.started_at or cluster.now
            if is_news:
                pool.backoff.message = None
        if each.node in self._proven:
            self._proven.remove(each.node)
            if is_news:
                pool.backoff = Backoff()
        if each.state not in ("starting", "running"):
            return
        if node and node.presence == "present":
            if node.drained and not node.grants:
                self._stop(each, "its node was drained")
            return
        if node and node.presence == "offline" and each.node not in self._leaving:
            self._leaving.add(each.node)
            self.follow_ups.to_survey.add(each.provider)
        if cluster.now - max(node.seen_at if node else each.started_at or 0, self._began_at) > timeout:
            silence = "was silent for" if each.state == "running" else "did not arrive within"
            self.fail(cluster, pool, each, f"its agent {silence} {format_duration(timeout)}")
            self._stop(each, each.detail)

    def _keep_to_limit(self, cluster: Cluster, pool: Pool) -> None:
        edition = pool.edition
        for each in pool.coming:
            self._watch(cluster, pool, each)
        for each in pool.coming:
            if each.edition != edition and not pool.removed:
                self._stop(each, "its pool was changed")
        working: list[Node] = [
            node
            for each in pool.live
            if each.state == "running"
            and (node := cluster.nodes.by_name.get(each.node))
            and node.presence == "present"
            and not (node.drained or node.leaving)
        ]
        for node in sorted(working, key=lambda node: -len(node.grants))[pool.limit :]:
            engine.apply(cluster, commands.Drain(node.name))
        for each in pool.coming[max(pool.limit - len(working), 0) :]:
            self._stop(each, "its pool was removed" if pool.removed else "its pool's limit was lowered")
        for each in [each for each in pool.coming if each.state == "queued"][
            pool.settings.max_queued or pool.limit :
        ]:
            self._stop(each, "its pool's limit was lowered")

    def _shed_surplus(self, cluster: Cluster, pool: Pool, needed: int) -> None:
        """A place in the provider's queue is dear, so it is kept for as long as an idle agent would be."""
        coming = sorted(pool.coming, key=lambda each: each.state == "queued")
        surplus = [each for each in coming[needed:] if each.state == "queued"]
        if not surplus:
            pool.surplus_since = None
        elif pool.surplus_since is None:
            pool.surplus_since = cluster.now
        elif cluster.now - pool.surplus_since >= pool.settings.idle_timeout:
            pool.surplus_since = None
            for each in surplus:
                self._stop(each, "it was no longer needed")

    def _tidy(self, cluster: Cluster, pool: Pool) -> None:
        ended = sorted(
            (it for it in pool.allocations if it.state == "ended"), key=lambda it: it.ended_at or 0
        )
        for each in ended:
            # A last message may have been on its way, and made the node again.
            self._forget_node(cluster, each)
        is_over = pool.removed and not pool.live
        for each in ended if is_over else ended[:-ENDED_KEPT]:
            pool.allocations.remove(each)
            self.follow_ups.dropped.append(each)
        if is_over:
            del self.pools[pool.name]

    def _stop(self, each: Allocation, why: str | None) -> None:
        """Its token goes with this commit, so its agent can take no task for the cancel to kill."""
        each.state, each.detail = "stopping", why
        self.follow_ups.to_survey.add(each.provider)

    def fail(self, cluster: Cluster, pool: Pool, each: Allocation, cause: str) -> None:
        each.failed, each.detail = True, cause
        self.follow_ups.failed.append(each)
        # Those that were submitted before the last failure tell nothing new.
        if each.submitted_at >= pool.backoff.at or not pool.backoff.message:
            subject = f"allocation {each.provider_id}" if each.provider_id else "a submission"
            pool.backoff.note(f"{subject} failed: {cause}", cluster.now)

    def end(self, cluster: Cluster, each: Allocation) -> None:
        each.state, each.ended_at = "ended", cluster.now
        for names in (self.unproven, self._proven, self._leaving):
            names.discard(each.node)
        self._forget_node(cluster, each)

    def _forget_node(self, cluster: Cluster, each: Allocation) -> None:
        if node := cluster.nodes.by_name.get(each.node):
            engine.apply(cluster, commands.LoseNode(node.name, "its allocation ended"))
            engine.apply(cluster, commands.ForgetNode(node.name))
