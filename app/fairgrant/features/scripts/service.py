"""The part of a Slurm script's meaning that depends on the cluster: its queues, devices and live jobs."""

import re
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress

from sqlalchemy import Connection, select

from fairgrant.api import limits
from fairgrant.api.features import scripts
from fairgrant.api.jobs import JobSpec, StageSpec
from fairgrant.api.orders import Batch
from fairgrant.api.queues import full_path
from fairgrant.api.sbatch.directives import Directives
from fairgrant.core.model import Cluster, Job
from fairgrant.server import loop
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.hooks import Around
from fairgrant.store.tables import jobs
from fairgrant.translate import Definition

_MODEL = "gpu.model"
_SHARED_FILES = (
    "a speculative copy writes over its original's output file; read the winner's with `fairgrant logs`"
)


class Scripts:
    def __init__(self, server: Server) -> None:
        self._loop, self._sql = server.loop, server.sql
        server.hooks.around_spec.append(self._complete)
        server.hooks.on_new_job.append(_name_partition)

    def _complete(self, caller: Caller, spec: JobSpec, extras: Definition) -> Around:
        return self._settled(caller.name, spec, extras) if spec.stages[0].script else nullcontext()

    @asynccontextmanager
    async def _settled(self, owner: str, spec: JobSpec, extras: Definition) -> AsyncIterator[None]:
        assert spec.stages[0].script
        directives = spec.stages[0].script.directives()
        await self._loop.inspect(lambda cluster: _fit(cluster, spec, directives))
        extras.update(batch=scripts.describe(spec, directives), warnings=scripts.warnings(spec, directives))
        if _copies_share_files(spec.stages[0], extras["batch"]):
            extras["warnings"].append(_SHARED_FILES)
        if not (directives.dependencies and directives.dependencies.singleton):
            yield
            return
        async with self._sql.lock(owner, "singleton", spec.title):
            for other in sorted(await self._sql.read(_namesakes, owner, spec.title) - set(spec.after_jobs)):
                spec.after_jobs.append(other)
                spec.after_outcomes[other] = "any"
            yield


def _name_partition(adding: loop.Batch, job: Job) -> None:
    for stage in job.stages.values():
        if described := adding.additions.stages[stage.id].get("batch"):
            described["variables"]["SLURM_JOB_PARTITION"] = job.queue.path.removeprefix("root.")


def _copies_share_files(stage: StageSpec, described: Batch) -> bool:
    files = {described["output"], described["error"]} - {"", "none", "/dev/null"}
    return bool(stage.speculate and files and not stage.ship)


def _namesakes(connection: Connection, owner: str, name: str) -> set[int]:
    query = select(jobs.c.id).where(jobs.c.ended_at.is_(None), jobs.c.owner == owner, jobs.c.name == name)
    return set(connection.scalars(query))


def _fit(cluster: Cluster, spec: JobSpec, directives: Directives) -> None:
    stage = spec.stages[0]
    if spec.queue is None and "partition" in directives.options:
        names = directives.text_of("partition").split(",")[:100]
        spec.queue = next((name for name in names if _is_queue(cluster, name)), None)
        if spec.queue is None:
            directives.warn("partition", "is ignored: no queue has that name, so the placement rules choose")
    if directives.gpu_kinds and stage.resources.get("gpu") and _MODEL not in stage.require:
        stage.require = stage.require | _model(cluster, directives)
    for name, amount in list(directives.generic.items())[: limits.RESOURCE_KINDS]:
        is_offered = any(name in node.offer.capacity for node in cluster.nodes.by_name.values())
        if is_offered and 0 < amount <= 10**12:
            stage.resources = {name: amount} | stage.resources
        elif amount and name not in stage.resources:
            directives.warn("gres", f"is ignored for {name:.80}: no node offers that")


def _is_queue(cluster: Cluster, name: str) -> bool:
    with suppress(ValueError, KeyError):
        return cluster.queues[full_path(name)].is_leaf
    return False


def _model(cluster: Cluster, directives: Directives) -> dict[str, str]:
    """A site's name for a type, such as a100, is some of the words in a label such as a100-sxm4-80gb."""
    (kind, option), *others = directives.gpu_kinds.items()
    if others:
        directives.warn(option.name, "has its types ignored: a node offers one model")
        return {}
    devices = Counter[str]()
    for node in cluster.nodes.by_name.values():
        devices[node.offer.labels.get(_MODEL, "")] += node.offer.capacity.get("gpu", 0)
    words = _words(kind) - {"nvidia"}
    models = [model for model, count in devices.most_common() if count and words and words <= _words(model)]
    if not models:
        directives.warn(option.name, f"has its type ignored: no node's {_MODEL} matches, so any GPU will do")
        return {}
    if kind in models:
        return {_MODEL: kind}
    if len(models) > 1:
        directives.warn(option.name, f"matches {', '.join(models)}, and takes the first")
    return {_MODEL: models[0]}


def _words(name: str) -> set[str]:
    """Without separators, which sites place freely: rtx3090 is rtx-3090, but a10 is not a100."""
    name = re.sub(r"(?<=\d)gb\b", "g", name.lower().replace("_", "-"))
    return set(re.findall(r"[a-z]{2,}|[a-z]?\d+[a-z]?", name))
