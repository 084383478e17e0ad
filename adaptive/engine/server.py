"""vLLM's engine, and its own OpenAI app on top."""

import contextlib
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import psutil
import vllm
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.common.cli_args import init_parser_plugin
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.launchers.app import build_app
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from adaptive.artifacts.fingerprint import EngineIdentity
from adaptive.config import Config
from adaptive.engine.arguments import serve_arguments
from adaptive.errors import Refusal


class Engine:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._arguments = serve_arguments(config)
        init_parser_plugin(self._arguments)
        engine_args = AsyncEngineArgs.from_cli_args(self._arguments)
        self._llm = AsyncLLM.from_engine_args(engine_args, usage_context=UsageContext.OPENAI_API_SERVER)

    async def openai_app(self) -> Any:
        tasks = await self._llm.get_supported_tasks()
        app = build_app(self._arguments, tasks, self._llm.model_config)
        await init_app_state(self._llm, app.state, self._arguments, tasks)
        # vLLM's error handler tells its web server to exit. Here the replica's watchdog does that job.
        app.state.server = SimpleNamespace(should_exit=False)
        return app

    async def call(self, method: str, *args: Any) -> list[Any]:
        """On every rank, between the same two steps."""
        return list(await self._llm.collective_rpc(method, args=args))

    async def attach(self) -> EngineIdentity | None:
        """Starts our worker extension, if this engine has it."""
        config, settings = self._config, self._llm.vllm_config
        if not config.is_steered:
            return None
        if not settings.speculative_config.enable_adaptive_verification:
            raise Refusal("vLLM switched adaptive verification off for this config; its log says which option did.")
        described, *_ = await self.call("adaptive_attach", config.max_time_per_token_ms)
        return EngineIdentity(
            **described,
            model=PurePath(config.model).name,
            draft=PurePath(str((config.speculation or {}).get("model") or config.model)).name,
            method=settings.speculative_config.method,
            tensor_parallel_size=settings.parallel_config.tensor_parallel_size,
            expert_parallel=settings.parallel_config.enable_expert_parallel,
            vllm_version=vllm.__version__,
        )

    @property
    def is_alive(self) -> bool:
        return not self._llm.errored

    def kill(self) -> None:
        """A frozen process can't be asked to exit."""
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def shutdown(self) -> None:
        self._llm.shutdown()
