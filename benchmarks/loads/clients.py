"""Clients that submit jobs, and one that reads."""

import asyncio
import itertools
import random
from time import monotonic

from pydantic_core import from_json, to_json

from benchmarks.loads.wire import Connections
from benchmarks.support.measure import require

READS_A_SECOND = 20
# What people and their scripts ask for while work goes on, and how often in twenty reads.
READS = {
    "/jobs/{job}": 8,
    "/jobs?limit=50": 3,
    "/jobs?state=running&limit=50": 2,
    "/jobs/{job}/attempts?limit=100": 2,
    "/jobs/{job}/why": 1,
    "/queues": 2,
    "/nodes?limit=100": 1,
    "/me": 1,
}


async def submitters(port, tokens, queues, until):
    """A client for each token submits one job after another. Gives the job that each key made."""
    made, is_over = {}, False

    async def submit(number, token):
        connections = Connections(port, token)
        while not is_over:
            key = f"key-{next(numbers)}"
            job = {"command": ["echo", key], "cwd": "/", "queue": queues[number % len(queues)]}
            header = f"Idempotency-Key: {key}\r\n".encode()
            status, body = await connections.ask(b"POST", b"/jobs", to_json(job), header)
            require(status == 201, f"a job to be accepted, not {status} {body}")
            made[key] = from_json(body)["id"]

    numbers = itertools.count()
    clients = asyncio.gather(*itertools.starmap(submit, enumerate(tokens)))
    await until()
    is_over = True
    await clients
    return made


async def reader(port, token, jobs, until):
    """Reads on a timetable, however slow the answers are. Gives each read's path and its lateness in ms."""
    connections, chance, reads = Connections(port, token), random.Random(0), []
    paths = [path for path, weight in READS.items() for _ in range(weight)]
    chance.shuffle(paths)

    async def read(path, due):
        status, body = await connections.ask(b"GET", path.format(job=chance.choice(jobs)).encode())
        require(status == 200, f"{path} to be read, not {status} {body}")
        return path, 1000 * (monotonic() - due)

    async def keep_time(began):
        for number, path in enumerate(itertools.cycle(paths)):
            due = began + number / READS_A_SECOND
            await asyncio.sleep(due - monotonic())
            reads.append(asyncio.create_task(read(path, min(due, monotonic()))))

    for path in READS:
        await read(path, 0)
    timetable = asyncio.create_task(keep_time(monotonic()))
    await until()
    timetable.cancel()
    return await asyncio.gather(*reads)
