"""A one-layer DSpark draft for training, with the weight names and arithmetic of vLLM's `Qwen3DSparkModel`."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def rotate(x: Tensor, positions: Tensor, theta: float) -> Tensor:
    """NeoX rotary embedding of the last axis; `positions` broadcasts against the one before it."""
    half = x.shape[-1] // 2
    angles = positions[..., None] * theta ** (-torch.arange(half) / half)
    cos, sin = angles.cos(), angles.sin()
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Norm(nn.RMSNorm):
    """In float32 under autocast too: the target's hidden states hold values in the thousands."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.float())


class Attention(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden, self.head_dim, self.theta = config["hidden_size"], config["head_dim"], config["rope_theta"]
        width = config["num_attention_heads"] * self.head_dim
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(hidden, width) for _ in range(3))
        self.o_proj = nn.Linear(width, hidden)
        self.q_norm, self.k_norm = (Norm(self.head_dim, config["rms_norm_eps"]) for _ in range(2))

    def forward(self, blocks: Tensor, positions: Tensor, context: Tensor) -> Tensor:
        """Each block sees itself whole, and the context before its anchor."""

        def heads(x: Tensor) -> Tensor:
            return x.unflatten(-1, (-1, self.head_dim)).movedim(-2, 0)

        context_positions = torch.arange(len(context))
        query = rotate(self.q_norm(heads(self.q_proj(blocks))), positions, self.theta) * self.head_dim**-0.5
        own_keys = rotate(self.k_norm(heads(self.k_proj(blocks))), positions, self.theta)
        keys = rotate(self.k_norm(heads(self.k_proj(context))), context_positions, self.theta)
        future = torch.where(context_positions >= positions[:, :1, None], -torch.inf, 0.0)
        scores = torch.einsum("hakd,htd->hakt", query, keys)
        weights = torch.cat([scores + future.to(scores.dtype), query @ own_keys.mT], -1).softmax(-1)
        on_context, on_block = weights.split([len(context), blocks.shape[1]], -1)
        seen = torch.einsum("hakt,htd->hakd", on_context, heads(self.v_proj(context)))
        return self.o_proj((seen + on_block @ heads(self.v_proj(blocks))).movedim(0, -2).flatten(-2))


class Layer(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden, inner = config["hidden_size"], config["intermediate_size"]
        self.input_layernorm, self.post_attention_layernorm = (Norm(hidden, config["rms_norm_eps"]) for _ in range(2))
        self.self_attn = Attention(config)
        self.mlp = nn.ModuleDict(
            {
                "gate_proj": nn.Linear(hidden, inner, bias=False),
                "up_proj": nn.Linear(hidden, inner, bias=False),
                "down_proj": nn.Linear(inner, hidden, bias=False),
            }
        )

    def forward(self, blocks: Tensor, positions: Tensor, context: Tensor) -> Tensor:
        blocks = blocks + self.self_attn(self.input_layernorm(blocks), positions, context)
        x = self.post_attention_layernorm(blocks)
        return blocks + self.mlp["down_proj"](F.silu(self.mlp["gate_proj"](x)) * self.mlp["up_proj"](x))


class Draft(nn.Module):
    d2t: Tensor  # For each draft token, the offset to its id in the target's vocabulary.

    def __init__(self, config: dict[str, Any], target_embedding: Tensor) -> None:
        super().__init__()
        hidden, rank, vocab = config["hidden_size"], config["markov_rank"], config["draft_vocab_size"]
        self.config = config
        self.target_embedding = target_embedding
        self.fc = nn.Linear(hidden * len(config["target_layer_ids"]), hidden, bias=False)
        self.hidden_norm, self.norm = (Norm(hidden, config["rms_norm_eps"]) for _ in range(2))
        self.layers = nn.ModuleList([Layer(config)])
        self.lm_head = nn.Linear(hidden, vocab, bias=False)
        self.markov_head = nn.ModuleDict(
            {
                "markov_w1": nn.Embedding(config["vocab_size"], rank),
                "markov_w2": nn.Linear(rank, vocab, bias=False),
            }
        )
        self.confidence_head = nn.ModuleDict({"proj": nn.Linear(hidden + rank, 1)})
        self.register_buffer("d2t", torch.zeros(vocab, dtype=torch.long))

    @property
    def vocabulary(self) -> Tensor:
        """The target's id of each draft token."""
        return self.d2t + torch.arange(len(self.d2t))

    def backbone(self, tokens: Tensor, features: Tensor, positions: Tensor) -> Tensor:
        """Hidden states of the blocks at `positions` [anchors, block] of one sequence."""
        inputs = torch.full_like(positions, self.config["mask_token_id"])
        inputs[:, 0] = tokens[positions[:, 0]]
        context = self.hidden_norm(self.fc(features[: int(positions[:, 0].max())]))
        return self.norm(self.layers[0](self.target_embedding[inputs].float(), positions, context))

    def heads(self, hidden: Tensor, previous_tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of each slot's token, and what the confidence head reads."""
        markov = self.markov_head["markov_w1"](previous_tokens)
        logits = self.lm_head(hidden) + self.markov_head["markov_w2"](markov)
        return logits, torch.cat([hidden, markov], -1)
