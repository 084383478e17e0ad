"""Temperature, top-k, top-p and the draw itself."""

import numba
import numpy as np
import torch
from torch import Tensor

from adaptive.engine.cpu.kernels import noise

DRAFT_POSITION_SALT = 1 << 30  # Keeps a draft's noise apart from the target's.


def greedy_argmax(logits: Tensor) -> Tensor:
    scores = logits.numpy()
    best = scores.argmax(axis=-1)  # Many times faster than PyTorch's, but it ranks NaN first.
    if np.isnan(scores[np.arange(len(best)), best]).any():
        best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=-1)
    return torch.from_numpy(best)


def apply_temperature(logits: Tensor, expanded_idx_mapping: Tensor, temperature: Tensor) -> None:
    for row, divisor in zip(logits.numpy(), temperature.numpy()[expanded_idx_mapping.numpy()], strict=True):
        if divisor not in (0, 1):
            row /= divisor


@numba.njit("void(f4[::1], f4[::1], f4)", cache=True)
def _drop_below(row: np.ndarray, ranking: np.ndarray, cutoff: float) -> None:
    for token in range(len(row)):
        row[token] = np.float32(-np.inf) if ranking[token] < cutoff else row[token]


def apply_top_k_top_p(logits: Tensor, k: Tensor | None, p: Tensor | None) -> Tensor:
    """As vLLM's `apply_top_k_top_p_pytorch`, whose sort of the whole vocabulary costs more than a decode step."""
    scores, vocab_size = logits.numpy(), logits.shape[1]
    for row, keep in zip(scores, [] if k is None else k.tolist(), strict=False):
        if keep < vocab_size:
            _drop_below(row, row, np.partition(row, -keep)[-keep])
    if p is not None:
        for row, probs, mass in zip(scores, logits.softmax(dim=-1).numpy(), p.tolist(), strict=True):
            # Tokens below this can't add up to the mass that is dropped, so they needn't be sorted.
            if mass < 1 and len(likely := np.sort(probs[probs >= (1 - mass) / vocab_size])[::-1]):
                last = np.searchsorted(likely.cumsum(dtype=np.float64), mass)
                _drop_below(row, probs, likely[min(last, len(likely) - 1)])
    return logits


def gumbel_sample(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    temperature: Tensor,
    seed: Tensor,
    pos: Tensor,
    apply_temperature: bool,
    is_drafting: bool,
    logits_cache: Tensor | None = None,
    logits_cache_col: Tensor | None = None,
    use_fp64: bool = False,
    logits_cache_source: Tensor | None = None,
    logits_cache_row_mapping: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scores = (logits if bias is None else logits + bias).numpy()
    temperatures, seeds = temperature.numpy(), seed.tolist()
    sampled = np.empty(len(scores), np.int64)
    for index, (row, slot, position) in enumerate(
        zip(scores, expanded_idx_mapping.tolist(), pos.tolist(), strict=True)
    ):
        own_seed = seeds[slot]
        if logits_cache is not None and logits_cache_col is not None and slot >= 0:
            step = int(logits_cache_col[index] if logits_cache_col.dim() else logits_cache_col)
            own_seed = noise.step_seed(own_seed, step)
            cache_row = slot if logits_cache_row_mapping is None else int(logits_cache_row_mapping[slot])
            if cache_row >= 0:
                kept = row if logits_cache_source is None else logits_cache_source.numpy()[index]
                logits_cache.numpy()[cache_row, step, : len(row)] = kept
        if slot < 0 or temperatures[slot] == 0:
            sampled[index] = row.argmax()
        else:
            scaled = row / temperatures[slot] if apply_temperature else row
            sampled[index] = noise.sample(scaled, own_seed, position + is_drafting * DRAFT_POSITION_SALT)
    return torch.from_numpy(sampled)
