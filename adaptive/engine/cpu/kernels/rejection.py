"""Verification of drafts: token by token (Leviathan et al., 2023), or by block (Sun et al., 2024).

p is the target's distribution and q the draft's. A greedy draft has all its mass on one token.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive.engine.cpu.kernels import noise
from adaptive.engine.cpu.kernels.batch import spans


def _softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).softmax(dim=-1).numpy()


def _draft_distribution(
    i: int, vocabulary: int, drafts: list[int], logits: np.ndarray | None, temperature: float
) -> np.ndarray:
    q = np.zeros(vocabulary, np.float32)
    if logits is None:
        q[drafts[i]] = 1
    else:
        q[: logits.shape[1]] = _softmax(logits[i] / np.float32(temperature))
    return q


@dataclass
class _SampledRequest:
    """One request above temperature 0. `logits` has a row for each draft and one for the token after them."""

    logits: np.ndarray
    drafts: list[int]
    draft_logits: np.ndarray | None
    draft_temperature: float
    seed: int
    positions: list[int]

    def __post_init__(self) -> None:
        # Lazily, as most requests stop at an early position. Neither may hold `self`: that cycle would keep the whole
        # step's logits until the garbage collector came by.
        logits, draft = self.logits, (self.drafts, self.draft_logits, self.draft_temperature)
        self.p = functools.cache(lambda i: _softmax(logits[i]))
        self.q = functools.cache(lambda i: _draft_distribution(i, logits.shape[1], *draft))

    def _ratio(self, i: int) -> float:
        p, q = float(self.p(i)[self.drafts[i]]), float(self.q(i)[self.drafts[i]])
        return p / q if q else float(p > 0)

    def _residual(self, i: int, weight: float) -> np.ndarray:
        return np.maximum(np.float32(weight) * self.p(i) - self.q(i), 0)

    def _finish(self, accepted: int, weight: float) -> list[int]:
        logits = self.logits[accepted]
        if accepted < len(self.drafts):
            logits = torch.from_numpy(self._residual(accepted, weight)).log().numpy()
        return [*self.drafts[:accepted], noise.sample(logits, self.seed, self.positions[accepted])]

    def verify_tokens(self) -> list[int]:
        accepted = 0
        while accepted < len(self.drafts) and self._ratio(accepted) > noise.uniform(
            self.seed, self.positions[accepted]
        ):
            accepted += 1
        return self._finish(accepted, 1.0)

    def verify_block(self) -> list[int]:
        accepted, accepted_weight, weight = 0, 1.0, 1.0
        for i in range(len(self.drafts)):
            threshold = weight = min(weight * self._ratio(i), 1.0)
            if i + 1 < len(self.drafts):
                residual = float(self._residual(i + 1, weight).sum())
                threshold = residual / (residual + 1 - weight) if residual + 1 - weight > 0 else 1.0
            if noise.uniform(noise.step_seed(self.seed, i), self.positions[i]) <= threshold:
                accepted, accepted_weight = i + 1, weight
        return self._finish(accepted, accepted_weight)


def _verify_greedy(logits: np.ndarray, drafts: list[int]) -> list[int]:
    tokens = [int(logits[0].argmax())]
    for row, draft in zip(logits[1:], drafts, strict=False):
        if draft != tokens[-1]:
            break
        tokens.append(int(row.argmax()))
    return tokens


def rejection_sample(
    target_logits: Tensor,
    draft_logits_cache: Any,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    synthetic_conditional_rates: None = None,
    use_block_verification: bool = False,
    draft_temperature: Tensor | None = None,
    **_: Any,  # Options that the platform refuses at start-up.
) -> tuple[Tensor, Tensor]:
    logits, inputs, positions = target_logits.numpy(), draft_sampled.tolist(), pos.tolist()
    temperatures, seeds = temperature.tolist(), seed.tolist()
    draft_temperatures = temperatures if draft_temperature is None else draft_temperature.tolist()
    sampled = np.zeros((len(idx_mapping), num_speculative_steps + 1), np.int64)
    num_sampled = np.empty(len(idx_mapping), np.int32)
    for row, (slot, start, end) in enumerate(spans(idx_mapping, cu_num_logits)):
        drafts = inputs[start + 1 : end]
        if -1 in drafts:  # A placeholder, and all after it, is no draft.
            del drafts[drafts.index(-1) :]
        if temperatures[slot] == 0:
            tokens = _verify_greedy(logits[start:end], drafts)
        else:
            draft_logits = None
            if (cache := draft_logits_cache) is not None:
                draft_logits = cache.values.numpy()[
                    slot if cache.row_mapping is None else max(cache.row_mapping[slot], 0)
                ]
            request = _SampledRequest(
                logits[start:end], drafts, draft_logits, draft_temperatures[slot], seeds[slot], positions[start:end]
            )
            tokens = request.verify_block() if use_block_verification else request.verify_tokens()
        sampled[row, : len(tokens)], num_sampled[row] = tokens, len(tokens)
    return torch.from_numpy(sampled), torch.from_numpy(num_sampled)


def gather_draft_sampled(
    input_ids: Tensor,
    positions: Tensor,
    logits_indices: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    prefill_len: Tensor,
) -> tuple[Tensor, Tensor]:
    indices, places = logits_indices.numpy(), expanded_local_pos.numpy()
    tokens, at = input_ids.numpy()[indices], positions.numpy()[indices]
    tokens[(places > 0) & (at - places < prefill_len.numpy()[expanded_idx_mapping.numpy()])] = -1
    return torch.from_numpy(tokens), torch.from_numpy(at)
