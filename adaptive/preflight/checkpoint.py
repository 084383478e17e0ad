"""What can be known of a checkpoint without its weights: config.json, and an index or headers if there are any."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError

from adaptive.artifacts.importing import INDEX, SINGLE_FILE, read_json
from adaptive.errors import Refusal


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    tensor_names: list[str] | None = None
    weight_bytes: int | None = None

    @property
    def shape(self) -> dict[str, Any]:
        """The language model's settings, wherever the format keeps them."""
        nested = self.config.get("text_config") or self.config.get("transformer_layer_config")
        return self.config | (nested if isinstance(nested, dict) else {})

    def mentions(self, *words: str) -> bool:
        return any(value and word in key for key, value in self.shape.items() for word in words)


def _hub_files(repo: str, revision: str | None) -> tuple[Path, Path | None, list[Path]]:
    try:
        config = Path(hf_hub_download(repo, "config.json", revision=revision))
    except GatedRepoError:
        raise Refusal(f"{repo} is gated; accept its licence and set HF_TOKEN") from None
    except OSError, ValueError:
        problem = f"{repo} is neither a folder nor a model that Hugging Face serves here; check the name and network"
        raise Refusal(problem) from None
    try:
        return config, Path(hf_hub_download(repo, INDEX, revision=revision)), []
    except OSError:
        cached = try_to_load_from_cache(repo, SINGLE_FILE, revision=revision)
        return config, None, [Path(cached)] if isinstance(cached, str) else []


def _names_in(shard: Path) -> list[str]:
    try:
        with safetensors.safe_open(shard, "np") as opened:
            return list(opened.keys())
    except (safetensors.SafetensorError, OSError) as error:
        raise Refusal(f"{shard} is not a whole safetensors file ({error}); fetch it again") from None


def read_checkpoint(source: str, revision: str | None) -> Checkpoint | None:
    """None for a format with no config.json, which is left to vLLM."""
    if (folder := Path(source)).exists():
        config, shards = folder / "config.json", sorted(folder.glob("*.safetensors"))
        index = folder / INDEX if (folder / INDEX).exists() else None
    else:
        config, index, shards = _hub_files(source, revision)
    if not config.exists():
        return None
    settings, listing = read_json(config), read_json(index) if index else {}
    if not (isinstance(settings, dict) and isinstance(listing, dict)):
        raise Refusal(f"{source} has a config.json or an index that is not a JSON object")
    if listing:
        return Checkpoint(settings, list(listing.get("weight_map", ())), listing.get("metadata", {}).get("total_size"))
    if shards:
        names = [name for shard in shards for name in _names_in(shard)]
        return Checkpoint(settings, names, sum(shard.stat().st_size for shard in shards))
    return Checkpoint(settings)
