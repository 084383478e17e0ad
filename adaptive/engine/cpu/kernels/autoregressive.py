"""The inputs of drafters that make one token a pass (EAGLE-3, MTP)."""

from typing import Any

import numpy as np
from torch import Tensor

from adaptive.engine.cpu.kernels.batch import spans


def prepare_first_pass(
    last_token_indices: Tensor,
    current_draft_step: Tensor,
    input_buffers: Any,
    input_batch: Any,
    num_sampled: Tensor,
    num_rejected: Tensor,
    last_sampled: Tensor,
    next_prefill_tokens: Tensor,
    max_num_reqs: int,
) -> Tensor:
    """Each request's kept tokens, shifted by one, so that the newest comes last."""
    requests, lasts = input_batch.num_reqs, last_token_indices.numpy()
    tokens, positions = input_buffers.input_ids.numpy(), input_buffers.positions.numpy()
    target_tokens, target_positions = input_batch.input_ids.numpy(), input_batch.positions.numpy()
    sampled, rejected = num_sampled.tolist(), num_rejected.tolist()
    for row, (slot, start, end) in enumerate(spans(input_batch.idx_mapping, input_batch.query_start_loc)):
        last = lasts[row] = end - rejected[row] - 1
        tokens[start:last] = target_tokens[start + 1 : last + 1]
        tokens[last] = (last_sampled if sampled[row] else next_prefill_tokens).numpy().flat[slot]
        positions[start : last + 1] = target_positions[start : last + 1]
    offsets, lengths = input_buffers.query_start_loc.numpy(), input_buffers.seq_lens.numpy()
    offsets[: max_num_reqs + 1] = input_batch.query_start_loc.numpy()[np.minimum(np.arange(max_num_reqs + 1), requests)]
    lengths[:requests] = input_batch.seq_lens.numpy()[:requests]
    lengths[requests:max_num_reqs] = lasts[requests:max_num_reqs] = 0
    current_draft_step.zero_()
    return last_token_indices


def _advance(positions: np.ndarray, lengths: np.ndarray, max_model_len: int) -> None:
    np.minimum(positions + 1, max_model_len - 1, out=positions)
    np.minimum(lengths + 1, max_model_len, out=lengths)


def prepare_second_pass(
    drafts: Tensor,
    drafts_stride: int,
    target_seq_lens: Tensor,
    num_rejected: Tensor,
    input_ids: Tensor,
    positions: Tensor,
    sample_src_positions: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    max_model_len: int,
    max_num_reqs: int,
    ADVANCE_DRAFT_POSITIONS: bool,
    **_: Any,
) -> None:
    requests, lengths = len(drafts), seq_lens.numpy()
    query_start_loc.numpy()[: max_num_reqs + 1] = np.minimum(np.arange(max_num_reqs + 1), requests)
    input_ids.numpy()[:requests] = drafts.numpy()
    sample_src_positions.numpy()[:requests] += 1
    lengths[:requests] = target_seq_lens.numpy()[:requests] - num_rejected.numpy()[:requests]
    lengths[requests:max_num_reqs] = 0
    if ADVANCE_DRAFT_POSITIONS:
        _advance(positions.numpy()[:requests], lengths[:requests], max_model_len)


def prepare_next_pass(
    draft_tokens: Tensor,
    current_draft_step: Tensor,
    hidden_states: Tensor,
    output_draft_tokens: Tensor,
    next_input_hidden_states: Tensor,
    input_buffers: Any,
    sample_src_positions: Tensor,
    num_reqs: int,
    max_model_len: Tensor,
    num_speculative_steps: int,
    advance_draft_positions: bool = True,
) -> None:
    step, drafts = int(current_draft_step), draft_tokens.numpy()[:num_reqs]
    output_draft_tokens.numpy()[:num_reqs, step] = drafts
    if step < num_speculative_steps - 1:
        sample_src_positions.numpy()[:num_reqs] += 1
        input_buffers.input_ids.numpy()[:num_reqs] = drafts
        next_input_hidden_states[:num_reqs, : hidden_states.shape[1]] = hidden_states[:num_reqs]
        if advance_draft_positions:
            positions, lengths = input_buffers.positions.numpy(), input_buffers.seq_lens.numpy()
            _advance(positions[:num_reqs], lengths[:num_reqs], int(max_model_len))
