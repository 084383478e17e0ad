"""Which tokens' log-probabilities a response reports, and their ranks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.worker.cpu.logprob import _compute_token_ranks

from adaptive.engine.cpu.kernels.batch import ragged


def ranks(out: Tensor, logits: Tensor, logits_stride: int, token_ids: Tensor, *_: Any, **__: Any) -> None:
    out.copy_(_compute_token_ranks(logits, token_ids.long()))


def fill_token_ids(
    out: Tensor,
    out_stride: int,
    valid: Tensor,
    valid_stride: int,
    sampled: Tensor,
    top_tokens: Tensor,
    top_stride: int,
    expanded_idx_mapping: Tensor,
    num_requested: Tensor,
    requested: Tensor,
    requested_stride: int,
    NUM_TOPK: int,
    **_: Any,
) -> None:
    out[:, 0] = sampled
    for row, slot in enumerate(expanded_idx_mapping.tolist()):
        count = int(num_requested[slot]) or NUM_TOPK
        if count:
            out[row, 1 : 1 + count] = (requested[slot] if num_requested[slot] else top_tokens[row])[:count]
        valid[row, : 1 + count] = True


def prompt_token_ids(
    num_tokens: int, query_start_loc: Tensor, idx_mapping: Tensor, num_computed_tokens: Tensor, all_token_ids: Tensor
) -> Tensor:
    rows, places = ragged(query_start_loc, len(idx_mapping))
    slots, tokens = idx_mapping.numpy()[rows], all_token_ids.numpy()
    following = np.minimum(num_computed_tokens.numpy()[slots] + 1 + places, tokens.shape[1] - 1)
    return torch.from_numpy(tokens[slots, following]).long()


def flatten_sampled(
    flat: Tensor, sampled: Tensor, sampled_stride: int, num_sampled: Tensor, cu_num_logits: Tensor, **_: Any
) -> None:
    for row, (start, count) in enumerate(zip(cu_num_logits.tolist(), num_sampled.tolist(), strict=False)):
        flat[start : start + count] = sampled[row, :count]
