"""Matmuls, norms and rotary embeddings.

A decode step makes hundreds of calls on tiny tensors, so their number sets its speed. Each layer here is one call.
"""

import functools
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from vllm import ModelRegistry
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead
from vllm.triton_utils.dispatcher import register_kernels

from adaptive.draft.precision import HAS_BFLOAT16

# The batch size that oneDNN lays the weights out for. Any other runs on the same layout.
PACKING_BATCH = 16


def _pack(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, PACKING_BATCH)


def pack_linear(layer: Any, remove_weight: bool) -> None:
    """Gives `layer` the `cpu_linear` that vLLM calls, on weights in oneDNN's blocked layout."""
    if layer.weight.shape[0] == 1:
        # A confidence head stays unpacked, so that new weights copied into it take effect.
        layer.cpu_linear = torch.nn.functional.linear
        return
    packed = layer.packed_weight = _pack(layer.weight.detach())
    linear = torch.ops.mkldnn._linear_pointwise.default
    layer.cpu_linear = lambda x, weight, bias: linear(x, packed, bias, "none", [], "")
    if remove_weight:
        layer.weight = torch.nn.Parameter(torch.empty(0), requires_grad=False)


def halve_precision(draft: torch.nn.Module, target: torch.nn.Module) -> None:
    """The draft's own matmuls go to bfloat16, where the processor has it. That can change speed, never output."""
    if not HAS_BFLOAT16:
        return
    layer: Any
    for layer in set(draft.modules()) - set(target.modules()):
        if hasattr(layer, "packed_weight"):
            weight = layer.packed_weight.to_dense()
        elif isinstance(layer, ParallelLMHead):  # vLLM packs these on first use.
            weight = layer.weight.detach()
        else:
            continue
        layer.packed_weight = _pack(weight.bfloat16())
        layer.cpu_linear = functools.partial(_in_bfloat16, layer.packed_weight)
    # A block drafter has a copy of its key and value weights for its cache, which it keeps even while it is skipped.
    for layer in draft.modules():
        if getattr(layer, "_fused_kv_weight", None) is not None:
            packed = _pack(layer._fused_kv_weight.bfloat16())
            layer._context_kv_proj = functools.partial(_in_bfloat16, packed, weight=None, bias=layer._fused_kv_bias)
            layer._fused_kv_weight = None


def _in_bfloat16(packed: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    out = torch.ops.mkldnn._linear_pointwise.default(x.bfloat16(), packed, None, "none", [], "").float()
    return out if bias is None else out.add_(bias)


@numba.njit("f4[:, ::1](f4[:, ::1], optional(f4[:, ::1]), f4[::1], f8)", fastmath=True, cache=True)
def _add_and_normalize(x: np.ndarray, residual: np.ndarray | None, weight: np.ndarray, eps: float) -> np.ndarray:
    out = np.empty_like(x)
    for token in range(len(x)):
        row = x[token]
        if residual is not None:
            total = residual[token]
            for i in range(len(row)):
                total[i] += row[i]
            row = total
        squares = np.float32(0)
        for i in range(len(row)):
            squares += row[i] * row[i]
        scale = np.float32(1 / np.sqrt(squares / len(row) + eps))
        for i in range(len(row)):
            out[token, i] = row[i] * scale * weight[i]
    return out


@numba.njit("void(i8[:], f4[:, :], i8, f4[:, ::1], b1)", fastmath=True, cache=True)
def _rotate(positions: np.ndarray, x: np.ndarray, head_size: int, cos_sin: np.ndarray, is_neox: bool) -> None:
    half = cos_sin.shape[1] // 2
    step, gap = (1, half) if is_neox else (2, 1)
    for token in range(len(positions)):
        angles = cos_sin[min(positions[token], len(cos_sin) - 1)]  # Dummy runs may point past the table.
        for head in range(0, x.shape[1], head_size):
            for i in range(half):
                at = head + i * step
                first, second = x[token, at], x[token, at + gap]
                x[token, at] = first * angles[i] - second * angles[half + i]
                x[token, at + gap] = second * angles[i] + first * angles[half + i]


def rms_norm(out: Tensor, x: Tensor, weight: Tensor, eps: float) -> None:
    """vLLM's op. A weight with two axes has one row for each index of the input's first axis."""
    weights = weight.numpy(force=True).reshape(-1, x.shape[-1])
    groups = np.ascontiguousarray(x.numpy()).reshape(len(weights), -1, x.shape[-1])
    for rows, own, into in zip(groups, weights, out.numpy().reshape(groups.shape, copy=False), strict=True):
        into[:] = _add_and_normalize(rows, None, own, eps)


def rotary_embedding(
    positions: Tensor, query: Tensor, key: Tensor | None, head_size: int, cos_sin_cache: Tensor, is_neox: bool
) -> None:
    """vLLM's op, in place."""
    at, cos_sin = positions.numpy().reshape(-1), cos_sin_cache.numpy()
    for x in (query,) if key is None else (query, key):
        _rotate(at, x.numpy().reshape(len(at), -1, copy=False), head_size, cos_sin, is_neox)


class FusedRMSNorm(RMSNorm):
    def forward(self, x: Tensor, residual: Tensor | None = None) -> Any:
        if self.variance_size_override is not None:
            return self.forward_native(x, residual)
        values = np.ascontiguousarray(x.numpy())
        rows = (-1, self.hidden_size)
        total = None if residual is None else residual.numpy().reshape(rows, copy=False)
        out = _add_and_normalize(values.reshape(rows), total, self.weight.numpy(force=True), self.variance_epsilon)
        normalized = torch.from_numpy(out.reshape(values.shape))
        return normalized if residual is None else (normalized, residual)


class InPlaceRotaryEmbedding(RotaryEmbedding):
    def forward(self, positions: Tensor, query: Tensor, key: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        rotary_embedding(positions, query, key, self.head_size, self.cos_sin_cache, self.is_neox_style)
        return query, key


def register() -> None:
    # By default Llama runs through Transformers' modules, which make about twice the calls of vLLM's own.
    ModelRegistry.register_model("LlamaForCausalLM", "vllm.model_executor.models.llama:LlamaForCausalLM")
    RMSNorm.register_oot(FusedRMSNorm)
    RotaryEmbedding.register_oot(InPlaceRotaryEmbedding)
    register_kernels(
        {
            "vllm.model_executor.layers.utils.dispatch_cpu_unquantized_gemm": pack_linear,
            "vllm._custom_ops.rms_norm": rms_norm,
            "vllm._custom_ops.rotary_embedding": rotary_embedding,
        }
    )
