"""vLLM's attention backend interface over a paged cache in host memory."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.v1.attention.backend import (
    AttentionBackend,
    AttentionCGSupport,
    AttentionImpl,
    AttentionMetadataBuilder,
    MultipleOf,
)
from vllm.v1.kv_cache_interface import KVCacheLayout

from adaptive.engine.cpu import paged

# Past this many queries, PyTorch's blocked attention repays copying the request's pages.
MAX_SHORT_QUERY = 16
NO_WINDOW = 1 << 40


@dataclass
class PagedMetadata:
    """`short` and `long` hold a row for each request: its row in the block table, first query, query count, length."""

    short: np.ndarray
    long: list[list[int]]
    block_table: np.ndarray
    causal: bool


class PagedMetadataBuilder(AttentionMetadataBuilder):
    _cudagraph_support = AttentionCGSupport.ALWAYS  # Adaptive verification asks this of variable-length batches.

    def __init__(self, kv_cache_spec: Any, layer_names: list[str], vllm_config: Any, device: torch.device) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> PagedMetadata:
        batch = common_attn_metadata
        # The device's offsets, not the host's: only they have the drafts as adaptive verification split them.
        offsets = batch.query_start_loc.numpy()[: batch.num_reqs + 1]
        counts = np.diff(offsets)
        lengths = np.maximum(batch.seq_lens.numpy()[: batch.num_reqs], counts)
        spans = np.stack([np.arange(batch.num_reqs), offsets[:-1], counts, lengths], axis=1)
        return PagedMetadata(
            short=spans[(counts > 0) & (counts <= MAX_SHORT_QUERY)],
            long=spans[counts > MAX_SHORT_QUERY].tolist(),
            block_table=batch.block_table_tensor.numpy(),
            causal=batch.causal,
        )


class PagedAttention(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        attn_type: str = "decoder",
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        if alibi_slopes is not None or logits_soft_cap or sinks is not None or attn_type != "decoder":
            raise ValueError("The CPU platform's attention has no ALiBi, soft cap, sinks or encoders. Use a GPU.")
        self.num_heads, self.head_size, self.scale, self.num_kv_heads = num_heads, head_size, scale, num_kv_heads
        self.kv_cache_dtype = kv_cache_dtype
        self._window = sliding_window or NO_WINDOW
        self._attend_short = paged.short_query_attention(head_size)

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if kv_cache.numel():
            paged.store(key.numpy(), value.numpy(), kv_cache.numpy(), slot_mapping.numpy())

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: PagedMetadata | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if attn_metadata is None:  # A memory-profiling run, before the cache exists.
            return output.zero_()
        table, causal = attn_metadata.block_table, attn_metadata.causal
        if len(attn_metadata.short):
            arrays = query.numpy(), kv_cache.numpy(), output.numpy()
            self._attend_short(*arrays, attn_metadata.short, table, self.scale, causal, self._window)
        for request, first, count, length in attn_metadata.long:
            pages = kv_cache[table[request, : -(-length // kv_cache.shape[2])]]
            output[first : first + count] = self._attend_long(query[first : first + count], pages, length, causal)
        return output

    def _attend_long(self, query: Tensor, pages: Tensor, length: int, causal: bool) -> Tensor:
        keys, values = pages.transpose(0, 1).flatten(1, 2)[None, :, :length].chunk(2, dim=-1)
        distance = torch.arange(length - len(query), length)[:, None] - torch.arange(length)
        visible = (distance < self._window) & (distance >= 0 if causal else distance > -self._window)
        attended = F.scaled_dot_product_attention(
            query.transpose(0, 1)[None], keys, values, attn_mask=visible, scale=self.scale, enable_gqa=True
        )
        return attended[0].transpose(0, 1)


class PagedBackend(AttentionBackend):
    forward_includes_kv_cache_update = False
    supported_dtypes: ClassVar[list[torch.dtype]] = [torch.float32]

    @staticmethod
    def get_name() -> str:
        return "CUSTOM"

    @staticmethod
    def get_impl_cls() -> type[PagedAttention]:
        return PagedAttention

    @staticmethod
    def get_builder_cls() -> type[PagedMetadataBuilder]:
        return PagedMetadataBuilder

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: Any = None) -> list[Any]:
        return [MultipleOf(16)]

    @classmethod
    def supported_kv_cache_layouts(cls) -> tuple[Any, ...]:
        return (KVCacheLayout.LBHNC,)

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_device_cpu_query_lens_mismatch(cls) -> bool:
        return True
