"""Options that rule adaptive verification out, or change the output."""

from collections.abc import Iterator
from typing import Any

from adaptive.config import Config
from adaptive.preflight.finding import Finding

WITHOUT_CONFIDENCES = ("ngram", "ngram_gpu", "extract_hidden_states")
OR_GO_WITHOUT = "or set speculation.enable_adaptive_verification: false"
RULED_OUT = {
    ("engine", "enforce_eager"): "adaptive verification needs full CUDA graphs",
    ("engine", "enable_lora"): "adaptive verification does not work with LoRA",
    ("engine", "enable_return_routed_experts"): "adaptive verification can't report the experts of trimmed drafts",
    ("speculation", "prefill_context_kv_only"): "this would switch adaptive verification off, with no error",
    ("speculation", "prefill_skip_draft_verification"): "this would switch adaptive verification off, with no error",
}


def _graph_mode(compilation: Any) -> str:
    mode = compilation.get("cudagraph_mode", "") if isinstance(compilation, dict) else ""
    return {"0": "NONE", "1": "PIECEWISE"}.get(str(mode), str(mode).upper())


def check_options(config: Config) -> Iterator[Finding]:
    speculation, engine = config.speculation or {}, config.engine
    if (rejection := speculation.get("rejection_sample_method")) in ("fly", "synthetic"):
        problem = f"{rejection} is lossy: the output would not be the target model's"
        yield Finding(("speculation", "rejection_sample_method"), problem, "use standard or block")
    if not config.is_adaptive:
        return
    if (method := speculation.get("method")) in WITHOUT_CONFIDENCES:
        problem = f"{method} gives no confidences, so adaptive verification would never run"
        yield Finding(("speculation", "method"), problem, f"use dspark, dflash, eagle3 or mtp, {OR_GO_WITHOUT}")
    for (section, name), problem in RULED_OUT.items():
        # The CPU platform has no graphs to lose.
        if getattr(config, section).get(name) is True and (name, config.device) != ("enforce_eager", "cpu"):
            yield Finding((section, name), problem, f"remove it, {OR_GO_WITHOUT}")
    if engine.get("pipeline_parallel_size", 1) != 1:
        problem = "adaptive verification does not work with pipeline parallelism"
        yield Finding(("engine", "pipeline_parallel_size"), problem, "remove it, and raise tensor_parallel_size")
    if config.device != "cpu" and (mode := _graph_mode(engine.get("compilation_config"))) in ("NONE", "PIECEWISE"):
        problem = f"adaptive verification needs full CUDA graphs, not {mode}"
        yield Finding(("engine", "compilation_config", "cudagraph_mode"), problem, "use FULL_AND_PIECEWISE")
