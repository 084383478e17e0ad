"""Training data for the draft: the target talks to itself, and its hidden states and logits are kept."""

import random
import re
from collections.abc import Generator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from adaptive.draft.model import rotate
from adaptive.draft.openings import draw_opening
from adaptive.draft.precision import FASTEST

TOP_LOGITS = 16
COMMON_TOKENS = 12_000  # A tokenizer numbers its tokens roughly by frequency.
USER_TEMPERATURE = 0.9
MAX_USER_TOKENS = 80
GREEDY_SHARE = 0.8

# A script yields (forced token or None, temperature, whether the assistant speaks) and is sent the token written.
Script = Generator[tuple[int | None, float, bool], int]


def conversation(tokenizer: Any, rng: random.Random, rare_words: list[str], max_reply_tokens: int) -> Script:
    """An endless ChatML conversation, with replies that are all greedy or all at temperature 1."""

    def force(text: str) -> Script:
        for token in tokenizer.encode(text):
            yield token, 0.0, False

    def write(temperature: float, limit: int, is_reply: bool, stop: str | None = None) -> Generator[Any, int, str]:
        """Returns what is still needed to close the turn."""
        text = ""
        for _ in range(limit):
            token = yield None, temperature, is_reply
            if token == tokenizer.eos_token_id:
                return ""
            text += tokenizer.decode(token)
            if stop and stop in text:
                break
        return str(tokenizer.eos_token)

    reply_temperature = 0.0 if rng.random() < GREEDY_SHARE else 1.0
    empty_turn = tokenizer.apply_chat_template([{"role": "user", "content": ""}], tokenize=False)
    yield from force(empty_turn[: empty_turn.rindex("<|im_start|>")].rstrip())
    while True:
        opening = draw_opening(rng, rare_words)
        yield from force(f"\n<|im_start|>user\n{opening.start}")
        closing = yield from write(USER_TEMPERATURE, MAX_USER_TOKENS, False, opening.stop)
        yield from force(f"{closing and opening.end}{closing}\n<|im_start|>assistant\n")
        yield from force((yield from write(reply_temperature, max_reply_tokens, True)))


class LockstepTarget:
    """A Llama-style target whose rows all advance one token a step, so nothing is padded, masked or copied."""

    def __init__(self, name: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=FASTEST)
        self.config = self.model.config

    def step(self, tokens: Tensor, position: int, cache: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The next token's logits, and every layer's output."""
        body, rows, head_dim = self.model.model, len(tokens), self.config.head_dim
        positions = torch.tensor([position])
        theta = self.config.rope_parameters["rope_theta"]
        hidden = body.embed_tokens(tokens).float()
        outputs = []
        for layer, (keys, values) in zip(body.layers, cache, strict=True):
            attention, x = layer.self_attn, layer.input_layernorm(hidden).to(FASTEST)
            query = rotate(attention.q_proj(x).view(rows, keys.shape[1], -1, head_dim), positions, theta)
            keys[:, :, position] = rotate(attention.k_proj(x).view(rows, -1, head_dim), positions, theta)
            values[:, :, position] = attention.v_proj(x).view(rows, -1, head_dim)
            seen = F.scaled_dot_product_attention(query, keys[:, :, : position + 1], values[:, :, : position + 1])
            hidden = hidden + attention.o_proj(seen.reshape(rows, -1))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden).to(FASTEST))
            outputs.append(hidden)
        return self.model.lm_head(body.norm(hidden).to(FASTEST)).float(), outputs


@torch.inference_mode()
def sample_shard(target: LockstepTarget, layer_ids: list[int], rows: int, length: int, seed: int) -> dict[str, Tensor]:
    """`rows` conversations of `length` tokens. At each position, `top_*` describe the token that follows it."""
    torch.manual_seed(seed)
    config = target.config
    pieces = target.tokenizer.convert_ids_to_tokens(range(COMMON_TOKENS))
    words = [piece[1:] for piece in pieces if re.fullmatch("Ġ[a-z]{4,}", piece)]
    rngs = [random.Random(f"{seed}/{row}") for row in range(rows)]
    scripts = [conversation(target.tokenizer, rng, words, length // 2 + 64) for rng in rngs]
    cache_shape = (config.num_hidden_layers, 2, rows, config.num_key_value_heads, length, config.head_dim)
    cache = torch.zeros(cache_shape, dtype=FASTEST)
    tokens = torch.tensor([next(script)[0] for script in scripts])
    columns = []
    for position in range(length):
        logits, outputs = target.step(tokens, position, cache)
        orders = [script.send(token) for script, token in zip(scripts, tokens.tolist(), strict=True)]
        forced, temperatures, in_reply = zip(*orders, strict=True)
        temperature = torch.tensor(temperatures)
        top = logits.log_softmax(-1).topk(TOP_LOGITS)
        columns.append(
            {
                "tokens": tokens,
                "features": torch.cat([outputs[layer] for layer in layer_ids], -1).bfloat16(),
                "top_tokens": top.indices.int(),
                "top_probs": top.values.exp().half(),
                "temperature": temperature,
                "in_reply": torch.tensor(in_reply),
            }
        )
        tokens = top.indices[:, 0].clone()
        hot = temperature > 0
        cumulative = (logits[hot] / temperature[hot, None]).softmax(-1).cumsum(-1)
        tokens[hot] = torch.searchsorted(cumulative, torch.rand(len(cumulative), 1) * cumulative[:, -1:])[:, 0]
        tokens = torch.tensor(
            [own if own is not None else drawn for own, drawn in zip(forced, tokens.tolist(), strict=True)]
        )
    return {name: torch.stack([column[name] for column in columns], 1) for name in columns[0]}
