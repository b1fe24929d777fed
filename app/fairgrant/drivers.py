"""What `Client.driver` hands out. docs/guides/drivers.md is the guide."""

from fairgrant.client.drivers.driver import Command, Driver, Event
from fairgrant.client.drivers.requests import Request

__all__ = ["Command", "Driver", "Event", "Request"]
