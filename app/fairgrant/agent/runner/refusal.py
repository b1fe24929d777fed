"""How a step ends an attempt early."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fairgrant.api.sync import EndReason, Result


class Refusal(Exception):
    """An attempt that ends without running, or without its output being published."""

    def __init__(self, reason: EndReason, message: str = "") -> None:
        self.reason = reason
        self.message = message

    def result(self, task: int, started: float) -> Result:
        return self.amend({"task": task, "started": started, "seconds": 0})

    def amend(self, result: Result) -> Result:
        result["reason"] = self.reason
        return add_message(result, self.message)


def add_message(result: Result, message: str) -> Result:
    if message:
        result["message"] = f"{message}; {result['message']}" if "message" in result else message
    return result


def is_success(result: Result) -> bool:
    """Whether the command ran, and all has gone well since."""
    return result.get("exit_code") == 0 and "reason" not in result
