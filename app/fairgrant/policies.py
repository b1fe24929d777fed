"""What a queue's policy is written with. docs/cluster/queues.md shows how."""

from fairgrant.core.model import Contender, Depth, Policy

__all__ = ["Contender", "Depth", "Policy"]
