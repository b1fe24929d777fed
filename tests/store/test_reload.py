"""What is loaded is what was committed, on each kind of database."""

import contextlib

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from fairgrant import translate
from fairgrant.api.jobs import StageSpec
from fairgrant.core.lifecycle import gangs
from fairgrant.store import rows, tables
from fairgrant.store.commit import Writer
from fairgrant.store.database import Database, StoreError
from fairgrant.store.load import load
from tests.core.turmoil import Turmoil
from tests.core.world import FOREVER, World


class StoredWorld(World):
    """Commits each round, as the server does."""

    def __init__(self, database):
        super().__init__()
        self.connection = database.writer()
        first = load(self.connection, 0)
        self.writer = Writer(self.connection, self.cluster, first.cluster_id, first.epoch)
        self.cluster.changes.queues.update(dict.fromkeys(self.cluster.queues))
        self._additions = rows.Additions()
        self.watchers.append(lambda changes: self.writer.commit(changes, self._additions))

    def submit(self, takes=FOREVER, *, stages, **body):
        job = super().submit(takes, stages=stages, later=True, **body)
        self._additions.jobs[job.id] = rows.Submission("job", [], None, None)
        for stage, given in zip(job.stages.values(), stages, strict=True):
            spec = StageSpec.model_validate({"command": ["work"], **given})
            self._additions.stages[stage.id] = translate.stage_definition(spec)
        self.round()
        return job

    def loaded(self):
        fresh = load(self.connection, self.now)
        self.writer.epoch = fresh.epoch
        return fresh.cluster


@pytest.fixture
def database(database_url):
    with contextlib.closing(Database(database_url)) as opened:
        opened.open()
        if opened.lease:
            assert opened.lease.claim()
        if opened.is_sqlite:
            with opened.writer().begin():
                # Nothing here cuts the power.
                opened.writer().exec_driver_sql("PRAGMA synchronous=OFF")
        yield opened


def state_of(cluster):
    def attempt(each):
        return each.id, each.number, each.grant.node.name, each.reason, each.message, each.outcome is not None

    def stage(each):
        return {
            "row": rows.stage(each),
            "rules": each.rules,
            "first": each.first and each.first.id,
            "requests": {
                key: (rows.new_request(it), it.wanted, it.grants) for key, it in each.requests.items()
            },
            "grants": {
                key: (rows.new_grant(it), it.attempt and it.attempt.id) for key, it in each.grants.items()
            },
            "running": {task: [attempt(it) for it in live] for task, live in each.running.items()},
            "histories": {task: rows.task(each, task) for task in each.histories},
            "copies": {task: rows.new_copy(it.copy) for task, it in each.copies.items()},
            "doomed": each.rules.kind.gang and gangs.first_cause(each) is not None,
        }

    return {
        "counters": cluster.counters,
        "wanted": cluster.wanted,
        "nodes": {name: (it.state, it.room, it.quarantines) for name, it in cluster.nodes.by_name.items()},
        "queues": {
            path: (
                it.rules.written,
                it.usage,
                it.pending,
                it.maximum,
                it.running_jobs,
                it.admitted.get(None, 0),
            )
            for path, it in cluster.queues.items()
        },
        **{f"job {key}": (rows.job(job), job.awaited) for key, job in cluster.jobs.items()},
        **{f"stage {it.id}": stage(it) for job in cluster.jobs.values() for it in job.stages.values()},
    }


@pytest.mark.parametrize("seed", range(2))
def test_a_load_at_any_moment_gives_the_live_state(database, seed):
    world = StoredWorld(database)
    turmoil = Turmoil(world, seed)
    for _ in range(60):
        turmoil.step()
        assert state_of(world.loaded()) == state_of(world.cluster)


def test_a_commit_from_before_a_load_cannot_land(database):
    world = StoredWorld(database)
    world.add_node("a", cpu=1)
    later = load(world.connection, 0)

    with pytest.raises(StoreError, match="another server"):
        world.submit(stages=[{"name": "main"}])

    assert load(later.connection, 0).cluster.jobs == {}


def test_the_database_itself_refuses_a_second_winner(database):
    world = StoredWorld(database)
    world.add_node("a", cpu=1)
    world.finish(world.submit(1, stages=[{"name": "main"}]))
    winner = world.connection.execute(select(tables.attempts)).mappings().one()
    world.connection.execute(tables.attempts.insert(), {**winner, "id": 2, "number": 2, "state": "failed"})

    with pytest.raises(IntegrityError):
        world.connection.execute(tables.attempts.insert(), {**winner, "id": 3, "number": 3})


def test_the_migrations_make_the_tables_that_the_code_uses(database):
    import fairgrant.serve  # noqa: F401  Some tables are defined beside the code that uses them.

    assert compare_metadata(MigrationContext.configure(database.writer()), tables.metadata) == []
