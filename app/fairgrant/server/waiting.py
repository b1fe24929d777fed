"""Why a job waits, in words: the core's reasons, with what pools and limits on storage add."""

from fairgrant.api.views import WaitReason
from fairgrant.core import queries
from fairgrant.core.model import Cluster
from fairgrant.features.pools.views import with_pools
from fairgrant.server import wording
from fairgrant.server.context import Server


def reasons(
    cluster: Cluster, server: Server, job_id: int, fair: queries.Shares | None = None
) -> list[WaitReason]:
    """Empty for a job that is not live."""
    job = cluster.jobs.get(job_id)
    if job is None:
        return []
    worded = [(stage, wording.word(reason, job_id)) for stage, reason in queries.explain(cluster, job, fair)]
    worded = with_pools(server.pools, cluster, job, worded)
    if overflow := server.operations.quotas.overflow(job.owner):
        worded.insert(0, (None, ("storage_limit", overflow)))
    return [{"code": code, "message": message, "stage": stage} for stage, (code, message) in worded]
