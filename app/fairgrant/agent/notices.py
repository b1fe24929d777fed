"""How the agent speaks to its operator."""

import logging

log = logging.getLogger("fairgrant.agent")


class AgentError(Exception):
    """The agent cannot go on. The message names the cause and the remedy."""


class WarnOnce:
    """Reports a lasting trouble once, not each time that it is met."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def say(self, message: str, kind: str = "") -> None:
        if kind not in self._said:
            self._said.add(kind)
            log.warning("%s", message)

    def clear(self, message: str | None = None) -> None:
        if self._said and message:
            log.info("%s", message)
        self._said.clear()
