"""Bookkeeping kernels, against vLLM's under Triton's interpreter."""

from types import SimpleNamespace

import pytest
import torch
from vllm.v1.worker.gpu.block_table import BlockTables
from vllm.v1.worker.gpu.buffer_utils import StagedWriteTensor
from vllm.v1.worker.gpu.spec_decode.target_dependent_ar import speculator

from tests.kernels.conftest import DRAFTS, MAX_LENGTH, SLOTS, VOCABULARY

CPU = torch.device("cpu")


def junk(*shape, dtype=torch.int32):
    return torch.randint(1, 100, shape).to(dtype)


def longs(*shape):
    return junk(*shape, dtype=torch.int64)


def drafter_buffers():
    return SimpleNamespace(
        input_ids=junk(200),
        positions=longs(200),
        is_padding=torch.zeros(200, dtype=torch.bool),
        query_start_loc=junk(SLOTS + 1),
        seq_lens=junk(SLOTS),
    )


@pytest.mark.parametrize("lookahead", [1, 3])
def test_prefill_inputs(agree, batch, lookahead):
    state = batch.all_tokens, batch.prefill_len, batch.computed
    agree(
        "input_batch.prepare_prefill_inputs",
        junk(200),
        junk(lookahead, SLOTS),
        batch.idx_mapping,
        batch.query_start_loc,
        *state,
    )


def test_positions_and_lengths(agree, batch):
    outputs = junk(200, dtype=torch.int64), junk(SLOTS)
    agree("prepare_pos_seq_lens", batch.idx_mapping, batch.query_start_loc, batch.computed, *outputs)


def test_sampled_and_draft_tokens(agree, batch):
    last_sampled, drafts = junk(SLOTS, 1, dtype=torch.int64), junk(SLOTS, DRAFTS, dtype=torch.int64)
    lengths = batch.query_start_loc, batch.seq_lens, batch.prefill_len
    logits = batch.cu_num_logits, len(batch.logits)
    agree("combine_sampled_and_draft_tokens", junk(200), batch.idx_mapping, last_sampled, *lengths, drafts, *logits)


def test_expanded_mapping(agree, batch):
    agree("expand_idx_mapping", batch.idx_mapping, len(batch.logits), batch.cu_num_logits, DRAFTS + 1)


@pytest.mark.parametrize("single_token", [False, True])
def test_sampled_and_rejected_counts(agree, batch, single_token):
    arguments = batch.seq_lens, batch.cu_num_logits, batch.idx_mapping, batch.prefill_len, single_token
    agree("get_num_sampled_and_rejected", batch.num_sampled + 1, *arguments)


def test_state_after_a_step(agree, batch):
    sampled = torch.randint(0, 3, (batch.num_reqs, DRAFTS + 1))
    state = batch.idx_mapping, batch.computed, junk(SLOTS, 1, dtype=torch.int64), junk(SLOTS, VOCABULARY)
    outcome = sampled, batch.num_sampled, batch.num_rejected, batch.query_start_loc
    agree("post_update", *state, *outcome, batch.all_tokens, batch.computed + 1)
    agree("post_update_num_computed_tokens", batch.idx_mapping, batch.computed, batch.query_start_loc)


def test_draft_tokens_to_verify(agree, batch):
    expanded = batch.logits_indices, batch.expanded, batch.places
    for prefill_len in (batch.prefill_len, batch.prefill_len + 10):  # The second makes placeholders of drafts.
        agree("gather_draft_sampled", junk(200), batch.positions, *expanded, prefill_len)


@pytest.mark.parametrize("shape", [SLOTS, (SLOTS, 9)])
def test_staged_writes(agree_within, shape):
    def run():
        tensor = StagedWriteTensor(shape, torch.float32, CPU)
        tensor.stage_write_elem(2, 0.5)
        tensor.stage_write(4, 1, [1.0, 2.0, 3.0][: 1 if shape == SLOTS else 3])
        tensor.apply_write()
        return tensor.gpu

    agree_within(["_apply_write_kernel"], run)


@pytest.mark.parametrize(("block_sizes", "reach"), [([16], [0]), ([16, 8], [0, 12])])
def test_block_tables(agree_within, batch, block_sizes, reach):
    def run():
        widths = [MAX_LENGTH // size for size in block_sizes]
        tables = BlockTables(block_sizes, SLOTS, 200, widths, CPU, sliding_window_reach=reach)
        for slot in range(SLOTS):
            blocks = tuple([1 + slot * width + i for i in range(width - slot % 2)] for width in widths)
            tables.append_block_ids(slot, blocks, overwrite=True)
        tables.apply_staged_writes()
        tables.gather_block_tables(torch.arange(SLOTS), SLOTS)
        tables.gather_block_tables(batch.idx_mapping, batch.num_reqs, num_computed_tokens=batch.computed)
        slots = tables.compute_slot_mappings(batch.idx_mapping, batch.query_start_loc, batch.positions, 200)
        return tables.input_block_tables, slots

    agree_within(["_apply_write_kernel", "_gather_block_tables_kernel", "_compute_slot_mappings_kernel"], run)


@pytest.mark.parametrize("from_anchor", [False, True])
def test_block_drafter_inputs(agree, batch, from_anchor):
    outputs = (
        *(longs(200) for _ in range(3)),
        *(longs(SLOTS * DRAFTS) for _ in range(3)),
        torch.zeros(SLOTS),
        longs(SLOTS),
    )
    state = batch.num_sampled, batch.num_rejected, longs(SLOTS, 1), junk(1, SLOTS), batch.temperature, batch.seeds
    paging = torch.randint(0, 4, (SLOTS, 4), dtype=torch.int32), 16, 16, 0, 1, 1
    max_length = int(batch.seq_lens.max()) + 1  # The longest request's block runs past it.
    sizes = 3, DRAFTS + (not from_anchor), DRAFTS, SLOTS, 200, max_length, from_anchor
    agree("prepare_dflash_inputs", drafter_buffers(), *outputs, batch, *state, *paging, *sizes)


@pytest.mark.parametrize("levels", [(0.0, 0.5, 1.0), (0.1, 0.3, 0.7, 0.9), None])
def test_allocation_and_its_ties(agree, batch, levels):
    shape = (SLOTS, DRAFTS)
    confidences = torch.tensor(batch.rng.choice(levels, shape) if levels else batch.rng.random(shape)).float()
    offered = torch.randint(2, DRAFTS + 1, (batch.num_reqs,), dtype=torch.int32)
    for budget in {1, int(offered.sum()) // 2, int(offered.sum()) - 1}:
        arguments = confidences, batch.idx_mapping, offered, budget, junk(SLOTS * DRAFTS)
        agree("assign_draft_token_budget", *arguments, scratch=[4])


def test_a_one_by_one_drafters_first_pass(agree, batch):
    batch.input_ids = junk(200)
    state = batch.num_sampled, batch.num_rejected, longs(SLOTS, 1), junk(1, SLOTS), SLOTS
    agree("speculator.prepare_prefill_inputs", longs(SLOTS), torch.tensor(3), drafter_buffers(), batch, *state)


@pytest.mark.parametrize("advance", [False, True])
def test_its_second_pass(agree_within, batch, advance):
    def run():
        torch.manual_seed(0)
        drafts, own, sources = longs(SLOTS, DRAFTS), drafter_buffers(), longs(SLOTS)
        inputs = drafts[: batch.num_reqs, 0], DRAFTS, batch.seq_lens, batch.num_rejected
        outputs = own.input_ids, own.positions, sources, own.query_start_loc, own.seq_lens
        kernel = speculator._prepare_decode_inputs_kernel[(batch.num_reqs + 1,)]
        kernel(*inputs, *outputs, 40, SLOTS, BLOCK_SIZE=16, ADVANCE_DRAFT_POSITIONS=advance)
        return outputs

    agree_within(["_prepare_decode_inputs_kernel"], run)


@pytest.mark.parametrize(("step", "advance"), [(1, False), (1, True), (DRAFTS - 1, True)])
def test_its_later_passes(agree, batch, step, advance):
    made = longs(batch.num_reqs), torch.tensor(step), torch.randn(batch.num_reqs, 6)
    outputs = longs(SLOTS, DRAFTS), torch.randn(SLOTS, 6), drafter_buffers(), longs(SLOTS)
    agree("update_draft_inputs", *made, *outputs, batch.num_reqs, torch.tensor(40), DRAFTS, advance)
