"""Takes a head out of what people have: a safetensors file of any size, a checkpoint's folder, or a Hugging Face id."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from adaptive.artifacts.head import KEYS, Head, is_key, refuse_pickle
from adaptive.artifacts.names import MAX_BLOB_BYTES
from adaptive.errors import Refusal
from adaptive.yamlfile import Mistake, validate

INDEX, SINGLE_FILE = "model.safetensors.index.json", "model.safetensors"
MAX_JSON_BYTES = 64 << 20


class SglangCalibration(BaseModel):
    temperatures: Annotated[list[Annotated[float, Field(gt=0, lt=1e6)]], Field(min_length=1)]


def read_json(path: Path) -> Any:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise Refusal(f"{path} is over the limit of {MAX_JSON_BYTES >> 20} MiB.")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is not valid JSON: {error}") from None


def _is_of_a_head(name: str) -> bool:
    return "confidence_head." in name


def _from_shards(shards: list[Path]) -> Head:
    """Only the head's tensors are read."""
    import safetensors.torch

    tensors = {}
    for shard in shards:
        with shard.open("rb") as file:
            refuse_pickle(file.read(9))
        try:
            with safetensors.safe_open(shard, "pt") as opened:
                for name in filter(_is_of_a_head, opened.keys()):
                    if name in tensors:
                        raise Refusal(f"Several files in {shard.parent} hold {name}. Name the one to use.")
                    tensors[name] = opened.get_tensor(name)
        except safetensors.SafetensorError as error:
            raise Refusal(f"{shard} is not a whole safetensors file; it may be truncated ({error}).") from None
    return Head.read(safetensors.torch.save(tensors))


def _shards(source: str, fetch: Callable[[str], Path | None], unindexed: Callable[[], list[Path]]) -> list[Path]:
    if (index := fetch(INDEX)) is None:
        if shards := unindexed():
            return shards
        raise Refusal(f"{source} has no safetensors weights. Pickled ones (.bin, .pt) are never read.")
    weight_map = read_json(index)
    weight_map = weight_map.get("weight_map") if isinstance(weight_map, dict) else None
    if not isinstance(weight_map, dict):
        raise Refusal(f"{index} has no weight_map.")
    heads = sorted(name for name in weight_map if is_key(name, KEYS["weight"]))
    if len(heads) != 1:
        raise Refusal(
            f"{source} has several heads: {', '.join(heads)}." if heads else f"{source} has no confidence head."
        )
    shards = []
    for name in sorted({str(shard) for key, shard in weight_map.items() if _is_of_a_head(key)}):
        if (shard := fetch(name)) is None:
            raise Refusal(f"{source} lacks {name}, the shard that holds the head.")
        shards.append(shard)
    return shards


def _hub_shards(repo: str) -> list[Path]:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetch(name: str) -> Path | None:
        try:
            return Path(hf_hub_download(repo, name))
        except RemoteEntryNotFoundError:
            return None
        except OSError, ValueError:
            if name == INDEX:  # Offline, a single file may still be in the cache.
                return None
            raise Refusal(f"{repo} is not a file, a folder, or a model that Hugging Face serves here.") from None

    return _shards(repo, fetch, lambda: list(filter(None, [fetch(SINGLE_FILE)])))


def import_head(source: str, temperatures: Path | None = None) -> Head:
    if (path := Path(source)).is_dir():
        shards = _shards(
            source,
            lambda name: path / name if (path / name).exists() else None,
            lambda: sorted(path.glob("*.safetensors")),
        )
        head = _from_shards(shards)
    elif path.exists() or path.suffix == ".safetensors":
        head = Head.read(path.read_bytes()) if path.stat().st_size <= MAX_BLOB_BYTES else _from_shards([path])
    else:
        head = _from_shards(_hub_shards(source))
    if temperatures is None:
        return head
    try:
        calibration = validate(SglangCalibration, read_json(temperatures))
    except Mistake as mistake:
        raise Refusal(f"{temperatures}: {mistake}") from None
    return replace(head, tensors={**head.tensors, "temperatures": np.array(calibration.temperatures, np.float32)})
