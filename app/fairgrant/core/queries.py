"""What may be asked of a cluster, besides reading its objects. No question changes a later decision."""

from fairgrant.core.lifecycle.access import administers, may_submit
from fairgrant.core.lifecycle.access import nearest as nearest_queue
from fairgrant.core.lifecycle.accounts import is_closed as is_closed_to
from fairgrant.core.lifecycle.accounts import objection as account_objection
from fairgrant.core.lifecycle.configure import DEFAULT as DEFAULT_QUEUE
from fairgrant.core.lifecycle.configure import declared as declared_queues
from fairgrant.core.lifecycle.configure import find_queue
from fairgrant.core.lifecycle.configure import plan as planned_queues
from fairgrant.core.lifecycle.configure import trial as trial_queues
from fairgrant.core.lifecycle.drivers import granted as driver_grants
from fairgrant.core.lifecycle.gangs import first_cause as why_gang_stops
from fairgrant.core.lifecycle.gangs import has_exited
from fairgrant.core.lifecycle.gangs import members as gang_members
from fairgrant.core.lifecycle.lifetimes import seconds_needed
from fairgrant.core.lifecycle.membership import find_node
from fairgrant.core.lifecycle.slots import BACKLOG_SECONDS
from fairgrant.core.schedule.admission import barred
from fairgrant.core.schedule.placement import objection as node_objection
from fairgrant.core.schedule.placement import usable as usable_nodes
from fairgrant.core.schedule.shares import Stake, divide, fair_shares, recent_demands
from fairgrant.core.schedule.shares import split as split_shares
from fairgrant.core.schedule.speculation import baseline
from fairgrant.core.schedule.why import Shares, explain, shares_once

__all__ = [
    "BACKLOG_SECONDS",
    "DEFAULT_QUEUE",
    "Shares",
    "Stake",
    "account_objection",
    "administers",
    "barred",
    "baseline",
    "declared_queues",
    "divide",
    "driver_grants",
    "explain",
    "fair_shares",
    "find_node",
    "find_queue",
    "gang_members",
    "has_exited",
    "is_closed_to",
    "may_submit",
    "nearest_queue",
    "node_objection",
    "planned_queues",
    "recent_demands",
    "seconds_needed",
    "shares_once",
    "split_shares",
    "trial_queues",
    "usable_nodes",
    "why_gang_stops",
]
