"""One seeded run: a storm of faults, then calm, in which all work must end."""

import asyncio
import contextlib
import logging
import shutil
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from random import Random

from fairgrant.agent import loop as agent_loop
from tests.simulation import users
from tests.simulation.clock import Clock, virtual_time
from tests.simulation.machines import Machine, without_processes
from tests.simulation.promises import Promises
from tests.simulation.runners import Outputs
from tests.simulation.servers import Disk, Host

STORM_SECONDS = 12
CALM_SECONDS = 300


class Run:
    def __init__(self, seed, disk, folder, keeps_story):
        self.random, self.clock = Random(seed), Clock()
        self.disk, self.folder = disk, folder
        self.failure = None
        self.counts = Counter()
        self.story = [] if keeps_story else None
        self.is_stormy = False
        self.has_standby = self.random.random() < 0.4
        self._harshness = self.random.choice([0.3, 1, 1, 2.5])
        self.jobs = {name: users.Work.pick(name, self.random) for name in ("j1", "j2", "j3")}
        self.machines = {name: Machine(self, name) for name in "abc"[: self.random.choice([2, 3])]}
        self.held, self._errands = [], []
        self.outputs, self.promises = Outputs(), Promises(self)
        self.host, self._hosts = None, []
        self._woken = []  # deposed servers that requests can reach again

    def play(self):
        self.disk.wipe(self)
        self.clock.set_exception_handler(lambda _, about: self.fail(about["message"], about.get("exception")))
        main = self.clock.create_task(self._main())
        main.add_done_callback(self._finished)
        self.clock.run_forever()
        self._clear_up()

    def fail(self, what, error=None):
        if not self.failure:
            details = "".join(traceback.format_exception(error)) if error else ""
            self.failure = f"at {self.clock.now:.3f} s, {what}\n{details}".strip()
            self.note("FAILED")
            self.clock.stop()

    def note(self, text, *details):
        if self.story is not None:
            self.story.append(f"{self.clock.now:8.3f} {text % details}")

    def count(self, what):
        self.counts[what] += 1

    def mishap(self, **chances):
        """The name of the one that happens, if any does."""
        if self.is_stormy:
            draw = self.random.random() / self._harshness
            for name, chance in chances.items():
                if (draw := draw - chance) < 0:
                    self.count(name)
                    self.note("mishap: %s", name)
                    return name
        return None

    def agents_time(self):
        return agent_loop.monotonic()

    def pick_host(self):
        deposed = [host for host in self._woken if host.is_up]
        return deposed[-1] if deposed and self.random.random() < 0.5 else self.host

    async def _main(self):
        random = self.random
        self._start_server()
        for machine in self.machines.values():
            machine.start()
        await users.configure(self)
        self.is_stormy = True
        for work in self.jobs.values():
            self._send(users.own_a_job(self, work, random.uniform(0, STORM_SECONDS / 3)))
        for _ in range(random.randint(1, 5)):
            self.clock.call_later(random.uniform(0, STORM_SECONDS / 1.5), self._strike)
        await asyncio.sleep(STORM_SECONDS)
        self.is_stormy = False
        self.note("calm")
        for machine in self.machines.values():
            machine.cuts.clear()
        await asyncio.gather(*self._errands)
        for second in range(CALM_SECONDS):
            if self.promises.is_at_rest():
                return self.promises.check_the_end()
            if second % 15 == 14:
                await users.lift_everything(self)
            await asyncio.sleep(1)
        return self.fail("promise 5: the work has not ended")

    def _finished(self, main):
        if not main.cancelled() and main.exception():
            self.fail("a user's call raised", main.exception())
        self.clock.stop()

    def _send(self, errand):
        self._errands.append(self.clock.create_task(errand))

    def tempt(self, machine):
        """Backlogs and publishing last too short a time for faults to hit them by chance."""
        if self.mishap(at_the_worst_moment=0.08):
            self.clock.call_later(self.random.choice([0.001, 0.05, 0.15]), self._strike, machine)

    def _strike(self, machine=None):
        random = self.random
        machine = machine or random.choice(list(self.machines.values()))
        fault = random.choice(
            ["partition"] * 3 + ["server_crash", "agent_crash"] * 2 + ["agent_stop", "drain"]
        )
        self.count(fault)
        self.note("fault: %s (%s)", fault, machine.name)
        if fault == "server_crash":
            self.crash_server()
        elif fault == "agent_crash":
            machine.kill()
        elif fault == "agent_stop":
            for delay in random.choice([[0], [0, 0.5]]):
                self.clock.call_later(delay, machine.interrupt)
        elif fault == "drain":
            self._send(users.drain_a_while(self, machine.name))
        else:
            machine.cuts.update(random.choice([["requests", "replies"], ["requests"], ["replies"]]))
            self.clock.call_later(random.choice([1, 5, 8, 8]), machine.cuts.clear)
            if random.random() < 0.15:
                self.clock.call_later(
                    7.5, lambda: self.is_stormy and self._send(users.forget(self, machine.name))
                )

    def crash_server(self):
        if not self.host.is_up:
            return
        if self.has_standby and self.random.random() < 0.7:
            self.count("deposed")
            self.clock.call_later(self.random.choice([0, 1.5, 3]), self._woken.append, self.host)
            self.clock.call_later(6, self.host.crash)
            self._start_server()
        else:
            self.host.crash()
            self.clock.call_later(self.random.choice([0.05, 1, 7]), self._start_server)

    def _start_server(self):
        self.note("a server starts")
        self.host = Host(self)
        self._hosts.append(self.host)
        self.host.start()

    def _clear_up(self):
        # Whatever goes wrong from here on is only the end of the world.
        failure, self.failure, self.story, story = self.failure, "over", None, self.story
        for machine in self.machines.values():
            machine.kill()
            machine.start = lambda: None
        for host in self._hosts:
            host.crash()
        self.clock._scheduled.clear()
        for _ in range(5):
            for task in asyncio.all_tasks(self.clock):
                task.cancel()
            self.clock.call_soon(self.clock.stop)
            self.clock.run_forever()
        self.clock.close()
        self.failure, self.story = failure, story


class Simulation(logging.Handler):
    """`with Simulation() as simulation: simulation.play(seed).failure` is None if every promise was kept."""

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            # In memory where possible, since pushed logs are synced.
            parent = "/dev/shm" if Path("/dev/shm").is_dir() else None
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent)))
            self._disk = Disk(self._folder)
            stack.enter_context(virtual_time(lambda: self._run.clock.now))
            stack.enter_context(without_processes())
            product = logging.getLogger("fairgrant")
            stack.callback(setattr, product, "propagate", product.propagate)
            stack.callback(product.removeHandler, self)
            product.propagate = False
            product.addHandler(self)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def play(self, seed, keeps_story=False):
        folder = self._folder / "run"
        folder.mkdir()
        self._run = Run(seed, self._disk, folder, keeps_story)
        try:
            self._run.play()
        finally:
            shutil.rmtree(folder)
        return self._run

    def emit(self, record):
        self._run.note("log: %s", record.getMessage())
        if record.exc_info:
            self._run.fail(record.getMessage(), record.exc_info[1])
