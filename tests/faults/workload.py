"""Tasks that leave their own evidence, and the verdict that is drawn from it."""

import contextlib
import ctypes
import os
import struct
from collections import Counter, defaultdict
from datetime import datetime

import psutil

_WHO = "$FAIRGRANT_JOB $FAIRGRANT_TASK $FAIRGRANT_ATTEMPT"
_LOG_LINES = 5000
# The part of all tasks, the script, and the job's fields.
KINDS = {
    "short": (0.75, "echo $FAIRGRANT_TASK", {}),
    "once": (0.1, "sleep 0.03", {"rerun": False}),
    "publishing": (0.1, f'echo {_WHO} > "$0"', {"output": True}),
    "speculative": (
        0.025,
        f'sleep 0.1; [ $FAIRGRANT_TASK$FAIRGRANT_ATTEMPT != 01 ] || sleep 10; echo {_WHO} > "$0"',
        {"output": True, "speculate": True},
    ),
    "gang": (0.01, "sleep 0.5", {"gang": True}),
    "long": (0.015, f"trap '' TERM; setsid sleep 3600 & seq {_LOG_LINES}; sleep 1.5", {"grace": "1s"}),
}
_MOVED_TO = 0x80


class Workload:
    def __init__(self, rig):
        self._rig, self._work = rig, rig.cluster.work
        self._outputs = self._work / "outputs"
        self._outputs.mkdir()
        self.jobs = {}  # each acknowledged job's kind and size
        self.counts, self.broken = Counter(), []
        libc = ctypes.CDLL(None, use_errno=True)
        self._renames = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        assert libc.inotify_add_watch(self._renames, bytes(self._outputs), _MOVED_TO) > 0
        self._publications = Counter()

    def submit(self, tasks):
        sizes = {kind: max(round(part * tasks), 2) for kind, (part, _, _) in KINDS.items()}
        sizes["gang"] = min(sizes["gang"], 4)
        sizes["short"] += tasks - sum(sizes.values())
        for kind, (_, script, fields) in KINDS.items():
            name = f"{kind}-{len(self.jobs)}"
            command = ["sh", "-c", f"echo {_WHO} >> started; {script}; echo {_WHO} >> finished"]
            if "output" in fields:
                command, fields = [*command, "{output}"], {**fields, "output": f"outputs/{name}-{{index}}"}
            job = self._rig.client.submit(command, name=name, count=sizes[kind], cwd=self._work, **fields)
            self.jobs[job.id] = kind, sizes[kind], name
        self._count_publications()

    def _count_publications(self):
        with contextlib.suppress(BlockingIOError):
            while events := os.read(self._renames, 1 << 16):
                while events:
                    end = 16 + struct.unpack_from("iIII", events)[3]
                    self._publications[events[16:end].rstrip(b"\0").decode()] += 1
                    events = events[end:]

    def is_done(self):
        """A task fails after three losses, and says so. Its owner would then retry the job."""
        jobs = [job for job in self._rig.cluster.items("/jobs") if job["state"] != "succeeded"]
        left = [job for job in jobs if job["state"] != "failed" or not job["name"].startswith("once")]
        for job in left:
            if job["state"] == "failed":
                self.counts["jobs retried after three losses"] += 1
                self._rig.cluster.act(job["id"], "retry")
        return not left

    def _require(self, holds, what):
        if not holds:
            self.broken.append(what)

    def _evidence(self, name):
        found = defaultdict(list)
        for line in (self._work / name).read_text().splitlines():
            job, task, attempt = map(int, line.split())
            found[job, task].append(attempt)
        return found

    def judge(self):
        cluster = self._rig.cluster
        self._count_publications()
        os.close(self._renames)
        started, finished = self._evidence("started"), self._evidence("finished")
        stored = {job["id"]: job["name"] for job in cluster.items("/jobs")}
        acknowledged = {job: name for job, (_, _, name) in self.jobs.items()}
        self._require(
            stored == acknowledged, f"jobs are lost or doubled: {stored.items() ^ acknowledged.items()}"
        )
        for job, (kind, size, name) in self.jobs.items():
            attempts = defaultdict(list)
            for attempt in cluster.attempts(job):
                attempts[attempt["task"]].append(attempt)
                self.counts[f"attempts {attempt['state']}"] += 1
            for task in range(size):
                self.counts["tasks"] += 1
                self.counts["executions"] += len(started[job, task])
                winner = self._judge_task(
                    f"{name}-{task}", attempts[task], started[job, task], finished[job, task]
                )
                if winner and "output" in KINDS[kind][2]:
                    self._judge_output(f"{name}-{task}", f"{job} {task} {winner['number']}\n")
                if winner and kind == "long":
                    self._judge_log(job, winner)
        left = [path.name for path in self._outputs.glob(".*")]
        self._require(not left, f"private outputs are left: {left}")

    def _judge_task(self, name, attempts, started, finished):
        winners = [each for each in attempts if each["state"] == "succeeded"]
        failures = [(each["reason"], each["message"]) for each in attempts if each["state"] == "failed"]
        self._require(not failures, f"{name} failed: {failures}")
        if name.startswith("once"):
            self._require(len(started) <= 1, f"{name} ran {len(started)} times")
            if not winners and [each["state"] for each in attempts] == ["lost"]:
                self.counts["rerun: false tasks that failed as lost"] += 1
                return None
        if winners and winners[0]["reason"] == "output_recovered":
            self.counts["outputs published for a lost attempt"] += 1
            winners[0]["number"] = int(winners[0]["message"].split()[1])
        is_done = len(winners) == 1 and winners[0]["number"] in finished
        self._require(is_done, f"{name} has {len(winners)} winners, and attempts {finished} finished")
        return winners[0] if is_done else None

    def _judge_output(self, name, expected):
        path, times = self._outputs / name, self._publications[name]
        self.counts["outputs"] += 1
        self._require(path.exists() and path.read_text() == expected, f"{name} is not the winner's output")
        self._require(times == 1, f"{name} was published {times} times")

    def _judge_log(self, job, winner):
        whole = b"".join(b"%d\n" % line for line in range(1, _LOG_LINES + 1))
        if self._rig.cluster.logs(job, task=winner["task"]) != whole:
            start, end = (
                datetime.fromisoformat(winner[key]).timestamp() for key in ("started_at", "ended_at")
            )
            had_no_room = any(a - 1 < end and start < b + 1 for a, b in self._rig.agents_disk_was_full)
            self.counts["logs cut by an agent's full disk"] += 1
            self._require(had_no_room, f"the log of task {winner['task']} of job {job} is not whole")

    def processes(self, *, only_tasks):
        found = []
        for process in psutil.process_iter(["environ", "cmdline"]):
            environ = process.info["environ"] or {}
            if self._rig.mark.items() <= environ.items() and ("FAIRGRANT_JOB" in environ or not only_tasks):
                found.append((process.pid, process.info["cmdline"]))
        return found
