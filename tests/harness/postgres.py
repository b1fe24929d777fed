"""A throwaway PostgreSQL on loopback, from whichever binaries are installed."""

import contextlib
import itertools
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.harness.processes import Process, free_port, wait_until


class Postgres:
    @staticmethod
    def find_binaries():
        """The folder that holds initdb. Debian keeps it off the PATH."""
        if on_path := shutil.which("initdb"):
            return Path(on_path).resolve().parent
        return max((path.parent for path in Path("/usr/lib/postgresql").glob("*/bin/initdb")), default=None)

    def __init__(self, parent=None, *, durable=False):
        self._binaries = self.find_binaries()
        # Not under pytest's folder, which only the account that runs the tests may enter.
        self._folder = Path(tempfile.mkdtemp(prefix="fairgrant-postgres-", dir=parent))
        self._numbers = itertools.count()
        self.port = free_port()
        self.password = secrets.token_hex(12)
        (self._folder / "password").write_text(self.password)
        options = {"cwd": self._folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            for path in (self._folder, self._folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        initdb = "-D data -U fairgrant -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [self._binaries / "initdb", *initdb.split()], check=True, stdout=subprocess.DEVNULL, **options
        )
        # Tests kill processes, never the machine, so fsync would only slow them. Benchmarks need it.
        settings = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories="
        command = [self._binaries / "postgres", *settings.split(), "-c", f"fsync={durable}"]
        self._process = Process("postgres", command, env={}, log=self._folder / "log", **options)
        self.start()

    def start(self):
        self._process.start()
        wait_until(self._is_ready, "PostgreSQL to start")

    def revive(self):
        """Start it if it has exited, without waiting."""
        if not self._process.running:
            self._process.start()

    def crash(self):
        """Stop at once, with no checkpoint and no goodbye to clients."""
        self._process.send(signal.SIGQUIT)
        self._process.wait()

    def freeze(self):
        """Connections stay open, and nothing is answered."""
        self._signal_all(signal.SIGSTOP)

    def thaw(self):
        self._signal_all(signal.SIGCONT)

    def _signal_all(self, number):
        self._process.send(number)
        for child in self._process.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                child.send_signal(number)

    def create_database(self, encoding="UTF8"):
        """The URL of a new, empty database."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
        return self._url(name)

    def close(self):
        self.crash()
        self._process.close()
        shutil.rmtree(self._folder)

    def _url(self, database):
        return f"postgresql://fairgrant:{self.password}@127.0.0.1:{self.port}/{database}"

    def _is_ready(self):
        assert self._process.running, self._process.output()
        ask = [self._binaries / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        return subprocess.call([*ask, "-U", "fairgrant", "-d", "postgres"]) == 0
