"""What a queue's policy is written with. docs/cluster/queues.md shows how."""

from fairgrant.core.policies import Contender, Depth, Policy

__all__ = ["Contender", "Depth", "Policy"]
