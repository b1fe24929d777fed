"""What has changed since the last commit. The store writes these things, and nothing else.

Whatever changes a stored field calls `note`. tests/core/noted.py fails any scenario in which one does not.
"""

from dataclasses import dataclass, field

from fairgrant.core.model.state import Attempt, Copy, Grant, Job, Preemption, Request, Stage


@dataclass(slots=True)
class Changes:
    """Dicts serve as ordered sets here and throughout the core, so that every run goes the same way."""

    jobs: dict[Job, None] = field(default_factory=dict)
    stages: dict[Stage, None] = field(default_factory=dict)
    histories: dict[tuple[Stage, int], None] = field(default_factory=dict)
    requests: dict[Request, None] = field(default_factory=dict)
    grants: dict[Grant, None] = field(default_factory=dict)
    attempts: dict[Attempt, None] = field(default_factory=dict)
    copies: dict[Copy, None] = field(default_factory=dict)
    preemptions: list[Preemption] = field(default_factory=list)
    nodes: dict[str, None] = field(default_factory=dict)
    queues: dict[str, None] = field(default_factory=dict)
    # Those nodes and queues whose capacity or settings changed, for the dated record.
    resized: dict[str, None] = field(default_factory=dict)
    configured: dict[str, None] = field(default_factory=dict)
    rules: bool = False
    # Nodes that have new orders to collect.
    ordered: dict[str, None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(getattr(self, name) for name in self.__slots__)

    def note(self, thing: Job | Stage | Request | Grant | Attempt) -> None:
        """Take note of a thing that has changed, and of those whose stored form follows from it."""
        match thing:
            case Request():
                self.requests[thing] = self.stages[thing.stage] = self.jobs[thing.stage.job] = None
                if thing.copy:
                    self.copies[thing.copy] = None
            case Attempt():
                self.attempts[thing] = None
                if thing.copy:
                    self.copies[thing.copy] = None
                if thing.ended_at is not None:
                    self.note(thing.grant.stage)
            case Grant():
                self.grants[thing] = None
            case Stage():
                self.stages[thing] = self.jobs[thing.job] = None
            case Job():
                self.jobs[thing] = None

    def note_task(self, stage: Stage, task: int) -> None:
        """Its history has been made, changed or dropped."""
        self.histories[stage, task] = None
