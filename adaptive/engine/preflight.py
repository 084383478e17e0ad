"""Finds a config's mistakes before any weights load. It imports vLLM, so callers give it a process of its own."""

from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError
from pydantic import ValidationError

from adaptive.config import Config
from adaptive.engine.environment import model_sources, prepare_environment
from adaptive.yamlfile import Location, Mistake


def _check_source(location: Location, source: str, revision: str | None) -> None:
    if Path(source).exists():
        return
    try:
        hf_hub_download(source, "config.json", revision=revision)
    except GatedRepoError:
        raise Mistake(location, f"{source} is gated; accept its licence and set HF_TOKEN") from None
    except (LocalEntryNotFoundError, OSError, ValueError):
        problem = f"{source} is neither a folder nor a model that Hugging Face serves here; check the name and network"
        raise Mistake(location, problem) from None


def preflight(config: Config) -> None:
    prepare_environment(config)
    for location, (source, revision) in model_sources(config).items():
        _check_source(location, source, revision)

    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.platforms import current_platform

    from adaptive.engine.arguments import serve_arguments

    if config.device != "cpu" and current_platform.device_name != config.device:
        problem = f"this machine has no {config.device} GPU; use `device: cpu`, or join a GPU cluster with --address"
        raise Mistake(("device",), problem)
    try:
        AsyncEngineArgs.from_cli_args(serve_arguments(config)).create_engine_config()
    except ValidationError as invalid:
        error = invalid.errors()[0]
        section = "speculation" if invalid.title == "SpeculativeConfig" else "engine"
        raise Mistake((section, *error["loc"][:1]), _one_line(error["msg"].removeprefix("Value error, "))) from None
    except (ValueError, TypeError, OSError, NotImplementedError, AssertionError) as error:
        raise Mistake(("engine",), _one_line(str(error))) from None


def _one_line(text: str) -> str:
    return " ".join(text.split())
