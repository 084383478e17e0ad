"""The Serve deployment that hosts one vLLM engine and its OpenAI app."""

import asyncio
import os

from ray import serve
from starlette.types import ASGIApp

from adaptive.config import Config
from adaptive.engine.environment import prepare_environment
from deployments.gate import Gate
from deployments.local_ray import USER_HOME
from deployments.serve_internals import ingress_host, keep_grpc_on_loopback


@serve.ingress()
class Replica:
    async def __init__(self, config: Config, api_key_digest: bytes | None) -> None:  # type: ignore[misc]
        # Checked here as well as by `adaptive serve`: a Serve config file listens on every interface by default.
        config.ingress.check_exposure(ingress_host(), api_key_digest is not None)
        keep_grpc_on_loopback()
        if home := os.environ.get(USER_HOME):
            os.environ["HOME"] = home
        prepare_environment(config)
        from adaptive.engine.server import Engine

        self._config, self._api_key_digest = config, api_key_digest
        self._engine = Engine(config)

    async def __serve_build_asgi_app__(self) -> ASGIApp:
        return Gate(await self._engine.openai_app(), self._api_key_digest, self._config.ingress.max_request_mb << 20)

    async def check_health(self) -> None:
        await self._engine.check_health()

    async def __del__(self) -> None:
        if hasattr(self, "_engine"):
            await asyncio.to_thread(self._engine.shutdown)
