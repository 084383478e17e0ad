"""Request options that edit logits in place. There is a row of logits for each verified position of each request."""

import itertools
from typing import Any

import numpy as np
from torch import Tensor


def _unpack(words: np.ndarray, vocab_size: int) -> np.ndarray:
    return np.unpackbits(words.view(np.uint8), count=vocab_size, bitorder="little").view(bool)


def apply_grammar_bitmask(
    logits: Tensor,
    logits_stride: int,
    mapping: Tensor,
    cu_num_logits: Tensor,
    bitmask: Tensor,
    bitmask_stride: int,
    vocab_size: int,
    MASK_STRIDE: int,
    **_: Any,
) -> None:
    scores, offsets = logits.numpy(), cu_num_logits.tolist()
    for entry, words in zip(mapping.tolist(), bitmask.numpy(), strict=True):
        request, position = divmod(entry, MASK_STRIDE)
        if (row := offsets[request] + position) < offsets[request + 1]:
            np.putmask(scores[row], ~_unpack(words, vocab_size), -np.inf)


def apply_logit_bias(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    pos: Tensor,
    num_allowed_token_ids: Tensor,
    allowed_token_ids: Tensor,
    num_logit_bias: Tensor,
    logit_bias_token_ids: Tensor,
    logit_bias: Tensor,
    min_lens: Tensor,
    num_stop_token_ids: Tensor,
    restore_when_all_masked: Tensor,
    stop_token_ids: Tensor,
    check_all_masked_rows: bool = False,
) -> None:
    allowed_counts, bias_counts = num_allowed_token_ids.tolist(), num_logit_bias.tolist()
    stop_counts, shortest = num_stop_token_ids.tolist(), min_lens.tolist()
    for row, slot, position in zip(logits.numpy(), expanded_idx_mapping.tolist(), pos.tolist(), strict=True):
        if count := allowed_counts[slot]:
            allowed = allowed_token_ids.numpy()[slot, :count]
            kept = row[allowed]
            row[:] = -np.inf
            row[allowed] = kept
        if count := bias_counts[slot]:
            row[logit_bias_token_ids.numpy()[slot, :count]] += logit_bias.numpy()[slot, :count]
        if (count := stop_counts[slot]) and position + 1 < shortest[slot]:
            stops = stop_token_ids.numpy()[slot, :count]
            kept = row[stops]
            row[stops] = -np.inf
            # A grammar may allow nothing but a stop token.
            if check_all_masked_rows and restore_when_all_masked[slot] and row.max() == -np.inf:
                row[stops] = np.where(np.isfinite(kept), kept, -np.inf)


def bincount(
    expanded_idx_mapping: Tensor,
    all_token_ids: Tensor,
    prompt_len: Tensor,
    prefill_len: Tensor,
    prompt_bin_mask: Tensor,
    output_bin_counts: Tensor,
    max_prefill_len: int,
) -> None:
    masks, counts = prompt_bin_mask.numpy(), output_bin_counts.numpy()
    for slot in expanded_idx_mapping.tolist():
        prompt, output = np.split(all_token_ids.numpy()[slot, : int(prefill_len[slot])], [int(prompt_len[slot])])
        in_prompt = np.bincount(prompt, minlength=masks.shape[1] * 32) > 0
        masks[slot] = np.packbits(in_prompt, bitorder="little").view(np.int32)
        counts[slot] = np.bincount(output, minlength=counts.shape[1])


def apply_penalties(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    token_ids: Tensor,
    expanded_local_pos: Tensor,
    repetition_penalty: Tensor,
    frequency_penalty: Tensor,
    presence_penalty: Tensor,
    prompt_bin_mask: Tensor,
    output_bin_counts: Tensor,
) -> None:
    scores, inputs = logits.numpy(), token_ids.numpy()
    penalties = repetition_penalty.numpy(), frequency_penalty.numpy(), presence_penalty.numpy()
    for index, (slot, place) in enumerate(zip(expanded_idx_mapping.tolist(), expanded_local_pos.tolist(), strict=True)):
        repetition, frequency, presence = (penalty[slot] for penalty in penalties)
        if repetition == 1 and frequency == 0 and presence == 0:
            continue
        row, counts = scores[index], output_bin_counts.numpy()[slot].copy()
        drafts = inputs[index - place + 1 : index + 1]
        np.add.at(counts, drafts[drafts >= 0], 1)
        in_output = counts > 0
        if repetition != 1:
            seen = np.flatnonzero(in_output | _unpack(prompt_bin_mask.numpy()[slot], len(row)))
            row[seen] *= np.where(row[seen] > 0, 1 / repetition, repetition)
        written = np.flatnonzero(in_output)
        row[written] -= frequency * counts[written] + presence


def apply_bad_words(
    logits: Tensor,
    expanded_idx_mapping: Tensor,
    bad_word_token_ids: Tensor,
    bad_word_offsets: Tensor,
    num_bad_words: Tensor,
    all_token_ids: Tensor,
    prompt_len: Tensor,
    total_len: Tensor,
    input_ids: Tensor,
    expanded_local_pos: Tensor,
    max_num_bad_words: int,
) -> None:
    scores, inputs, word_counts = logits.numpy(), input_ids.tolist(), num_bad_words.tolist()
    for index, (slot, place) in enumerate(zip(expanded_idx_mapping.tolist(), expanded_local_pos.tolist(), strict=True)):
        if not word_counts[slot]:
            continue
        offsets = bad_word_offsets[slot, : word_counts[slot] + 1].tolist()
        words = bad_word_token_ids[slot, : offsets[-1]].tolist()
        output = all_token_ids[slot, int(prompt_len[slot]) : int(total_len[slot])].tolist()
        output += inputs[index - place + 1 : index + 1]
        for start, end in itertools.pairwise(offsets):
            *prefix, last = words[start:end]
            if not prefix or output[-len(prefix) :] == prefix:
                scores[index, last] = -np.inf
