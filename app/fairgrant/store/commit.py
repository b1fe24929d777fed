"""Writing one batch of the core's changes in one transaction."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Table, select

from fairgrant.core.model import Changes, Cluster
from fairgrant.store import bulk, environments, ledger, publishing, rows, tables
from fairgrant.store.errors import Deposed
from fairgrant.store.rows import Additions, Row

CommitHook = Callable[[Connection, Changes], None]
_EPOCH = select(tables.leader.c.epoch)


class Writer:
    """Commits for one epoch. Once the epoch has been raised again, nothing that it writes can land."""

    def __init__(self, connection: Connection, cluster: Cluster, cluster_id: str, epoch: int) -> None:
        self.connection = connection
        self.cluster = cluster
        self.cluster_id = cluster_id
        self.epoch = epoch
        # Ids only rise, so these tell a new row from a changed one.
        self._stored = replace(cluster.counters)

    def commit(self, changes: Changes, additions: Additions, hooks: Iterable[CommitHook] = ()) -> None:
        counters = self.cluster.counters
        leader: Row = {
            "epoch": self.epoch,
            "counters": {name: getattr(counters, name) for name in counters.__slots__},
        }
        if changes.rules:
            leader["rules"] = self.cluster.rules.written
        with self.connection.begin():
            if not bulk.update(self.connection, tables.leader, [leader], keys=("epoch",)):
                raise Deposed
            self._write_work(changes, additions)
            if changes.nodes or changes.queues or changes.rules:
                self._write_cluster(changes)
            for hook in hooks:
                hook(self.connection, changes)
            for write in additions.writes:
                write(self.connection)
        self._stored = replace(counters)

    def confirm(self) -> None:
        """Make sure that the working copy is still the truth, when there is nothing to commit."""
        with self.connection.begin():
            if self.connection.scalar(_EPOCH) != self.epoch:
                raise Deposed

    def _write_work(self, changes: Changes, additions: Additions) -> None:
        stored = self._stored

        def new_stage(stage: Any) -> Row:
            return rows.new_stage(stage, additions.stages[stage.id])

        self._save_jobs(changes, additions)
        self._save(tables.stages, changes.stages, stored.stage, new_stage, rows.stage)
        self._save(tables.requests, changes.requests, stored.request, rows.new_request, rows.request)
        self._save(tables.grants, changes.grants, stored.grant, rows.new_grant, rows.grant)
        self._save(tables.attempts, changes.attempts, stored.attempt, rows.new_attempt, rows.attempt)
        publishing.take_over_logs(self.connection, changes.attempts)
        self._save(tables.copies, changes.copies, stored.copy, rows.new_copy, rows.copy)
        self._replace(
            tables.tasks,
            [{"stage_id": stage.id, "task": task} for stage, task in changes.histories],
            [rows.task(stage, task) for stage, task in changes.histories if task in stage.histories],
        )
        size = tables.ITEMS_PER_CHUNK
        chunks = [
            {"stage_id": stage_id, "chunk": start // size, "texts": texts[start : start + size]}
            for stage_id, texts in additions.items.items()
            for start in range(0, len(texts), size)
        ]
        bulk.insert(self.connection, tables.items, chunks)
        bulk.insert(self.connection, tables.commands, additions.commands)
        bulk.insert(
            self.connection, tables.preemptions, [rows.preemption(each) for each in changes.preemptions]
        )

    def _write_cluster(self, changes: Changes) -> None:
        nodes, queues = self.cluster.nodes.by_name, self.cluster.queues
        node_rows = {name: rows.node(nodes[name]) for name in changes.nodes if name in nodes}
        queue_rows = {path: rows.queue(queues[path]) for path in changes.queues if path in queues}
        self._replace(tables.nodes, [{"name": name} for name in changes.nodes], list(node_rows.values()))
        self._replace(tables.queues, [{"path": path} for path in changes.queues], list(queue_rows.values()))
        record: list[tuple[str, str, Any]] = []
        for name in changes.resized:
            ready = name in nodes and nodes[name].state == "ready"
            offer = {key: node_rows[name][key] for key in ("capacity", "labels")} if ready else None
            record.append(("node", name, offer))
        for path in changes.configured:
            record.append(("queue", path, queue_rows[path]["settings"] if path in queues else None))
        if changes.rules:
            record.append(("rules", "root", self.cluster.rules.written))
        at = self.cluster.now
        entries = [{"at": at, "kind": kind, "subject": name, "value": value} for kind, name, value in record]
        bulk.insert(self.connection, tables.timeline, entries)

    def _save_jobs(self, changes: Changes, additions: Additions) -> None:
        grown, old, new = ledger.growth(changes, additions), [], []
        for job in changes.jobs | dict.fromkeys(grown):
            sizes = {"record_bytes": grown[job].records, "log_bytes": grown[job].logs}
            if job.id <= self._stored.job:
                old.append(rows.job(job) | sizes)
            else:
                submission = additions.jobs[job.id]
                job.has_webhook = submission.webhook is not None
                job.environment = submission.environment.digest if submission.environment else None
                sizes["record_bytes"] += submission.size
                new.append(rows.new_job(job, submission) | sizes)
        bulk.update(self.connection, tables.jobs, old, added=("record_bytes", "log_bytes"))
        bulk.insert(self.connection, tables.jobs, new)
        environments.add(self.connection, (each.environment for each in additions.jobs.values()))
        environments.erase_for_succeeded(self.connection, changes.jobs)

    def _save(
        self,
        table: Table,
        changed: Iterable[Any],
        last_stored: int,
        whole: Callable[[Any], Row],
        changing: Callable[[Any], Row],
    ) -> None:
        if changed:
            bulk.update(self.connection, table, [changing(it) for it in changed if it.id <= last_stored])
            bulk.insert(self.connection, table, [whole(it) for it in changed if it.id > last_stored])

    def _replace(self, table: Table, keys: list[Row], kept: list[Row]) -> None:
        bulk.delete(self.connection, table, keys)
        bulk.insert(self.connection, table, kept)
