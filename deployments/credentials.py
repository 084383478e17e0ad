"""Bearer secrets. Only their digests are passed to Ray, so no secret reaches its logs or its store."""

import hashlib
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from adaptive.errors import Refusal
from deployments.local_ray import default_state_dir

API_KEY, ADMIN_TOKEN, METRICS_TOKEN = "ADAPTIVE_API_KEY", "ADAPTIVE_ADMIN_TOKEN", "ADAPTIVE_METRICS_TOKEN"


def digest(secret: bytes) -> bytes:
    return hashlib.sha256(secret.strip()).digest()


def digest_from_environment(variable: str) -> bytes | None:
    secret = os.fsencode(os.environ.get(variable, ""))
    return digest(secret) if secret.strip() else None


def is_authorized(headers: Iterable[tuple[bytes, bytes]], expected: bytes) -> bool:
    scheme, _, secret = dict(headers).get(b"authorization", b"").partition(b" ")
    return secrets.compare_digest(digest(secret), expected) and scheme.lower() == b"bearer"


def local_token_file(port: int) -> Path:
    """By port, wherever the state is, so that a client needs only the URL."""
    return default_state_dir() / "tokens" / str(port)


def local_token(port: int) -> str:
    path = local_token_file(port)
    return path.read_text() if path.exists() else ""


def make_local_token(port: int) -> str:
    """A restarted controller keeps the token that its clients have."""
    if not local_token(port):
        path = local_token_file(port)
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.touch(mode=0o600)
        path.write_text(secrets.token_urlsafe(32))
    return local_token(port)


def check_distinct() -> None:
    admin = digest_from_environment(ADMIN_TOKEN)
    for variable in (API_KEY, METRICS_TOKEN):
        if admin and admin == digest_from_environment(variable):
            raise Refusal(f"{variable} is the same as {ADMIN_TOKEN}, so it would open the admin API. Change one.")
