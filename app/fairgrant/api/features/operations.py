"""What the routes for running a cluster answer."""

from typing import Any, Literal

from typing_extensions import TypedDict

Unlimited = Literal["unlimited"]
Verdict = Literal["ok", "warning", "failed"]


class SettingsInfo(TypedDict):
    keep_jobs: float | None  # null is for ever
    keep_logs: float | None
    keep_audit: float | None
    max_waiting_jobs: dict[str, int | Unlimited]  # by user; * is everyone else but admins
    max_stored_bytes: dict[str, int | Unlimited]
    webhook_hosts: list[str]


class LimitInfo(TypedDict):
    user: str
    waiting_jobs: int
    max_waiting_jobs: int | None
    stored_bytes: int
    max_stored_bytes: int | None


class AuditEntry(TypedDict):
    id: int
    at: str
    user: str
    address: str | None
    action: str
    subject: str | None
    detail: dict[str, Any]


class Pruned(TypedDict):
    jobs: int
    bytes: int


class DeliveryInfo(TypedDict):
    id: str  # the webhook-id header
    job: int
    url: str
    job_state: str
    state: Literal["pending", "delivered", "failed"]
    tries: int
    error: str | None  # of the latest try
    created_at: str
    next_try_at: str | None


class WebhookSecret(TypedDict):
    secret: str


class Check(TypedDict):
    name: str
    verdict: Verdict
    message: str  # with the remedy, unless all is well


class RemovedUser(TypedDict):
    cancelled_jobs: list[int]
