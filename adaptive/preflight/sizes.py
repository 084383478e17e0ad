"""Whether the model divides among the ranks, and fits their memory."""

from collections.abc import Iterator
from typing import Any

from adaptive.config import Config
from adaptive.gpus import GPUS
from adaptive.preflight.checkpoint import Checkpoint
from adaptive.preflight.finding import Finding

RANKS = ("engine", "tensor_parallel_size")


def _first(shape: dict[str, Any], *keys: str) -> int:
    return next((shape[key] for key in keys if type(shape.get(key)) is int), 0)


def _experts(shape: dict[str, Any]) -> int:
    return _first(shape, "n_routed_experts", "num_experts", "num_local_experts")


def check_division(config: Config, checkpoints: list[Checkpoint]) -> Iterator[Finding]:
    ranks = int(str(config.engine.get("tensor_parallel_size", 1)))

    def obstacles(size: int) -> Iterator[str]:
        for shape in (checkpoint.shape for checkpoint in checkpoints):
            if (heads := _first(shape, "num_attention_heads")) % size:
                yield f"{heads} attention heads"
            if (heads := _first(shape, "num_key_value_heads")) % size and size % heads:  # Fewer are replicated.
                yield f"{heads} key-value heads"
            if not _experts(shape) and (width := _first(shape, "intermediate_size")) % size:
                yield f"an intermediate size of {width}"

    if found := list(dict.fromkeys(obstacles(ranks))):
        sizes = [str(size) for size in range(1, 17) if not any(obstacles(size))]
        yield Finding(RANKS, f"{ranks} ranks can't share {' or '.join(found)}", f"use one of {', '.join(sizes)}")


def _least_weight_bytes(checkpoint: Checkpoint) -> float:
    """From the index, or else the feed-forward layers and embeddings alone."""
    shape = checkpoint.shape
    if checkpoint.weight_bytes:
        return checkpoint.weight_bytes / (2 if "float32" in (shape.get("dtype"), shape.get("torch_dtype")) else 1)
    quantization = shape.get("quantization_config")
    is_fp8 = isinstance(quantization, dict) and quantization.get("quant_method") == "fp8"
    each = 2 if not quantization else 1 if is_fp8 and shape.get("expert_dtype") != "fp4" else 0.5
    hidden, layers = _first(shape, "hidden_size"), _first(shape, "num_hidden_layers")
    width = _first(shape, "intermediate_size")
    if experts := _experts(shape):
        width = experts * _first(shape, "moe_intermediate_size", "intermediate_size")
        layers -= _first(shape, "first_k_dense_replace")
    return hidden * (3 * layers * width * each + 2 * _first(shape, "vocab_size"))


def check_memory(config: Config, checkpoints: list[Checkpoint]) -> Iterator[Finding]:
    engine, ranks = config.engine, config.workers_per_replica
    share = engine.get("gpu_memory_utilization", 1)
    # These change the weights' size as they load.
    if not config.gpu or not isinstance(share, int | float) or {"quantization", "cpu_offload_gb"} & engine.keys():
        return
    needed, room = sum(map(_least_weight_bytes, checkpoints)) / 2**30, GPUS[config.gpu].gibibytes * ranks * share
    if needed > room:
        problem = (
            f"the weights need at least {needed:,.0f} GiB, and {ranks} {config.gpu} at {share:.0%} have {room:,.0f}"
        )
        yield Finding(("gpu",), problem, "use more or larger GPUs, or raise engine.gpu_memory_utilization")
