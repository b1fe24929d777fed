"""Where features take part in the server's work. Those that follow each batch are on `Loop`."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from starlette.types import Scope

from fairgrant.api.jobs import JobSpec
from fairgrant.api.sync import SyncRequest
from fairgrant.core.model import Cluster, Grant, Job
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.loop import Batch
from fairgrant.store.rows import Submission
from fairgrant.translate import Definition

# A stage, or None for the whole job, with a code and a message.
Worded = tuple[str | None, tuple[str, str]]
Span = tuple[float, float] | None
Around = AbstractAsyncContextManager[None]


class Hooks:
    """Each list is called in order. To refuse, a hook raises a Problem."""

    def __init__(self) -> None:
        # Around a whole submit. It may complete the spec, and add to what each stage's definition holds.
        self.around_spec: list[Callable[[Caller, JobSpec, Definition], Around]] = []
        # Around the commit of a new job or driver, which a repeated request never reaches.
        self.around_new_job: list[Callable[[Caller, Submission], Around]] = []
        # In the batch: before the core has the job, when it may still be refused, and after.
        self.admit_job: list[Callable[[Batch, str, int], None]] = []  # its owner, and its size in bytes
        self.on_new_job: list[Callable[[Batch, Job], None]] = []
        # Before an owner's job is released or retried, or their driver runs a command.
        self.admit_work: list[Callable[[str], None]] = []
        # Before a push is stored: the grant, the task, the stream, and the size that the log will have.
        self.admit_log: list[Callable[[Grant, int, str, int], None]] = []
        # After a node's sync, and each time that its held poll wakes. Any field for the reply ends the hold.
        self.on_sync: list[Callable[[str, SyncRequest], Awaitable[dict[str, Any]]]] = []
        # For `why`: rewording a job's reasons, and its estimated start and end.
        self.explain: list[Callable[[Cluster, Job, list[Worded]], list[Worded]]] = []
        self.estimate: Callable[[int], Awaitable[tuple[Span, Span]]] | None = None
        # As each reply begins, with its status.
        self.on_reply: list[Callable[[Scope, int], None]] = []
        # Tasks that run while the server does, and what is awaited before they are cancelled.
        self.background: list[Callable[[], Awaitable[None]]] = []
        self.on_stop: list[Callable[[], Awaitable[None]]] = []

    def check_work(self, owner: str) -> None:
        for admit in self.admit_work:
            admit(owner)
