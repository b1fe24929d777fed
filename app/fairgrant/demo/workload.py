"""The nodes and the workload of `fairgrant up --demo`. The workload is an ordinary client of the server."""

import os
import random
import signal
import sys
import time
from contextlib import suppress
from typing import Any

from fairgrant.client.client import Client
from fairgrant.client.errors import FairgrantError
from fairgrant.client.job import Job
from fairgrant.demo import task as demo_task

NODES = {
    "cpu-1": ["--cpu=6", "--memory=24G", "--gpu=0", "--label=disk=ssd"],
    "cpu-2": ["--cpu=6", "--memory=24G", "--gpu=0", "--label=disk=ssd"],
    "gpu-1": ["--cpu=5", "--memory=32G", "--gpu=4", "--label=disk=ssd"],
    demo_task.SLOW_NODE: ["--cpu=3", "--memory=12G", "--gpu=0", "--label=disk=hdd"],
}
_QUEUES: dict[str, dict[str, Any]] = {
    "bio": {"weight": 2, "min": {"cpu": 4}},
    "bio.align": {"weight": 3, "preempt_after": "6s"},
    "bio.qc": {"policy": "fifo"},
    "ml": {"min": {"gpu": 2}, "max": {"cpu": "50%"}},
    "physics": {},
    "render": {"max": {"cpu": 18}},
}
_USERS = {"sequencer": "bio", "curator": "bio", "trainer": "ml", "simulator": "physics", "renderer": "render"}
_SSD = {"disk": "ssd"}


class _Workload:
    def __init__(self, admin: Client) -> None:
        self._parent = os.getppid()
        self._admin = admin
        admin.apply_configuration({"queues": _QUEUES})
        self._users = {
            name: Client(admin.url, admin.add_user(name, groups=[group])["token"])
            for name, group in _USERS.items()
        }

    def run(self) -> None:
        while len(self._admin.nodes()) < len(NODES):
            self._pause(0.2)
        self._submit("trainer", "ml", "large-model", **_stage(20, "model", 1, gpu=8))
        while True:
            # Whoever is trying the dashboard may have removed a queue or a user.
            with suppress(FairgrantError):
                self._round()
            self._pause(1)

    def _round(self) -> None:
        """Stragglers on a quiet cluster. Then one team takes it over, and others claim their shares."""
        frames = _stage(2.5, "frame-{index}", random.randint(28, 33))
        self._await(self._submit("renderer", "render", "frames", speculate=True, **frames), 20)
        lattice = _stage(20, "cell-{index}", random.randint(30, 36), memory="2G")
        flood = self._submit("simulator", "physics", "lattice", speculate=True, **lattice)
        self._pause(4)
        samples = [f"sample-{number:02}.fq" for number in random.sample(range(100), 44)]
        stages = [
            {"name": "align", "speculate": True, **_stage(4, "{item}", samples, memory="3G")},
            {"name": "index", "require": _SSD, **_stage(3, "reference", 2)},
            {"name": "call", "after": ["align", "index"], "speculate": True, **_stage(2, "part-{index}", 16)},
            {"name": "report", "after": ["call"], "require": _SSD, **_stage(2, "report", 1)},
        ]
        pipeline = self._submit("sequencer", "bio.align", "variants", stages=stages)
        self._pause(3)
        checks = [*samples[:2], "corrupt-1.fq", *samples[2:4], "corrupt-2.fq"]
        self._submit("curator", "bio.qc", "read-checks", time_limit="30s", **_stage(1.2, "{item}", checks))
        self._pause(3)
        folds = _stage(9, "fold-{index}", random.randint(6, 9), gpu=1, memory="4G")
        self._submit("trainer", "ml", "fine-tune", **folds)
        self._await(pipeline, 90)
        self._await(flood, 30)

    def _submit(self, user: str, queue: str, name: str, **fields: Any) -> Job:
        return self._users[user].submit(name=name, queue=queue, cwd=None, **fields)

    def _await(self, job: Job, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not job.refresh().ended:
            self._pause(0.5)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if os.getppid() != self._parent:
            sys.exit()


def _stage(seconds: float, item: str, tasks: int | list[str], **resources: object) -> dict[str, Any]:
    folder, program = os.path.split(sys.executable)
    return {
        "command": [program, "-Pm", demo_task.__name__, str(seconds), item],
        "env": {"PATH": folder},
        "count" if isinstance(tasks, int) else "items": tasks,
        "resources": {"memory": "1G", **resources},
    }


def main(url: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Client(url) as admin:
        try:
            _Workload(admin).run()
        finally:
            # Agents wait for their tasks before they leave.
            with suppress(FairgrantError):
                for job in admin.jobs(state=["waiting", "running"]):
                    job.cancel()


if __name__ == "__main__":
    main(sys.argv[1])
