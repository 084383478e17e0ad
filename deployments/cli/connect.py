"""Finds the server, and the token for it."""

import os
from typing import Annotated
from urllib.parse import urlsplit

import typer

from adaptive.client import Client
from adaptive.errors import Refusal
from adaptive.loopback import is_loopback
from deployments.credentials import ADMIN_TOKEN, local_token

Why = Annotated[str, typer.Option("--reason", help="For the history.")]


def connect(why: str = "", url: str | None = None) -> Client:
    url = (url or os.environ.get("ADAPTIVE_URL") or "127.0.0.1:8000").strip().rstrip("/").removesuffix("/v1")
    url = url if "://" in url else f"http://{url}"
    try:
        host, port = urlsplit(url).hostname, urlsplit(url).port
    except ValueError as error:
        raise Refusal(f"{url} is not a URL: {error}.") from None
    # A local server's token is never sent to another machine.
    own_token = local_token(port or 80) if is_loopback(host or "") else ""
    return Client(url, os.environ.get(ADMIN_TOKEN) or own_token, why)
