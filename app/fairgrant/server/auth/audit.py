"""Recording an admin's change, in the transaction that makes it."""

import time

from sqlalchemy import Connection, RowMapping

from fairgrant import logs
from fairgrant.server.auth.accounts import Caller
from fairgrant.server.auth.sign_ins import origin
from fairgrant.server.loop import Batch
from fairgrant.store.audit import audit


class Entry:
    """Make it while serving the request. Call it with the transaction, or add it to a batch's `writes`."""

    def __init__(self, caller: Caller, action: str, subject: object = None, **detail: object) -> None:
        self._detail = detail
        self._action = action
        self._subject = None if subject is None else str(subject)
        self._user = caller.name
        self._address = origin.get()

    def add_to(self, batch: Batch, **detail: object) -> None:
        self._detail = detail
        batch.additions.writes.append(self)

    def __call__(self, connection: Connection) -> None:
        row = {
            "address": self._address,
            "action": self._action,
            "subject": self._subject,
            "detail": self._detail,
        }
        connection.execute(audit.insert(), {**row, "at": time.time(), "actor": self._user})
        logs.event("audit", user=self._user, **row)


def of_job(caller: Caller, action: str, row: RowMapping) -> list[Entry]:
    """What anyone does to their own job is not an admin's change."""
    return (
        [] if caller.name == row["owner"] else [Entry(caller, f"job.{action}", row["id"], owner=row["owner"])]
    )
