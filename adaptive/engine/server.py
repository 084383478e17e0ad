"""vLLM's engine, and its own OpenAI app on top."""

from types import SimpleNamespace
from typing import Any

from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.launchers.api_server.app_state import init_app_state
from vllm.entrypoints.common.cli_args import init_parser_plugin
from vllm.entrypoints.launchers.app import build_app
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from adaptive.config import Config
from adaptive.engine.arguments import serve_arguments


class Engine:
    def __init__(self, config: Config) -> None:
        self._arguments = serve_arguments(config)
        init_parser_plugin(self._arguments)
        engine_args = AsyncEngineArgs.from_cli_args(self._arguments)
        self._llm = AsyncLLM.from_engine_args(engine_args, usage_context=UsageContext.OPENAI_API_SERVER)

    async def openai_app(self) -> Any:
        tasks = await self._llm.get_supported_tasks()
        app = build_app(self._arguments, tasks, self._llm.model_config)
        await init_app_state(self._llm, app.state, self._arguments, tasks)
        # vLLM's error handler tells its web server to exit. Here the health check does that job.
        app.state.server = SimpleNamespace(should_exit=False)
        return app

    async def check_health(self) -> None:
        await self._llm.check_health()

    def shutdown(self) -> None:
        self._llm.shutdown()
