"""The six promises, judged by what SQL holds and what the machines do, and never by the core's own books."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.simulation.machines import CPU
from tests.simulation.runners import LONG_LOG
from tests.simulation.servers import NODE_TIMEOUT

CAPPED_QUEUE, CAP = "root.capped", 3

_GRANTS = (
    "SELECT turn, node, stop, name FROM grants JOIN jobs ON jobs.id = job_id WHERE grants.ended_at IS NULL"
)
_ATTEMPTS = (
    "SELECT attempts.id, jobs.name, stages.name, task, turn, number, attempts.state, speculative, "
    "stdout_bytes FROM attempts JOIN stages ON stages.id = stage_id JOIN jobs ON jobs.id = attempts.job_id"
)
_STAGES = (
    "SELECT jobs.name, stages.name, position, size, succeeded, failed, cancelled "
    "FROM stages JOIN jobs ON jobs.id = job_id"
)


class Attempt(NamedTuple):
    id: int
    job: str
    stage: str
    task: int
    turn: int
    number: int
    state: str
    speculative: bool
    stdout_bytes: int | None

    @property
    def key(self):
        return self.job, self.stage, self.task


class Promises:
    def __init__(self, run):
        self._run, self._sql = run, run.disk.sql
        self._nodes, self._heard = {}, {}
        self._epoch, self._loaded_at = 0, 0.0
        self._live = {}  # each turn's node
        self._doomed_at = {}  # when a turn was ended or told to stop
        self._lost, self._begun = set(), set()
        self._executions = defaultdict(list)  # the tasks of each turn
        self._starts = Counter()
        self._exited_well, self._ready = set(), set()
        self._ended = {}
        self._winners, self._publishers = {}, {}
        self._acknowledged = {}

    def _require(self, holds, promise, what, *details):
        if not holds:
            self._run.fail(f"promise {promise}: {what % details}")

    # What the server does

    def heard(self, node, arrived_at):
        self._heard[node] = max(arrived_at, self._heard.get(node, 0))

    def acknowledged(self, name, job_id):
        self._acknowledged[name] = job_id
        self._check_jobs()

    def committed(self):
        sql, now = self._sql, self._run.clock.now
        (epoch,) = sql.execute("SELECT epoch FROM leader").fetchone()
        if epoch != self._epoch:
            self._epoch, self._loaded_at = epoch, now
            self._check_jobs()
        lost = self._lost_nodes(now)
        grants = sql.execute(_GRANTS).fetchall()
        live = {turn: node for turn, node, _, _ in grants}
        self._run.note("committed %s", grants)
        self._check_room(grants)
        recorded = self._check_attempts()
        for turn, _, stop, job in grants:
            if stop:
                self._doomed_at.setdefault(turn, now)
                self._run.count(stop)
                self._require(self._run.jobs[job].rerun or stop == "cancelled", 3, "%s was %s", job, stop)
        for turn, node in self._live.items():
            if turn not in live:
                self._doomed_at.setdefault(turn, now)
                if node in lost:
                    self._lost.add(turn)
                else:
                    self._check_end(turn, node, recorded)
        self._live = live

    def _check_jobs(self):
        stored = self._sql.execute("SELECT name, id FROM jobs").fetchall()
        self._require(
            self._acknowledged.items() <= set(stored), 1, "an acknowledged job is not in %s", stored
        )
        self._require(len(dict(stored)) == len(stored), 1, "a repeated submit made two jobs: %s", stored)

    def _lost_nodes(self, now):
        rows = self._sql.execute("SELECT name, run, fence, presence FROM nodes")
        before, self._nodes, lost = self._nodes, {row[0]: row[1:] for row in rows}, set()
        for name, (old_run, old_fence, old_presence) in before.items():
            run, fence, presence = self._nodes.get(name, (old_run, old_fence, "lost"))
            if run != old_run or presence == "offline":
                lost.add(name)
            elif old_presence == "present" and (presence == "lost" or fence != old_fence):
                lost.add(name)
                self._run.count("node_lost")
                silence = now - max(self._heard.get(name, 0), self._loaded_at)
                self._require(silence > 0.8 * NODE_TIMEOUT, 2, "%s was lost after %.1f s", name, silence)
        return lost

    def _check_room(self, grants):
        used = Counter()
        for turn, node, _, job in grants:
            work = self._run.jobs[job]
            used[node] += work.cpu
            used[work.queue] += work.cpu
            self._require(used[node] <= CPU, 4, "turn %d takes %s past its capacity", turn, node)
        self._require(used[CAPPED_QUEUE] <= CAP, 4, "%s is past its maximum", CAPPED_QUEUE)

    def _check_attempts(self):
        rows = self._sql.execute(_ATTEMPTS).fetchall()
        ended = {row[0]: row for row in rows if row[6] != "running"}
        self._require(self._ended.items() <= ended.items(), 1, "an attempt changed after its end")
        for attempt in (Attempt(*row) for key, row in ended.items() if key not in self._ended):
            if attempt.state == "succeeded":
                self._check_winner(attempt)
        self._ended = ended
        return {(row[4], row[3]): row[6] for row in rows}

    def _check_winner(self, attempt):
        run, work = self._run, self._run.jobs[attempt.job]
        run.count("copy_won" if attempt.speculative else f"{work.kind}_succeeded")
        self._require(attempt.key not in self._winners, 3, "%s succeeded twice", attempt.key)
        self._winners[attempt.key] = attempt
        did = (attempt.turn, attempt.task) in self._exited_well | self._ready
        self._require(did, 3, "%s succeeded, though its process did not", attempt)
        if work.publishes and attempt.stage == "main":
            publisher = self._publishers.get(attempt.key)
            self._require(publisher == attempt.turn, 3, "%s won, but turn %s published", attempt, publisher)
        if work.has_long_logs:
            log = run.host.server.log_files.read(attempt.turn, attempt.task, "stdout", 0, 1 << 20)
            is_whole = (log, attempt.stdout_bytes) == (LONG_LOG, len(LONG_LOG))
            self._require(is_whole, 1, "the log of %s is not whole", attempt)

    def _check_end(self, turn, node, recorded):
        life = self._run.machines[node].life
        self._require(not (life and turn in life.runners), 6, "turn %d was freed while it runs", turn)
        for task in self._executions[turn]:
            self._require(
                (turn, task) in recorded, 1, "task %d ran in turn %d, and left no record", task, turn
            )
            if (turn, task) in self._exited_well:
                self._require(recorded.get((turn, task)) != "lost", 1, "the result of turn %d is lost", turn)
        if len(self._executions[turn]) > 1:
            self._run.count("backlog")

    # What the machines do

    def turn_began(self, runner):
        turn, name = runner.turn, runner.life.machine.name
        self._require(turn not in self._begun, 3, "turn %d began twice", turn)
        self._begun.add(turn)
        is_ordered = self._live.get(turn) == name or turn in self._lost
        self._require(is_ordered, 1, "%s began turn %d, which SQL does not give it", name, turn)
        used = sum(each.work.cpu for each in runner.life.runners.values())
        self._require(used <= CPU, 4, "turns %s take %s past its capacity", list(runner.life.runners), name)

    def executed(self, runner):
        self._executions[runner.turn].append(runner.task)
        self._starts[runner.key] += 1
        self._require(runner.work.rerun or self._starts[runner.key] == 1, 3, "%s ran twice", runner.key)
        is_wanted = runner.key not in self._winners or runner.turn in self._doomed_at
        self._require(is_wanted, 3, "%s runs again after its success", runner.key)

    def exited_well(self, runner, reported=True):
        (self._exited_well if reported else self._ready).add((runner.turn, runner.task))

    def published(self, runner):
        self._require(runner.key not in self._winners, 3, "the output of %s was replaced", runner.key)
        earlier = self._publishers.get(runner.key)
        # A gang runs again if one member's output is gone, and all its outputs must be of one incarnation.
        may = earlier is None or runner.work.is_gang
        self._require(may, 3, "%s was published by turns %s and %d", runner.key, earlier, runner.turn)
        self._publishers[runner.key] = runner.turn

    def told_to_stop(self, runner):
        has_cause = runner.turn in self._doomed_at or runner.life.was_interrupted
        self._require(has_cause, 2, "turn %d was stopped, though SQL has it running", runner.turn)
        if runner.turn in self._lost:
            self._run.count("stale_turn")

    def reached(self, runners, sent_at):
        """A request that named these has been answered."""
        for runner in runners:
            is_due = self._doomed_at.get(runner.turn, sent_at) < sent_at
            self._require(runner.stopped or not is_due, 6, "turn %d outlives its attempt", runner.turn)

    # What users see

    def explained(self, name, reasons):
        self._run.count("explained")
        self._require(reasons, 5, "%s waits, and does not say why", name)

    def is_at_rest(self):
        is_running = any(machine.life and machine.life.runners for machine in self._run.machines.values())
        return (
            not is_running and not self._sql.execute("SELECT 1 FROM jobs WHERE ended_at IS NULL").fetchone()
        )

    def check_the_end(self):
        self._check_jobs()
        self._require(not self._live, 6, "turns %s outlive their jobs", self._live)
        attempts = [Attempt(*row) for row in self._ended.values()]
        for job, stage, position, size, succeeded, failed, cancelled in self._sql.execute(_STAGES).fetchall():
            work, place = self._run.jobs[job], (job, stage)
            winners = [each for key, each in self._winners.items() if key[:2] == place]
            is_counted = succeeded == len(winners) and succeeded + failed + cancelled == size
            self._require(is_counted, 1, "the tasks of %s do not add up", place)
            self._require(not cancelled or position or work.is_cancelled, 5, "%s was given up", place)
            short = {
                each.task for each in attempts if each.key[:2] == place and each.state in ("failed", "lost")
            }
            if work.is_gang and not position:
                is_whole = len(winners) in (0, size) and len({each.number for each in winners}) <= 1
                self._require(is_whole, 3, "the gang %s succeeded in part", place)
                short = range(size) if short else ()
            self._require(failed <= len(short), 5, "tasks of %s failed for no reason", place)
