"""A runner's life: wait for a turn, run it, and leave nothing behind when the agent goes."""

from __future__ import annotations

import marshal
import os
import sys

from fairgrant.agent.runner import linux, steps
from fairgrant.agent.runner.attempt import kill_descendants
from fairgrant.agent.runner.linux import signal
from fairgrant.agent.runner.rights import Rights
from fairgrant.agent.runner.turn import Turn
from fairgrant.agent.runner.wire import AgentGone, AgentLine


def main(progress_file: str) -> None:
    """Serve the agent at the other end of standard input."""
    agent = AgentLine(os.dup(0))
    os.dup2(1, 0)  # /dev/null, for tasks to inherit
    _settle_signals()
    linux.become_subreaper()
    exits = linux.child_exits()
    try:
        while True:
            while not agent.inbox:
                agent.receive()
            command = agent.inbox.pop(0)
            # Anything else was meant for a turn that has ended meanwhile.
            if command[0] == "run":
                Turn(command[1], agent, exits, progress_file).run(steps.of(command[1]))
    except AgentGone:
        pass
    finally:
        kill_descendants()


def sweep() -> None:
    """Remove the folder that standard input names, as the account that it names."""
    from fairgrant.agent.runner import outputs

    folder, ids = marshal.load(sys.stdin.buffer)
    with Rights(ids):
        outputs.discard(folder)


def _settle_signals() -> None:
    # Only the agent ends a runner: a signal to the whole service must drain it, not orphan its tasks.
    # SIGXCPU could come while it briefly has a task's limits.
    blocked = signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    # Tasks would inherit whatever nohup or a shell made the agent ignore.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
