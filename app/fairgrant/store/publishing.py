"""What earlier attempts of a task were told to publish, so that a later one need not publish it again."""

from collections.abc import Iterable

from sqlalchemy import Connection, exists, select

from fairgrant.api.orders import Publisher
from fairgrant.core.model import Attempt
from fairgrant.store.tables import attempts

_LOGS = attempts.c["turn", "stdout", "stderr", "stdout_bytes", "stderr_bytes", "log_cut"]


def publishers(
    connection: Connection, stage_id: int, task: int, number: int, is_gang: bool
) -> list[Publisher]:
    """Those before the attempt with this number, the latest first."""
    query = select(attempts.c.number, attempts.c.receipt, attempts.c.state).where(
        attempts.c.stage_id == stage_id,
        attempts.c.task == task,
        attempts.c.number < number,
        attempts.c.receipt.is_not(None),
    )
    found: list[Publisher] = [
        {"attempt": row.number, "receipt": row.receipt, "recover": row.state == "lost" and not is_gang}
        for row in connection.execute(query.order_by(attempts.c.number.desc()))
    ]
    for earlier in found[1:]:
        earlier["recover"] = False
    if is_gang and found and found[0]["attempt"] == number - 1:
        # All its members must recover, or none. If one cannot, the incarnation after that runs.
        last = (attempts.c.stage_id == stage_id) & (attempts.c.number == number - 1)
        found[0]["recover"] = not connection.scalar(
            select(exists().where(last, attempts.c.state == "failed"))
        )
    return found


def take_over_logs(connection: Connection, changed: Iterable[Attempt]) -> None:
    """An attempt that published for a lost one shows that one's logs. The turn names their files."""
    for attempt in changed:
        if attempt.reason == "output_recovered":
            same_task = (attempts.c.stage_id == attempt.grant.stage.id) & (attempts.c.task == attempt.task)
            query = select(*_LOGS).where(same_task, attempts.c.receipt.is_not(None))
            if (
                logs := connection.execute(query.order_by(attempts.c.number.desc()).limit(1))
                .mappings()
                .first()
            ):
                connection.execute(attempts.update().where(attempts.c.id == attempt.id).values(dict(logs)))
