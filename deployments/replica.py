"""The Serve deployment that hosts one vLLM engine and its OpenAI app."""

import asyncio
import logging
import os
from typing import Any

from ray import serve
from starlette.types import ASGIApp

from adaptive.config import Config
from adaptive.engine.processes import long_imports, preload_cpu_engine
from adaptive.rollout.messages import Assignment, Report
from adaptive.rollout.revision import Revision
from deployments.agent import Agent
from deployments.gate import Gate, Traffic
from deployments.local_ray import user_home
from deployments.names import CONTROL_APP
from deployments.orphans import end_descendants_with_this_process
from deployments.serve_internals import ingress_host, keep_grpc_on_loopback, keep_log_open

logger = logging.getLogger("ray.serve")

WATCH_SECONDS = 0.25
LAST_WORDS_SECONDS = 0.5  # For vLLM to end its streams with an error that says why.


class ServeLink:
    """The controller, which may not exist yet."""

    def __init__(self) -> None:
        self._handle: Any = None

    async def _controller(self) -> Any:
        self._handle = self._handle or await asyncio.to_thread(serve.get_app_handle, CONTROL_APP)
        return self._handle

    async def sync(self, report: Report, known: Assignment | None, wait_seconds: float) -> Assignment | None:
        return await (await self._controller()).sync.remote(report, known, wait_seconds)

    async def artifact(self, digest: str) -> bytes:
        return await (await self._controller()).artifact.remote(digest)


@serve.ingress()
class Replica:
    async def __init__(self, config: Config, api_key_digest: bytes | None) -> None:  # type: ignore[misc]
        # Checked here as well as by `adaptive serve`: a Serve config file listens on every interface by default.
        config.ingress.check_exposure(ingress_host(), api_key_digest is not None)
        keep_grpc_on_loopback()
        keep_log_open()
        end_descendants_with_this_process()
        # In this order: each import reads the environment, and the first finds the model cache by HOME.
        os.environ["HOME"] = str(user_home())
        from adaptive.engine.environment import prepare_environment

        prepare_environment(config)
        with long_imports():
            if config.device == "cpu":
                preload_cpu_engine()
            from adaptive.engine.server import Engine

        self._config, self._api_key_digest = config, api_key_digest
        self._engine = Engine(config)

    async def __serve_build_asgi_app__(self) -> ASGIApp:
        """Serve sends no request until this returns, so none runs on the wrong revision."""
        app, traffic = await self._engine.openai_app(), Traffic()
        name = serve.get_replica_context().replica_id.unique_id
        agent = Agent(name, self._engine, await self._engine.attach(), ServeLink(), traffic)
        await agent.start(Revision(policy=self._config.policy))
        self._agent, self._watchdog = agent, asyncio.create_task(self._watch(agent))
        return Gate(app, self._api_key_digest, self._config.ingress.max_request_mb << 20, traffic)

    async def _watch(self, agent: Agent) -> None:
        """Exits when the engine dies or stalls. A replica that only failed its health checks would for seconds
        fail requests so fast that it looked the least busy, and be sent them all."""
        while self._engine.is_alive and agent.stalled_seconds <= self._config.stall_seconds:
            await asyncio.sleep(WATCH_SECONDS)
        logger.error(
            "The engine has %s. The replica exits, to be replaced.", "stalled" if self._engine.is_alive else "died"
        )
        self._engine.kill()
        await asyncio.gather(agent.stop(is_dead=True), asyncio.sleep(LAST_WORDS_SECONDS))
        os._exit(1)

    async def __del__(self) -> None:
        if hasattr(self, "_agent"):
            self._watchdog.cancel()
            await self._agent.stop()
        if hasattr(self, "_engine"):
            await asyncio.to_thread(self._engine.shutdown)
