"""What vLLM asks of a platform, answered for a CPU without vLLM's compiled CPU ops."""

from typing import Any

import torch
from vllm.platforms.cpu import CpuPlatform

BLOCK_SIZE = 32
DEFAULT_KV_CACHE_BYTES = 1 << 30


class TorchCpuPlatform(CpuPlatform):
    simple_compile_backend = "eager"

    @property
    def supported_dtypes(self) -> list[torch.dtype]:
        return [torch.float32]

    @classmethod
    def get_attn_backend_cls(
        cls, selected_backend: Any, attn_selector_config: Any, num_heads: int | None = None
    ) -> str:
        if attn_selector_config.use_mla or attn_selector_config.use_sparse:
            raise ValueError("The CPU platform has no latent or sparse attention. Serve this model on a GPU.")
        return "adaptive.engine.cpu.attention.PagedBackend"

    @classmethod
    def opaque_attention_op(cls) -> bool:
        return False

    @classmethod
    def import_kernels(cls) -> None:
        """The official wheel has CUDA kernels only."""

    @classmethod
    def update_block_size_for_backend(cls, vllm_config: Any) -> None:
        if not vllm_config.cache_config.user_specified_block_size:
            vllm_config.cache_config.block_size = BLOCK_SIZE

    @classmethod
    def register_triton_kernel_overrides(cls) -> None:
        from adaptive.engine.cpu.kernels import register

        register()

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        from vllm.config import CompilationMode

        _refuse_unsupported(vllm_config)
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "adaptive.engine.cpu.worker.TorchCpuWorker"
        if vllm_config.cache_config.kv_cache_memory_bytes is None:
            # vLLM's default would take most of the machine's memory.
            vllm_config.cache_config.kv_cache_memory_bytes = DEFAULT_KV_CACHE_BYTES
        vllm_config.kernel_config.enable_jit_warmup = False
        compilation = vllm_config.compilation_config
        compilation.mode = CompilationMode.NONE
        compilation.custom_ops = ["none"]
        compilation.cudagraph_capture_sizes = []
        # This check demands CUDA graphs; its one other rule is in `_refuse_unsupported`.
        type(vllm_config)._validate_adaptive_verification = lambda config: None


def _refuse_unsupported(vllm_config: Any) -> None:
    model, parallel, speculation = vllm_config.model_config, vllm_config.parallel_config, vllm_config.speculative_config
    unsupported = {
        "a dtype other than float32": model is not None and model.dtype != torch.float32,
        "quantization": model is not None and model.quantization is not None,
        "use_fp64_gumbel": model is not None and model.use_fp64_gumbel,
        "kv_cache_dtype": vllm_config.cache_config.cache_dtype != "auto",
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.decode_context_parallel_size * parallel.prefill_context_parallel_size > 1,
        "watermarking": vllm_config.watermark_config is not None,
        "lossy rejection sampling": speculation is not None
        and speculation.rejection_sample_method not in ("standard", "block"),
    }
    if found := [name for name, is_set in unsupported.items() if is_set]:
        raise ValueError(f"The CPU platform does not support {' or '.join(found)}. Remove that option, or use a GPU.")
