"""Starting and stopping a server process."""

import asyncio
import errno
import gc
import ipaddress
import logging
import os
import resource
import signal
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import uvicorn
import uvloop
from fastapi import FastAPI

from fairgrant import translate
from fairgrant.api.views import Role
from fairgrant.connection import local
from fairgrant.server.auth import private_files, sessions, users
from fairgrant.server.context import Server
from fairgrant.server.http.standby import prepare_folder
from fairgrant.server.startup.children import Child, supervise
from fairgrant.store.database import Database, StoreError
from fairgrant.store.errors import OUTAGES

_ROLES: tuple[Literal["admin"], Literal["agent"]] = ("admin", "agent")
# Small searches for cycles, and seldom a whole one. The collector counts objects made less objects freed, so
# under a steady load a high threshold lets the young pile up, and their search stalls reads for 200 ms.
COLLECTOR_THRESHOLDS = (1000, 2, 2000)


class CannotStart(Exception):
    """The message names the cause and the remedy."""


@dataclass(frozen=True, slots=True)
class Options:
    data: Path
    database: str | None
    host: str
    port: int
    node_timeout: float
    path_prefix: str = ""
    tls_cert: Path | None = None
    tls_key: Path | None = None
    plain_http: bool = False


class Process(uvicorn.Server):
    """A server that has its port, its database and its state, and is ready to serve."""

    def __init__(
        self, server: Server, app: FastAPI, listener: socket.socket, prefix: str, tls: ssl.SSLContext | None
    ) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self.server = server
        self.listener = listener
        self.data = server.data
        self.url = _url(listener, tls)
        self.public_url = server.url
        self.tokens = server.accounts.built_in
        self._prefix = prefix

    def sign_in_link(self) -> str:
        """A link that signs the admin in to the dashboard, once."""
        if self.server.loop.trouble:
            return "This server is a standby; `fairgrant dashboard` gets a link from the one that schedules."
        with self.server.database.engine.begin() as connection:
            code = sessions.new_link(connection, self.tokens["admin"])
        return f"{self.url}{self._prefix}/sign-in?code={code}"

    def run_until_stopped(self, children: Sequence[Child] = ()) -> bool:
        """Serve until a signal comes and any children have left. Returns whether none of them failed."""
        return uvloop.run(self._run(children))

    async def _run(self, children: Sequence[Child]) -> bool:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stop)
        beside = asyncio.create_task(supervise(children, self._stop)) if children else None
        await self.serve([self.listener])
        return await beside if beside else True

    def _stop(self) -> None:
        self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are not uvicorn's to handle, since `up` must stop its agent first."""
        yield

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.server.signals.close()
        await super().shutdown(sockets)


@contextmanager
def start(
    options: Options, create_app: Callable[[Server, str], FastAPI], first_segments: set[str]
) -> Iterator[Process]:
    """`first_segments` are those of the application's paths."""
    _set_up_logging()
    # A load makes millions of objects and no garbage. Searching them would take a third of its time.
    gc.disable()
    _allow_many_connections()
    # A request without the prefix is taken to have lost it to the proxy, so the two must not look alike.
    if (first := options.path_prefix[1:].partition("/")[0]) in first_segments:
        raise CannotStart(f"--path-prefix cannot start with /{first}, which Fairgrant uses; choose another")
    with ExitStack() as stack:
        try:
            if options.plain_http and options.tls_cert:
                raise CannotStart("--plain-http and --tls-cert contradict each other; leave one out")
            tls = _tls(options.tls_cert, options.tls_key)
            options.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            database = Database(options.database or f"sqlite:///{options.data / 'fairgrant.db'}")
            database.open()
            stack.callback(database.close)
            listener = stack.enter_context(_listen(options.host, options.port))
            translate.register_installed_policies()
            prepare_folder(database, options.data)
            given = {role: os.environ.pop(f"FAIRGRANT_{role.upper()}_TOKEN", "").strip() for role in _ROLES}
            tokens = _tokens(options.data, given)
            server = Server(database, options.data, tokens, options.node_timeout)
            if server.loop.is_shared:
                # Or a standby would bring back a token that has been replaced since it started.
                server.loop.on_load.insert(0, lambda: tokens.update(_tokens(options.data, given)))
            if not (tls or options.plain_http or ipaddress.ip_address(listener.getsockname()[0]).is_loopback):
                tls = _own_tls(server, options.host)
            server.url = _url(listener, tls, socket.gethostname())
            app = create_app(server, options.path_prefix)
            server.loop.on_load.append(lambda: _announce(server, _url(listener, tls)))
            server.loop.start()
        except StoreError as error:
            raise CannotStart(str(error)) from None
        except OUTAGES as error:
            raise CannotStart(database.describe(error)) from None
        except OSError as error:
            remedy = "free some space" if error.errno == errno.ENOSPC else "choose another with --data"
            raise CannotStart(
                f"the data folder {options.data} cannot be used ({error.strerror}); {remedy}"
            ) from None
        process = Process(server, app, listener, options.path_prefix, tls)
        # What is loaded now lasts as long as the process, so the collector need not keep walking it.
        gc.freeze()
        gc.set_threshold(*COLLECTOR_THRESHOLDS)
        gc.enable()
        yield process


def _set_up_logging() -> None:
    # Breaking off a followed log is how the server tells a client that it is not complete.
    logging.getLogger("uvicorn.error").addFilter(lambda record: "without completing" not in str(record.msg))


def _allow_many_connections() -> None:
    """Each agent keeps two open, so the usual limit of 1,024 files would admit only about 500."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65_536)), hard))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = (
            socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0] if ":" in host else socket.AF_INET
        )
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise CannotStart(
                f"port {port} on {host} is in use; stop what holds it, or choose another --port"
            ) from None
        raise CannotStart(
            f"cannot listen on {host} port {port} ({error.strerror}); check --host and --port"
        ) from None


def _tls(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key:
            raise CannotStart("--tls-key needs its certificate; add --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        mismatch = getattr(error, "reason", None) == "KEY_VALUES_MISMATCH"
        remedy = (
            "give the key that it was made for"
            if mismatch
            else "give both in PEM, and the key without a passphrase"
        )
        raise CannotStart(
            f"the certificate {certificate} cannot be used with {key or 'no --tls-key'}; {remedy}"
        ) from None
    return context


def _own_tls(server: Server, host: str) -> ssl.SSLContext:
    # A server on loopback need not wait for cryptography to load.
    from fairgrant.server.auth.certificates import Authority

    try:
        authority = Authority(server.data)
    except ValueError as error:
        raise CannotStart(str(error)) from None
    server.ca_certificate, server.ca_fingerprint = authority.certificate, authority.fingerprint
    return authority.context(host)


def _url(listener: socket.socket, tls: ssl.SSLContext | None, name: str | None = None) -> str:
    """A server that listens on every address is reached by `name`, or else on loopback."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": name or "127.0.0.1", "::": name or "::1"}.get(host, host)
    scheme = "https" if tls else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _tokens(data: Path, given: Mapping[Literal["admin", "agent"], str]) -> dict[Role, str]:
    tokens: dict[Role, str] = {}
    for role in _ROLES:
        path = local.token_file(data, role)
        token = given[role] or (path.read_text().strip() if path.exists() else "")
        tokens[role] = token or private_files.write(path, users.new_secret(), replace=False)
    if tokens["admin"] == tokens["agent"]:
        raise CannotStart("the admin's and the agents' tokens are the same; give each its own")
    return tokens


def _announce(server: Server, url: str) -> None:
    """The files name the server that schedules. A full disk is no reason not to."""
    with suppress(OSError):
        if server.ca_fingerprint:
            private_files.write(server.data / local.FINGERPRINT_FILE, server.ca_fingerprint, replace=True)
        else:
            (server.data / local.FINGERPRINT_FILE).unlink(missing_ok=True)
        private_files.write(server.data / local.URL_FILE, url, replace=True)
