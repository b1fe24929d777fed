"""The server's own CA, and the certificates that it signs for itself. Standbys share the CA's file."""

import ipaddress
import os
import socket
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fairgrant.connection import tls
from fairgrant.server.auth import private_files

FILE = "authority.pem"
_LIFE = timedelta(days=90)
_RENEWAL = timedelta(days=30)
_CLOCK_SKEW = timedelta(days=2)
# Every client pins the CA, so it never expires. This is RFC 5280's date for that.
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
_CA_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Fairgrant CA")])
_SERVER_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Fairgrant server")])


class Authority:
    def __init__(self, data: Path) -> None:
        """Read the data folder's CA, or make it. Raises OSError, or ValueError if it is damaged."""
        path = data / FILE
        text = path.read_text() if path.exists() else private_files.write(path, _new_ca(), replace=False)
        try:
            key = load_pem_private_key(text.encode(), None)
            self._ca = x509.load_pem_x509_certificate(text.encode())
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise TypeError
        except (ValueError, TypeError):
            raise ValueError(
                f"{path} is damaged; put back a copy, or delete it and give everyone the new fingerprint"
            ) from None
        self._key = key
        self.certificate = self._ca.public_bytes(Encoding.PEM).decode()
        self.fingerprint = tls.fingerprint(self._ca.public_bytes(Encoding.DER))

    def context(self, host: str) -> ssl.SSLContext:
        """It renews its certificate when a connection finds it old, also after a sleep or a clock's jump."""
        names = _names(host)
        first = current = self._issue(names)
        issued_at = datetime.now(UTC)

        def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            nonlocal current, issued_at
            if not -_CLOCK_SKEW < datetime.now(UTC) - issued_at < _RENEWAL:
                current, issued_at = self._issue(names), datetime.now(UTC)
            connection.context = current

        first.sni_callback = choose
        return first

    def _issue(self, names: list[x509.GeneralName]) -> ssl.SSLContext:
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        certificate = (
            _builder(_SERVER_NAME, key, now - _CLOCK_SKEW, now + _LIFE)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False
            )
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        # OpenSSL reads only files. This one is in memory, so renewal also works on a full disk.
        with open(os.memfd_create("certificate"), "w") as file:
            print(_pem(key, certificate), file=file, flush=True)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context


def _new_ca() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    others = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment")
    unused = dict.fromkeys((*others, "key_agreement", "crl_sign", "encipher_only", "decipher_only"), False)
    certificate = (
        _builder(_CA_NAME, key, datetime(2020, 1, 1, tzinfo=UTC), _NEVER)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.KeyUsage(key_cert_sign=True, **unused), critical=True)
        .sign(key, hashes.SHA256())
    )
    return _pem(key, certificate)


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(
        _CA_NAME, subject, key.public_key(), x509.random_serial_number(), start, end
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _pem(key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> str:
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return (secret + certificate.public_bytes(Encoding.PEM)).decode().strip()


def _names(host: str) -> list[x509.GeneralName]:
    """For browsers and other programs. A client that pins the CA takes the server under any name."""
    found = {host, "localhost", socket.gethostname(), socket.getfqdn()}
    for addresses in psutil.net_if_addrs().values():
        found |= {each.address for each in addresses if each.family in (socket.AF_INET, socket.AF_INET6)}
    names: list[x509.GeneralName] = []
    for name in sorted(found):
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(name.partition("%")[0])))
        except ValueError:
            if name and name.isascii():
                names.append(x509.DNSName(name))
    return names
