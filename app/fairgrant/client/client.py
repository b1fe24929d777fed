"""The REST routes as methods."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self, SupportsIndex, cast
from urllib.parse import quote

from fairgrant.client.administration import Administration
from fairgrant.client.errors import FairgrantError, Refused
from fairgrant.client.fields import asks_to_ship, placed, refuse_occupied_outputs, require_list
from fairgrant.client.job import Job
from fairgrant.client.submitter import with_submitter
from fairgrant.client.transport import WAITING_PATIENCE_SECONDS, Transport, as_sent, route
from fairgrant.connection.local import find_server

if TYPE_CHECKING:
    from fairgrant.api import views
    from fairgrant.api.features.history import ClusterPoint, SharePoint
    from fairgrant.api.features.replays import WhatIfResult
    from fairgrant.client.drivers.driver import Driver

# Proxies commonly refuse a request line of over 8 KiB.
_IDS_IN_A_URL = 500


def _id(job: SupportsIndex | None) -> int | None:
    return None if job is None else int(job)


class Client(Administration):
    """A connection to a cluster, which threads may share.

    `url` and `token` default to FAIRGRANT_URL and FAIRGRANT_TOKEN, then to `fairgrant login`'s, then to
    the server on this account.
    A call keeps trying to reach a server for `patience` seconds. `ca_file` is the certificate of a private
    CA, by default FAIRGRANT_CA_FILE. `ca_fingerprint` is what a server with its own CA prints, by default
    FAIRGRANT_CA_FINGERPRINT.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = 4.0,
        ca_file: str | os.PathLike[str] | None = None,
        ca_fingerprint: str | None = None,
    ) -> None:
        try:
            target = find_server(url, token, "admin", os.fspath(ca_file or ""), ca_fingerprint)
        except ValueError as error:
            raise Refused(str(error)) from None
        self._transport = Transport(target, patience)

    def __repr__(self) -> str:
        return f"<Client {self.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop its connections, as leaving a `with` block does."""
        self._transport.close()

    @property
    def url(self) -> str:
        """The server in use."""
        return self._transport.url

    @property
    def ca_fingerprint(self) -> str | None:
        """That of the server's own CA, if this client pins it."""
        return self._transport.connection.target.ca_fingerprint or None

    @property
    def patience(self) -> float:
        """How many seconds a call tries a server that has not answered."""
        return self._transport.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self._transport.patience = seconds

    def submit(
        self,
        command: Iterable[str | float | os.PathLike[str]] | None = None,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Submit a job. `fields` are those of POST /jobs, such as `count`, `items`, `queue` and `stages`.

        Tasks run in the current folder unless `cwd` names another, or is None for the agent's choice.
        They get this process's umask, limits and variables, less secrets; `env={"NAME": None}` sends one of
        those, and `inherit_env=False` no others.
        With `ship=True` that folder is sent along, and `Job.fetch` brings the outputs back.
        Submitting again under the same `idempotency_key` returns the first job.
        """
        require_list(command)
        if isinstance(fields.get("stages"), Iterator | ValuesView):
            fields["stages"] = list(fields["stages"])
        if asks_to_ship(fields):
            from fairgrant.client.shipping import upload

            fields, _ = upload.shipped(self._transport, {"command": command, **fields})
            command = fields.pop("command")
        cwd = fields.pop("cwd", None if isinstance(fields.get("ship"), str) else os.curdir)
        body = {name: value for name, value in {"command": command, **fields}.items() if value is not None}
        if isinstance(body.get("stages"), Iterable) and body["stages"]:
            body["stages"] = [placed(stage, cwd) for stage in body["stages"]]
        else:
            body = placed({**body, "cwd": cwd}, cwd)
        if body.get("output") or body.get("stages"):
            body = as_sent(body)
            # A repeat of a key is no new job, and finds the first one's outputs.
            if idempotency_key is None:
                refuse_occupied_outputs(body)
        body = with_submitter(body)
        headers = {"Idempotency-Key": quote(idempotency_key or os.urandom(16).hex())}
        return Job(self._transport, self._transport.call("POST", "/jobs", body, headers=headers))

    def ship(
        self,
        folder: str | os.PathLike[str] = os.curdir,
        *,
        progress: Callable[[int, int], None] | None = None,
    ) -> str:
        """Send a folder, and return the id to give as `ship` to `submit` or `driver` within a day."""
        from fairgrant.client.shipping import upload

        return upload.send(self._transport, os.path.realpath(os.path.expanduser(folder)), progress)[1]["id"]

    def submit_script(
        self,
        path: str | os.PathLike[str],
        arguments: Iterable[str | float | os.PathLike[str]] = (),
        *,
        sbatch: str = "",
        **fields: Any,
    ) -> Job:
        """Submit a Slurm batch script as sbatch would, with this folder and this environment.

        `sbatch` holds options as on its command line, which win over the script's. `fields` are those of
        `submit`, and win over both. The job's `info["warnings"]` names each directive that is not followed.
        """
        from fairgrant.client.scripts import script_fields

        return self.submit(**script_fields(path, arguments, sbatch, fields))

    def driver(
        self, name: str = "driver", *, patience: float = WAITING_PATIENCE_SECONDS, **fields: Any
    ) -> Driver:
        """Open a job whose requests this program makes itself. Close it, or use it in a `with` block.

        `fields` are `queue`, `priority`, `ship`, `inherit_env` and `heartbeat_timeout`. Once open, the driver
        waits up to `patience` seconds for a server that is down.
        """
        from fairgrant.client.drivers.driver import Driver

        body = {key: value for key, value in {"name": name, **fields}.items() if value is not None}
        body = with_submitter(body)
        headers = {"Idempotency-Key": os.urandom(16).hex()}
        job = Job(self._transport, self._transport.call("POST", "/drivers", body, headers=headers))
        return Driver(self._transport, job, patience, None if "ship" in body else os.curdir)

    def job(self, id: SupportsIndex) -> Job:
        """A handle on an existing job."""
        return Job(self._transport, self._transport.get(f"/jobs/{int(id)}"))

    def jobs(
        self,
        *,
        id: Iterable[SupportsIndex] | None = None,
        state: views.JobState | Sequence[views.JobState] | None = None,
        queue: str | None = None,
        owner: str | None = None,
        search: str | None = None,
        limit: int | None = None,
    ) -> list[Job]:
        """Newest first."""
        filters: dict[str, Any] = {"state": state, "queue": queue, "owner": owner, "search": search}
        if id is None:
            found = self._transport.items("/jobs", limit, **filters)
        else:
            ids = sorted(set(map(operator.index, id)), reverse=True)
            parts = (ids[start : start + _IDS_IN_A_URL] for start in range(0, len(ids), _IDS_IN_A_URL))
            found = [info for part in parts for info in self._transport.items("/jobs", id=part, **filters)]
        return [Job(self._transport, info) for info in found[:limit]]

    def cancel_jobs(self, **selection: Any) -> views.BulkResult:
        """Cancel the jobs that match the filters of `jobs`, of those that you may change.

        Without a filter it needs `all=True`. `dry_run=True` only says which, and `up_to` spares newer ids.
        """
        return self._change_all("cancel", selection)

    def retry_jobs(self, **selection: Any) -> views.BulkResult:
        """Like `cancel_jobs`, for the jobs that have failed or cancelled tasks."""
        return self._change_all("retry", selection)

    def _change_all(self, action: str, selection: dict[str, Any]) -> views.BulkResult:
        if isinstance(selection.get("state"), str):
            selection["state"] = [selection["state"]]
        result = self._transport.call_once("POST", f"/jobs/{action}", selection, slow=True)
        return cast("views.BulkResult", result)

    def queues(self) -> list[views.QueueInfo]:
        """Parents before their children."""
        return self._transport.items("/queues")

    def queue(self, path: str) -> views.QueueInfo:
        """Its settings, use and shares."""
        return cast("views.QueueInfo", self._transport.get(route("queues", path)))

    def set_queue(self, path: str, /, **settings: Any) -> views.QueueInfo:
        """Create the queue, or change the named settings and keep the rest. None restores a default."""
        return cast("views.QueueInfo", self._transport.call("PATCH", route("queues", path), settings))

    def replace_queue(self, path: str, /, **settings: Any) -> views.QueueInfo:
        """Create or replace the queue. Settings that are not named get their defaults."""
        return cast("views.QueueInfo", self._transport.call("PUT", route("queues", path), settings))

    def remove_queue(self, path: str) -> None:
        """It must have no children and no live jobs."""
        self._transport.call_once("DELETE", route("queues", path))

    def configuration(self) -> dict[str, Any]:
        """Every setting that differs from its default, ready for `apply_configuration`."""
        return cast("dict[str, Any]", self._transport.get("/configuration"))

    def apply_configuration(
        self, configuration: Mapping[str, Any], *, dry_run: bool = False
    ) -> views.ConfigurationResult:
        """Replace every queue, rule and limit, or nothing. With `dry_run`, only say what would change."""
        result = self._transport.call("PUT", "/configuration", configuration, query={"dry_run": dry_run})
        return cast("views.ConfigurationResult", result)

    def nodes(self, *, all: bool = False) -> list[views.NodeInfo]:
        """`all` adds those that are offline."""
        return self._transport.items("/nodes", all=all)

    def node(self, name: str) -> views.NodeInfo:
        """Its capacity, use and health."""
        return cast("views.NodeInfo", self._transport.get(route("nodes", name)))

    def drain_node(self, name: str) -> views.NodeInfo:
        """Let its running tasks finish, and start no more."""
        return cast("views.NodeInfo", self._transport.call("POST", route("nodes", name, "drain")))

    def resume_node(self, name: str) -> views.NodeInfo:
        """End its drain and lift its quarantines."""
        return cast("views.NodeInfo", self._transport.call("POST", route("nodes", name, "resume")))

    def remove_node(self, name: str) -> None:
        """Forget a lost or offline node."""
        self._transport.call_once("DELETE", route("nodes", name))

    def requests(
        self, *, job: SupportsIndex | None = None, all: bool = False, limit: int | None = None
    ) -> list[views.RequestInfo]:
        """`all` adds those that have ended."""
        return self._transport.items("/requests", limit, job=_id(job), all=all)

    def grants(
        self,
        *,
        job: SupportsIndex | None = None,
        node: str | None = None,
        all: bool = False,
        limit: int | None = None,
    ) -> list[views.GrantInfo]:
        """`all` adds those that have ended."""
        return self._transport.items("/grants", limit, job=_id(job), node=node, all=all)

    def copies(self, *, job: SupportsIndex | None = None, limit: int | None = None) -> list[views.CopyInfo]:
        """Speculative copies, newest first."""
        return self._transport.items("/copies", limit, job=_id(job))

    def preemptions(
        self, *, job: SupportsIndex | None = None, limit: int | None = None
    ) -> list[views.PreemptionInfo]:
        """Newest first."""
        return self._transport.items("/preemptions", limit, job=_id(job))

    def report(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        by: Literal["queue", "user", "both"] = "both",
    ) -> list[views.ReportRow]:
        """Use and waits, by default over the last 7 days. A time without a zone is local."""
        return self._transport.items("/report", since=since, until=until, by=by)

    def history(self, *, since: datetime | None = None) -> list[ClusterPoint]:
        """Use and waiting work, oldest first, by default over the last hour."""
        return self._transport.items("/history", since=since)

    def share_history(
        self, *, by: Literal["queue", "user"] = "queue", resource: str = "cpu", since: datetime | None = None
    ) -> list[SharePoint]:
        """Use against fair share, oldest first, by default over the last hour."""
        return self._transport.items("/history/shares", by=by, resource=resource, since=since)

    def sign_in_link(self) -> str:
        """A URL that signs a browser in to the dashboard as this user, once and within ten minutes."""
        path: str = self._transport.call("POST", "/sign-in-links")["path"]
        return self.url + path

    def whatif(self, *, progress: Callable[[int, int], None] | None = None, **changes: Any) -> WhatIfResult:
        """Replay a period of history as it was and with `changes`, which are the fields of POST /whatifs.

        `progress` hears how many of 100 parts are done. An interruption, such as Ctrl-C, cancels it.
        """
        for name in ("since", "until"):
            if isinstance(changes.get(name), datetime):
                changes[name] = changes[name].astimezone().isoformat()
        info = self._transport.call_once("POST", "/whatifs", changes)
        try:
            while info["state"] == "running":
                if progress:
                    progress(round(info["progress"] * 100), 100)
                info = self._transport.get(route("whatifs", info["id"]), wait=0.25)
        except BaseException:
            with suppress(FairgrantError):
                self._transport.call("POST", route("whatifs", info["id"], "cancel"))
            raise
        if info["result"] is None:
            raise Refused(info["error"] or "the what-if was cancelled")
        return cast("WhatIfResult", info["result"])
