"""A job's deliveries, and the secret that signs a user's."""

from fastapi import APIRouter
from sqlalchemy import Connection

from fairgrant.api.features.operations import DeliveryInfo, WebhookSecret
from fairgrant.api.views import Page
from fairgrant.features.webhooks import store as webhooks
from fairgrant.features.webhooks.service import Webhooks
from fairgrant.server.auth import audit
from fairgrant.server.auth.accounts import Accounts
from fairgrant.server.http.parameters import JobId, NameInPath, Paged, Person, page_by_place
from fairgrant.server.parts import Use
from fairgrant.server.routes.jobs import readable
from fairgrant.server.sql import Sql

router = APIRouter()


@router.get("/jobs/{job_id}/webhooks", tags=["jobs"])
async def list_deliveries(sql: Use[Sql], caller: Person, job_id: JobId, window: Paged) -> Page[DeliveryInfo]:
    """A job's webhooks, oldest first: one for each time that it has ended."""
    await sql.read(readable, job_id, caller)
    return page_by_place(await sql.read(webhooks.of_job, job_id), window)


@router.get("/users/{name}/webhook-secret", tags=["users"])
async def get_webhook_secret(
    accounts: Use[Accounts], deliverer: Use[Webhooks], caller: Person, name: NameInPath
) -> WebhookSecret:
    """What signs the webhooks of a user's jobs."""
    accounts.check_own(caller, name)

    return {"secret": await deliverer.secret_of(name)}


@router.post("/users/{name}/webhook-secret", tags=["users"])
async def renew_webhook_secret(accounts: Use[Accounts], caller: Person, name: NameInPath) -> WebhookSecret:
    """Replace that secret. Every try from now on is signed with the new one."""

    def work(connection: Connection) -> str:
        accounts.check_own(caller, name)
        if caller.admin:
            audit.Entry(caller, "webhook_secret.renew", name)(connection)
        return webhooks.renew_secret(connection, name)

    return {"secret": await accounts.change(work)}
