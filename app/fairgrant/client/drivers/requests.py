"""A driver's books: which requests it needs, which the server has been sent, and which are granted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fairgrant.client.errors import Refused


@dataclass(eq=False)
class Request:
    """A wish for one slot, on behalf of one of the driver's tasks. `node` and `gpus` come with its grant."""

    id: int
    task: Hashable
    type: str
    speculative: bool = False
    node: str | None = None
    gpus: tuple[int, ...] = ()
    _fields: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass
class _Task:
    requests: dict[int, Request] = field(default_factory=dict)
    banned: set[str] = field(default_factory=set)


class RequestTracker:
    """It sends what is needed and not sent, and releases what is sent and not needed. It does no I/O."""

    def __init__(self) -> None:
        self.needed: dict[int, Request] = {}
        self.sent: set[int] = set()
        self.granted: set[int] = set()
        self._tasks: dict[Hashable, _Task] = {}
        self._unsent: dict[int, Request] = {}
        self._unwanted: set[int] = set()
        self._last_id = 0

    @property
    def has_news(self) -> bool:
        return bool(self._unsent or self._unwanted)

    def add(self, task: Hashable, type: str, fields: Mapping[str, Any], speculative: bool = False) -> Request:
        request = Request(self._last_id + 1, task, type, speculative, _fields=fields)
        if task is None:
            request.task = request
        self._tasks.setdefault(request.task, _Task()).requests[request.id] = request
        self._last_id = request.id
        self.needed[request.id] = self._unsent[request.id] = request
        return request

    def speculate(self, original: Request) -> Request:
        self._require_grant(original)
        return self.add(original.task, original.type, original._fields, speculative=True)

    def hand_back(self, request: Request) -> Request:
        self._require_grant(request)
        assert request.node is not None
        self._tasks[request.task].banned.add(request.node)
        self.drop(request)
        return self.add(request.task, request.type, request._fields, request.speculative)

    def release(self, request: Request) -> None:
        self.drop(request)
        if request.task in self._tasks and not self._tasks[request.task].requests:
            del self._tasks[request.task]

    def finish(self, task: Hashable) -> None:
        for request in list(self._tasks.get(task, _Task()).requests.values()):
            self.drop(request)
        self._tasks.pop(task, None)

    def drop(self, request: Request) -> None:
        """Stop needing a request, but remember the nodes that its task has banned."""
        if self.needed.get(request.id) is not request:
            return
        task = self._tasks[request.task]
        del self.needed[request.id], task.requests[request.id]
        if not task.requests and not task.banned:
            del self._tasks[request.task]
        self.granted.discard(request.id)
        self._unsent.pop(request.id, None)
        if request.id in self.sent:
            self._unwanted.add(request.id)

    def grant(self, id: int, node: str, gpus: Iterable[int]) -> Request | None:
        """The request, if the grant is news and is still wanted."""
        request = self.needed.get(id)
        if request is None or id in self.granted:
            return None
        self.granted.add(id)
        request.node, request.gpus = node, tuple(gpus)
        return request

    def speculating(self) -> Counter[str]:
        copied = {(each.type, each.task) for each in self.needed.values() if each.speculative}
        return Counter(type for type, _ in copied)

    def take_wanted(self) -> list[dict[str, Any]]:
        """The requests to send, each once. They count as sent from now, since a reply may be lost."""
        requests, self._unsent = self._unsent, {}
        self.sent.update(requests)
        return [self._body(request) for request in requests.values()]

    def take_unwanted(self) -> list[int]:
        """The ids to release, each once."""
        ids, self._unwanted = self._unwanted, set()
        self.sent -= ids
        return sorted(ids)

    def put_back(self, wanted: Iterable[int], unwanted: Iterable[int]) -> None:
        """Take note that these may not have arrived."""
        self._unsent = {id: self.needed[id] for id in wanted if id in self.needed} | self._unsent
        self._unwanted.update(unwanted)
        self.sent |= self._unwanted

    def _body(self, request: Request) -> dict[str, Any]:
        task, fields = self._tasks[request.task], request._fields
        banned = set(task.banned)
        if request.speculative:
            banned.update(other.node for other in task.requests.values() if other.node)
        body = {**fields, "id": request.id, "type": request.type}
        if banned:
            body["exclude"] = sorted(banned.union(fields.get("exclude", ())))
        return body

    def _require_grant(self, request: Request) -> None:
        # One that has been revoked meanwhile will do: the driver cannot know of that in time.
        if request.node is None:
            raise Refused(f"request {request.id} has had no grant yet; poll until it has one", "no_grant")
        self._tasks.setdefault(request.task, _Task())
