"""Mixture-of-experts layers in plain PyTorch, with expert parallelism."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.model_executor.layers.fused_moe.experts.cpu_moe import CPUUnquantizedExperts

GATES: dict[str, Any] = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}


def _keep_weights(self: Any, layer: Any) -> None:
    activation = self.moe_config.activation.value
    if activation not in GATES or self.moe_config.has_bias:
        raise ValueError(f"The CPU platform's experts support {', '.join(GATES)} with no bias, not this model's.")


def _apply(
    self: Any,
    output: Tensor,
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weights: Tensor,
    topk_ids: Tensor,
    activation: Any,
    expert_map: Tensor | None,
    apply_router_weight_on_input: bool,
    **_: Any,
) -> None:
    """Adds up this rank's experts; vLLM then sums over the ranks. Another rank's expert maps to -1."""
    local_ids = topk_ids if expert_map is None else expert_map[topk_ids.long()]
    total = torch.zeros_like(hidden_states)  # `output` may be the input's memory.
    for expert in local_ids[local_ids >= 0].unique().tolist():
        tokens, choices = (local_ids == expert).nonzero(as_tuple=True)
        gate, up = F.linear(hidden_states[tokens], w1[expert]).chunk(2, dim=-1)
        result = F.linear(GATES[activation.value](gate) * up, w2[expert])
        total.index_add_(
            0, tokens, result if apply_router_weight_on_input else result * topk_weights[tokens, choices, None]
        )
    output.copy_(total)


def register() -> None:
    CPUUnquantizedExperts.process_weights_after_loading = _keep_weights
    CPUUnquantizedExperts.apply = _apply
