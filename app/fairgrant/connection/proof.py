"""How a server without TLS shows that it knows a token, before it is sent that token.

Any account can take a free port. The client names the token by the start of its digest, and the server signs
the client's random text with the whole digest.
"""

import hashlib
import hmac
from collections.abc import Sequence

PATH = "/healthz/proof"
KEY_CHARACTERS = 16


def digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def address(of_socket: Sequence[object]) -> str:
    return f"{of_socket[0]}:{of_socket[1]}"


def sign(key: str, nonce: str, address: str) -> str:
    return hmac.new(key.encode(), f"{nonce} {address}".encode(), "sha256").hexdigest()
