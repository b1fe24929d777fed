"""Whom agents and clients trust over HTTPS."""

import os
import ssl
from collections.abc import Iterable

CA_VARIABLE = "FAIRGRANT_CA_FILE"


def trust(urls: Iterable[str], ca_file: str | os.PathLike[str] | None = None) -> ssl.SSLContext:
    """A private CA alone if one is named, or else the system's. Raises ValueError with the remedy."""
    # Loading certificates takes longer than most calls, and plain HTTP needs none.
    if not any(url.lower().startswith("https:") for url in urls):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    ca_file = ca_file or os.environ.get(CA_VARIABLE)
    if not ca_file:
        return ssl.create_default_context()
    try:
        with open(os.path.expanduser(ca_file), encoding="utf-8-sig") as file:
            # An empty text would stand for the system's CAs.
            return ssl.create_default_context(cadata=file.read(1 << 22) or " ")
    except (ssl.SSLError, ValueError, TypeError):
        raise ValueError(f"the CA file {ca_file} holds no certificate in plain PEM; copy it again") from None
    except OSError as error:
        raise ValueError(f"cannot read the CA file {ca_file} ({error.strerror}); check its path") from None


def mistrust(error: BaseException | None) -> str | None:
    """The cause and the remedy, if a connection failed over TLS in a way that repeating will not mend."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = error.verify_message.rstrip(".")
        if "mismatch" in cause:
            return f"its certificate is for another name ({cause}); use a name that it lists"
        if "expired" in cause:
            return "its certificate has expired; its admin must renew it"
        return f"its certificate is not trusted ({cause}); set {CA_VARIABLE} to its CA's certificate"
    if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "it does not speak TLS; write its address with http://"
    return None
