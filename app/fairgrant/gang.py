"""Small collectives among the members of a gang.

with gang.join() as group:
    with group.step() as step:
        total = step.allreduce(group.rank, op="sum")
"""

from fairgrant.client.gangs.connection import Aborted
from fairgrant.client.gangs.group import Group, Member, join
from fairgrant.client.gangs.step import Step

__all__ = ["Aborted", "Group", "Member", "Step", "join"]
