"""A submitted job."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self, cast

import httpx

from fairgrant.api import limits
from fairgrant.client.errors import Refused
from fairgrant.client.transport import PREFIX, WAITING_PATIENCE_SECONDS, Transport

if TYPE_CHECKING:
    from fairgrant.api import views
    from fairgrant.api.features import operations
    from fairgrant.api.shipping.shipments import OutputInfo

_RESUME_SECONDS = 0.2


class Job:
    """A handle on a job. `info`, `state` and `tasks` are as of the last reply; `refresh` asks again."""

    def __init__(self, transport: Transport, info: views.JobInfo) -> None:
        self.info = info
        self._transport = transport
        self._path = f"/jobs/{info['id']}"

    def __repr__(self) -> str:
        return f"<Job {self.id} {self.info['name']!r} {self.state}>"

    def __index__(self) -> int:
        return self.id

    @property
    def id(self) -> int:
        """The number that commands take."""
        return self.info["id"]

    @property
    def state(self) -> views.JobState:
        """`waiting`, `running`, `succeeded`, `failed` or `cancelled`."""
        return self.info["state"]

    @property
    def tasks(self) -> views.TaskCounts:
        """How many are in each state."""
        return self.info["tasks"]

    @property
    def ended(self) -> bool:
        """Whether it has succeeded, failed or been cancelled."""
        return self.state not in ("waiting", "running")

    def refresh(self) -> Self:
        """Ask the server again."""
        self.info = self._transport.get(self._path)
        return self

    def wait(self, timeout: float | None = None) -> Self:
        """Return once the job has ended, in whatever state. Raises TimeoutError after `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            left = max(deadline - time.monotonic(), 0)
            query = {"wait": round(min(left, limits.WAIT_SECONDS), 3)}
            patience = max(min(left, WAITING_PATIENCE_SECONDS), self._transport.patience)
            self.info = self._transport.call("GET", self._path, query=query, patience=patience)
            if self.ended:
                return self
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {self.id} is still {self.state} after {timeout:g} s")

    def cancel(self) -> Self:
        """Ask for the job to stop. It ends once its processes are gone."""
        return self._act("cancel")

    def hold(self) -> Self:
        """Start no more of its tasks. Running ones go on."""
        return self._act("hold")

    def release(self) -> Self:
        """Lift a hold."""
        return self._act("release")

    def retry(self) -> Self:
        """Reopen the job for its unsuccessful tasks."""
        self.info = self._transport.call_once("POST", f"{self._path}/retry")
        return self

    def remove(self) -> None:
        """Remove the ended job, with its logs and any shipped outputs. Reports keep its usage."""
        self._transport.call_once("DELETE", self._path, slow=True)

    def webhooks(self) -> list[operations.DeliveryInfo]:
        """What became of its webhook, for each time that it has ended."""
        return self._transport.items(f"{self._path}/webhooks")

    def _act(self, action: str) -> Self:
        self.info = self._transport.call("POST", f"{self._path}/{action}")
        return self

    def spec(self) -> dict[str, Any]:
        """The job as submitted, ready for `Client.submit(**spec)`."""
        return cast("dict[str, Any]", self._transport.get(f"{self._path}/spec"))

    def why(self) -> views.Why:
        """Why it waits, and when it should start and end."""
        return cast("views.Why", self._transport.get(f"{self._path}/why"))

    def attempts(
        self,
        *,
        stage: str | None = None,
        task: int | None = None,
        state: views.AttemptState | None = None,
        node: str | None = None,
        limit: int | None = None,
    ) -> list[views.AttemptInfo]:
        """Oldest first."""
        path = f"{self._path}/attempts"
        return self._transport.items(path, limit, stage=stage, task=task, state=state, node=node)

    def failures(self) -> list[views.FailureGroup]:
        """Unsuccessful tasks grouped by cause, largest group first."""
        return self._transport.items(f"{self._path}/failures")

    def outputs(self, *, stage: str | None = None, task: int | None = None) -> list[OutputInfo]:
        """What the tasks of a shipped job have sent back so far."""
        self._check_outputs(stage)
        found = self._transport.items(f"{self._path}/outputs", stage=stage, task=task)
        places = {each["name"]: place for place, each in enumerate(_in_order(self.info["stages"]))}
        return sorted(found, key=lambda output: (places[output["stage"]], output["task"]))

    def _check_outputs(self, stage: str | None) -> None:
        """An empty list would hide a slip."""
        stages = {each["name"]: each for each in self.info["stages"]}
        # A driver's stages do not show its shipment.
        if not (self.info["driver"] or any(each["ship"] for each in stages.values())):
            detail = f"job {self.id} was not submitted with --ship, so its outputs are where it wrote them"
            raise Refused(detail, "not_shipped")
        if stage is not None and stage not in stages:
            detail = f"job {self.id} has no stage {stage!r}; its stages are {', '.join([*stages][:20])}"
            raise Refused(detail, "no_such_stage")

    def fetch(
        self,
        to: str | os.PathLike[str] = os.curdir,
        *,
        stage: str | None = None,
        task: int | None = None,
        overwrite: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> list[OutputInfo]:
        """Download those outputs into a folder, and return them.

        If a file there differs from an output, nothing is written unless `overwrite` is true.
        """
        from fairgrant.client.shipping import download

        outputs = self.outputs(stage=stage, task=task)
        download.fetch(self._transport, self.id, outputs, os.path.expanduser(to), overwrite, progress)
        return outputs

    def logs(
        self,
        task: int = 0,
        *,
        stream: views.Stream = "stdout",
        stage: str | None = None,
        attempt: int | None = None,
        offset: int | None = None,
        tail_bytes: int | None = None,
    ) -> bytes:
        """What the task's winning or latest attempt has written so far, or only its last `tail_bytes`."""
        query = {"task": task, "stream": stream, "stage": stage, "attempt": attempt}
        query |= {"offset": offset, "tail_bytes": tail_bytes}
        return self._transport.send("GET", f"{PREFIX}{self._path}/logs", query=query).content

    def follow(
        self,
        task: int = 0,
        *,
        stream: views.Stream = "stdout",
        stage: str | None = None,
        attempt: int | None = None,
        offset: int = 0,
    ) -> Iterator[bytes]:
        """One attempt's log, from its start to its end, as it is written. No byte is lost or repeated."""
        stage = stage or self.info["stages"][0]["name"]
        path, is_last_read = f"{PREFIX}{self._path}/logs", False
        while True:
            query = {"task": task, "stream": stream, "stage": stage, "attempt": attempt, "offset": offset}
            query["follow"] = not is_last_read
            response = self._transport.send(
                "GET", path, query=query, patience=WAITING_PATIENCE_SECONDS, stream=True
            )
            attempt = attempt or int(response.headers.get("Fairgrant-Attempt", 0)) or None
            try:
                for chunk in response.iter_bytes():
                    offset += len(chunk)
                    yield chunk
            except httpx.TransportError:
                time.sleep(_RESUME_SECONDS)
                continue
            finally:
                response.close()
            if is_last_read:
                return
            # A server that shuts down also ends the reply, so the end of a reply proves nothing.
            is_last_read = self._is_over(stage, task, attempt)
            if not is_last_read:
                time.sleep(_RESUME_SECONDS)

    def _is_over(self, stage: str, task: int, attempt: int | None) -> bool:
        query = {"stage": stage, "task": task, "limit": limits.PAGE_ITEMS}
        patience = WAITING_PATIENCE_SECONDS
        page = self._transport.call("GET", f"{self._path}/attempts", query=query, patience=patience)
        for each in page["items"]:
            if each["number"] == attempt:
                return bool(each["state"] != "running")
        self.info = self._transport.call("GET", self._path, patience=patience)
        return self.ended


def _in_order(stages: list[views.StageInfo]) -> list[views.StageInfo]:
    """Each after those that it waits for, whose outputs it may replace."""
    from graphlib import TopologicalSorter

    named = {stage["name"]: stage for stage in stages}
    order = TopologicalSorter({name: stage["after"] for name, stage in named.items()})
    return [named[name] for name in order.static_order()]
