"""What the client raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairgrant.api.views import FieldError


class FairgrantError(Exception):
    """`detail` names the cause and the remedy, and `code` is stable. `status` is None without a reply."""

    def __init__(
        self, detail: str, code: str = "invalid", status: int | None = None, errors: Sequence[FieldError] = ()
    ) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code
        self.status = status
        self.errors = list(errors)


class Refused(FairgrantError):
    """The request was wrong or not allowed, and changed nothing. Repeating it will not help."""


class WorkerLost(FairgrantError):
    """An Executor's call was cut short. `code` is `crashed`, `preempted` or `node_lost`."""


class Unavailable(FairgrantError):
    """No server gave an answer in time. If `code` is `outcome_unknown`, the change may have been made."""
