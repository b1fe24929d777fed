"""Reading the server's checks."""

from fastapi import APIRouter

from fairgrant.api.features.operations import Check
from fairgrant.api.views import Page
from fairgrant.features.doctor.checks import Doctor
from fairgrant.server.http.parameters import Paged, Person, page_by_place
from fairgrant.server.parts import Use

router = APIRouter(tags=["operations"])


@router.get("/doctor")
async def list_checks(doctor: Use[Doctor], caller: Person, window: Paged) -> Page[Check]:
    """What is well and what is not. Admins get more checks."""
    return page_by_place(await doctor.examine(caller), window)
