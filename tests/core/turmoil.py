"""A seeded run of every kind of event and job at once, to show that something holds throughout."""

import random

from fairgrant.core import commands
from tests.core.world import Run

NODES = {"a": {"cpu": 4, "memory": "8G"}, "b": {"cpu": 2, "memory": "8G"}, "g": {"cpu": 4, "gpu": 2}}
QUEUES = {
    "root": {"preempt_after": 2},
    "ml.train": {"weight": 2, "min": {"cpu": 2}},
    "ml.tune": {"policy": "fifo", "max_running_jobs": 2},
    "bio": {"max": {"cpu": "60%"}, "half_life": 60},
}
KINDS = [
    {},
    {"speculate": True},
    {"speculate": True, "command": ["work", "{output}"], "output": "{index}"},
    {"gang": True},
    {"gang": True, "command": ["work", "{output}"], "output": "{index}"},
    {"max_running": 2},
    {"prefer": ["b"], "time_limit": 6},
    {"resources": {"cpu": 1, "gpu": 0.5}},
    {"resources": {"cpu": 2, "memory": "3G"}},
]


class Turmoil:
    def __init__(self, world, seed):
        self.world, self.random, self.jobs = world, random.Random(seed), []
        world.configure(QUEUES)
        for name, amounts in NODES.items():
            world.add_node(name, **amounts)

    def step(self):
        pick = self.random.choice
        pick([self._submit] * 4 + [self._control, self._upset_a_node, self._blame_a_member])()
        self.world.advance(pick([0, 0.1, 1, 3]))

    def calm(self):
        """Stop the faults and lift every hold, so that all that is left must end."""
        world = self.world
        for name, amounts in NODES.items():
            if world.node(name).presence != "present":
                world.add_node(name, **amounts)
            world.do(commands.Resume(name))
        for job in list(world.cluster.jobs.values()):
            world.do(commands.Hold(job.id, held=False))

    def _submit(self):
        pick = self.random.choice
        kind, seconds = pick(KINDS), pick([0.01, 1, 4])
        stage = {"count": pick([1, 3, 5] if "gang" in kind else [1, 6, 40]), "retries": pick([0, 2]), **kind}

        def takes(_):
            return Run(
                seconds * pick([1] * 8 + [1.3, 9]),
                exit_code=pick([0] * 15 + [1]),
                reports_every=pick([None, seconds / 2]),
                stops_in=pick([0, 2]),
            )

        stages = [{"name": "main", **stage}, {"name": "then", "after": ["main"]}][: pick([1, 2])]
        queue, owner = pick(["ml.train", "ml.tune", "bio"]), pick(["ana", "ben"])
        self.jobs.append(self.world.submit(takes, stages=stages, queue=queue, owner=owner))

    def _control(self):
        if not self.jobs:
            return
        job, action = self.random.choice(self.jobs[-6:]), self.random.choice(["cancel", "hold", "retry"])
        if action == "retry" and job.ending != "succeeded" and not job.cancelling:
            self.world.retry(job)
        elif action == "cancel" and not job.ending:
            self.world.do(commands.Cancel(job.id))
        elif not job.ending:
            self.world.do(commands.Hold(job.id, held=not job.held))

    def _upset_a_node(self):
        name = self.random.choice(list(NODES))
        node, action = self.world.node(name), self.random.choice(["lose", "restart", "drain"])
        if node.presence != "present" or action == "restart":
            self.world.add_node(name, **NODES[name])
        elif action == "lose":
            self.world.lose(name)
        else:
            self.world.do(commands.Resume(name) if node.drained else commands.Drain(name))

    def _blame_a_member(self):
        for job in self.world.cluster.jobs.values():
            stage = job.stages["main"]
            if stage.rules.kind.gang and stage.running:
                rank = self.random.choice(list(stage.running))
                return self.world.do(commands.FailGang(job.id, "main", rank, "aborted", "no"))
        return None
