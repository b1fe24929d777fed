"""What simulations and what-ifs report. Times are in seconds, and parts run from 0 to 1."""

from typing import Literal

from typing_extensions import TypedDict


class Figures(TypedDict):
    jobs: int
    mean_wait: float  # from a job's submit to its first grant
    median_wait: float
    p95_wait: float
    max_wait: float
    mean_task_wait: float  # from the job's submit to each task's first attempt
    mean_bounded_slowdown: float
    makespan: float  # from the first submit to the last end
    utilisation: float  # of the cluster's CPUs
    utilisation_by_resource: dict[str, float]
    share: float | None  # the part of the cluster that it held, on average, while it had work waiting
    fairness: float  # Jain's index over users of run time / (wait + run time)


class Moment(TypedDict):
    """Averages over a stretch that begins `seconds` after the first submit."""

    seconds: float
    utilisation: float
    waiting_jobs: float


class Replay(Figures):
    queues: dict[str, Figures]
    preemptions: int
    copies: int
    unfinished: int  # jobs that could not run, or never ended


class EstimateScore(TypedDict):
    """Over the sampled jobs that could not start at once."""

    jobs: int
    without_estimate: int
    coverage: float  # of starts that fell inside their range
    mean_width: float
    median_width: float
    naive_width: float  # of the narrowest single range of waits that covers as many, found in hindsight


class SimulationResult(Replay):
    nodes: int
    capacity: dict[str, float]
    dropped: int
    dropped_by_cause: dict[str, int]
    notes: list[str]
    timeline: list[Moment]
    estimates: EstimateScore | None


class Waits(TypedDict):
    jobs: int
    mean_wait: float
    mean_task_wait: float
    makespan: float


class Happened(Waits):
    queues: dict[str, Waits]


class WhatIfResult(TypedDict):
    actual: Happened
    baseline: Replay  # with the settings as they were
    changed: Replay
    # The largest gap between `actual` and `baseline`, as a part of the former.
    wait_error: float
    makespan_error: float
    notes: list[str]


class WhatIfInfo(TypedDict):
    id: str
    owner: str
    state: Literal["running", "succeeded", "failed", "cancelled"]
    since: str
    until: str
    progress: float
    error: str | None
    result: WhatIfResult | None
