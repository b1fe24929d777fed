"""Static files: our own, and the chart library from its package."""

import asyncio
import gzip
import hashlib
from functools import cache
from importlib import resources
from importlib.metadata import distribution, version
from pathlib import Path

from fastapi import APIRouter, Request, Response

from fairgrant.server.problems import Problem

router = APIRouter()

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_OURS = Path(str(resources.files("fairgrant.dashboard") / "static"))
_PLOTLY = "plotly.min.js"


@cache
def edition() -> str:
    """Part of each file's URL, so that a browser may keep it for good."""
    ours = b"".join(path.read_bytes() for path in sorted(_OURS.iterdir()))
    return hashlib.sha256(ours + version("plotly").encode()).hexdigest()[:10]


@cache
def _compressed(name: str) -> bytes:
    library = Path(str(distribution("plotly").locate_file(f"plotly/package_data/{_PLOTLY}")))
    return gzip.compress((library if name == _PLOTLY else _OURS / name).read_bytes(), 4)


@router.get("/static/{_edition}/{name}")
async def static_file(request: Request, _edition: str, name: str) -> Response:
    if name not in (_PLOTLY, *(path.name for path in _OURS.iterdir())):
        raise Problem(404, "not_found", "there is no such file; reload the page")
    body = await asyncio.to_thread(_compressed, name)
    headers = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["Content-Encoding"] = "gzip"
    else:
        body = await asyncio.to_thread(gzip.decompress, body)
    return Response(body, headers=headers, media_type=_TYPES[Path(name).suffix])
