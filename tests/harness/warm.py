"""What the process that forks the others does first, so that none of them need do it again."""

import contextlib
import gc
import importlib
import pkgutil
import tempfile

from fastapi.routing import iter_route_contexts

import fairgrant.cli
from fairgrant import serve
from fairgrant.store.database import Database

_MODULES = [
    *(module.name for module in pkgutil.walk_packages(fairgrant.cli.__path__, "fairgrant.cli.")),
    "encodings.idna",
    "fairgrant.agent.main",
    "fairgrant.client.client",
    "httpcore",
    "psycopg",
    "rich.table",
    "sqlalchemy.dialects.postgresql.psycopg",
    "tests.harness.forked",
    "uvicorn.lifespan.on",
    "uvicorn.protocols.http.httptools_impl",
]

for name in _MODULES:
    with contextlib.suppress(ModuleNotFoundError):  # psycopg is optional
        importlib.import_module(name)

# FastAPI builds each route's validators when it is first looked at.
list(iter_route_contexts(serve.ROUTES))
with tempfile.TemporaryDirectory() as folder, contextlib.closing(Database(f"sqlite:///{folder}/db")) as first:
    first.open()

# A fork's collector would otherwise write to every page that it shares.
gc.collect()
gc.freeze()
