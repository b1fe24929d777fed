"""A gang's member: reserve ports, start any tracker, arrive, and run once released."""

from __future__ import annotations

import os

from fairgrant.agent.runner import progress, wire
from fairgrant.agent.runner.attempt import kill_descendants
from fairgrant.agent.runner.refusal import Refusal, is_success
from fairgrant.agent.runner.steps.step import Step

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket

    from fairgrant.agent.runner.steps.step import Inner
    from fairgrant.api.sync import Arrival, Result
else:
    # The public module would add half to a runner's start.
    import _socket as socket

_TRACKER_CHECK_SECONDS = 0.02
_GREETING_BYTES = 100


class Member(Step):
    def open(self) -> None:
        self._sockets: list[socket.socket] = []

    def close(self) -> None:
        for held in self._sockets:
            held.close()

    def run(self, task: wire.Task, inner: Inner) -> Result:
        turn = self.turn
        assert turn.running
        try:
            turn.running["arrival"] = self._prepare(task[0])
            turn.tell()
            while turn.release is None:
                self._pause(60)
            self.launcher.variables |= turn.release
            result = inner(task)
            # Without its tracker, the others would fail as they leave XGBoost's context.
            if turn.spared and is_success(result):
                try:
                    turn.await_choice(result)
                except Refusal as refusal:
                    refusal.amend(result)
            return result
        finally:
            kill_descendants()

    def _prepare(self, rank: int) -> Arrival:
        member = self.plan["gang"]
        assert member
        arrival = member["arrival"]
        ports = arrival["ports"] = {"member": self._reserve_port()}
        if rank == 0:
            ports["torch"], ports["jax"] = self._reserve_port(), self._reserve_port()
        if member["tracker"]:
            ports["tracker"], arrival["xgboost"] = self._start_tracker(member["tracker"])
        return arrival

    def _reserve_port(self) -> int:
        """Bound and never listening: a framework can still listen there, but no other bind picks it."""
        try:
            try:
                held = socket.socket(socket.AF_INET6)
                held.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            except OSError:
                held = socket.socket(socket.AF_INET)  # a kernel without IPv6
            self._sockets.append(held)
            held.bind(("", 0))
        except OSError as error:
            message = f"cannot reserve a port: {error.strerror}; check the node's limits"
            raise Refusal("launch_error", message) from None
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return int(held.getsockname()[1])

    def _start_tracker(self, tracker: wire.TrackerPlan) -> tuple[int, str]:
        """Its port and its version. They come by a file, since wrappers such as conda hold output back."""
        from fairgrant.agent.runner.steps import interpreter

        stated = tracker["python"]
        with self.rights:
            words = [stated] if stated else interpreter.of(self.plan["command"], self.launcher.find)
        path = f"{self.turn.progress_file}.tracker"
        variables = tracker["env"] | {b"FAIRGRANT_TRACKER_FILE": os.fsencode(path)}
        if tracker["kind"] == "federated":  # the other cannot bind a port that is held
            variables[b"FAIRGRANT_TRACKER_PORT"] = b"%d" % self._reserve_port()
        python = repr(os.fsdecode(b" ".join(words)))[:300]
        remedy = "name an interpreter that has XGBoost with --tracker-python"
        try:
            pid = self.launcher.start_beside([*words, b"-c", tracker["source"]], variables)
            self.turn.spared = frozenset([pid])
            while not (greeting := self._read_greeting(path)):
                if os.waitpid(pid, os.WNOHANG)[0]:
                    self.launcher.check_started()
                    problem = f"the tracker exited as it started under {python}, and rank 0's log says why"
                    raise Refusal("tracker_error", f"{problem}; {remedy}")
                self._pause(_TRACKER_CHECK_SECONDS)
        except Refusal as refusal:
            if refusal.reason != "bad_command":
                raise
            raise Refusal("tracker_error", f"the tracker cannot run {python}; {remedy}") from None
        finally:
            progress.clear(path, self.rights)
        return greeting

    def _read_greeting(self, path: str) -> tuple[int, str] | None:
        """None until there is a whole line. The tracker is the job's program, and may write anything."""
        try:
            with self.rights:
                file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                line = os.read(file, _GREETING_BYTES).decode()
            finally:
                os.close(file)
            port, version = line.split()
            return (int(port), version) if line.endswith("\n") and 0 < int(port) < 1 << 16 else None
        except (OSError, ValueError):
            return None

    def _pause(self, seconds: float) -> None:
        try:
            self.turn.pause(seconds)
        except Refusal as refusal:
            raise Refusal(refusal.reason, "it was stopped before the gang had formed") from None
