"""The Serve deployment at `/`. It has request slots of its own, so it never queues behind inference."""

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from ray import serve

from deployments.names import INFERENCE_APP
from deployments.serve_internals import keep_grpc_on_loopback


@serve.ingress()
class Controller:
    def __init__(self) -> None:
        keep_grpc_on_loopback()

    def __serve_build_asgi_app__(self) -> FastAPI:
        app = FastAPI(openapi_url=None)

        @app.get("/health")
        def health() -> JSONResponse:
            inference = serve.status().applications.get(INFERENCE_APP)
            deployments = inference.deployments.values() if inference else ()
            running = sum(deployment.replica_states.get("RUNNING", 0) for deployment in deployments)
            return JSONResponse({"replicas": running}, 200 if running else 503)

        return app
