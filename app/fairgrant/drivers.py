"""What `Client.driver` hands out. docs/guides/drivers.md is the guide."""

from fairgrant.client.driver import Command, Driver, Event
from fairgrant.client.driver_ledger import Request

__all__ = ["Command", "Driver", "Event", "Request"]
