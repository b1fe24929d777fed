"""A cluster of real processes, and everything that can be done to it."""

import contextlib
import os
import subprocess
import time

import psutil

from fairgrant import Client
from tests.harness import Cluster, Link, Postgres, wait_until

AGENTS = ("a", "b", "c")


class Rig:
    """Each fault is a context manager, named with the thing that it takes hold of."""

    def __init__(self, stack, folder, database, has_mounts):
        self._stack, self._folder, self._has_mounts = stack, folder, has_mounts
        self.disks, self.postgres = {}, None
        self.agents_disk_was_full = []  # from when to when
        url = None
        if database == "postgresql":
            self.postgres = stack.enter_context(contextlib.closing(Postgres(self._disk("database", 384))))
            url = self.postgres.create_database()
        data, states = self._disk("server", 192), self._disk("agents", 32)
        self.cluster = cluster = stack.enter_context(Cluster(folder, database=url, node_timeout="4s"))
        cluster.data = data / "data"
        cluster.start()
        self.servers = [cluster.server, *([cluster.add_standby()] if self.postgres else [])]
        self.links = {name: [self._link(server) for server in self.servers] for name in AGENTS}
        # In the environment of every agent, runner and task.
        self.mark = {"FAULT_RUN": str(folder)}
        for name, links in self.links.items():
            urls = ",".join(link.url for link in links)
            cluster.add_agent(name, "--state", states / name, cpu=3, url=urls, env=self.mark)
        urls = ",".join(server.url for server in self.servers)
        self.client = stack.enter_context(Client(urls, cluster.admin_token, patience=600))

    def _disk(self, name, mebibytes):
        path = self.disks[name] = self._folder / f"disk-{name}"
        path.mkdir()
        if self._has_mounts:
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mebibytes}m", "tmpfs", path], check=True)
            self._stack.callback(subprocess.run, ["umount", "--lazy", path])
        return path

    def _link(self, server):
        link = Link(int(server.url.rpartition(":")[2]))
        self._stack.callback(link.close)
        return link

    def faults(self):
        """Each one's name, and what gives its target and its context manager, given an agent's name."""
        found = {
            "kill the server": lambda _: self._to_process(self.scheduler(), self._killed),
            "freeze the server": lambda _: self._to_process(self.scheduler(), self._frozen),
            "kill an agent": lambda name: self._to_process(self.cluster.agents[name], self._killed),
            "freeze an agent": lambda name: self._to_process(self.cluster.agents[name], self._frozen),
            "kill an agent's runners": lambda name: self._to_process(self.cluster.agents[name], self._maimed),
            "cut an agent off": lambda name: (f"link-{name}", self._parted(name, Link.cut)),
            "stall an agent's link": lambda name: (f"link-{name}", self._parted(name, Link.stall)),
        }
        if self.postgres:
            found["crash the database"] = lambda _: ("database", self._database_down())
            found["freeze the database"] = lambda _: ("database", self._frozen(self.postgres))
        for disk in self.disks if self._has_mounts else ():
            found[f"fill the disk of the {disk}"] = lambda _, disk=disk: (disk, self._full(disk))
        return found

    def scheduler(self):
        try:
            url = (self.cluster.data / "url").read_text().strip()
        except OSError:
            url = None
        return next((server for server in self.servers if server.url == url), self.servers[0])

    def revive(self, held):
        """Start what has exited, as a service manager would. A server cannot start without its database."""
        for process in (*self.servers, *self.cluster.agents.values()):
            if process not in held and not process.running:
                assert "Traceback" not in process.output(), f"{process.name} crashed; see {process.log}"
                process.start()
        if self.postgres and "database" not in held:
            self.postgres.revive()

    def await_scheduler(self):
        def ready():
            self.revive(())
            return [each for each in self.servers if self.cluster.status(each.url, "/readyz") == 200]

        self.cluster.follow(wait_until(ready, "a server to schedule", timeout=180)[0])

    @staticmethod
    def _to_process(process, fault):
        return process, fault(process)

    @contextlib.contextmanager
    def _killed(self, process):
        process.kill()
        yield

    @contextlib.contextmanager
    def _maimed(self, agent):
        for process in agent.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.ppid() == agent.pid:
                    process.kill()
        yield

    @contextlib.contextmanager
    def _frozen(self, process):
        process.freeze()
        yield
        process.thaw()

    @contextlib.contextmanager
    def _parted(self, name, how):
        for link in self.links[name]:
            how(link)
        yield
        for link in self.links[name]:
            link.mend()

    @contextlib.contextmanager
    def _database_down(self):
        self.postgres.crash()
        yield

    @contextlib.contextmanager
    def _full(self, disk):
        path, began = self.disks[disk] / "filler", time.time()
        with path.open("wb") as filler:
            size, step = 0, 1 << 26
            while step >= 4096:
                try:
                    os.posix_fallocate(filler.fileno(), size, step)
                    size += step
                except OSError:
                    step //= 2
        yield
        path.unlink()
        if disk == "agents":
            self.agents_disk_was_full.append((began, time.time()))
