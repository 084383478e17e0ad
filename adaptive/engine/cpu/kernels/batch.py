"""A step's inputs and the requests' state. A request has a `row` in the batch and a `slot` in the state."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor


def spans(idx_mapping: Tensor, offsets: Tensor) -> Iterator[tuple[int, int, int]]:
    """Each request's slot, and where its tokens start and end."""
    bounds = offsets.numpy()[: len(idx_mapping) + 1].tolist()
    return zip(idx_mapping.tolist(), bounds, bounds[1:], strict=False)


def ragged(offsets: Tensor, requests: int) -> tuple[np.ndarray, np.ndarray]:
    """For each token, its request's row and its place within that request."""
    bounds = offsets.numpy()[: requests + 1]
    rows = np.arange(requests).repeat(bounds[1:] - bounds[:-1])
    return rows, np.arange(len(rows)) - bounds[rows]


def prepare_prefill_inputs(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    all_token_ids: Tensor,
    prefill_len: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    inputs, lookahead, tokens = input_ids.numpy(), next_prefill_tokens.numpy(), all_token_ids.numpy()
    prompt_ends, computed = prefill_len.numpy(), num_computed_tokens.numpy()
    for slot, start, end in spans(idx_mapping, query_start_loc):
        if computed[slot] < prompt_ends[slot]:
            upto = computed[slot] + end - start
            inputs[start:end] = tokens[slot, computed[slot] : upto]
            following = tokens[slot, upto : prompt_ends[slot]][: len(lookahead)]
            lookahead[:, slot] = 0
            lookahead[: len(following), slot] = following


def prepare_pos_seq_lens(
    idx_mapping: Tensor, query_start_loc: Tensor, num_computed_tokens: Tensor, pos: Tensor, seq_lens: Tensor
) -> None:
    requests, offsets, lengths = len(idx_mapping), query_start_loc.numpy(), seq_lens.numpy()
    computed = num_computed_tokens.numpy()[idx_mapping.numpy()]
    rows, places = ragged(query_start_loc, requests)
    pos.numpy()[: len(rows)] = computed[rows] + places
    lengths[:requests] = computed + offsets[1 : requests + 1] - offsets[:requests]
    lengths[requests:] = 0


def combine_sampled_and_draft_tokens(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    num_logits: int,
    num_new_sampled_tokens: int = 1,
) -> Tensor:
    inputs, drafts, last_sampled = input_ids.numpy(), draft_tokens.numpy(), last_sampled_tokens.numpy().reshape(-1)
    query_ends, lengths, prompt_ends = query_start_loc[1:].tolist(), seq_lens.tolist(), prefill_len.tolist()
    logits_indices: list[int] = []
    for row, (slot, first, last) in enumerate(spans(idx_mapping, cu_num_logits)):
        count, end = last - first, query_ends[row]
        logits_indices += range(end - count, end)
        if lengths[row] > prompt_ends[slot]:
            if num_new_sampled_tokens and lengths[row] - count >= prompt_ends[slot]:
                inputs[end - count] = last_sampled[slot]
            if drafted := count - num_new_sampled_tokens:
                inputs[end - drafted : end] = drafts[slot, :drafted]
    return torch.from_numpy(np.array(logits_indices, np.int64))


def expand_idx_mapping(
    idx_mapping: Tensor, total_num_logits: int, cu_num_logits: Tensor, max_expand_len: int
) -> tuple[Tensor, Tensor]:
    rows, places = ragged(cu_num_logits, len(idx_mapping))
    return torch.from_numpy(idx_mapping.numpy()[rows]), torch.from_numpy(places.astype(np.int32))


def get_num_sampled_and_rejected(
    num_sampled: Tensor,
    seq_lens: Tensor,
    cu_num_logits: Tensor,
    idx_mapping: Tensor,
    prefill_len: Tensor,
    single_token: bool = False,
) -> tuple[Tensor, Tensor]:
    requests, sampled, offsets = len(idx_mapping), num_sampled.numpy(), cu_num_logits.numpy()
    past_prompt = seq_lens.numpy()[:requests] >= prefill_len.numpy()[idx_mapping.numpy()]
    sampled[:] = past_prompt * (1 if single_token else sampled)
    return num_sampled, torch.from_numpy(past_prompt * (offsets[1 : requests + 1] - offsets[:requests] - sampled))


def post_update(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor | None,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor,
    all_token_ids: Tensor,
    total_len: Tensor,
    draft_tokens: None = None,  # These two serve pipeline parallelism only.
    draft_tokens_out: None = None,
) -> None:
    computed, last_sampled, tokens = num_computed_tokens.numpy(), last_sampled_tokens.numpy(), all_token_ids.numpy()
    lengths, counts = total_len.numpy(), None if output_bin_counts is None else output_bin_counts.numpy()
    outcomes = zip(sampled_tokens.tolist(), num_sampled.tolist(), num_rejected.tolist(), strict=True)
    for (slot, start, end), (sampled, kept, rejected) in zip(
        spans(idx_mapping, query_start_loc), outcomes, strict=True
    ):
        computed[slot] += end - start - rejected
        if kept:
            # The last step may sample past the model's length. The scheduler drops those tokens.
            room = tokens[slot, lengths[slot] : lengths[slot] + kept]
            room[:] = sampled[: len(room)]
            last_sampled[slot] = sampled[kept - 1]
            lengths[slot] += kept
            if counts is not None:
                for token in sampled[:kept]:
                    counts[slot, token] += 1
