"""The admin API's client, for the command line and the benchmarks."""

import getpass
import socket
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import httpx

from adaptive.errors import Refusal

POLL_SECONDS = 0.05


class Client:
    def __init__(self, url: str, token: str, why: str = "") -> None:
        self.url = url
        self._author = {"who": f"{getpass.getuser()}@{socket.gethostname()}"[:100], "why": why}
        self._http = httpx.Client(
            base_url=f"{url}/admin",
            headers={b"Authorization": b"Bearer " + token.strip().encode()} if token.strip() else {},
            timeout=httpx.Timeout(30, connect=5),
            verify=url.startswith("https:"),  # Loading certificates would double a command's start-up time.
            trust_env=False,
        )

    def request(self, method: str, path: str, params: dict[str, Any] | None = None, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, params={**self._author, **(params or {})}, **options)
        except httpx.TransportError as error:
            raise Unreachable(
                f"No answer from {self.url} ({error}). Is it serving? ADAPTIVE_URL sets the address."
            ) from None
        if response.is_success:
            return response
        if not response.headers.get("content-type", "").startswith("application/json"):
            raise Unreachable(
                f"The controller at {self.url} is not up: {response.status_code} {response.reason_phrase}."
            )
        detail = response.json().get("detail", response.reason_phrase)
        if isinstance(detail, list):
            detail = "; ".join(f"{error['loc'][-1]}: {error['msg'].removeprefix('Value error, ')}" for error in detail)
        raise Refusal(detail)

    def status(self) -> dict[str, Any]:
        return dict(self.request("GET", "/status").json())

    def engine(self) -> dict[str, Any]:
        if (engine := self.status()["engine"]) is None:
            raise Refusal("No replica is serving with adaptive verification. See `adaptive status`.")
        return dict(engine)

    def wait(self, is_over: Callable[[dict[str, Any]], bool], seconds: float = float("inf")) -> dict[str, Any]:
        """Polls the status, less often as time goes on. It sits out a controller's restart."""
        began = heard = time.monotonic()
        while True:
            try:
                status, heard = self.status(), time.monotonic()
                if is_over(status) or heard - began > seconds:
                    return status
            except Unreachable:
                if time.monotonic() - heard > 60:
                    raise
            time.sleep(min(1.0, max(POLL_SECONDS, (time.monotonic() - began) / 10)))

    def start_rollout(self, **request: Any) -> dict[str, Any]:
        return dict(self.request("POST", "/rollouts", json=request).json())

    def steer(self, verb: str) -> dict[str, Any]:
        return dict(self.request("POST", f"/rollouts/{verb}").json())

    def history(self, limit: int) -> list[dict[str, Any]]:
        return list(self.request("GET", "/history", {"limit": limit}).json())

    def artifacts(self, kind: str) -> list[dict[str, Any]]:
        return list(self.request("GET", f"/artifacts/{kind}").json())

    def artifact(self, method: str, kind: str, name: str, content: bytes | None = None) -> httpx.Response:
        if not name.strip(".") or "/" in name:
            raise Refusal(f"{name!r} can't be a name: use letters, digits, dots, dashes and underscores.")
        return self.request(method, f"/artifacts/{kind}/{quote(name, safe='')}", content=content)


class Unreachable(Refusal):
    """The controller did not answer."""
