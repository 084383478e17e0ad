"""Settings that vLLM and the Hugging Face client read on import, so they come first in a process."""

import json
import os
from pathlib import Path

from huggingface_hub import constants, try_to_load_from_cache

from adaptive.config import Config
from adaptive.yamlfile import Location


def cpu_threads(ranks: int) -> int:
    """For each of that many ranks on this machine."""
    return int(os.environ.get("ADAPTIVE_CPU_THREADS", max(1, len(os.sched_getaffinity(0)) // ranks)))


def prepare_environment(config: Config) -> None:
    os.environ.update(config.environment, ADAPTIVE_DEVICE=config.device)
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # A replica's ranks share a node, so their sockets needn't face the network.
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    if config.device == "cpu":
        os.environ["ADAPTIVE_CPU_THREADS"] = str(cpu_threads(config.replicas.max * config.workers_per_replica))
    if _is_all_local(config):
        # Otherwise each start asks the hub for newer files.
        os.environ["HF_HUB_OFFLINE"] = "1"
        constants.HF_HUB_OFFLINE = True


def model_sources(config: Config) -> dict[Location, tuple[str, str | None]]:
    """The checkpoints to load, as (folder or hub id, revision), by their place in the config."""
    options = config.engine_options
    sources: dict[Location, tuple[str, str | None]] = {("model",): (config.model, options.get("revision"))}
    if draft := options.get("speculative_config", {}).get("model"):
        sources["speculation", "model"] = (str(draft), options["speculative_config"].get("revision"))
    return sources


def _cached(repo: str, revision: str | None, name: str) -> Path | None:
    try:
        found = try_to_load_from_cache(repo, name, revision=revision)
    except ValueError:  # Not a hub id.
        return None
    return Path(found) if isinstance(found, str) else None


def _has_weights(repo: str, revision: str | None) -> bool:
    names = {"model.safetensors"}
    if index := _cached(repo, revision, "model.safetensors.index.json"):
        names = set(json.loads(index.read_bytes())["weight_map"].values())
    return all(_cached(repo, revision, name) for name in {"config.json", *names})


def _is_all_local(config: Config) -> bool:
    options = config.engine_options
    tokenizer = options.get("tokenizer", config.model)
    revision = options.get("tokenizer_revision", options.get("revision"))
    has_tokenizer = Path(tokenizer).exists() or _cached(tokenizer, revision, "tokenizer.json") is not None
    return has_tokenizer and all(
        Path(source).exists() or _has_weights(source, revision) for source, revision in model_sources(config).values()
    )
