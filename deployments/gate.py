"""What stands between Serve's ingress and vLLM's app."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from http import HTTPStatus

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from deployments.credentials import is_authorized

# Exact, since vLLM also mounts routes that load adapters, resize the engine, or run the model with no key.
ROUTES = {
    "/v1/models": "GET",
    "/v1/completions": "POST",
    "/v1/chat/completions": "POST",
    "/v1/chat/completions/batch": "POST",
    "/v1/responses": "POST",
    "/v1/messages": "POST",
    "/v1/messages/count_tokens": "POST",
}


def _error(status: HTTPStatus, message: str) -> JSONResponse:
    error = {"message": message, "type": status.phrase.replace(" ", "") + "Error", "param": None, "code": status.value}
    return JSONResponse({"error": error}, status)


class Traffic:
    """Counts failures, and holds new requests back while more streams would make each user's too slow."""

    def __init__(self) -> None:
        self.failed = self._streams = 0
        self._limit: int | None = None
        self._waiting: deque[asyncio.Future[None]] = deque()

    def limit_streams(self, limit: int | None) -> None:
        self._limit = limit
        while self._waiting and (limit is None or self._streams < limit):
            if not (turn := self._waiting.popleft()).cancelled():
                self._streams += 1
                turn.set_result(None)

    @contextlib.asynccontextmanager
    async def stream(self) -> AsyncIterator[None]:
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self.limit_streams(self._limit)
        try:
            await turn
            yield
        finally:
            self._streams -= not turn.cancelled()
            self.limit_streams(self._limit)


class Gate:
    def __init__(self, app: ASGIApp, api_key_digest: bytes | None, max_request_bytes: int, traffic: Traffic) -> None:
        self._traffic = traffic
        self._app, self._api_key_digest, self._max_request_bytes = app, api_key_digest, max_request_bytes
        self._running: set[asyncio.Future[None]] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        if scope["type"] == "websocket":
            return await send({"type": "websocket.close"})
        if refusal := self._refusal(scope):
            return await refusal(scope, receive, send)
        body = bytearray()
        while (message := await receive())["type"] == "http.request":
            body += message.get("body", b"")
            if len(body) > self._max_request_bytes:
                return await self._too_large()(scope, receive, send)
            if not message.get("more_body"):
                async with self._traffic.stream() if scope["method"] == "POST" else contextlib.nullcontext():
                    # Serve puts its route prefix in `root_path`, which vLLM would strip from routes that include it.
                    return await self._run_until_disconnect({**scope, "root_path": ""}, bytes(body), receive, send)
        return None

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        path, method = scope["path"], scope["method"]
        is_preflight = method == "OPTIONS"  # Browsers send no key with one.
        if self._api_key_digest and not is_preflight and not is_authorized(scope["headers"], self._api_key_digest):
            return _error(HTTPStatus.UNAUTHORIZED, "Send the API key as `Authorization: Bearer KEY`.")
        if path not in ROUTES:
            return _error(HTTPStatus.NOT_FOUND, f"No such route. This server has {', '.join(ROUTES)}.")
        if method != ROUTES[path] and not is_preflight:
            return _error(HTTPStatus.METHOD_NOT_ALLOWED, f"{path} takes {ROUTES[path]}.")
        if int(dict(scope["headers"]).get(b"content-length", 0)) > self._max_request_bytes:
            return self._too_large()
        return None

    def _too_large(self) -> JSONResponse:
        return _error(HTTPStatus(413), f"The request is over the limit of {self._max_request_bytes >> 20} MiB.")

    async def _run_until_disconnect(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Serve reports a lost client by cancelling; vLLM stops generating only on `http.disconnect`."""
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})

        async def forward_disconnect() -> None:
            try:
                await receive()
            finally:
                messages.put_nowait({"type": "http.disconnect"})

        async def counting_send(message: Message) -> None:
            self._traffic.failed += message.get("status") == HTTPStatus.INTERNAL_SERVER_ERROR
            await send(message)

        watcher = asyncio.create_task(forward_disconnect())
        request = asyncio.ensure_future(self._app(scope, messages.get, counting_send))
        self._running.add(request)  # The event loop alone would not keep it alive.
        request.add_done_callback(self._running.discard)
        try:
            await asyncio.shield(request)
        finally:
            watcher.cancel()
