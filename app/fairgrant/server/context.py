"""The server's own parts, from which features are built. Routes name the few that they use."""

from pathlib import Path

from fairgrant.api.views import Role
from fairgrant.server.agents.timeouts import Timeouts
from fairgrant.server.auth.accounts import Accounts
from fairgrant.server.auth.sign_ins import SignIns
from fairgrant.server.hooks import Hooks
from fairgrant.server.log_files import LogFiles
from fairgrant.server.loop import Loop
from fairgrant.server.parts import Parts
from fairgrant.server.settings import Settings
from fairgrant.server.signals import Signals
from fairgrant.server.sql import Sql
from fairgrant.store.database import Database


class Server:
    def __init__(self, database: Database, data: Path, tokens: dict[Role, str], node_timeout: float) -> None:
        self.database = database
        self.data = data
        # These are known once it listens, which is before any feature is built.
        self.url = ""
        self.ca_certificate: str | None = None  # of its own CA, if it serves with that
        self.ca_fingerprint: str | None = None
        self.hooks = Hooks()
        self.sql = Sql(database)
        self.signals = Signals()
        self.loop = Loop(database, self.signals)
        self.accounts = Accounts(database, self.loop, tokens)
        self.sign_ins = SignIns(self.accounts)
        self.timeouts = Timeouts(self.loop, node_timeout)
        self.settings = Settings(database, self.loop)
        self.log_files = LogFiles(data / "logs" / self.loop.cluster_id)
        self.hooks.background += [self.timeouts.run, self.accounts.follow]
        self.parts = Parts()
        self.parts.add(self.hooks, self.sql, self.loop, self.accounts, self.sign_ins)
        self.parts.add(self.timeouts, self.settings, self.log_files)
