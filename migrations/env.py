"""Run by Alembic, on the connection that the server opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
