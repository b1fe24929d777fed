"""A runner's life: wait for a turn, run it, and leave nothing behind when the agent goes."""

from __future__ import annotations

import marshal
import os
import sys

from fairgrant.agent.runner import linux, wire
from fairgrant.agent.runner.attempt import kill_descendants
from fairgrant.agent.runner.linux import signal
from fairgrant.agent.runner.rights import Rights
from fairgrant.agent.runner.turn import Turn


class AgentGone(Exception):
    """The agent has died, or has no more use for this runner."""


class AgentLine:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.inbox: list[wire.Command] = []
        self._buffer = bytearray()

    def receive(self) -> None:
        try:
            data = os.read(self.descriptor, wire.READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            raise AgentGone
        self._buffer += data
        self.inbox += wire.decode(self._buffer)

    def send(self, update: wire.Update) -> None:
        data = memoryview(wire.encode(update))
        try:
            while data:
                data = data[os.write(self.descriptor, data) :]
        except ConnectionError:
            raise AgentGone from None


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
                _kind_of_turn(command[1])(command[1], agent, exits, progress_file).run()
                os.chdir("/")  # so as not to keep a mount busy
    except AgentGone:
        pass
    finally:
        kill_descendants()


def sweep() -> None:
    """Remove the folder that standard input names, as the account that it names."""
    from fairgrant.agent.runner import outputs

    folder, ids = marshal.load(sys.stdin.buffer)
    with Rights(ids):
        outputs.remove(folder)


def _kind_of_turn(plan: wire.Plan) -> type[Turn]:
    if plan["workspace"]:
        from fairgrant.agent.runner.shipped import kind_of_turn

        return kind_of_turn(plan)
    if plan["script"]:
        from fairgrant.agent.runner.script import ScriptTurn

        return ScriptTurn
    if not plan["member"]:
        return Turn
    from fairgrant.agent.runner.member import MemberTurn

    return MemberTurn


def _settle_signals() -> None:
    # Only the agent ends a runner: a signal to the whole service must drain it, not orphan its tasks.
    signal.pthread_sigmask(signal.SIG_SETMASK, (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP))
    # Tasks would inherit whatever nohup or a shell made the agent ignore.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
