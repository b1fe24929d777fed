"""From the operator's options to a running agent."""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from fairgrant.agent import accounts, cgroups, detect, gpus
from fairgrant.agent.addresses import Addresses
from fairgrant.agent.isolation import Isolation
from fairgrant.agent.link import Link, Locate
from fairgrant.agent.loop import Agent
from fairgrant.agent.notices import AgentError, Notice
from fairgrant.agent.plans import Planner, public_environment
from fairgrant.agent.runner import cgroup
from fairgrant.agent.state import FolderInUse, StateFolder, default_folder
from fairgrant.protocol import local, tls
from fairgrant.protocol.sync import Offer

_LOCK_PATIENCE_SECONDS = 1
_TOKEN_FILE_CHARACTERS = 4096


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


def run(settings: Settings) -> None:
    """Serve until asked to leave. Raises AgentError."""
    parent = os.getppid() if settings.exit_with_parent else None
    name = settings.name or detect.node_name()
    told_gpus = settings.resources.get("gpu")
    devices = detect.gpus(None if told_gpus is None else int(told_gpus))
    capacity = {"cpu": detect.cpus(), "memory": detect.memory(), **settings.resources}
    if devices:
        capacity["gpu"] = len(devices)
    monitor = gpus.Monitor(devices)
    monitor.start()
    offer: Offer = {
        "capacity": capacity,
        "labels": gpus.labels(monitor.readings) | dict(settings.labels),
        "host": socket.gethostname(),
        "version": version("fairgrant"),
    }
    addresses = Addresses(settings.address)
    locate = _locator(settings)
    ca_file = str(settings.ca_file.absolute()) if settings.ca_file else None
    link = Link(name, locate, ca_file)
    environment = public_environment() | {b"FAIRGRANT_URL": ",".join(locate()[0]).encode()}
    if ca_file:
        environment[tls.CA_VARIABLE.encode()] = os.fsencode(ca_file)
    folder = _open_folder(settings.state or default_folder(name), parent)
    link.identity = folder.agent
    offer["accounts"] = mode = accounts.mode(trust_everyone=settings.trust_everyone)
    delegated = _take_cgroup(settings.cgroups, folder)
    offer["enforcement"] = "cgroups" if delegated else "watchdog"
    isolation = Isolation(
        accounts.Accounts(mode), folder, settings.token_file, delegated, settings.max_processes
    )
    try:
        agent = Agent(
            name,
            offer,
            Planner(name, devices, environment, isolation),
            addresses,
            folder,
            link,
            parent,
            monitor,
        )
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
            raise AgentError(
                f"cannot use cgroups: {cause}; delegate them, or leave out --cgroups on"
            ) from None
        return None
    for earlier in delegated.glob(f"{folder.mark}*"):
        cgroup.remove(str(earlier))
    return delegated


def _locator(settings: Settings) -> Locate:
    """The token file is read again after each failure, so that a token can be changed under running work."""
    token = _read_token(settings.token_file) if settings.token_file else None

    def locate() -> tuple[list[str], str | None]:
        nonlocal token
        if settings.token_file and settings.token_file.is_file():
            with suppress(AgentError):
                token = _read_token(settings.token_file)
        return local.find_server(settings.url, token, "agent")

    return locate


def _read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            words = file.read(_TOKEN_FILE_CHARACTERS).split()
    except OSError as error:
        raise AgentError(f"cannot read the token file {path}: {error.strerror}; check --token-file") from None
    except UnicodeDecodeError:
        raise AgentError(f"the token file {path} is not UTF-8 text; save it as that") from None
    if len(words) != 1 or not (words[0].isascii() and words[0].isprintable()):
        raise AgentError(
            f"the token file {path} must hold the agent token and nothing else; copy it in again"
        )
    return words[0]


def _open_folder(path: Path, parent: int | None) -> StateFolder:
    """The agent of an earlier `fairgrant up` may be finishing its tasks, so the next one waits for it."""
    give_up_at = time.monotonic() + _LOCK_PATIENCE_SECONDS
    waiting = Notice()
    while True:
        try:
            return StateFolder(path)
        except FolderInUse:
            if time.monotonic() > give_up_at:
                if os.getppid() != parent:
                    raise
                waiting.say(f"an earlier agent is still using {path}; this one takes over when it leaves")
            time.sleep(0.1)
