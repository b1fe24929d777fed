"""Reading users' limits."""

from fastapi import APIRouter

from fairgrant.api.features.operations import LimitInfo
from fairgrant.api.views import Page
from fairgrant.features.quotas.service import Quotas
from fairgrant.server.auth.accounts import Accounts
from fairgrant.server.http.parameters import Limit, NameCursor, Person, page_by_name
from fairgrant.server.parts import Use

router = APIRouter(tags=["operations"])


@router.get("/limits")
async def list_limits(
    accounts: Use[Accounts],
    quotas: Use[Quotas],
    caller: Person,
    limit: Limit = 100,
    cursor: NameCursor = None,
) -> Page[LimitInfo]:
    """Waiting jobs and stored bytes beside their limits: everyone's for an admin, or else the caller's."""
    people = {name for name, user in accounts.users.items() if user["role"] != "agent"}
    names = people | (+quotas.stored).keys() if caller.admin else {caller.name}
    return page_by_name([(name, quotas.describe(name)) for name in names], limit, cursor)
