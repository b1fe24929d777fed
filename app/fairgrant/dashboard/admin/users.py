"""Users, their tokens and their sessions. Admins see everyone, and others themselves."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Response

from fairgrant.dashboard import fields
from fairgrant.dashboard.admin.operations import SPAN
from fairgrant.dashboard.edits import Edit
from fairgrant.dashboard.visit import AdminVisitor, PageNumber, Visit, Visitor, Word
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.users import routes as api
from fairgrant.features.users.models import TokenSpec, UserChange, UserSpec
from fairgrant.features.users.removal import live_jobs
from fairgrant.features.webhooks import routes as webhooks
from fairgrant.server.auth import sessions
from fairgrant.server.http.parameters import LARGEST_ID, NameInPath
from fairgrant.server.problems import Problem, validated
from fairgrant.store.reading.paging import Window

router = APIRouter()

ROWS = 100
_KINDS = {"role": fields.TEXT, "groups": fields.NAMES, "account": fields.TEXT}
_TOKEN = {"label": fields.TEXT, "expires_in": SPAN, "node": fields.TEXT}

RowId = Annotated[int, Path(ge=0, le=LARGEST_ID)]


@router.get("/users")
async def users_page(visit: AdminVisitor, search: Word = "", page: PageNumber = 1) -> Response:
    return await _list(visit, search, page)


async def _list(visit: Visit, search: str = "", page: int = 1, problem: Problem | None = None) -> Response:
    every = sorted(visit.server.accounts.users.items())
    found = [
        user for name, user in every if search.strip().lower() in " ".join([name, *user["groups"]]).lower()
    ]
    return await visit.form_page(
        "admin/users.html",
        problem,
        users=found[(page - 1) * ROWS : page * ROWS],
        page=page,
        more=len(found) > page * ROWS,
    )


@router.post("/users")
async def add_user(visit: AdminVisitor) -> Response:
    try:
        spec = validated(
            UserSpec, fields.read(_KINDS | {"name": fields.TEXT, "expires_in": SPAN}, visit.form)
        )
        user = await visit.call(api.add_user, spec)
    except Problem as problem:
        return await _list(visit, problem=problem)
    return await visit.page(
        "admin/token.html", name=user["name"], token=user["token"], pin=visit.server.ca_fingerprint
    )


@router.get("/users/{name}")
async def user_page(visit: Visitor, name: NameInPath) -> Response:
    return await _one(visit, name)


async def _one(visit: Visit, name: str, problem: Problem | None = None, changing: bool = False) -> Response:
    tokens = await visit.call(api.list_tokens, name, Window(api.TOKENS_PER_USER))
    user: Any = visit.server.accounts.users[name]
    Edit(visit, _KINDS, user).open()
    return await visit.form_page(
        "admin/user.html",
        problem,
        user=user,
        changing=changing,
        live_jobs=len(await visit.look(live_jobs, name)),
        built_in=name in api.BUILT_IN,
        tokens=tokens["items"],
        sessions=await visit.server.sql.read(sessions.of_user, name),
        limits=visit.part(Quotas).describe(name),
    )


@router.post("/users/{name}")
async def change_user(visit: AdminVisitor, name: NameInPath) -> Response:
    user = visit.server.accounts.users.get(name)
    if user is None or visit.form.get("created_at") != user["created_at"]:
        message = f"the {name} for whom this form was opened has been removed, so nothing was saved"
        raise Problem(404, "no_such_user", message)
    try:
        changes = Edit(visit, _KINDS, user).changes_to_save()
        if "groups" in changes:
            changes["groups"] = changes["groups"] or []
        await visit.call(api.change_user, name, validated(UserChange, changes))
    except Problem as problem:
        return await _one(visit, name, problem, changing=True)
    return visit.go(visit.url("users"))


@router.post("/users/{name}/remove")
async def remove_user(visit: AdminVisitor, name: NameInPath) -> Response:
    await visit.call(api.delete_user, name)
    return visit.go(visit.url("users"))


@router.post("/users/{name}/tokens")
async def add_token(visit: Visitor, name: NameInPath) -> Response:
    try:
        spec = validated(TokenSpec, fields.read(_TOKEN, visit.form))
        token = await visit.call(api.add_token, name, spec)
    except Problem as problem:
        return await _one(visit, name, problem)
    return await visit.page(
        "admin/token.html", name=name, token=token["token"], pin=visit.server.ca_fingerprint
    )


@router.post("/users/{name}/tokens/{token_id}/revoke")
async def revoke_token(visit: Visitor, name: NameInPath, token_id: RowId) -> Response:
    await visit.call(api.delete_token, name, token_id)
    return visit.go_back()


@router.post("/users/{name}/sessions/{session_id}/revoke")
async def revoke_session(visit: Visitor, name: NameInPath, session_id: RowId) -> Response:
    if name != visit.caller.name:
        visit.require_admin()
    await visit.server.sql.write(sessions.end, name, session_id)
    return visit.go_back()


@router.post("/users/{name}/webhook-secret/{action}")
async def webhook_secret(visit: Visitor, name: NameInPath, action: Literal["show", "renew"]) -> Response:
    get = webhooks.get_webhook_secret if action == "show" else webhooks.renew_webhook_secret
    return await visit.page("admin/webhook_secret.html", name=name, **await visit.call(get, name))
