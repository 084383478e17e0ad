"""Bearer secrets. Only their digests are passed to Ray, so no secret reaches its logs or its store."""

import hashlib
import os
import secrets
from collections.abc import Iterable

API_KEY = "ADAPTIVE_API_KEY"


def digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret.strip()).digest()


def digest_from_environment(variable: str) -> bytes | None:
    secret = os.fsencode(os.environ.get(variable, ""))
    return digest(secret) if secret.strip() else None


def is_authorized(headers: Iterable[tuple[bytes, bytes]], expected: bytes) -> bool:
    scheme, _, secret = dict(headers).get(b"authorization", b"").partition(b" ")
    return secrets.compare_digest(digest(secret), expected) and scheme.lower() == b"bearer"
