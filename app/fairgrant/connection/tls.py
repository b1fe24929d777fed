"""Whom agents and clients trust over HTTPS."""

import hashlib
import os
import re
import ssl
from collections.abc import Callable, Iterable

CA_VARIABLE = "FAIRGRANT_CA_FILE"
FINGERPRINT_VARIABLE = "FAIRGRANT_CA_FINGERPRINT"
CA_PATH = "/ca.crt"
CA_BYTES = 8192


class Unusable(ValueError):
    """What was given to trust cannot be read."""


class OtherAuthority(Exception):
    """The server's CA is not the pinned one."""


class Trust:
    """The CA with a fingerprint, or else the one in a file, or else the system's."""

    def __init__(self, urls: Iterable[str], ca_file: str | None, ca_fingerprint: str | None) -> None:
        """Raises Unusable with the remedy."""
        self._awaited = parse_fingerprint(ca_fingerprint) if ca_fingerprint else None
        # Loading certificates takes longer than most calls, and plain HTTP needs none.
        if self._awaited or not any(url.lower().startswith("https:") for url in urls):
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            # A server's own CA signs for nobody else, so any name or tunnel that leads there will do.
            self.context.check_hostname = False
        else:
            self.context = _from_file(ca_file) if ca_file else ssl.create_default_context()

    def learn(self, url: str, fetch: Callable[[str, ssl.SSLContext], bytes]) -> None:
        """Call before connecting. Until the pinned CA has been fetched, the context trusts nobody."""
        awaited = self._awaited
        if not (awaited and url.lower().startswith("https:")):
            return
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        offered = fetch(url, unverified)
        try:
            certificate = ssl.PEM_cert_to_DER_cert(offered.decode())
        except ValueError:
            raise OtherAuthority("it has no CA of its own, so leave out the fingerprint") from None
        if fingerprint(certificate) != awaited:
            raise OtherAuthority("its CA does not have the fingerprint that was given; ask its admin for it")
        self.context.load_verify_locations(cadata=certificate)
        self._awaited = None


def fingerprint(certificate: bytes) -> str:
    return f"sha256:{hashlib.sha256(certificate).hexdigest()}"


def parse_fingerprint(text: str) -> str:
    digits = text.strip().lower().removeprefix("sha256:").replace(":", "")
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise Unusable(f"{text!r:.100} is not a CA's fingerprint; copy the whole one that the server prints")
    return f"sha256:{digits}"


def _from_file(ca_file: str) -> ssl.SSLContext:
    try:
        with open(os.path.expanduser(ca_file), encoding="utf-8-sig") as file:
            # An empty text would stand for the system's CAs.
            return ssl.create_default_context(cadata=file.read(1 << 22) or " ")
    except (ssl.SSLError, ValueError, TypeError):
        raise Unusable(f"the CA file {ca_file} holds no certificate in plain PEM; copy it again") from None
    except OSError as error:
        raise Unusable(f"cannot read the CA file {ca_file} ({error.strerror}); check its path") from None


def mistrust(error: BaseException | None) -> str | None:
    """The cause and the remedy, if a connection failed over TLS in a way that repeating will not mend."""
    if isinstance(error, OtherAuthority):
        return str(error)
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = error.verify_message.rstrip(".")
        if "mismatch" in cause:
            return f"its certificate is for another name ({cause}); use a name that it lists"
        if "expired" in cause:
            return "its certificate has expired; its admin must renew it"
        return (
            f"its certificate is not trusted ({cause}); give the fingerprint that the server prints as "
            f"--ca-fingerprint or {FINGERPRINT_VARIABLE}, or set {CA_VARIABLE} to its CA's certificate"
        )
    if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS; write its address with http://"
    return None
