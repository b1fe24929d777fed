"""What Prometheus scrapes."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from fairgrant.features.metrics.service import Metrics
from fairgrant.server.http.gate import METRICS
from fairgrant.server.http.parameters import Person
from fairgrant.server.parts import Use

router = APIRouter(tags=["health"])


@router.get(METRICS, response_class=PlainTextResponse)
async def get_metrics(metrics: Use[Metrics], caller: Person) -> Response:
    """Metrics in Prometheus's text format. It takes a user's or an admin's token."""
    return Response(await metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
