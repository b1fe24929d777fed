"""From the operator's options to a running agent."""

import os
import socket
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from fairgrant.agent.gangs.addresses import Addresses
from fairgrant.agent.host import accounts, allocation, cgroups, detect, gpus
from fairgrant.agent.host.state import FolderInUse, StateFolder, default_folder
from fairgrant.agent.lifetime import Lifetime
from fairgrant.agent.loop import Agent
from fairgrant.agent.notices import AgentError, WarnOnce
from fairgrant.agent.runner import cgroup
from fairgrant.agent.shipping.transfers import Transfers
from fairgrant.agent.supervisor.isolation import Isolation
from fairgrant.agent.supervisor.plans import Planner, public_environment
from fairgrant.agent.sync.link import Link, Locate
from fairgrant.api.sync import Offer
from fairgrant.connection import local, tls

_LOCK_PATIENCE_SECONDS = 1
_TOKEN_FILE_CHARACTERS = 4096
_STANDARD_INPUT = Path("-")


@dataclass(frozen=True, slots=True)
class Settings:
    url: str | None
    token_file: Path | None
    name: str | None
    state: Path | None
    address: str | None
    resources: Mapping[str, float]  # what is absent is detected
    labels: Mapping[str, str]
    exit_with_parent: bool
    ca_file: Path | None
    trust_everyone: bool
    cgroups: str  # auto, on or off
    max_processes: int
    ship_cache: int
    workspaces: Path | None
    lifetime: float | None
    idle_timeout: float | None
    ca_fingerprint: str | None
    demand_proof: bool


def run(settings: Settings) -> None:
    """Serve until asked to leave. Raises AgentError."""
    found = allocation.find()
    if found is None:
        _serve(settings, public_environment(), in_allocation=False)
        return
    granted = {"cpu": found.cpus, "memory": found.memory or detect.memory(), "gpu": found.gpus}
    spans = (settings.lifetime, allocation.seconds_left(found))
    # Nothing of this node outlasts the allocation, and a home folder is shared by all of them.
    with tempfile.TemporaryDirectory(prefix="fairgrant-agent-", ignore_cleanup_errors=True) as scratch:
        settings = replace(
            settings,
            name=settings.name or f"{detect.node_name():.100}-{found.id}",
            state=settings.state or Path(scratch),
            resources={**granted, **settings.resources},
            lifetime=min((span for span in spans if span is not None), default=None),
        )
        _serve(settings, allocation.hidden_from(public_environment()), in_allocation=True)


def _serve(settings: Settings, environment: dict[bytes, bytes], *, in_allocation: bool) -> None:
    lifetime = Lifetime(time.monotonic(), settings.lifetime, settings.idle_timeout, evictable=in_allocation)
    is_limited = in_allocation or settings.lifetime is not None or settings.idle_timeout is not None
    parent = os.getppid() if settings.exit_with_parent else None
    name = settings.name or detect.node_name()
    told_gpus = settings.resources.get("gpu")
    devices = detect.gpus(None if told_gpus is None else int(told_gpus))
    capacity = {"cpu": detect.cpus(), "memory": detect.memory(), **settings.resources}
    if devices:
        capacity["gpu"] = len(devices)
    elif in_allocation:
        del capacity["gpu"]
    monitor = gpus.GpuMonitor(devices)
    monitor.start()
    addresses = Addresses(settings.address)
    locate = _locator(settings)
    link, target = Link(name, locate), locate()
    passed_on = {
        "FAIRGRANT_URL": ",".join(target.urls),
        tls.CA_VARIABLE: target.ca_file,
        tls.FINGERPRINT_VARIABLE: target.ca_fingerprint,
    }
    environment |= {key.encode(): os.fsencode(value) for key, value in passed_on.items() if value}
    folder = _open_folder(settings.state or default_folder(name), parent)
    link.identity = folder.agent
    mode = accounts.mode(trust_everyone=settings.trust_everyone)
    delegated = _take_cgroup(settings.cgroups, folder)
    offer: Offer = {
        "capacity": capacity,
        "labels": gpus.labels(monitor.readings) | dict(settings.labels),
        "host": socket.gethostname(),
        "version": version("fairgrant"),
        "accounts": mode,
        "account": local.own_account(),
        "enforcement": "cgroups" if delegated else "watchdog",
    }
    token_file = None if settings.token_file == _STANDARD_INPUT else settings.token_file
    isolation = Isolation(accounts.Accounts(mode), folder, token_file, delegated, settings.max_processes)
    planner, limit = Planner(name, devices, environment, isolation), lifetime if is_limited else None
    try:
        transfers = Transfers(link, folder, settings.ship_cache, settings.workspaces)
        agent = Agent(name, offer, planner, addresses, folder, link, parent, monitor, limit, transfers)
    except OSError as error:
        raise folder.unusable(error) from None
    agent.run()


def _take_cgroup(wish: str, folder: StateFolder) -> Path | None:
    if wish == "off":
        return None
    try:
        delegated = cgroups.find(vouched_for=wish == "on")
        cgroups.take_over(delegated)
    except cgroups.Unavailable as cause:
        if wish == "on":
            remedy = "delegate them to the agent, or leave out --cgroups on"
            raise AgentError(f"cannot use cgroups: {cause}; {remedy}") from None
        return None
    for earlier in delegated.glob(f"{folder.mark}*"):
        cgroup.remove(str(earlier))
    return delegated


def _locator(settings: Settings) -> Locate:
    """The token file is read again after each failure, so that a token can be changed under running work."""
    token = _read_token(settings.token_file) if settings.token_file else None
    ca_file = str(settings.ca_file.absolute()) if settings.ca_file else None

    def locate() -> local.Target:
        nonlocal token
        if settings.token_file and settings.token_file != _STANDARD_INPUT and settings.token_file.is_file():
            with suppress(AgentError):
                token = _read_token(settings.token_file)
        target = local.find_server(settings.url, token, "agent", ca_file, settings.ca_fingerprint)
        return target._replace(proof="direct") if settings.demand_proof else target

    return locate


def _read_token(path: Path) -> str:
    source = 0 if path == _STANDARD_INPUT else path
    try:
        with open(source, encoding="utf-8-sig", closefd=source != 0) as file:
            words = file.read(_TOKEN_FILE_CHARACTERS).split()
    except OSError as error:
        raise AgentError(f"cannot read the token file {path}: {error.strerror}; check --token-file") from None
    except UnicodeDecodeError:
        raise AgentError(f"the token file {path} is not UTF-8 text; save it as UTF-8") from None
    if len(words) != 1 or not (words[0].isascii() and words[0].isprintable()):
        raise AgentError(f"the token file {path} must hold the agent token and nothing else; copy it again")
    return words[0]


def _open_folder(path: Path, parent: int | None) -> StateFolder:
    """The agent of an earlier `fairgrant up` may be finishing its tasks, so the next one waits for it."""
    give_up_at = time.monotonic() + _LOCK_PATIENCE_SECONDS
    waiting = WarnOnce()
    while True:
        try:
            return StateFolder(path)
        except FolderInUse:
            if time.monotonic() > give_up_at:
                if os.getppid() != parent:
                    raise
                waiting.say(f"an earlier agent is still using {path}; this one takes over when it leaves")
            time.sleep(0.1)
