"""The inputs of a block drafter (DFlash, DSpark), and the split of the verification budget."""

from typing import Any

import numpy as np
from torch import Tensor
from vllm.v1.attention.backends.utils import PAD_SLOT_ID

from adaptive.budget.allocation import allocate
from adaptive.engine.cpu.kernels.batch import ragged


def assign_draft_token_budget(
    confidence_probs: Tensor, idx_mapping: Tensor, capacities: Tensor, draft_budget: int, survival: Tensor
) -> None:
    capacities.copy_(allocate(confidence_probs[idx_mapping], capacities, draft_budget))


def _fill(buffer: Tensor, values: np.ndarray, padding: int) -> None:
    array = buffer.numpy()
    array[: values.size], array[values.size :] = values.reshape(-1), padding


def prepare_dflash_inputs(
    input_buffers: Any,
    query_slot_mapping: Tensor,
    context_positions: Tensor,
    context_slot_mapping: Tensor,
    sample_indices: Tensor,
    sample_pos: Tensor,
    sample_idx_mapping: Tensor,
    temperature: Tensor,
    seeds: Tensor,
    input_batch: Any,
    num_sampled: Tensor,
    num_rejected: Tensor,
    last_sampled: Tensor,
    next_prefill_tokens: Tensor,
    input_temperature: Tensor,
    input_seeds: Tensor,
    block_table: Tensor,
    block_size: int,
    block_stride: int,
    cp_rank: int,
    cp_size: int,
    cp_interleave: int,
    parallel_drafting_token_id: int,
    num_query_per_req: int,
    num_speculative_steps: int,
    max_num_reqs: int,
    max_num_tokens: int,
    max_model_len: int,
    sample_from_anchor: bool = False,
    num_reqs_override: int | None = None,
) -> None:
    requests = num_reqs_override or input_batch.num_reqs
    slots, table = input_batch.idx_mapping.numpy()[:requests], block_table.numpy()

    def cache_slots(rows: np.ndarray, positions: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        blocks = table[rows, np.minimum(positions // block_size, table.shape[1] - 1)].astype(np.int64)
        return np.where(wanted & (blocks != 0), blocks * block_stride + positions % block_size, PAD_SLOT_ID)

    # The context: this step's tokens, less the rejected ones.
    target_positions = input_batch.positions.numpy()
    rows = ragged(input_batch.query_start_loc, requests)[0]
    kept_ends = input_batch.query_start_loc.numpy()[1 : requests + 1] - num_rejected.numpy()[:requests]
    kept = np.arange(len(rows)) < kept_ends[rows]
    positions = target_positions[: len(rows)] * kept
    context_positions.numpy()[: len(rows)] = positions
    context_slot_mapping.numpy()[: len(rows)] = cache_slots(rows, positions, kept)

    # The block: the newest token, then masks.
    positions = target_positions[kept_ends - 1, None] + np.arange(1, num_query_per_req + 1)
    tokens = np.full_like(positions, parallel_drafting_token_id)
    has_sampled = num_sampled.numpy()[:requests] > 0
    tokens[:, 0] = np.where(has_sampled, last_sampled.numpy().flat[slots], next_prefill_tokens.numpy().flat[slots])
    queries = np.arange(positions.size).reshape(positions.shape)
    _fill(input_buffers.input_ids, tokens, 0)
    _fill(input_buffers.positions, np.minimum(positions, max_model_len - 1), 0)
    _fill(input_buffers.is_padding, queries < 0, True)
    _fill(input_buffers.query_start_loc, queries[:, 0], queries.size)
    _fill(input_buffers.seq_lens, np.minimum(positions[:, -1] + 1, max_model_len), 0)
    _fill(
        query_slot_mapping, cache_slots(np.arange(requests)[:, None], positions, positions < max_model_len), PAD_SLOT_ID
    )

    first = 0 if sample_from_anchor else 1
    _fill(sample_indices, queries[:, first:], 0)
    _fill(sample_pos, positions[:, first:] + sample_from_anchor, 0)
    _fill(sample_idx_mapping, slots.repeat(num_speculative_steps), -1)
    temperature.numpy()[slots] = input_temperature.numpy()[slots]
    seeds.numpy()[slots] = input_seeds.numpy()[slots]
