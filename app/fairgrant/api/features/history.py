"""What the routes for history and sign-in links answer."""

from typing_extensions import TypedDict

from fairgrant.api.views import Amounts


class SignInLink(TypedDict):
    path: str  # to follow the server's URL
    expires_at: str


class ClusterPoint(TypedDict):
    """Means over one step."""

    at: str
    seconds: float  # of the step, while the server ran
    capacity: Amounts
    used: Amounts
    running: float  # grants
    waiting: float  # tasks that could use a slot
    starts_per_second: float
    fairness_index: float | None


class SharePoint(TypedDict):
    """Means over one step, of one resource, by queue or user. Those that had nothing are left out."""

    at: str
    seconds: float
    used: dict[str, float]
    fair_share: dict[str, float]
