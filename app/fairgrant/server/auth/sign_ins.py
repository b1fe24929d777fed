"""Checking a token, and limiting how fast one address may try wrong ones.

A limit that refused every token from an address would let a stranger lock out whoever shares it. So it
applies only to tokens that could be guessed: short ones, which an operator chose.
"""

import ipaddress
import logging
import math
import time
from collections import deque
from contextvars import ContextVar
from dataclasses import dataclass, field

from fairgrant import logs
from fairgrant.server.auth.accounts import Accounts, Caller
from fairgrant.server.auth.users import digest
from fairgrant.server.problems import Problem
from fairgrant.server.recent import Recent

TRIES_AT_ONCE = 20
SECONDS_PER_TRY = 3
UNGUESSABLE_CHARACTERS = 32
_ADDRESSES = 10_000

# Where the request that is being served came from.
origin: ContextVar[str | None] = ContextVar("origin", default=None)


@dataclass(slots=True)
class _Address:
    clear_at: float = 0.0  # each failure puts this off by SECONDS_PER_TRY
    wrong: deque[str] = field(default_factory=lambda: deque(maxlen=TRIES_AT_ONCE))


class SignIns:
    def __init__(self, accounts: Accounts) -> None:
        self.failures = 0
        self._accounts = accounts
        self._addresses = Recent[str, _Address](_ADDRESSES)
        self._admitted = Recent[tuple[str | None, str], None](_ADDRESSES)

    def check(self, token: str) -> Caller:
        """Raises 401, or 429 once the request's address has failed too often."""
        caller = self._accounts.by_token(token)
        if caller and (len(token) >= UNGUESSABLE_CHARACTERS or (origin.get(), token) in self._admitted):
            return caller
        if expired := self._accounts.expired_at(token):
            raise Problem(401, "expired_token", f"the token expired at {expired}; ask an admin for a new one")
        network, now = _network(origin.get() or ""), time.monotonic()
        address = self._addresses.get(network) or _Address()
        # A program that repeats one stale token learns nothing by it, and should hear what is wrong.
        is_repeat = caller is None and digest(token) in address.wrong
        wait = address.clear_at - now - (TRIES_AT_ONCE - 1) * SECONDS_PER_TRY
        if caller and wait <= 0:
            self._admitted.put((origin.get(), token), None)
            return caller
        self.failures += 1
        if wait > 0 and not is_repeat:
            message = (
                f"too many wrong tokens came from your address; check yours, and wait {math.ceil(wait)} s"
            )
            raise Problem(429, "too_many_sign_ins", message, retry_after=math.ceil(wait))
        if not is_repeat:
            address.clear_at = max(address.clear_at, now) + SECONDS_PER_TRY
            address.wrong.append(digest(token))
            self._addresses.put(network, address)
            logs.event("sign_in.failed", logging.WARNING, address=origin.get())
        message = "the token is wrong or revoked; check FAIRGRANT_TOKEN or your login, or ask for a new one"
        raise Problem(401, "bad_token", message)


def _network(address: str) -> str:
    """One IPv6 machine commonly has a whole /64 to choose from."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or ipaddress.IPv6Network((int(parsed), 64), strict=False))
