"""The turn of a shipped stage: each task gets a fresh workspace, and its output goes to the server."""

from __future__ import annotations

import marshal
from time import monotonic

from fairgrant.agent.runner import outputs, wire
from fairgrant.agent.runner.attempt import NEVER, kill_descendants
from fairgrant.agent.runner.member import MemberTurn
from fairgrant.agent.runner.script import ScriptTurn
from fairgrant.agent.runner.spawn import Refusal
from fairgrant.agent.runner.turn import Turn
from fairgrant.agent.runner.workspace import Workspace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.protocol.sync import Result


class ShippedTurn(Turn):
    def _run_tasks(self) -> None:
        assert self._plan["workspace"]
        self._workspace = Workspace(self._plan["workspace"], self._spawner.rights, self._heed)
        try:
            super()._run_tasks()
        finally:
            self._workspace.close()

    def _begin(self, task: wire.Task) -> Result:
        started = monotonic()
        self._running = {"task": task[0], "started": started}
        try:
            if self._workspace.entries is None:
                self._workspace.entries = marshal.loads(self._await_transfer())
            self._workspace.make()
            return super()._begin(task)
        finally:
            if self._attempt:
                kill_descendants()
            self._workspace.clear()

    def _keep(self, output: wire.Output) -> None:
        self._send(self._workspace.pack(output["final"], output["final"]))

    def _publish(self, output: wire.Output) -> None:
        # Packed before the verdict, so that an output that cannot travel stops no rival.
        listing = self._workspace.pack(outputs.private_path(output), output["final"])
        if stopped := self._await_verdict():
            raise Refusal(stopped)
        self._send(listing)

    def _send(self, listing: bytes) -> None:
        self._tell(listing)
        self._await_transfer()

    def _await_transfer(self) -> bytes:
        while not self._transfers:
            self._heed(1)
        outcome = self._transfers.pop()
        if isinstance(outcome, tuple):
            raise Refusal(*outcome)
        return outcome

    def _heed(self, seconds: float = 0) -> None:
        """Obey the agent, and give back a backlog that a slow transfer is holding up."""
        self._handle_events(seconds)
        if self._stopped:
            raise Refusal(self._stopped)
        now = monotonic()
        if now >= self._update_at or now >= (NEVER if self._closed else self._close_at):
            self._closed = self._closed or now >= self._close_at
            self._update(now)


class _ShippedMemberTurn(ShippedTurn, MemberTurn):
    pass


class _ShippedScriptTurn(ShippedTurn, ScriptTurn):
    pass


def kind_of_turn(plan: wire.Plan) -> type[Turn]:
    return _ShippedScriptTurn if plan["script"] else _ShippedMemberTurn if plan["member"] else ShippedTurn
