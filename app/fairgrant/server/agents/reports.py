"""From an agent's sync request to the core's terms: checked, in its units, and on the server's clock."""

import binascii
from functools import lru_cache

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from fairgrant.api import sync
from fairgrant.api.fields import Amounts, Labels
from fairgrant.api.units import to_inner
from fairgrant.core import commands
from fairgrant.core.model import GpuReading, Offer, Outcome, Running, TurnReport
from fairgrant.server.problems import Problem, invalid_input

MOST_GPUS = 1024


@with_config(ConfigDict(allow_inf_nan=False))
class _Request(sync.SyncRequest):
    """The setting is made here, so that agents need not import pydantic."""


_REQUEST = TypeAdapter(_Request)
_OFFER = TypeAdapter(tuple[Amounts, Labels])
_LARGEST = 2**63 - 1
_LONGEST_LIFE_SECONDS = 1e9  # so that the end is still a date


def parse(body: bytes, cluster_id: str) -> sync.SyncRequest:
    try:
        message: sync.SyncRequest = _REQUEST.validate_json(body)
    except ValidationError as error:
        raise invalid_input(error.errors()) from None
    if not 1 <= message["protocol"] <= sync.VERSION:
        detail = f"the agent speaks protocol {message['protocol']} and the server {sync.VERSION}"
        raise Problem(400, "wrong_protocol", f"{detail}; install the same version of Fairgrant on both")
    if message["cluster"] not in (None, cluster_id):
        raise Problem(
            409, "other_cluster", "this agent's work belongs to another cluster; drop it and rejoin"
        )
    if not (0 <= message["run"] <= _LARGEST and message["agent"].isprintable()):
        raise Problem.invalid(("agent", "its identity is damaged; empty the agent's state folder"))
    return message


def as_command(name: str, message: sync.SyncRequest, now: float) -> commands.Sync:
    sender = name, message["agent"], message["run"], _offer_of(message)
    gpus = _gpu_readings(message) if "gpus" in message else None
    return commands.Sync(
        *sender, message["applied"], _turns(message, now), message["state"], _ends_at(message, now), gpus
    )


def _offer_of(message: sync.SyncRequest) -> Offer:
    given = message["offer"]
    rights = given["accounts"], given["enforcement"], given.get("account", "")
    resources = tuple(given["capacity"].items()), tuple(given["labels"].items())
    return _offer(*resources, given["host"], given["version"], *rights, message["protocol"] < sync.VERSION)


# Each sync repeats its node's offer.
@lru_cache(maxsize=4096)
def _offer(
    capacity: tuple[tuple[str, float], ...],
    labels: tuple[tuple[str, str], ...],
    host: str,
    version: str,
    accounts: sync.Accounts,
    enforcement: sync.Enforcement,
    account: str,
    outdated: bool,
) -> Offer:
    try:
        amounts, checked = _OFFER.validate_python((dict(capacity), dict(labels)))
    except ValidationError as error:
        raise invalid_input([{**each, "loc": ("offer",)} for each in error.errors()]) from None
    if amounts.get("gpu", 0) % 1 or amounts.get("gpu", 0) > MOST_GPUS:
        raise Problem.invalid(("gpu", f"a node offers whole devices, up to {MOST_GPUS}"))
    return Offer(
        to_inner(amounts),
        checked,
        _text(host),
        _text(version),
        accounts,
        enforcement,
        _text(account),
        outdated,
    )


def _ends_at(message: sync.SyncRequest, now: float) -> float | None:
    if "ends_at" not in message:
        return None
    return now + min(max(message["ends_at"] - message["clock"], 0), _LONGEST_LIFE_SECONDS)


def _gpu_readings(message: sync.SyncRequest) -> tuple[GpuReading, ...]:
    return tuple(
        GpuReading(
            _text(each["name"]),
            _text(each.get("model", "")) or None,
            min(max(each["memory"], 0), _LARGEST) if "memory" in each else None,
            min(max(each["memory_used"], 0), _LARGEST) if "memory_used" in each else None,
            min(max(each["busy"], 0), 1) if "busy" in each else None,
        )
        for each in message.get("gpus", [])[:MOST_GPUS]
    )


def _turns(message: sync.SyncRequest, now: float) -> list[TurnReport]:
    shift = now - message["clock"]
    try:
        return [
            TurnReport(
                report["turn"],
                [_outcome(result, shift) for result in report["results"]],
                _running(report["running"], shift) if "running" in report else None,
                report["closed"],
            )
            for report in message["turns"]
        ]
    except ValueError:
        raise Problem.invalid(("turns", "a log is not base64")) from None


def _outcome(result: sync.Result, shift: float) -> Outcome:
    out, err, message = result.get("stdout", 0), result.get("stderr", 0), result.get("message")
    sizes = [result.get("peak_memory", 0), *(each for each in (out, err) if isinstance(each, int))]
    statuses = result.get("exit_code", 0), result.get("signal", 0)
    # One that its column cannot hold would fail a whole batch.
    if not all(0 <= size < 2**60 for size in sizes) or not all(0 <= status < 256 for status in statuses):
        raise Problem.invalid(("turns", "a result's size or exit status is out of range"))
    return Outcome(
        result["task"],
        result["started"] + shift,
        max(result["seconds"], 0),
        result.get("exit_code"),
        result.get("signal"),
        result.get("reason"),
        message and _text(message),
        result.get("cpu_seconds"),
        result.get("peak_memory"),
        binascii.a2b_base64(out) if isinstance(out, str) else out,
        binascii.a2b_base64(err) if isinstance(err, str) else err,
        result.get("log_cut", False),
    )


def _running(running: sync.Running, shift: float) -> Running:
    progress = running.get("progress")
    return Running(
        running["task"],
        running["started"] + shift,
        None if progress is None else min(max(progress, 0), 1),
        running.get("progressed", running["started"]) + shift,
        running.get("ready", False),
        _text(running["receipt"]) if "receipt" in running else None,
        _outcome(running["result"], shift) if "result" in running else None,
    )


def _text(text: str) -> str:
    """PostgreSQL stores no NUL."""
    return text[:1000].replace("\0", "")
