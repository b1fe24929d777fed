"""Putting the server, its features and the dashboard together. Only the CLI imports this."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from fastapi import FastAPI

from fairgrant.api.views import Role
from fairgrant.connection.tls import FINGERPRINT_VARIABLE
from fairgrant.dashboard import site
from fairgrant.demo import workload as demo
from fairgrant.features.backups import routes as backups
from fairgrant.features.backups.routes import Backups
from fairgrant.features.doctor import routes as doctor
from fairgrant.features.doctor.checks import Doctor
from fairgrant.features.drivers import relay_routes as relay
from fairgrant.features.drivers import routes as drivers
from fairgrant.features.drivers.relay import Relays
from fairgrant.features.forecasts import routes as forecasts
from fairgrant.features.forecasts.estimates import Estimates
from fairgrant.features.forecasts.whatifs import WhatIfs
from fairgrant.features.gangs import routes as gangs
from fairgrant.features.gangs.service import Gangs
from fairgrant.features.history import routes as history
from fairgrant.features.history.recorder import Recorder
from fairgrant.features.metrics import routes as metrics
from fairgrant.features.metrics.service import Metrics
from fairgrant.features.pools import routes as pools
from fairgrant.features.pools.service import Pools
from fairgrant.features.quotas import routes as quotas
from fairgrant.features.quotas.service import Quotas
from fairgrant.features.reports import routes as reports
from fairgrant.features.retention import routes as retention
from fairgrant.features.retention.pruner import Pruner
from fairgrant.features.scripts.service import Scripts
from fairgrant.features.shipping import agent_routes as workspaces
from fairgrant.features.shipping import routes as shipping
from fairgrant.features.shipping.service import Shipments
from fairgrant.features.users import routes as users
from fairgrant.features.users.removal import Removal
from fairgrant.features.webhooks import routes as webhooks
from fairgrant.features.webhooks.service import Webhooks
from fairgrant.server import app
from fairgrant.server.context import Server
from fairgrant.server.routes import (
    agents,
    bulk,
    jobs,
    logs,
    nodes,
    queues,
    records,
    settings,
    submit,
)
from fairgrant.server.startup import process
from fairgrant.server.startup.children import Child
from fairgrant.server.startup.process import Process

# Routes are tried in order, so the busiest come first.
_BUSY = (agents, relay, gangs, submit, jobs, bulk, logs, queues, nodes, pools, records, reports, drivers)
_REST = (
    users,
    webhooks,
    history,
    settings,
    quotas,
    retention,
    doctor,
    backups,
    forecasts,
    shipping,
    workspaces,
)
# They belong to no one application, so their validators, which are slow to build, are built once.
ROUTES = app.build_routes([module.router for module in _BUSY + _REST], [metrics.router])


def add_features(server: Server) -> None:
    """Each adds its own hooks, which run in this order."""
    pooling, limits = Pools(server), Quotas(server)
    counters = Metrics(server, limits)
    server.parts.add(pooling, limits, counters, Scripts(server), Webhooks(server, counters))
    shipments = Shipments(server, limits)
    pruner = Pruner(server, limits, shipments)
    server.parts.add(
        shipments, pruner, Backups(server, pruner, shipments), Removal(server, limits, shipments)
    )
    server.parts.add(Gangs(server), Relays(server.loop), Doctor(server, pooling, limits))
    server.parts.add(Recorder(server), Estimates(server), WhatIfs(server.database))


def create_app(server: Server, prefix: str = "") -> FastAPI:
    add_features(server)
    made = app.create_app(server, [*ROUTES, *site.ROUTES], site.refuse, prefix)
    site.install(made, server)
    return made


def start(options: process.Options) -> AbstractContextManager[Process]:
    return process.start(options, create_app, app.FIRST_SEGMENTS | site.FIRST_SEGMENTS)


def _access(running: Process, role: Role) -> dict[str, str]:
    return {
        "FAIRGRANT_TOKEN": running.tokens[role],
        FINGERPRINT_VARIABLE: running.server.ca_fingerprint or "",
    }


def agent_command(running: Process, arguments: Sequence[str]) -> Child:
    command = ["-m", "fairgrant", "agent", "--url", running.url, "--exit-with-parent", "--demand-proof"]
    return Child([*command, *arguments], _access(running, "agent"))


def demo_commands(running: Process) -> list[Child]:
    agents = [
        agent_command(
            running, [f"--name={name}", f"--state={running.data / name}", "--trust-everyone", *arguments]
        )
        for name, arguments in demo.NODES.items()
    ]
    return [*agents, Child(["-m", demo.__name__, running.url], _access(running, "admin"))]
