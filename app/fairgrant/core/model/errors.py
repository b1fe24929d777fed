"""How the core says no. A refusal is raised before anything has changed."""

from typing import Literal

Ground = Literal["invalid", "forbidden", "missing", "conflict"]


class Refusal(Exception):
    def __init__(self, ground: Ground, code: str, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.ground = ground
        self.code = code
        self.field = field
