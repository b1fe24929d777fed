"""Where the members of a gang on other nodes can reach this one."""

import os
import socket
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from fairgrant.agent.notices import AgentError
from fairgrant.api.sync import Arrival


class Addresses:
    def __init__(self, stated: str | None) -> None:
        """Raises AgentError if what was stated is not this machine's."""
        self._stated = _resolve(stated.strip()) if stated else None
        self._network = _network()
        self.ends: tuple[str, str] | None = None  # of the latest sync

    def arrival(self, devices: list[str]) -> Arrival:
        assert self.ends, "an order came by a connection"
        ours, servers = map(_plain, self.ends)
        held = _interfaces().values() if not self._stated and ip_address(ours).is_loopback else []
        return {
            "address": self._stated or ours,
            "alternatives": [each for some in held for each in some if not ip_address(each).is_loopback],
            "gateway": servers,
            "network": self._network,
            "ports": {"member": 0},
            "devices": devices,
        }

    def interface(self, address: str) -> str | None:
        if ip_address(address).is_loopback:
            return "lo"
        return next((name for name, held in _interfaces().items() if address in held), None)


def _resolve(stated: str) -> str:
    candidates = _interfaces().get(stated)
    if candidates is None:
        try:
            found = socket.getaddrinfo(stated.strip("[]"), None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise AgentError(
                f"--address: {stated!r:.100} is not an IP address, a known host name or an interface; "
                "`ip address` lists this machine's"
            ) from None
        candidates = [_plain(str(each[4][0])) for each in found]
    for address in candidates:
        if _is_usable(address):
            return address
    raise AgentError(
        f"--address: {stated!r:.100} gives no address of this machine that others could connect to; "
        "`ip address` lists them, and 0.0.0.0 and fe80:: addresses cannot be used"
    )


def _is_usable(address: str) -> bool:
    parsed = ip_address(address)
    if parsed.is_unspecified or parsed.is_multicast or (parsed.version == 6 and parsed.is_link_local):
        return False
    with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.bind((address, 0))
        return True
    return False


def _interfaces() -> dict[str, list[str]]:
    import psutil

    return {
        name: [_plain(each.address) for each in held if each.family in (socket.AF_INET, socket.AF_INET6)]
        for name, held in psutil.net_if_addrs().items()
    }


def _plain(address: str) -> str:
    parsed = ip_address(address.partition("%")[0])
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def _network() -> str:
    """Host names repeat, and containers on one machine each have a loopback of their own."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/net')}"
    except OSError:
        return socket.gethostname()
