"""Jobs of every kind, and people who submit and control them through the same bad network."""

import asyncio
from dataclasses import dataclass

from fairgrant.api.jobs import JobSpec
from fairgrant.api.queues import Configuration
from fairgrant.core.schedule import why
from fairgrant.server.loop import Loop
from fairgrant.server.routes import jobs, nodes, queues, submit
from tests.simulation.network import Call
from tests.simulation.promises import CAP, CAPPED_QUEUE
from tests.simulation.servers import ADMIN

_OUTPUT = {"command": ["work", "{output}"], "output": "{index}"}
# The fields, how many tasks, and their usual seconds.
KINDS = {
    "plain": ({}, 3, 2),
    "wide": ({"resources": {"cpu": 2}}, 2, 1),
    "long": ({}, 2, 13),
    "short": ({}, 20, 0.04),
    "once": ({"rerun": False}, 3, 1.5),
    "speculative": ({"speculate": True}, 4, 0.8),
    "publishing": (_OUTPUT, 2, 1.5),
    "speculative_publishing": ({"speculate": True, **_OUTPUT}, 4, 0.8),
    "gang": ({"gang": True}, 3, 1.5),
    "publishing_gang": ({"gang": True, **_OUTPUT}, 2, 1.5),
}
_QUEUES = {
    "root": {"preempt_after": 1},
    CAPPED_QUEUE: {"max": {"cpu": CAP}},
    "root.owed": {"min": {"cpu": 4}},
}


@dataclass
class Work:
    name: str
    kind: str
    queue: str
    has_long_logs: bool
    reports_progress: bool
    is_cancelled: bool = False

    def __post_init__(self):
        self.fields, self.count, self.seconds = KINDS[self.kind]
        self.cpu = self.fields.get("resources", {}).get("cpu", 1)
        self.rerun = self.fields.get("rerun", True)
        self.publishes, self.is_gang = "output" in self.fields, "gang" in self.fields

    @classmethod
    def pick(cls, name, random):
        kind, queue = random.choice(list(KINDS)), random.choice([CAPPED_QUEUE, "root.owed", "root.default"])
        is_slow = kind != "short"
        return cls(name, kind, queue, random.random() < 0.2, is_slow and random.random() < 0.2)

    def behave(self, random):
        """The seconds and the exit code of one execution."""
        straggles = random.random() < (0.3 if "speculate" in self.fields else 0.02) and self.kind != "long"
        return self.seconds * random.uniform(0.5, 1.2) * (8 if straggles else 1), int(random.random() < 0.04)

    def spec(self, random):
        common = {"command": ["work"], "cwd": "/nowhere", "env": {"NAME": self.name}}
        common |= {"resources": {"cpu": self.cpu}, "rerun": self.rerun}
        retries = random.choice([0, 2]) if self.rerun else 0
        stages = [{**common, "name": "main", "count": self.count, "retries": retries, **self.fields}]
        if random.random() < 0.15 and self.seconds < 5:
            stages.append({**common, "name": "then", "after": ["main"]})
        return JobSpec.model_validate({"name": self.name, "queue": self.queue, "stages": stages})


async def ask(run, route, *arguments, repeat=True):
    """Call a route function as the client does. None if it is refused."""
    while True:
        answer = run.clock.create_future()

        def then(*answered, answer=answer):
            if not answer.done():
                answer.set_result(answered)

        Call(run, lambda server: server.parts.bind(route)(ADMIN, *arguments), 3, then)
        status, body = await answer
        if status == 500:
            run.fail(f"{route.__name__} was answered with {body}")
        if status not in (0, 503) or not repeat:
            return body if status == 200 else None
        await asyncio.sleep(0.3)


async def configure(run):
    assert await ask(run, queues.put_configuration, Configuration.model_validate({"queues": _QUEUES}))


async def own_a_job(run, work, delay):
    random = run.random
    await asyncio.sleep(delay)
    job = (await ask(run, submit.submit_job, work.spec(random), work.name))["id"]
    run.promises.acknowledged(work.name, job)
    await asyncio.sleep(random.choice([0.1, 1, 3]))
    action = random.choice(["cancel", "hold", "retry", "cancel and retry", *["nothing"] * 4])
    if "cancel" in action:
        work.is_cancelled = True
        await ask(run, jobs.cancel_job, job)
    if "retry" in action and work.rerun:
        await asyncio.sleep(random.choice([0.1, 3]))
        await ask(run, jobs.retry_job, job, repeat=False)
    if action == "hold":
        run.held.append(job)
        await ask(run, jobs.hold_job, job)
        await asyncio.sleep(1)
        await ask(run, jobs.release_job, job)
    await look_at(run, work.name, job)


async def look_at(run, name, job_id):
    def look(cluster):
        job = cluster.jobs.get(job_id)
        if job and not job.grants and not job.cancelling:
            run.promises.explained(name, why.explain(cluster, job))

    def route(loop: Loop, _):
        return loop.inspect(look)

    await ask(run, route)


async def drain_a_while(run, node):
    await ask(run, nodes.drain_node, node)
    await asyncio.sleep(2)
    await ask(run, nodes.resume_node, node)


async def forget(run, node):
    await ask(run, nodes.delete_node, node, repeat=False)


async def lift_everything(run):
    """A late copy of a hold or a drain may have undone its own lifting."""
    for job in run.held:
        await ask(run, jobs.release_job, job)
    for node in run.machines:
        await ask(run, nodes.resume_node, node)
