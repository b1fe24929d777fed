"""The gate, for what the server's own HTTP parser never hands it."""

import asyncio

from fairgrant.server.http.gate import Gate


def test_only_http_and_the_servers_own_lifespan_pass():
    passed, sent = [], []

    async def app(scope, receive, send):
        passed.append(scope["type"])

    async def send(message):
        sent.append(message["type"])

    for kind in ("lifespan", "websocket"):
        asyncio.run(Gate(app, None, None)({"type": kind, "path": "/api/v1/jobs", "headers": []}, None, send))
    assert (passed, sent) == (["lifespan"], ["websocket.close"])
