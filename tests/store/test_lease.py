"""The lease on PostgreSQL, between two servers' databases in one process."""

import asyncio
import contextlib

import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from fairgrant.core import queries
from fairgrant.server.auth import users
from fairgrant.server.loop import Loop
from fairgrant.server.problems import Problem
from fairgrant.server.signals import Signals
from fairgrant.store import lease, tables
from fairgrant.store.database import Database
from fairgrant.store.errors import Deposed, StoreError
from fairgrant.store.load import load
from tests.harness import wait_until
from tests.harness.sql import connect


@pytest.fixture
def url(postgres):
    return postgres.create_database()


@pytest.fixture
def server(url):
    def opened():
        database = stack.enter_context(contextlib.closing(Database(url)))
        database.open()
        return database

    with contextlib.ExitStack() as stack:
        yield opened


def run_sql(url, statement):
    with connect(url) as database:
        database.exec_driver_sql(statement)


def expire(url):
    run_sql(url, "UPDATE lease SET expires_at = 0")


def test_a_lease_changes_hands_only_once_it_has_run_out_or_is_released(url, server, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 3600)
    first, second = server().lease, server().lease
    assert first.claim()
    assert not second.claim()

    expire(url)
    assert first.renew()
    assert not second.claim()

    first.release()
    assert not first.is_fresh
    assert second.claim()
    with pytest.raises(OperationalError):
        first.renew()
    assert not first.renew()


def test_a_server_without_the_lease_can_commit_nothing_and_cannot_raise_the_epoch(server):
    holder, other = server(), server()
    holder.lease.claim()
    writer = load(holder.writer(), 0)

    with pytest.raises(Deposed), other.engine.begin() as connection:
        users.add_user(connection, "ana", "user", [])
    with pytest.raises(Deposed):
        load(other.writer(), 0)

    writer.confirm()
    with other.engine.connect() as connection:
        assert connection.execute(select(tables.users)).all() == []


def test_a_lock_that_a_third_server_froze_with_is_broken(server, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 0.2)
    holder, frozen = server(), server()
    holder.lease.claim()
    frozen.writer().execute(tables.leader.update().values(epoch=99))

    def is_unlocked():
        assert holder.lease.renew()
        with holder.engine.connect() as connection:
            return connection.execute(select(tables.leader).with_for_update(skip_locked=True)).first()

    assert wait_until(is_unlocked).epoch == 0


def test_the_sessions_of_other_programs_are_left_alone(url, server, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 0)
    with connect(url) as backup:
        backup.exec_driver_sql("BEGIN")
        holder = server().lease
        assert holder.claim()
        assert holder.renew()
        assert backup.exec_driver_sql("SELECT 1 FROM pg_sleep(0.05)").scalar() == 1


def test_tables_are_not_migrated_under_a_server_that_is_scheduling(url, server, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS", 3600)
    server().lease.claim()
    run_sql(url, "UPDATE alembic_version SET version_num = '0001'")
    with pytest.raises(StoreError, match="stop every server"):
        server()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("UPDATE alembic_version SET version_num = '9999'", "newer"),
        ("UPDATE leader SET cluster_id = 'restored'", "replaced"),
    ],
)
def test_a_standby_does_not_take_over_a_database_that_has_changed_under_it(url, server, change, named):
    standby = server()
    run_sql(url, change)
    with pytest.raises(StoreError, match=named):
        Loop(standby, Signals()).start()
    assert not standby.is_taken()


@pytest.mark.parametrize("asks", ["a change that changes nothing", "a look that refuses"])
def test_a_server_that_has_not_noticed_being_deposed_gives_no_verdict(url, server, monkeypatch, asks):
    monkeypatch.setattr(lease, "SECONDS", 3600)

    async def ask():
        loop = Loop(server(), Signals())
        loop.start()
        running = asyncio.create_task(loop.run())
        try:
            await loop.write()
            run_sql(url, "UPDATE leader SET epoch = epoch + 1")
            if "look" in asks:
                await loop.inspect(lambda cluster: queries.find_node(cluster, "joined-since"))
            else:
                await loop.write()
        finally:
            loop.stop()
            await running

    with pytest.raises(Problem) as caught:
        asyncio.run(ask())
    assert caught.value.status == 503
