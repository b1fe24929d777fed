"""What every step can do."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeAlias

    from fairgrant.agent.runner import wire
    from fairgrant.agent.runner.turn import Turn
    from fairgrant.api.sync import Result

    Inner: TypeAlias = Callable[[wire.Task], Result]


class Step:
    """`open` and `run` may raise Refusal."""

    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.plan = turn.plan
        self.launcher = turn.launcher
        self.rights = turn.launcher.rights

    def open(self) -> None:
        """Set up what the turn's tasks share."""

    def run(self, task: wire.Task, inner: Inner) -> Result:
        """Do this step's part around `inner`, which is the later steps and the command."""
        return inner(task)

    def close(self) -> None:
        """Undo `open`, once all processes are gone. It is called only if that succeeded."""
