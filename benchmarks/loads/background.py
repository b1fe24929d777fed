"""A load in a process of its own, so that one load's queue never shows in another's timings."""

import asyncio
import gc
import multiprocessing
import os

import uvloop

from benchmarks.support.measure import require


class Background:
    """Runs `await load(*arguments, until)` for a `with` block, after which `result` is what it returned.

    The load awaits `until()` once it is under way. That begins the block, and returns at its end.
    """

    def __init__(self, load, *arguments):
        context = multiprocessing.get_context("spawn")
        self._pipe, self._other_end = context.Pipe()
        self._process = context.Process(target=_run, args=(load, arguments, self._other_end), daemon=True)
        self._name = load.__name__
        self.pid = self.result = None

    def __enter__(self):
        self._process.start()
        self._other_end.close()
        self.pid = self._process.pid
        self._receive()
        return self

    def __exit__(self, kind, *_):
        try:
            if kind is None:
                require(self._process.is_alive(), f"the load `{self._name}` to last")
                self._pipe.send(None)
                self.result = self._receive()
        finally:
            self._process.kill()
            self._process.join()

    def _receive(self):
        require(self._pipe.poll(120), f"the load `{self._name}` to answer")
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            require(False, f"the load `{self._name}` to last")


def _run(load, arguments, pipe):
    async def until():
        pipe.send(None)
        told = asyncio.Event()
        asyncio.get_running_loop().add_reader(pipe.fileno(), told.set)
        await told.wait()
        asyncio.get_running_loop().remove_reader(pipe.fileno())
        os.set_blocking(pipe.fileno(), True)

    gc.set_threshold(100_000)
    pipe.send(uvloop.run(load(*arguments, until)))
