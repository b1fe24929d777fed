"""Runners that do as agent/runner/turn.py does, with tasks that only take time."""

import math
from pathlib import Path

from fairgrant.agent.runner import wire

LONG_LOG = b"a line of a log that is pushed\n" * 3
_UPDATE_SECONDS = 0.1


class Runners:
    def __init__(self, selector, _progress_folder, on_update, _on_failure):
        self._life, self._on_update = selector.life, on_update
        self._runners = self._life.runners

    @property
    def busy(self):
        return bool(self._runners)

    def prestart(self):
        pass

    def run_due(self, now):
        return math.inf

    def start(self, turn, plan):
        self._runners[turn] = Runner(self._life, turn, plan, self._on_update)
        self._life.run.promises.turn_began(self._runners[turn])
        if len(plan["tasks"]) > 1:
            self._life.run.tempt(self._life.machine)

    def tell(self, turn, command):
        if runner := self._runners.get(turn):
            runner.tell(*command)

    def close(self):
        for runner in list(self._runners.values()):
            runner.vanish()


class Runner:
    def __init__(self, life, turn, plan, on_update):
        self.life, self.turn, self.run = life, turn, life.run
        env = plan["environment"]["variables"]
        self.job, self.stage = env[b"NAME"].decode(), env[b"FAIRGRANT_STAGE"].decode()
        self.work = self.run.jobs[self.job]
        self.task = self.number = self.stopped = None
        self._plan, self._on_update = plan, on_update
        self._tasks = list(plan["tasks"])
        self._running = self._alarm = self._awaited = None
        self._results, self._logs = [], []
        self._closed = False
        self._close_at = self._now() + plan["backlog_seconds"]
        self._later(0.001, self._begin)
        self._later(_UPDATE_SECONDS, self._tick)

    @property
    def key(self):
        return self.job, self.stage, self.task

    def tell(self, kind, detail):
        if kind == "stop" and not self.stopped:
            self.run.promises.told_to_stop(self)
            self.stopped = detail
        self._later(0.001, self._obey, kind, detail)

    def vanish(self):
        self.run.outputs.discard(self)
        del self.life.runners[self.turn]

    def _now(self):
        return self.run.agents_time()

    def _later(self, seconds, action, *arguments):
        def act():
            if self.life.runners.get(self.turn) is self:
                action(*arguments)

        return self.run.clock.call_later(seconds, act)

    def _obey(self, kind, detail):
        was_closed, self._closed = self._closed, True
        if kind == "stop" and self._running:
            if self._alarm:
                self._alarm.cancel()
            grace = 0 if self._awaited else self.run.random.choice([0.001, 0.001, 1.5])
            self._awaited, self._alarm = None, self._later(grace, self._end, {"signal": 15})
        elif kind == self._awaited == "release":
            self._awaited = None
            self._execute()
        elif kind == self._awaited == "publish":
            self.run.tempt(self.life.machine)
            self._awaited = None
            self._alarm = self._later(
                9 if self.run.mishap(slow_publisher=0.03) else 0.002, self._publish, detail
            )
        elif self._running and not was_closed:
            self._tell()

    def _begin(self):
        if self.stopped:
            return self._finish()
        self.task, self.number, *_ = self._tasks.pop(0)
        self._closed |= not self._tasks
        self._running = {"task": self.task, "started": self._now()}
        if not (member := self._plan["gang"]):
            return self._execute()
        self._awaited = "release"
        self._running["arrival"] = member["arrival"] | {"ports": {"member": 1, "torch": 2, "jax": 3}}
        return self._tell()

    def _execute(self):
        self._running = {"task": self.task, "started": self._now()}
        for earlier in self._plan["output"]["earlier"] if self._plan["output"] else ():
            if earlier["recover"] and self.run.outputs.publish(self, earlier["attempt"]):
                self.run.count("output_recovered")
                return self._end({"exit_code": 0, "reason": "output_recovered"}, late=True)
            if earlier["recover"] and self._plan["gang"]:
                return self._end({"reason": "stopped"})
        self.run.promises.executed(self)
        if self._plan["output"]:
            self.run.outputs.prepare(self)
        self._seconds, exit_code = self.work.behave(self.run.random)
        self._alarm = self._later(self._seconds, self._exit, exit_code)
        return None

    def _exit(self, exit_code):
        result = {"exit_code": exit_code}
        if self.work.has_long_logs:
            Path(wire.log_path(self._plan["spool"], self.task, "stdout")).write_bytes(LONG_LOG)
            self._logs.append((self.task, "stdout", len(LONG_LOG), b""))
        if exit_code or not self._plan["output"] or self.stopped:
            self._end(result)
        elif not self.run.outputs.has(self):
            self._end(result | {"reason": "missing_output"})
        else:
            self._awaited, self._alarm, self._running["ready"] = "publish", None, True
            result |= {"task": self.task, "started": self._running["started"], "seconds": self._seconds}
            if self.work.has_long_logs:
                result["stdout"] = len(LONG_LOG)
            self._running |= {"receipt": str(self.turn), "result": result}
            self.run.promises.exited_well(self, reported=False)
            self._tell()

    def _publish(self, attempts):
        if is_whole := self.run.outputs.publish(self, self.number):
            self.run.outputs.fence(self, attempts)
        self._end({"exit_code": 0} if is_whole else {"exit_code": 0, "reason": "output_error"}, late=True)

    def _end(self, result, late=False):
        started = self._running["started"]
        result |= {"task": self.task, "started": started, "seconds": self._now() - started}
        if self.stopped and not late:
            result["reason"] = self.stopped
        succeeded = result.get("exit_code") == 0 and "reason" not in result
        if succeeded:
            self.run.promises.exited_well(self)
        if self.work.has_long_logs and "exit_code" in result and result.get("reason") != "output_recovered":
            result["stdout"] = len(LONG_LOG)
        self.run.outputs.discard(self)
        self._results.append(result)
        if succeeded and not self._closed and self._now() < self._close_at:
            self._begin()
        else:
            self._finish()

    def _tick(self):
        self._closed |= self._now() >= self._close_at
        if self.work.reports_progress and "arrival" not in self._running:
            progress = (self._now() - self._running["started"]) / self._seconds
            self._running |= {"progress": min(progress, 1), "progressed": self._now()}
        self._tell()
        if not self._closed or self.work.reports_progress:
            self._later(1.5 if self._closed else _UPDATE_SECONDS, self._tick)

    def _finish(self):
        self._closed, self._running = True, None
        self.vanish()
        self._tell()

    def _tell(self):
        update = {"results": self._results, "logs": self._logs, "closed": self._closed, "disk_error": None}
        self._results, self._logs = [], []
        self.life.act(self._on_update, self.turn, update | {"running": self._running and dict(self._running)})


class Outputs:
    """The private folders of attempts, on a file system that all the machines share."""

    def __init__(self):
        self._private, self._published = {}, set()

    def prepare(self, runner):
        self._private[runner.key, runner.number] = runner

    def has(self, runner):
        return self._private.get((runner.key, runner.number)) is runner

    def discard(self, runner):
        self._private.pop((runner.key, runner.number), None)

    def publish(self, runner, number):
        """Put that attempt's output in place, and say whether it is there."""
        if maker := self._private.pop((runner.key, number), None):
            runner.run.promises.published(maker)
            self._published.add((runner.key, number))
        return (runner.key, number) in self._published

    def fence(self, runner, attempts):
        for number in set(range(1, attempts + 1)) - {runner.number}:
            self._private.pop((runner.key, number), None)
