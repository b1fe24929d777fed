"""The state of a cluster, and the values that it is made of. Start at `cluster` and `state`."""

from fairgrant.core.model.availability import Availability, first_fit, in_leaving_order
from fairgrant.core.model.changes import Changes
from fairgrant.core.model.cluster import Cluster, Counters
from fairgrant.core.model.errors import Refusal
from fairgrant.core.model.kept_room import Claim, Reservation, RoundsReservations
from fairgrant.core.model.node_index import Nodes
from fairgrant.core.model.policies import (
    UNIT_WEIGHT,
    Contender,
    Depth,
    FairShare,
    Policy,
    binding_minimum,
    find_policy,
    register_policy,
)
from fairgrant.core.model.ranges import Ranges
from fairgrant.core.model.records import (
    EVERYONE,
    AttemptState,
    Condition,
    CopyCause,
    Ending,
    GpuReading,
    NodeState,
    Offer,
    Outcome,
    Past,
    PastAttempts,
    Purpose,
    Quarantine,
    Running,
    StopCause,
    Streak,
    Suspicion,
    Timing,
    TurnReport,
    Wish,
)
from fairgrant.core.model.resources import (
    DEVICE,
    Amounts,
    Kind,
    Room,
    Shape,
    add,
    dominant,
    plus,
    ratio,
    scaled,
    shape_of,
)
from fairgrant.core.model.run_times import Basis, RunTimes
from fairgrant.core.model.settings import (
    NO_NAMES,
    Bound,
    ClusterRules,
    PlacementRule,
    QueueRules,
    SpeculationRules,
    StageRules,
    User,
    resolve,
)
from fairgrant.core.model.state import (
    SLOW_RATIO,
    Attempt,
    Competitor,
    Copy,
    Driver,
    Grant,
    History,
    Job,
    KindGroup,
    Node,
    Preemption,
    Queue,
    QueueUser,
    Request,
    Stage,
    place_in_line,
)
from fairgrant.core.model.tree import Entry, Key

# fmt: off
__all__ = [
    "DEVICE", "EVERYONE", "NO_NAMES", "SLOW_RATIO", "UNIT_WEIGHT", "Amounts", "Attempt", "AttemptState",
    "Availability", "Basis", "Bound", "Changes", "Claim", "Cluster", "ClusterRules", "Competitor",
    "Condition", "Contender", "Copy", "CopyCause", "Counters", "Depth", "Driver", "Ending", "Entry",
    "FairShare", "GpuReading", "Grant", "History", "Job", "Key", "Kind", "KindGroup", "Node", "NodeState",
    "Nodes", "Offer", "Outcome", "Past", "PastAttempts", "PlacementRule", "Policy", "Preemption",
    "Purpose", "Quarantine", "Queue", "QueueRules", "QueueUser", "Ranges", "Refusal", "Request",
    "Reservation", "Room", "RoundsReservations", "RunTimes", "Running", "Shape", "SpeculationRules",
    "Stage", "StageRules", "StopCause", "Streak", "Suspicion", "Timing", "TurnReport", "User", "Wish",
    "add", "binding_minimum", "dominant", "find_policy", "first_fit", "in_leaving_order", "place_in_line",
    "plus", "ratio", "register_policy", "resolve", "scaled", "shape_of",
]
# fmt: on
