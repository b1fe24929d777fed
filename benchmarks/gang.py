"""How soon a gang runs, how soon it ends once one member has, and how fast its members take steps."""

import os
import signal
import sys
import time

from benchmarks.support.measure import Figure, in_turns, require
from tests.harness import is_alive, wait_until

SIZE = 8
GRACE_SECONDS = 1
STEPS = """
import time
from fairgrant import gang
with gang.join() as group:
    with group.step() as step:
        step.barrier()
    started = time.perf_counter()
    for number in range(200):
        with group.step() as step:
            assert step.allreduce(number) == number * group.size
    print(200 / (time.perf_counter() - started))
"""


def launch(cluster, rounds):
    """From the submit until the last member's command reads the clock."""

    def start():
        submitted = time.time()
        job = cluster.client.submit(["date", "+%s.%N"], gang=True, count=SIZE).wait()
        require(job.state == "succeeded", "the gang to succeed")
        return 1000 * (max(float(cluster.logs(job.id, task=rank)) for rank in range(SIZE)) - submitted)

    def on_new_agents():
        for agent in cluster.agents.values():
            agent.stop()
        cluster.add_agents("a", "b", cpu=SIZE // 2)
        time.sleep(0.2)
        return start()

    cluster.start()
    cold, warm = in_turns(2 * rounds, on_new_agents, start)
    return [
        Figure("A gang of 8, submit to running", "ms", cold, at_most=500),
        Figure("  with warm runners", "ms", warm, at_most=500),
    ]


def ending(cluster, rounds):
    """Members ignore SIGTERM. The clock starts just before the server can learn of the fault."""

    def kill(starts):
        os.kill(starts[-1].pid, signal.SIGKILL)

    def lose_node(_):
        # Its next start tells the server of the loss at once, where silence would add the node timeout.
        cluster.agents["b"].restart()

    def preempt(_):
        cluster.submit(["true"], queue="urgent")

    def after(fault):
        def measure():
            gate = cluster.gate()
            job = cluster.submit(gate.command("trap '' TERM"), gang=True, count=SIZE, grace=GRACE_SECONDS)
            starts = gate.wait_for_starts(SIZE)
            began = time.perf_counter()
            fault(starts)
            wait_until(lambda: not any(is_alive(start.pid) for start in starts), "the members to end")
            elapsed = time.perf_counter() - began
            require(elapsed >= GRACE_SECONDS, "the members to be given their grace")
            gate.open()
            cluster.wait(job)
            return 1000 * (elapsed - GRACE_SECONDS)

        return measure

    cluster.start().add_agents("a", "b", cpu=SIZE // 2)
    cluster.put_queue("urgent", min={"cpu": 1}, preempt_after=0.001)
    killed, lost, preempted = in_turns(rounds, after(kill), after(lose_node), after(preempt))
    return [
        Figure("A gang ends, past grace: kill", "ms", killed, at_most=2000),
        Figure("  a node is lost", "ms", lost, at_most=2000),
        Figure("  it is preempted", "ms", preempted, at_most=2000),
    ]


def steps(cluster, rounds):
    def rate():
        job = cluster.wait(cluster.submit([sys.executable, "-c", STEPS], gang=True, count=SIZE))
        require(job["state"] == "succeeded", "every sum to be right")
        return float(cluster.logs(job["id"]))

    cluster.start().add_agents("a", "b", cpu=SIZE // 2)
    return [Figure("Steps of one allreduce among 8", "/s", in_turns(rounds, rate)[0])]
