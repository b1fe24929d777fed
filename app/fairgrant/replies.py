"""The types of the dictionaries that the client returns. Their keys are the fields of REST's replies."""

from fairgrant.protocol.dashboard import ClusterPoint, SharePoint
from fairgrant.protocol.operations import AuditEntry, Check, DeliveryInfo, LimitInfo, Pruned, SettingsInfo
from fairgrant.protocol.pools import PoolInfo
from fairgrant.protocol.replays import SimulationResult, WhatIfResult
from fairgrant.protocol.shipments import OutputInfo
from fairgrant.protocol.views import (
    AttemptInfo,
    BulkResult,
    ConfigurationResult,
    CopyInfo,
    FailureGroup,
    GrantInfo,
    JobInfo,
    Me,
    NewToken,
    NewUser,
    NodeInfo,
    PreemptionInfo,
    QueueInfo,
    ReportRow,
    RequestInfo,
    StageInfo,
    TaskCounts,
    TokenInfo,
    UserInfo,
    Why,
)

__all__ = [
    "AttemptInfo",
    "AuditEntry",
    "BulkResult",
    "Check",
    "ClusterPoint",
    "ConfigurationResult",
    "CopyInfo",
    "DeliveryInfo",
    "FailureGroup",
    "GrantInfo",
    "JobInfo",
    "LimitInfo",
    "Me",
    "NewToken",
    "NewUser",
    "NodeInfo",
    "OutputInfo",
    "PoolInfo",
    "PreemptionInfo",
    "Pruned",
    "QueueInfo",
    "ReportRow",
    "RequestInfo",
    "SettingsInfo",
    "SharePoint",
    "SimulationResult",
    "StageInfo",
    "TaskCounts",
    "TokenInfo",
    "UserInfo",
    "WhatIfResult",
    "Why",
]
