"""A look into a server's database from outside, as an operator would take."""

import sqlalchemy

from tests.harness.processes import wait_until


def connect(url):
    url = url.replace("postgresql://", "postgresql+psycopg://")
    return sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
    ).connect()


def freeze_in_a_commit(cluster, change=lambda: None):
    """SIGSTOP a server on PostgreSQL with the leader row locked, as `change` makes it write a job."""

    def is_blocked():
        query = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'jobs'::regclass"
        return database.exec_driver_sql(query).scalar()

    with connect(cluster.database) as database:
        database.exec_driver_sql("BEGIN; LOCK jobs IN SHARE MODE")
        made = change()
        wait_until(is_blocked, "the server to write a job")
        cluster.server.freeze()
    return made
