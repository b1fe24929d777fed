"""Queue configurations in files: Fairgrant's TOML, and YARN, MR1 and Spark allocation files."""

from fairgrant.queuefiles._allocations import read_allocations
from fairgrant.queuefiles._files import QueueFileError
from fairgrant.queuefiles._merge import Imported
from fairgrant.queuefiles._toml import read_toml, to_toml

__all__ = ["Imported", "QueueFileError", "read_allocations", "read_toml", "to_toml"]
