"""The types of the dictionaries that the client returns. Their keys are the fields of REST's replies."""

from fairgrant.api.features.history import ClusterPoint, SharePoint
from fairgrant.api.features.operations import AuditEntry, Check, DeliveryInfo, LimitInfo, Pruned, SettingsInfo
from fairgrant.api.features.pools import PoolInfo
from fairgrant.api.features.replays import SimulationResult, WhatIfResult
from fairgrant.api.shipping.shipments import OutputInfo
from fairgrant.api.views import (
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
