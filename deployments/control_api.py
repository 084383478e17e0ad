"""The control application's routes: `/health`, `/metrics`, and the admin API behind its token."""

from dataclasses import dataclass
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.types import ASGIApp, Receive, Scope, Send

from adaptive.config import Config
from adaptive.metrics.fleet_metrics import scrape
from adaptive.rollout.control import Control
from adaptive.rollout.status import status
from deployments.admin_api import admin_api
from deployments.credentials import ADMIN_TOKEN, METRICS_TOKEN, is_authorized


@dataclass(frozen=True)
class Access:
    admin_digest: bytes
    metrics_digest: bytes | None
    is_on_loopback: bool

    def may_scrape(self, scope: Scope) -> bool:
        digests = filter(None, (self.admin_digest, self.metrics_digest))
        is_open = self.is_on_loopback and self.metrics_digest is None
        return is_open or any(is_authorized(scope["headers"], digest) for digest in digests)


def _unauthorized(variable: str) -> JSONResponse:
    detail = f"This needs the server's {variable}, as `Authorization: Bearer TOKEN`."
    return JSONResponse({"detail": detail}, HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})


def _behind_token(app: ASGIApp, digest: bytes) -> ASGIApp:
    """Around the whole app, so that no route can be added without it, and no body is read first."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if is_authorized(scope["headers"], digest) else _unauthorized(ADMIN_TOKEN))(scope, receive, send)

    return guarded


def control_api(control: Control, config: Config, access: Access) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.mount("/admin", _behind_token(admin_api(control, config), access.admin_digest))

    @app.get("/health")
    async def health() -> JSONResponse:
        serving = len(control.roster.serving)
        return JSONResponse({"replicas": serving}, HTTPStatus.OK if serving else HTTPStatus.SERVICE_UNAVAILABLE)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        if not access.may_scrape(request.scope):
            return _unauthorized(METRICS_TOKEN)
        fleet = status(control, config) if control.ledger.state else None
        return Response(scrape(control.roster, fleet), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return app
