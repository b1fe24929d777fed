"""The real server, less HTTP, on a SQLite in memory whose commits can fail."""

import contextvars
import json
import sqlite3
from contextlib import closing
from functools import partial
from types import SimpleNamespace

from pydantic_core import from_json, to_json
from sqlalchemy import StaticPool, create_engine

from fairgrant import serve
from fairgrant.server.auth import node_access
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.context import Server
from fairgrant.server.problems import Problem
from fairgrant.server.routes import agents
from fairgrant.store.database import Database
from tests.simulation.clock import HOST

NODE_TIMEOUT = 6.0
ADMIN = Caller("admin", True, (), "admin")
_AGENT = Caller("agent", False, (), "agent")


class Disk:
    """One connection for everyone, since no two transactions overlap in virtual time."""

    def __init__(self, folder):
        with closing(Database(f"sqlite:///{folder}/empty.db")) as empty:
            empty.open()
        self._empty = sqlite3.connect(":memory:")
        with closing(sqlite3.connect(f"{folder}/empty.db")) as file:
            file.backup(self._empty)
        self._empty.executescript("UPDATE leader SET cluster_id = 'simulated'")
        self.sql = sqlite3.connect(":memory:")
        self.sql.execute("PRAGMA foreign_keys=ON")
        self.engine = create_engine(
            "sqlite://",
            creator=lambda: self.sql,
            poolclass=StaticPool,
            json_serializer=lambda value: to_json(value).decode(),
            json_deserializer=from_json,
        )
        self.engine.dispose = lambda: None
        self.engine.dialect.do_commit = self._commit
        self.run = None

    def wipe(self, run):
        self.run = run
        self._empty.backup(self.sql)

    def _commit(self, _connection):
        if not self.sql.in_transaction:
            return
        run, host = self.run, HOST.get()
        fate = run.mishap(refused=0.006, in_doubt=0.006, crash=0.004) if host else None
        if fate == "refused":
            self.sql.rollback()
            raise sqlite3.OperationalError("database or disk is full")
        self.sql.commit()
        run.promises.committed()
        if fate == "in_doubt":
            raise sqlite3.OperationalError("the connection was lost")
        if fate == "crash" and host is run.host:
            run.clock.call_soon(run.crash_server)


class _Database(Database):
    def __init__(self, engine, lease):
        super().__init__("sqlite:///simulated")
        self.engine, self.lease, self.cluster_id = engine, lease, "simulated"

    def has_current_format(self, connection):
        return True

    def drop_writer(self):
        pass


class Host:
    """One life of a server process."""

    def __init__(self, run):
        self._run = run
        self._tasks = {}
        self._context = contextvars.Context()
        self._context.run(HOST.set, self)
        self.is_up = True
        # The worst of leases: it tells a deposed server nothing, which leaves everything to the epoch.
        lease = SimpleNamespace(
            is_fresh=True, claim=lambda: run.host is self, renew=lambda: True, release=lambda: None
        )
        database = _Database(run.disk.engine, lease if run.has_standby else None)
        self.server = Server(database, run.folder / "data", {}, NODE_TIMEOUT)
        serve.add_features(self.server)
        # Nobody signs in here, and a random key would make each telling of a seed differ.
        self.server.loop.on_load.clear()
        self.server.accounts.users = {ADMIN.name: {"name": ADMIN.name, "role": "admin", "groups": []}}
        self.server.accounts.task_token = lambda job_id: f"token-{job_id}"

    def start(self):
        contextvars.Context().run(self.server.loop.start)
        self.spawn(self.server.loop.run())
        self.spawn(self.server.timeouts.run())

    def crash(self):
        self.is_up = False
        for task in list(self._tasks):
            task.cancel()

    def spawn(self, coroutine):
        return self._run.clock.create_task(coroutine, context=self._context.copy())

    def adopt(self, task):
        self._tasks[task] = None
        task.add_done_callback(self._ended)
        if not self.is_up:
            task.cancel()

    def disk_delay(self):
        return 0.3 if self._run.mishap(slow_disk=0.005) else 0.001

    def _ended(self, task):
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self._run.fail(f"the server raised {error!r}", error)

    async def answer(self, route):
        """The status and the body."""
        loop = self.server.loop
        try:
            if loop.is_shared and loop.trouble:
                raise Problem(503, "unavailable", loop.trouble)
            return 200, await route(self.server)
        except Problem as problem:
            return problem.status, {"code": problem.code, "detail": str(problem)}


async def sync_node(name, identity, body, server):
    return json.loads((await server.parts.bind(agents.sync_node)(_AGENT, name, body)).body)


async def push_log(name, identity, path, data, server):
    place, _, offset = path.partition("?offset=")
    turn, task, stream = place.split("/")[2:]
    find = partial(node_access.find_grant, name, identity, int(turn))
    return await server.parts.bind(agents.push_log)(find, int(task), stream, data, int(offset))
