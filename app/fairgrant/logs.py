"""The server's and the agent's own logs, as text or as a JSON object to a line."""

import json
import logging
from datetime import UTC, datetime

_events = logging.getLogger("fairgrant.events")


def event(name: str, level: int = logging.INFO, /, **fields: object) -> None:
    """Say that something happened, with fields that a program can pick out."""
    if _events.isEnabledFor(level):
        known = {key: value for key, value in fields.items() if value is not None}
        # As JSON, so that no user's text can start a line or reach a terminal.
        words = [f"{key}={json.dumps(value)}" for key, value in known.items()]
        _events.log(level, "%s", " ".join([name, *words]), extra={"fields": {"event": name, **known}})


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        line |= getattr(record, "fields", None) or {"message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def set_up(as_json: bool, level: str, pattern: str, clock: str | None = None) -> None:
    """`level` is for Fairgrant's own lines. Libraries give only warnings, since theirs may hold secrets."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if as_json else logging.Formatter(pattern, clock))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("fairgrant").setLevel(level.upper())
