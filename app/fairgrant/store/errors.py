"""Failures of the database, as against those of what was asked of it."""

from sqlalchemy.exc import InterfaceError, InternalError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout


class StoreError(Exception):
    """The database cannot be used. The message names the cause and the remedy."""


class Deposed(StoreError, SQLAlchemyError):
    def __init__(self) -> None:
        super().__init__("another server is scheduling, and this one stands by")


OUTAGES = (OperationalError, InterfaceError, InternalError, PoolTimeout, StoreError)
