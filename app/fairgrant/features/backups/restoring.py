"""What a restore changes in a backup, which cannot know what was run or revoked after it was taken."""

import secrets
import time

from sqlalchemy import Connection, select

from fairgrant import translate
from fairgrant.core import commands, engine
from fairgrant.features.webhooks import store as webhooks
from fairgrant.store import settings
from fairgrant.store.database import Database
from fairgrant.store.load import load
from fairgrant.store.rows import Additions
from fairgrant.store.tables import jobs, leader, tokens

# How many jobs came after the backup is unknown, and their ids live on in scripts and in files' names.
_SKIPPED_IDS = 1_000_000


def guard_against_repeats(backup: Database) -> list[int]:
    """Cancel the waiting tasks with `rerun: false`, which may have run since, and return their jobs.

    Those that were running fail when their node comes back without them.
    """
    translate.register_installed_policies()
    writer = load(backup.writer(), time.time())
    cluster, found = writer.cluster, set()
    for job in cluster.jobs.values():
        for stage in job.stages.values():
            if not (stage.rules.rerun or stage.ending or job.driver or job.cancelling):
                engine.apply(cluster, commands.CancelWaiting(job.id, stage.rules.name))
                found.add(job.id)
    cluster.counters.job += _SKIPPED_IDS
    writer.commit(cluster.take_changes(), Additions(), [webhooks.enqueue])
    return sorted(found)


def renew(connection: Connection, *, hold: bool, keep_tokens: bool) -> str:
    """Make it a new cluster, so that nothing of the old one's agents or tasks is taken for its own."""
    cluster_id = secrets.token_hex(8)
    connection.execute(leader.update().values(cluster_id=cluster_id))
    settings.put(connection, settings.TASK_KEY, None)
    if keep_tokens:
        # Only their digests are here, so a new data folder gets new ones, which would otherwise revoke these.
        connection.execute(tokens.update().where(tokens.c.built_in).values(built_in=False, label="restored"))
    else:
        connection.execute(tokens.delete())  # and with them every session
        for owner in connection.scalars(select(webhooks.webhook_secrets.c.owner)).all():
            webhooks.renew_secret(connection, owner)
    if hold:
        connection.execute(jobs.update().where(jobs.c.ended_at.is_(None)).values(held=True))
    return cluster_id
