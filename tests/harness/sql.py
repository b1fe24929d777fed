"""A look into a server's database from outside, as an operator would take."""

import sqlalchemy


def connect(url):
    url = url.replace("postgresql://", "postgresql+psycopg://")
    return sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
    ).connect()
