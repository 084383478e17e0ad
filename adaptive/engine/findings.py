"""What shows only in vLLM's finished engine config. vLLM itself would find it after loading the weights, or never."""

from collections.abc import Iterator
from typing import Any

from vllm import envs
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionCGSupport, AttentionMetadataBuilder

from adaptive.preflight.finding import Finding

LOGITS_BYTES = 1 << 30  # vLLM's MAX_CHUNK_BYTES, whose module needs a device to import.
PROFILE_CONTEXT = "VLLM_ADAPTIVE_VERIFICATION_PROFILE_CONTEXT_LEN"
FAR = 16  # Times.


def check_engine_config(settings: Any) -> Iterator[Finding]:
    block, requests = settings.speculative_config.num_speculative_tokens + 1, settings.scheduler_config.max_num_seqs
    full = f"{requests} sequences x {block} = {requests * block} tokens"
    if not current_platform.is_cpu():
        yield from _backend(settings)
        if (widest := settings.get_varlen_decode_cudagraph_token_sizes(block)[-1]) < requests * block:
            fix = (
                f"set compilation_config.max_decode_cudagraph_capture_requests to {requests}, and both its "
                f"max_decode_cudagraph_capture_tokens and max_num_batched_tokens to at least {requests * block}"
            )
            problem = f"CUDA graphs end at {widest} tokens, below {full}, and larger steps are far slower"
            yield Finding(("engine", "compilation_config"), problem, fix, "warning")
    if (rows := LOGITS_BYTES // (4 * settings.model_config.get_vocab_size())) < requests * block:
        problem = f"vLLM verifies at most {rows} tokens a step with this vocabulary, below {full}"
        fix = f"expect a capped budget above {rows // block} requests, or lower max_num_seqs or K"
        yield Finding(("engine", "max_num_seqs"), problem, fix, "warning")
    profiled, longest = getattr(envs, PROFILE_CONTEXT), settings.model_config.max_model_len
    if not longest / FAR <= profiled <= longest:
        problem = f"start-up costs are timed at a context of {profiled} tokens, far from max_model_len {longest}"
        fix = f"set environment.{PROFILE_CONTEXT} to your usual context"
        yield Finding(("engine", "max_model_len"), problem, fix, "warning")


def _backend(settings: Any) -> Iterator[Finding]:
    chosen, major = settings.attention_config.backend, current_platform.get_device_capability().major
    is_flash_by_default = current_platform.is_cuda() and not settings.model_config.use_mla and major != 10
    name = chosen.name if chosen else "FLASH_ATTN" if is_flash_by_default else None
    if name == "FLASH_ATTN":  # Its class picks a version by asking the driver. Only 3 and 4 will do.
        works = current_platform.is_cuda() and major in (9, 10) and settings.attention_config.flash_attn_version != 2
    else:
        works = chosen is None or _takes_trimmed_drafts(chosen)
    if not works:
        problem = f"{name} can't verify trimmed drafts in a CUDA graph on {current_platform.get_device_name()}"
        yield Finding(("engine", "attention_backend"), problem, "use TRITON_ATTN")


def _takes_trimmed_drafts(chosen: Any) -> bool:
    try:
        backend = chosen.get_class()
    except ImportError, OSError:
        return True  # Its library is on the GPU's machine only, where vLLM will judge it.
    builder = backend.get_builder_cls()
    depends_on_the_cache = any(
        getattr(builder, name).__func__ is not getattr(AttentionMetadataBuilder, name).__func__
        for name in ("get_cudagraph_support", "get_varlen_cudagraph_max_query_len")
    )
    has_graphs = depends_on_the_cache or builder._cudagraph_support == AttentionCGSupport.ALWAYS
    return bool(has_graphs and backend.supports_device_cpu_query_lens_mismatch())
